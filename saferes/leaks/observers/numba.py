"""Numba: its memory, streams and events. It frees them in batches, some time after their death."""

from __future__ import annotations

import contextlib
import functools
import os
import weakref
from collections.abc import Iterator
from typing import Any

from saferes.leaks.observers import cuda_bindings
from saferes.leaks.observers.base import MARK, Observer, Opener
from saferes.leaks.observers.wrapping import followed_by
from saferes.lifetime import sites

_KINDS = {"memalloc": "buffer", "memallocmanaged": "buffer", "memhostalloc": "pinned"}
_KINDS |= {"mempin": "pinned", "create_stream": "stream", "create_event": "event"}


class NumbaObserver(Observer):
    title = "Numba"
    module = "numba.cuda.cudadrv.driver"

    def install(self, module: Any) -> None:
        self._owned_pointer = module.OwnedPointer
        cuda_bindings.leave_alone(os.path.dirname(module.__file__))
        for name, kind in _KINDS.items():
            made = functools.partial(self._made, kind)
            setattr(module.Context, name, followed_by(getattr(module.Context, name), made))

    def _made(self, kind: str, _: object, value: Any) -> None:
        if self.is_on:
            _shared_fields(value)[MARK] = self.note(
                kind, getattr(value, "size", 0), sites.callers()
            )

    def is_in_use(self, module: Any) -> bool:
        return bool(getattr(getattr(module, "driver", None), "is_initialized", False))

    def opener_for(self, cls: type) -> Opener | None:
        return _open_pointer if issubclass(cls, self._owned_pointer) else None


def _shared_fields(value: object) -> dict[str, Any]:
    """The views of an array each have a pointer, which refers weakly to the memory's own."""
    memory = vars(value).get("_mem")
    return vars(memory if type(memory) is weakref.ProxyType else value)


def _open_pointer(pointer: object) -> Iterator[tuple[str, object]]:
    with contextlib.suppress(ReferenceError):
        yield "", _shared_fields(pointer)
