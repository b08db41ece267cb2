"""Three things that pyopencl's compiled classes refuse, done through CPython's object layout.

All of the drop-in's dependence on that layout is in this file.
"""

from __future__ import annotations

import ctypes
from typing import Any

from saferes.errors import UnsupportedError

_WORD = ctypes.sizeof(ctypes.c_void_p)
_TP_VECTORCALL_OFFSET = 7 * _WORD
_TP_FLAGS = 21 * _WORD
_BASETYPE = 1 << 10


def _flags_of(cls: type) -> ctypes.c_ulong:
    flags = ctypes.c_ulong.from_address(id(cls) + _TP_FLAGS)
    if object.__basicsize__ != 2 * _WORD or flags.value != cls.__flags__:
        raise UnsupportedError(
            "saferes.cl needs a standard build of CPython, not a free-threaded or tracing one"
        )
    return flags


def derive_metaclass(base: type, namespace: dict[str, Any]) -> type:
    """A subclass of `base`, even if that is nanobind's metaclass, which is marked final."""
    flags = _flags_of(base)
    final = not flags.value & _BASETYPE
    flags.value |= _BASETYPE
    try:
        meta: Any = type(base)
        derived: type = meta("StandIn", (base,), namespace)
        return derived
    finally:
        if final:
            flags.value &= ~_BASETYPE


def construct_through_init(cls: type) -> None:
    """Make `cls(...)` look up `__init__`. nanobind's shortcut ignores a replaced one."""
    _flags_of(cls)
    offset = ctypes.c_ssize_t.from_address(id(type(cls)) + _TP_VECTORCALL_OFFSET).value
    if offset:
        ctypes.c_void_p.from_address(id(cls) + offset).value = None


class Anchor:
    """A weak reference to an object that has a `__dict__` but cannot be weakly referenced.

    Only that `__dict__` may keep the anchor, and the object's `__del__` must call `clear()`.
    Everyone else holds a weak reference to the anchor.
    """

    __slots__ = ("__weakref__", "_address", "_references", "_target")

    def __init__(self, target: object) -> None:
        self._address = ctypes.c_void_p(id(target))
        self._references = ctypes.c_ssize_t.from_address(id(target))
        self._target: Any = ctypes.py_object.from_address(ctypes.addressof(self._address))

    def get(self) -> Any:
        # No call on this line, so no other thread can run between the tests and the read.
        return self._target.value if self._address.value and self._references.value else None

    def clear(self) -> None:
        self._address.value = None
