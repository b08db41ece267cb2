"""See roster.py. The marks are linked by plain pointers, which keep none alive."""

cimport cython
from cpython.object cimport PyObject

cdef extern from "Python.h":
    Py_ssize_t Py_REFCNT(PyObject *)


@cython.no_gc
cdef class Mark:
    def __dealloc__(self):
        if self._roster is None:
            return
        self._roster._held -= self.nbytes
        if self._older != NULL:
            (<Mark>self._older)._newer = self._newer
        if self._newer != NULL:
            (<Mark>self._newer)._older = self._older
        else:
            self._roster._newest = self._older


cdef class Roster:
    cpdef Mark add(self, kind, long long nbytes, stack):
        cdef Mark mark = Mark.__new__(Mark)
        mark.kind, mark.nbytes, mark.stack, mark._roster = kind, nbytes, stack, self
        mark._older = self._newest
        if self._newest != NULL:
            (<Mark>self._newest)._newer = <void *>mark
        self._newest = <void *>mark
        self._held += nbytes
        if self._held > self.peak:
            self.peak = self._held
        return mark

    cpdef list marks(self):
        cdef list found = []
        cdef void *next = self._newest
        while next != NULL:
            # One may be dying: Python runs its weak references' callbacks before it is unlinked.
            if Py_REFCNT(<PyObject *>next):
                found.append(<object>next)
            next = (<Mark>next)._older
        found.reverse()
        return found
