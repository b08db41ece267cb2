"""cuda.core: its buffers, streams and events. It calls the driver from C."""

from __future__ import annotations

import ctypes
import functools
import gc
import os
from collections.abc import Iterator
from typing import Any

from saferes.backends.cuda import usage
from saferes.leaks.observers import cuda_bindings
from saferes.leaks.observers.base import Observer
from saferes.leaks.observers.wrapping import CallObserver, followed_by


class CudaCoreObserver(Observer):
    title = "cuda.core"
    module = "cuda.core"

    def install(self, module: Any) -> None:
        if not hasattr(module, "MemoryResource") or not module.Buffer.__weakrefoffset__:
            self.blind_spot = "this old version of cuda.core (upgrade it)"
            return
        cuda_bindings.leave_alone(os.path.dirname(module.__file__))
        makers = [(cls, "allocate", "buffer") for cls in _family(module.MemoryResource)]
        makers += [(module.Device, f"create_{kind}", kind) for kind in ("stream", "event")]
        for cls, name, kind in [*makers, (module.Stream, "record", "event")]:
            _patch(cls, name, functools.partial(self._made, kind))
        for cls in (module.Buffer, module.Stream, module.Event):
            _patch(cls, "close", lambda value, _: self.forget(value))
            _patch(cls, "__exit__", lambda value, _: self.forget(value))

    def _made(self, kind: str, _: object, value: Any) -> None:
        if self.is_on and self.record_of(value) is None:  # One resource may call another.
            self.note(value, kind, value.size if kind == "buffer" else 0)

    def is_in_use(self, module: Any) -> bool:
        return usage.has_context()


def _family(cls: Any) -> Iterator[type]:
    yield cls
    for child in cls.__subclasses__():
        yield from _family(child)


def _patch(cls: type, name: str, observer: CallObserver) -> None:
    """Compiled classes refuse `setattr`."""
    (namespace,) = gc.get_referents(vars(cls))
    if name in namespace:
        namespace[name] = followed_by(namespace[name], observer)
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))
