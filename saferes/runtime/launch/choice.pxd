from saferes.runtime.launch.arguments cimport Argument


cdef class UnknownArgument(Argument):
    cdef public Argument pointer, opaque
    cdef public dict by_type
