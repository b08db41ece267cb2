"""`import saferes.cl as cl` stands for `import pyopencl as cl`.

What it makes is counted, and belongs to the innermost `with` scope of this thread or task.
"""

from typing import TYPE_CHECKING

# First, so that an import hook for pyopencl finds none of this package half loaded.
import pyopencl as _pyopencl

from saferes.cl._core import kernels as _kernels
from saferes.cl._core import memory as _memory
from saferes.cl._core import svm as _svm
from saferes.cl._core.call_arguments import queueing as _queueing
from saferes.cl._core.copies import enqueue_copy as enqueue_copy
from saferes.cl._core.copies import wait_for_events as wait_for_events
from saferes.cl._core.kernels import Kernel as Kernel
from saferes.cl._core.kernels import Program as Program
from saferes.cl._core.kernels import enqueue_nd_range_kernel as enqueue_nd_range_kernel
from saferes.cl._core.maps import MemoryMap as MemoryMap
from saferes.cl._core.maps import enqueue_map_buffer as enqueue_map_buffer
from saferes.cl._core.maps import enqueue_map_image as enqueue_map_image
from saferes.cl._core.memory import Buffer as Buffer
from saferes.cl._core.memory import Image as Image
from saferes.cl._core.memory import create_image as create_image
from saferes.cl._core.memory import image_from_array as image_from_array
from saferes.cl._core.queues import create_some_context as create_some_context
from saferes.cl._core.svm import SVM as SVM
from saferes.cl._core.svm import SVMAllocation as SVMAllocation
from saferes.cl._core.svm import SVMMap as SVMMap

enqueue_barrier = _queueing(_pyopencl.enqueue_barrier)
enqueue_fill = _queueing(_pyopencl.enqueue_fill)
enqueue_fill_buffer = _queueing(_pyopencl.enqueue_fill_buffer)
enqueue_fill_image = _queueing(_pyopencl.enqueue_fill_image)
enqueue_marker = _queueing(_pyopencl.enqueue_marker)
enqueue_migrate_mem_objects = _queueing(_pyopencl.enqueue_migrate_mem_objects)
enqueue_svm_memfill = _queueing(_pyopencl.enqueue_svm_memfill)

svm_empty = _svm.array_maker(_pyopencl.svm_empty)
svm_empty_like = _svm.array_maker(_pyopencl.svm_empty_like)
csvm_empty = _svm.array_maker(_pyopencl.csvm_empty)
csvm_empty_like = _svm.array_maker(_pyopencl.csvm_empty_like)
fsvm_empty = _svm.array_maker(_pyopencl.fsvm_empty)
fsvm_empty_like = _svm.array_maker(_pyopencl.fsvm_empty_like)

create_program_with_built_in_kernels = _kernels.program_maker(
    _pyopencl.create_program_with_built_in_kernels
)
link_program = _kernels.program_maker(_pyopencl.link_program)

__version__ = _pyopencl.VERSION_TEXT

if TYPE_CHECKING:
    from saferes.cl._core.unchanged import *  # noqa: F403
else:
    from saferes.cl._core.call_arguments import p2p_copying as _p2p_copying
    from saferes.cl._core.memory import MemoryObject  # noqa: F401
    from saferes.cl._core.mirror import forward as _forward
    from saferes.cl._core.queues import (  # noqa: F401
        CommandQueue,
        Context,
        Sampler,
        UserEvent,
        get_platforms,
    )
    from saferes.cl._core.standin import publish as _publish

    def _add_what_this_build_has(namespace):
        kinds = {"Pipe": "buffer", "GLBuffer": "buffer"}
        kinds |= {"GLRenderBuffer": "image", "GLTexture": "image"}
        for name, value in vars(_pyopencl).items():
            if name in kinds:
                namespace[name] = _memory.owned_class(value, kinds[name])
            elif name == "enqueue_copy_buffer_p2p_amd":
                namespace[name] = _p2p_copying(value)
            elif name.startswith("enqueue_") and name not in namespace:
                namespace[name] = _queueing(value)

    _add_what_this_build_has(globals())
    _publish(globals())
    _csc = create_some_context
    _forward(globals())
    __all__ = [name for name in globals() if name in getattr(_pyopencl, "__all__", [name])]
    __all__ = [name for name in __all__ if name == "_csc" or not name.startswith("_")]
