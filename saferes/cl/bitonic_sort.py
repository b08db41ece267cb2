"""`pyopencl.bitonic_sort`, with what it makes scoped and counted."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyopencl.bitonic_sort import *  # noqa: F403
else:
    from saferes.cl._core.mirror import mirror as _mirror

    _mirror(globals())
