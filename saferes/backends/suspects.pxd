cimport cython

from saferes.native.zeroed cimport Zeroed

cdef Py_ssize_t _FEW_NAMES


@cython.final
cdef class LaunchLog(Zeroed):
    cdef object __weakref__
    cdef public size_t context
    cdef dict _last
    cdef object _markers
    cdef long long _passed

    cpdef note(self, name)
    cpdef Py_ssize_t count_marker(self) except -1
    cpdef note_passed(self, long long marker)
