"""See tables.py."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Realloc


cdef void *_resized(void *memory, size_t nbytes) except NULL:
    memory = PyMem_Realloc(memory, nbytes)
    if memory == NULL:
        raise MemoryError
    return memory


cdef class Column:
    def __dealloc__(self):
        PyMem_Free(self._numbers)

    cpdef int append(self, long long number) except -1:
        if self.count == self._room:
            self._numbers = <long long *>_resized(self._numbers, 8 * (2 * self._room + 8))
            self._room = 2 * self._room + 8
        self._numbers[self.count] = number
        self.count += 1
        return 0

    cpdef long long get(self, Py_ssize_t index) except? -1:
        if not 0 <= index < self.count:
            raise IndexError(index)
        return self._numbers[index]

    cdef int set(self, Py_ssize_t index, long long number) except -1:
        if not 0 <= index < self.count:
            raise IndexError(index)
        self._numbers[index] = number
        return 0

    def to_bytes(self):
        return PyBytes_FromStringAndSize(<char *>self._numbers, 8 * self.count)


cdef class IdentityTable:
    """Open addressing, at most half full. A slot holds a number, or 0."""

    def __dealloc__(self):
        PyMem_Free(self._pairs)
        PyMem_Free(self._slots)

    cdef int _grow(self) except -1:
        cdef size_t size = 4 * (self._mask + 1) if self._mask else 16, number, slot
        if size > 1ULL << 32:
            raise MemoryError
        self._pairs = <size_t *>_resized(self._pairs, (size + 2) * sizeof(size_t))
        slots = <uint32_t *>PyMem_Calloc(size, sizeof(uint32_t))
        if slots == NULL:
            raise MemoryError
        PyMem_Free(self._slots)
        self._slots, self._mask = slots, size - 1
        for number in range(1, self._count + 1):
            slot = self._slot_for(self._pairs[2 * number], self._pairs[2 * number + 1])
            slots[slot] = <uint32_t>number
        return 0

    @cython.overflowcheck(False)
    cdef size_t _slot_for(self, size_t first, size_t second) noexcept:
        # Neighbours in a page get neighbouring slots, which spares the processor's cache.
        cdef unsigned long long page = ((first >> 12) + second) * 0x9E3779B97F4A7C15ULL
        cdef size_t slot = (page >> 32) + (first >> 4 & 255), step = 0, number
        while True:
            slot &= self._mask
            number = self._slots[slot]
            if not number:
                return slot
            if self._pairs[2 * number] == first and self._pairs[2 * number + 1] == second:
                return slot
            step += 1
            slot += step

    cdef Py_ssize_t number(self, first, second) except -1:
        cdef size_t a = <size_t><void *>first, b = <size_t><void *>second, slot
        if 2 * self._count >= self._mask:
            self._grow()
        slot = self._slot_for(a, b)
        if not self._slots[slot]:
            self._count += 1
            self._pairs[2 * self._count], self._pairs[2 * self._count + 1] = a, b
            self._slots[slot] = <uint32_t>self._count
        return self._slots[slot]
