"""See wrapped_call.py. An error passes as a null pointer, since Cython would add a line to it."""

from cpython.object cimport PyObject

cdef extern from "Python.h":
    ctypedef struct PyTypeObject:
        unsigned long tp_flags
        Py_ssize_t tp_vectorcall_offset
        void *tp_call
    unsigned long Py_TPFLAGS_HAVE_VECTORCALL
    unsigned long Py_TPFLAGS_METHOD_DESCRIPTOR
    PyObject *PyObject_Vectorcall(PyObject *, PyObject **, size_t, PyObject *)
    Py_ssize_t PyVectorcall_NARGS(size_t)
    void PyVectorcall_Call()
    void Py_DECREF(PyObject *)


cdef PyObject *_call(WrappedCall self, PyObject **arguments, size_t count, PyObject *names) noexcept:
    cdef PyObject *ignored
    cdef PyObject *pair[2]
    if self._before is not None:
        ignored = PyObject_Vectorcall(<PyObject *>self._before, arguments, count, names)
        if ignored == NULL:
            return NULL
        Py_DECREF(ignored)
    pair[1] = PyObject_Vectorcall(<PyObject *>self.__wrapped__, arguments, count, names)
    if pair[1] == NULL or self._after is None:
        return pair[1]
    pair[0] = arguments[0] if PyVectorcall_NARGS(count) else <PyObject *>None
    ignored = PyObject_Vectorcall(<PyObject *>self._after, pair, 2, NULL)
    Py_DECREF(pair[1] if ignored == NULL else ignored)
    return NULL if ignored == NULL else pair[1]


cdef class WrappedCall:
    def __cinit__(self, function, before, after):
        self._vectorcall = <void *>_call
        self.__wrapped__, self._before, self._after = function, before, after

    def __call__(self, /, *args, **kwargs):
        """For those who ask for it by name. `called_directly` gives calls another way in."""
        return self(*args, **kwargs)


def called_directly(type cls, bint is_method):
    cdef WrappedCall sample = WrappedCall(None, None, None)
    cdef PyTypeObject *fields = <PyTypeObject *>cls
    if not issubclass(cls, WrappedCall):
        raise TypeError(f"{cls.__name__} is not a WrappedCall")
    fields.tp_vectorcall_offset = <size_t>&sample._vectorcall - id(sample)
    fields.tp_call = <void *>PyVectorcall_Call
    fields.tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL
    if is_method:
        fields.tp_flags |= Py_TPFLAGS_METHOD_DESCRIPTOR
