"""The layouts of `ctypes.Structure` classes."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from saferes.errors import LayoutError
from saferes.structs import limits
from saferes.structs.ctype import (
    CHAR,
    Array,
    CType,
    Member,
    Opaque,
    Pointer,
    Scalar,
    Struct,
    contains_pointers,
)

VOID = Opaque("void", 1)

_layouts: WeakKeyDictionary[type, Struct] = WeakKeyDictionary()
_building = threading.RLock()


def is_ctypes_struct(cls: object) -> bool:
    return isinstance(cls, type) and issubclass(cls, ctypes.Structure)


def ctypes_layout(cls: type) -> Struct:
    """The layout that the class has on the host, which the device's must equal."""
    with _building:
        if cls not in _layouts:
            _layouts.update(_LayoutReader(cls).made)
        return _layouts[cls]


class _LayoutReader:
    def __init__(self, root: type) -> None:
        self.made: dict[type, Struct] = {}
        self._unread: list[type] = []
        self._declare(root)
        for cls in self._unread:
            self._struct(cls, cls.__name__, 1)

    def _declare(self, cls: type) -> Struct:
        if cls in _layouts:
            return _layouts[cls]
        if cls not in self.made:
            self.made[cls] = Struct(
                cls.__name__, ctypes.sizeof(cls), [], ctypes.alignment(cls) or 1
            )
            self._unread.append(cls)
        return self.made[cls]

    def _struct(self, cls: type, path: str, depth: int) -> Struct:
        layout = self._declare(cls)
        if not layout.members:
            fields = list(_fields(cls))
            limits.require_fields(path, len(fields))
            limits.require_size(path, layout.size)
            members = []
            for owner, name, ctype, *bits in fields:
                if bits:
                    raise LayoutError(f"{path}.{name} is a bit field. Use a whole integer.")
                member = self._ctype(ctype, f"{path}.{name}", depth)
                members.append(Member(name, vars(owner)[name].offset, member))
            layout.members = members
        return layout

    def _ctype(self, cls: Any, path: str, depth: int) -> CType:
        limits.require_nesting(path, depth)
        if issubclass(cls, ctypes.Structure):
            return self._struct(cls, path, depth + 1)
        if issubclass(cls, ctypes.Array):
            item = self._ctype(cls._type_, path, depth + 1)
            return Array(item, cls._length_, ctypes.sizeof(cls))
        if issubclass(cls, ctypes._Pointer):
            if is_ctypes_struct(cls._type_):
                is_complete = any(_fields(cls._type_))
                return Pointer(self._declare(cls._type_) if is_complete else VOID)
            return Pointer(self._ctype(cls._type_, path, depth + 1))
        if issubclass(cls, ctypes.Union):
            for _, name, part, *_bits in _fields(cls):
                if contains_pointers(self._ctype(part, f"{path}.{name}", depth + 1)):
                    raise LayoutError(
                        f"{path}.{name} is a pointer in a union, so nothing says whether it is in "
                        "use. Move it out of the union."
                    )
            return Opaque(cls.__name__, ctypes.sizeof(cls))
        code = getattr(cls, "_type_", None)
        if code in ("c", "z", "P"):
            return CHAR if code == "c" else Pointer(CHAR if code == "z" else VOID)
        if code not in tuple("?bBhHiIlLqQfd"):
            raise LayoutError(f"{path}: {cls.__name__} means nothing on a device.")
        dtype = np.dtype(cls)
        if not dtype.isnative:
            raise LayoutError(f"{path} is not in the machine's byte order. Use ctypes.Structure.")
        return Scalar(np.dtype(dtype.str), 1, dtype.itemsize)


def _fields(cls: type) -> Iterator[tuple[Any, ...]]:
    for owner in reversed(cls.__mro__):
        for field in vars(owner).get("_fields_", ()):
            yield (owner, *field)
