"""Reading a function's variables, so that it cannot tell."""

from __future__ import annotations

import sys
import threading
from types import FrameType


def variables_of(frame: FrameType) -> dict[str, object] | None:
    """None if that is not possible. One that is shared with a closure may come as its cell."""
    if sys.version_info >= (3, 13):
        return dict(frame.f_locals)
    # Here `f_locals` updates the one dict that `locals()` gives. pytest's asserts do not keep it.
    code = frame.f_code
    if "locals" in code.co_names and "@pytest_ar" not in code.co_names:
        return None
    found = dict(frame.f_locals)
    # The frame would keep what the function drops later. A tracer writes an emptied dict back.
    if not (frame.f_trace or sys.getprofile() or threading.getprofile()):
        snapshot = frame.f_locals
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            snapshot.pop(name, None)
    return found
