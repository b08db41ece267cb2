"""See tables.py."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.list cimport PyList_GET_ITEM
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Realloc

# Fresh pages cost more than all else in a plan of some thousand arrays, so a few columns' memory
# is kept for the next: 3 MiB at most.
cdef enum:
    MAX_SPARE = 12
    MAX_SPARE_ROOM = 32768

cdef long long *_spare[MAX_SPARE]
cdef Py_ssize_t _spare_room[MAX_SPARE]
cdef int _spare_count = 0


cdef class Column:
    def __dealloc__(self):
        global _spare_count
        if 0 < self._room <= MAX_SPARE_ROOM and _spare_count < MAX_SPARE:
            _spare[_spare_count], _spare_room[_spare_count] = self._numbers, self._room
            _spare_count += 1
        else:
            PyMem_Free(self._numbers)

    cdef int _grow(self) except -1:
        global _spare_count
        cdef Py_ssize_t room = 2 * self._room or 8
        if self._views:
            raise BufferError
        if not self._room and _spare_count:
            _spare_count -= 1
            self._numbers, self._room = _spare[_spare_count], _spare_room[_spare_count]
            return 0
        numbers = <long long *>PyMem_Realloc(self._numbers, 8 * room)
        if numbers == NULL:
            raise MemoryError
        self._numbers, self._room = numbers, room
        return 0

    def __getitem__(self, Py_ssize_t index):
        return self.get(index)

    def view(self):
        return memoryview(self)

    def __getbuffer__(self, Py_buffer *view, int flags):
        cdef void *start = self._numbers if self._numbers != NULL else <void *>self
        PyBuffer_FillInfo(view, self, start, 8 * self.count, 0, flags)
        self._views += 1

    def __releasebuffer__(self, Py_buffer *view):
        self._views -= 1


cdef class IdentityTable:
    """Open addressing, at most half full. A slot holds a number, or 0."""

    def __cinit__(self):
        self.firsts, self.seconds = [None], [None]

    def __dealloc__(self):
        PyMem_Free(self._slots)

    cdef int _grow(self) except -1:
        cdef size_t size = 4 * (self._mask + 1) if self._mask else 16, slot
        cdef Py_ssize_t number
        if size > 1ULL << 32:
            raise MemoryError
        slots = <uint32_t *>PyMem_Calloc(size, sizeof(uint32_t))
        if slots == NULL:
            raise MemoryError
        PyMem_Free(self._slots)
        self._slots, self._mask = slots, size - 1
        for number in range(1, len(self.firsts)):
            slot = self._slot_for(
                PyList_GET_ITEM(self.firsts, number), PyList_GET_ITEM(self.seconds, number)
            )
            slots[slot] = <uint32_t>number
        return 0

    @cython.overflowcheck(False)
    cdef size_t _slot_for(self, void *first, void *second) noexcept:
        # Neighbours in a page get neighbouring slots, which spares the processor's cache.
        cdef size_t address = <size_t>first, step = 0, number
        cdef unsigned long long page = ((address >> 12) + <size_t>second) * 0x9E3779B97F4A7C15ULL
        cdef size_t slot = (page >> 32) + (address >> 4 & 255)
        while True:
            slot &= self._mask
            number = self._slots[slot]
            if not number or (
                PyList_GET_ITEM(self.firsts, number) == first
                and PyList_GET_ITEM(self.seconds, number) == second
            ):
                return slot
            step += 1
            slot += step

    cdef Py_ssize_t number(self, first, second) except -1:
        cdef size_t slot, count = len(self.firsts)
        if 2 * count >= self._mask:
            self._grow()
        slot = self._slot_for(<void *>first, <void *>second)
        if not self._slots[slot]:
            self.seconds.append(second)
            self.firsts.append(first)
            self._slots[slot] = <uint32_t>count
        return self._slots[slot]
