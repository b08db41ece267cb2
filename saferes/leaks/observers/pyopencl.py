"""pyopencl: its classes and functions, patched in place.

Objects keep their classes and die when they would have, except that the driver's handle of a
dropped plain event goes a few calls later.
"""

from __future__ import annotations

import functools
import os
from typing import Any

from saferes.leaks.import_hook import after_import
from saferes.leaks.observers.base import MARK, Observer
from saferes.leaks.observers.wrapping import CallObserver, followed_by
from saferes.lifetime import sites
from saferes.lifetime.record import PROCESS, Record
from saferes.lifetime.sites import Stack, StackMemo

_MEMORY_KINDS = {"Buffer": "buffer", "Pipe": "buffer", "GLBuffer": "buffer"}
_MEMORY_KINDS |= {"GLRenderBuffer": "image", "GLTexture": "image", "SVMAllocation": "svm"}
_OTHER_KINDS = {"Context": "context", "CommandQueue": "queue", "_Program": "program"}
_OTHER_KINDS |= {"Kernel": "kernel", "Sampler": "sampler", "UserEvent": "event"}
# Interpreted, these have frames between the call and the place where the stack is read.
_OWN_CODE = (
    os.path.join(sites.PACKAGE_FOLDER, "leaks", "observers"),
    os.path.join(sites.PACKAGE_FOLDER, "lifetime", "sites.py"),
    os.path.join(sites.PACKAGE_FOLDER, "native", "wrapped_call.py"),
)


class PyopenclCalls:
    """What follows each patched call."""

    def __init__(self, observer: Observer, pyopencl: Any, ledgers: Any) -> None:
        self._observer = observer
        self._nanny_event, self._ledgers = pyopencl.NannyEvent, ledgers
        self._passed_over = (ledgers.PYOPENCL_FOLDER, ledgers.PYTOOLS_FOLDER, *_OWN_CODE)
        self._log: Record | None = None
        self._stacks = StackMemo(self._unless_called_by_saferes)

    def _unless_called_by_saferes(self, stack: Stack) -> Stack | None:
        """Sessions and the drop-in count their own objects."""
        files = (code.co_filename for code, _ in reversed(stack))
        caller = next((file for file in files if not file.startswith(self._passed_over)), "")
        is_ours = caller.startswith((sites.PACKAGE_FOLDER, "<saferes"))
        return None if is_ours else sites.without_skipped(stack)

    def _stack(self) -> Stack | None:
        """None if this call is not counted."""
        stack = self._stacks.here() if self._observer.is_on else None
        return None if stack is None else sites.count_stack(stack)

    def constructed(self, kind: str, is_sized: bool, value: Any, _: object) -> None:
        if (stack := self._stack()) is not None:
            nbytes = value.size if is_sized else 0
            mark = value.__dict__[MARK] = self._observer.note(kind, nbytes, stack)
            if not is_sized and kind in ("kernel", "program"):
                mark.cached = self._ledgers.called_by_cache()

    def returned(self, kind: str, is_sized: bool, _: object, result: Any) -> None:
        for value in result if isinstance(result, list) else [result]:
            if value is not None:
                self.constructed(kind, is_sized, value, None)

    def enqueued(self, _: object, event: Any) -> None:
        if type(event) is self._nanny_event:  # Dropping one waits for its copy, so none is kept.
            self.constructed("event", False, event, None)
        elif event is not None and (stack := self._stack()) is not None:
            code, offset = stack[-1] if stack else sites.NO_LINE
            self._event_log().add((event, code, offset, stack))

    def _event_log(self) -> Any:
        log: Record | None = self._log
        if log is None or log.owner is None:  # A forked child needs one of its own.
            log = self._log = self._ledgers.open_ledger(PROCESS).log
        return log

    def mapped(self, _: object, result: Any) -> None:
        self.constructed("map", False, result[0].base, None)
        self.enqueued(None, result[1])

    def released(self, value: Any, event: object) -> None:
        vars(value).pop(MARK, None)
        self.enqueued(None, event)

    def added_to_array(self, array: Any, _: object) -> None:
        """Each array keeps its last few events, which are no leak of their own."""
        if array is None or not self._observer.is_on:
            return
        event = array.events[-1]
        if type(event) is not self._nanny_event:
            self._event_log().in_arrays.add(id(event))
        elif (mark := vars(event).get(MARK)) is not None:
            mark.cached = True


class PyopenclObserver(Observer):
    title = "pyopencl"
    module = "pyopencl"
    needs_importer = True

    def claims(self) -> list[str]:
        return ["/pyopencl/_cl."]

    def install(self, module: Any) -> None:
        from saferes.cl._core import ledgers
        from saferes.cl._core.cpython import construct_through_init

        calls, compiled = PyopenclCalls(self, module, ledgers), module._cl
        patch = functools.partial(_patch, module)

        def returned(kind: str, is_sized: bool = False) -> CallObserver:
            return functools.partial(calls.returned, kind, is_sized)

        for name, kind in (_MEMORY_KINDS | _OTHER_KINDS).items():
            if hasattr(compiled, name):
                constructed = functools.partial(calls.constructed, kind, name in _MEMORY_KINDS)
                patch(f"{name}.__init__", constructed)
                construct_through_init(getattr(compiled, name))
        # Image.__init__ warns about its caller, so no frame may come between the two.
        patch("Image._custom_init", functools.partial(calls.constructed, "image", True))

        for path in ("AllocatorBase.__call__", "MemoryPool.allocate", "MemoryPool.__call__"):
            patch(path, returned("buffer", True))
        for path in ("SVMAllocator.__call__", "SVMPool.__call__"):
            patch(path, returned("svm", True))
        for path in ("Buffer.get_sub_region", "Buffer.__getitem__"):
            patch(path, returned("buffer"))
        patch("MemoryObjectHolder.from_int_ptr", returned("buffer"))
        patch("MemoryObject.from_int_ptr", returned("buffer"))
        for path in ("Kernel.clone", "_Program.all_kernels"):
            patch(path, returned("kernel"))
        for name in ("link", "create_with_built_in_kernels"):
            patch(f"_Program.{name}", returned("program"))
        patch("_create_program_with_il", returned("program"))

        for name in ("MemoryObject", "MemoryMap", "PooledBuffer", "SVMAllocation", "PooledSVM"):
            patch(f"{name}.release", calls.released)
            patch(f"{name}.enqueue_release", calls.released)

        patch("Kernel.__call__", calls.enqueued)
        patch("Event.from_int_ptr", calls.enqueued)
        for name in dir(compiled):
            if name == "enqueue_nd_range_kernel":
                # Kernel.__call__ reaches the one in _cl through generated code that has no file.
                setattr(module, name, followed_by(getattr(compiled, name), calls.enqueued))
            elif name.startswith(("enqueue_", "_enqueue_")):
                patch(name, calls.mapped if name.startswith("enqueue_map_") else calls.enqueued)

        def patch_arrays(arrays: Any) -> None:
            arrays.Array.add_event = followed_by(arrays.Array.add_event, calls.added_to_array)

        after_import("pyopencl.array", patch_arrays)


def _patch(pyopencl: Any, path: str, observer: CallObserver) -> None:
    """Watch the function at `path` in `pyopencl._cl`, if this build has it."""
    compiled = pyopencl._cl
    holder_name, _, name = path.rpartition(".")
    holder = getattr(compiled, holder_name, None) if holder_name else compiled
    original = getattr(holder, name, None)
    if holder is None or original is None:
        return
    watched = followed_by(original, observer)
    setattr(holder, name, watched)
    if holder is compiled and getattr(pyopencl, name, None) is original:
        setattr(pyopencl, name, watched)
