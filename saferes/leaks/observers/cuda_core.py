"""cuda.core: its buffers, streams and events. It calls the driver from C."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Iterator
from typing import Any

from saferes.leaks.observers import cuda_bindings
from saferes.leaks.observers.base import Observer, Opener
from saferes.leaks.observers.wrapping import watch_method
from saferes.lifetime import sites
from saferes.native.roster import Mark


class CudaCoreObserver(Observer):
    title = "cuda.core"
    module = "cuda.core"
    needs_importer = True

    def __init__(self) -> None:
        super().__init__()
        # Its objects have no `__dict__`, and compare by their handles.
        self._marks: dict[int, tuple[weakref.ref[Any], Mark]] = {}
        self._classes: tuple[type, ...] = ()

    def install(self, module: Any) -> None:
        if not hasattr(module, "MemoryResource") or not module.Buffer.__weakrefoffset__:
            self.miss("this old version of cuda.core (upgrade it)")
            return
        cuda_bindings.leave_alone(os.path.dirname(module.__file__))
        makers = [(cls, "allocate", "buffer") for cls in _family(module.MemoryResource)]
        makers += [(module.Device, f"create_{kind}", kind) for kind in ("stream", "event")]
        for cls, name, kind in [*makers, (module.Stream, "record", "event")]:
            watch_method(cls, name, None, functools.partial(self._made, kind))
        self._classes = module.Buffer, module.Stream, module.Event
        for cls in self._classes:
            for name in ("close", "__exit__"):
                watch_method(cls, name, None, lambda value, _: self._marks.pop(id(value), None))

    def _made(self, kind: str, _: object, value: Any) -> None:
        if self.is_on and id(value) not in self._marks:  # One resource may call another.
            mark = self.note(kind, value.size if kind == "buffer" else 0, sites.callers())
            forget = functools.partial(self._marks.pop, id(value))
            self._marks[id(value)] = weakref.ref(value, forget), mark

    def opener_for(self, cls: type) -> Opener | None:
        return self._open if issubclass(cls, self._classes) else None

    def _open(self, value: object) -> Iterator[tuple[str, object]]:
        yield "", self._marks.get(id(value))


def _family(cls: Any) -> Iterator[type]:
    yield cls
    for child in cls.__subclasses__():
        yield from _family(child)
