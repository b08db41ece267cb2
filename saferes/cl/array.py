"""`pyopencl.array`, with what it makes scoped and counted."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyopencl.array import *  # noqa: F403
else:
    from saferes.cl._core.arrays import refine_array as _refine_array
    from saferes.cl._core.mirror import mirror as _mirror

    _mirror(globals(), Array=_refine_array)
    from pyopencl.array import VecLookupWarner, vec  # noqa: F401
