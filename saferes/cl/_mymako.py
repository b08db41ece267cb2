"""`pyopencl._mymako`, unchanged."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyopencl._mymako import *  # noqa: F403
else:
    from saferes.cl._core.mirror import forward as _forward

    _forward(globals())
