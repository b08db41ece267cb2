"""See call_site.py. Compiled functions have no frames, so the first one is usually the answer."""

from cpython.object cimport PyObject

cdef extern from "Python.h":
    ctypedef struct PyFrameObject
    ctypedef struct PyCodeObject:
        PyObject *co_filename
    PyFrameObject *PyEval_GetFrame()
    PyCodeObject *PyFrame_GetCode(PyFrameObject *)
    int PyFrame_GetLasti(PyFrameObject *)
    void Py_DECREF(PyObject *)

cdef extern from "python_stack.h":
    ctypedef struct PyThreadState
    PyThreadState *PyThreadState_Get()
    unsigned long long stack_hash(PyThreadState *)

# The sites that were last given, so that a loop makes no new ones.
cdef enum:
    _REMEMBERED = 256
cdef list _sites = [None] * _REMEMBERED
cdef int[_REMEMBERED] _instructions
cdef object _sites_are_outside = None


cpdef tuple innermost_outside(tuple folders):
    global _sites_are_outside
    cdef PyFrameObject *top = PyEval_GetFrame()
    cdef PyCodeObject *borrowed
    cdef int instruction
    cdef size_t place
    if folders is not _sites_are_outside:
        _sites[:] = [None] * _REMEMBERED
        _sites_are_outside = folders
    frame = None if top == NULL else <object>top
    while frame is not None:
        borrowed = PyFrame_GetCode(<PyFrameObject *>frame)
        Py_DECREF(<PyObject *>borrowed)
        instruction = PyFrame_GetLasti(<PyFrameObject *>frame)
        place = (<size_t>borrowed >> 4 ^ <size_t>instruction >> 1) % _REMEMBERED
        site = <tuple>_sites[place]
        if site is not None and _instructions[place] == instruction and site[0] is <object>borrowed:
            return site
        if not (<object>borrowed.co_filename).startswith(folders):
            site = (<object>borrowed, instruction)
            _instructions[place], _sites[place] = instruction, site
            return site
        frame = frame.f_back
    return None


cpdef stack_key():
    return stack_hash(PyThreadState_Get())
