"""`pyopencl._cluda`, unchanged."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyopencl._cluda import *  # noqa: F403
else:
    from saferes.cl._core.mirror import forward as _forward

    _forward(globals())
