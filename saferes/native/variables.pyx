"""See variables.py. Before Python 3.13 this reads the frame itself, and makes no snapshot in it."""

cdef extern from "python_stack.h":
    pass

cdef extern from *:
    """
    #if PY_VERSION_HEX < 0x030D0000
    static PyObject *read_variables(PyObject *frame) {
        PyObject *found = PyDict_New(); /* First, since it may start a collection. */
        _PyInterpreterFrame *inner = ((PyFrameObject *)frame)->f_frame;
        for (int i = 0; found && i < inner->f_code->co_nlocalsplus; i++) {
            PyObject *name = PyTuple_GET_ITEM(inner->f_code->co_localsplusnames, i);
            if (inner->localsplus[i] && PyDict_SetItem(found, name, inner->localsplus[i]) < 0)
                Py_CLEAR(found);
        }
        return found;
    }
    #else
    #define read_variables(frame) PyObject_GetAttrString(frame, "f_locals")
    #endif
    """
    object read_variables(object)


def variables_of(frame):
    return dict(read_variables(frame))
