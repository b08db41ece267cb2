"""`pyopencl.clmath`, with what it makes scoped and counted."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyopencl.clmath import *  # noqa: F403
else:
    from saferes.cl._core.mirror import mirror as _mirror

    _mirror(globals())
