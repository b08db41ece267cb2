cimport cython

from saferes.lifetime.record cimport attach
from saferes.native.holder cimport Holder
from saferes.runtime.host.elements cimport ElementType
from saferes.runtime.host.strides cimport unless_dense
from saferes.runtime.memory.region cimport Region, new_view
from saferes.runtime.resources cimport copies
from saferes.runtime.resources.base cimport new_handle

cdef long long _MAX_KEPT_VIEWS

@cython.locals(region=Region, view=Holder)
cpdef view_of(cls, Holder base, offset, ElementType element, tuple shape, tuple strides)
