"""What the drop-in's `Array` does its own way. Its objects hold just what pyopencl's do."""

from __future__ import annotations

import functools
import sys
from typing import Any

import pyopencl.array

from saferes.cl._core import ledgers
from saferes.cl._core.queues import lasting_queue
from saferes.lifetime.current import current_account

_REFLECTED = ("add", "sub", "mul", "truediv", "pow", "and", "or", "xor")


def _base_data(array: Any) -> Any:
    # pyopencl's own functions read this before they hand the memory to the driver.
    try:
        data = array.__dict__["base_data"]
    except KeyError:
        raise AttributeError("base_data") from None
    record = getattr(data, "_record", None)
    if record is not None and record.ended is not None:
        reader = sys._getframe(1).f_code.co_filename
        if reader.startswith(ledgers.PYOPENCL_FOLDER) or "pyopencl invoker" in reader:
            raise record.released_error()
    return data


def _set_base_data(array: Any, data: object) -> None:
    array.__dict__["base_data"] = data


def _data(array: Any) -> Any:
    if array.offset:
        raise pyopencl.array.ArrayHasOffsetError
    return array.base_data


def _describe(array: Any) -> str:
    if getattr(array.base_data, "released", False):
        return f"<cl.Array {array.shape} of {array.dtype}, released>"
    return pyopencl.array.Array.__repr__(array)


def refine_array(copy: Any, members: dict[str, Any]) -> None:
    """Complete the `members` of the stand-in. `copy` was built from pyopencl's code."""

    @functools.wraps(copy.__init__)
    def initialize(self: Any, cq: Any, *args: Any, **kwargs: Any) -> None:
        copy.__init__(self, lasting_queue(cq), *args, **kwargs)

    @functools.wraps(copy.add_event)
    def add_event(self: Any, evt: Any) -> None:
        if (ledger := ledgers.by_scope.get(current_account())) is not None:
            ledger.log.in_arrays.add(id(evt))
        copy.add_event(self, evt)

    members.update(__init__=initialize, add_event=add_event, __repr__=_describe)
    members.update(base_data=property(_base_data, _set_base_data), data=property(_data))
    # Python would ask a subclass first, but the left operand's queue and allocator must decide.
    for name in _REFLECTED:
        members.pop(f"__r{name}__", None)
