"""Python's side of the log of driver objects. See driver_log.pyi."""

from libc.stdint cimport uint64_t, uintptr_t

cdef extern from "Python.h":
    str PyUnicode_DecodeFSDefault(const char *)
    str PyUnicode_FromKindAndData(int, const void *, Py_ssize_t)

cdef extern from "opencl_layer.h":
    pass

cdef extern from "cupti_callback.h":
    enum: MOST_KINDS, SLOTS, CALLBACK_IDS
    ctypedef struct Library:
        char *path
    ctypedef struct PythonLine:
        void *file
        Py_ssize_t length
        int width, line
    ctypedef struct Place:
        int depth
        PythonLine *lines
    ctypedef struct Reference:
        uint64_t serial, bytes
        int kind
        Library *library
        Place *place
    ctypedef struct Call:
        int action, kind, space, is_memory, object, size, rows
    Call *opencl_calls
    Call *cuda_calls
    uint64_t *made
    uint64_t changes
    int logging, loader_count
    void *ANY_CONTEXT
    void on_cuda_call()
    void start_logging(object)
    void set_rule(int, const char *, int)
    void drop_references(void *)
    Reference *copy_references(size_t *)
    void free_copies(Reference *, size_t)


def describe_call(bint is_cuda, unsigned index, fields):
    if index >= (<unsigned>CALLBACK_IDS if is_cuda else <unsigned>SLOTS):
        raise IndexError(index)
    cdef Call *call = &cuda_calls[index] if is_cuda else &opencl_calls[index]
    call.action, call.kind, call.space, call.is_memory, call.object, call.size, call.rows = fields


def set_roles(roles):
    for index, (text, role) in enumerate(roles):
        set_rule(index, text, role)
    set_rule(len(roles), NULL, 0)


def start(str own_folder):
    start_logging(own_folder)


def stop():
    global logging
    logging = 0
    drop_references(NULL)


def forget_cuda():
    drop_references(ANY_CONTEXT)


def cuda_callback():
    return <uintptr_t>on_cuda_call


def loaders_attached():
    return loader_count


def change_count():
    return changes


def made_counts():
    return [made[kind] for kind in range(MOST_KINDS)]


cdef tuple _lines_of(Reference *reference):
    cdef PythonLine *line
    found = [(PyUnicode_DecodeFSDefault(reference.library.path), 0)]
    for index in range(reference.place.depth):
        line = &reference.place.lines[index]
        found.append((PyUnicode_FromKindAndData(line.width, line.file, line.length), line.line))
    return tuple(reversed(found))


def live():
    cdef size_t count = 0
    cdef Reference *copies = copy_references(&count)
    found, stacks = {}, {}
    try:
        for index in range(count):
            place = <uintptr_t>copies[index].place
            if place not in stacks:
                stacks[place] = _lines_of(&copies[index])
            found[copies[index].serial] = copies[index].kind, copies[index].bytes, stacks[place]
    finally:
        free_copies(copies, count)
    return found
