"""What pyopencl's compiled classes refuse, done through CPython's object layout.

All of the drop-in's dependence on that layout is in this file, and is verified on import.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from typing import Any

from saferes.errors import UnsupportedError

UNUSED = 2  # What `getrefcount(holder[0])` gives for an object that only `holder` refers to.

_WORD = ctypes.sizeof(ctypes.c_void_p)
_TP_VECTORCALL_OFFSET = 7 * _WORD
_TP_FLAGS = 21 * _WORD
_BASETYPE = 1 << 10


def _word_at(value: object, offset: int = 0) -> ctypes.c_ssize_t:
    return ctypes.c_ssize_t.from_address(id(value) + offset)


def _flags_of(cls: type) -> ctypes.c_ulong:
    return ctypes.c_ulong.from_address(id(cls) + _TP_FLAGS)


def _assumptions() -> Iterator[tuple[str, bool]]:
    """Each makes the reads of the next ones safe. None writes."""
    yield "its implementation", sys.implementation.name == "cpython"
    yield "its object header", object.__basicsize__ == 2 * _WORD
    yield "the size of its classes", max(_TP_FLAGS, _TP_VECTORCALL_OFFSET) < type.__basicsize__

    class Probe:
        pass

    classes = object, bool, type, Probe
    yield "the flags of its classes", all(_flags_of(c).value == c.__flags__ for c in classes)
    yield "how it marks final classes", bool(Probe.__flags__ & ~bool.__flags__ & _BASETYPE)
    shortcut = _word_at(type, _TP_VECTORCALL_OFFSET).value
    yield "how it calls classes", _TP_FLAGS < shortcut < type.__basicsize__
    called = [bool(_word_at(cls, shortcut).value) for cls in (list, Probe)]
    yield "how it calls classes", called == [True, False]
    holder = [Probe()]
    yield "how it counts references", sys.getrefcount(holder[0]) == UNUSED
    holder *= 3
    yield "where it counts references", _word_at(holder[0]).value == 3


def _require(assumption: str, holds: bool) -> None:
    if not holds:
        raise UnsupportedError(
            f"saferes.cl cannot run on this Python ({sys.version.split()[0]}) because of "
            f"{assumption}. Use a standard build of CPython 3.11 to 3.14, with the GIL, "
            "or saferes.gpu with pyopencl itself."
        )


def verify_layout() -> None:
    for assumption, holds in _assumptions():
        _require(assumption, holds)


verify_layout()


def derive_metaclass(base: type, namespace: dict[str, Any]) -> type:
    """A subclass of `base`, even if that is nanobind's metaclass, which is marked final."""
    flags = _flags_of(base)
    final = not flags.value & _BASETYPE
    try:
        flags.value |= _BASETYPE
        meta: Any = type(base)
        derived: type = meta("StandIn", (base,), namespace)
        return derived
    finally:
        if final:
            flags.value &= ~_BASETYPE


def construct_through_init(cls: type) -> None:
    """Make `cls(...)` look up `__init__`. nanobind's shortcut ignores a replaced one."""
    meta = type(cls)
    if offset := _word_at(meta, _TP_VECTORCALL_OFFSET).value:
        _require("how pyopencl's classes are called", _TP_FLAGS < offset < meta.__basicsize__)
        _word_at(cls, offset).value = 0


def keep_for_ever(value: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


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
