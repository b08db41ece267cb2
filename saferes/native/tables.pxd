cimport cython
from libc.stdint cimport uint32_t


@cython.final
cdef class Column:
    cdef long long *_numbers
    cdef Py_ssize_t _room, _views
    cdef readonly Py_ssize_t count

    cdef int _grow(self) except -1

    # These are here so that the planner's loops inline them.

    cdef inline int append(self, long long number) except -1:
        if self.count == self._room:
            self._grow()
        self._numbers[self.count] = number
        self.count += 1
        return 0

    cdef inline long long get(self, Py_ssize_t index) except? -9:
        if not 0 <= index < self.count:
            raise IndexError
        return self._numbers[index]

    cdef inline int set(self, Py_ssize_t index, long long number) except -1:
        self.get(index)
        self._numbers[index] = number
        return 0

    cdef inline long long pop(self) except? -9:
        cdef long long number = self.get(self.count - 1)
        self.count -= 1
        return number


@cython.final
cdef class IdentityTable:
    cdef readonly list firsts, seconds
    cdef uint32_t *_slots
    cdef size_t _mask

    cdef int _grow(self) except -1
    cdef size_t _slot_for(self, void *first, void *second) noexcept
    cdef Py_ssize_t number(self, first, second) except -1
