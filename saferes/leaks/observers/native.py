"""Any C library: what it makes through an OpenCL loader or the CUDA driver."""

from __future__ import annotations

import atexit
import collections
import ctypes
import functools
import os
import re
import sys
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any

from saferes.errors import UnsupportedError
from saferes.leaks.observers import cupti, driver_calls
from saferes.leaks.observers.polling import PollingObserver, stack_from
from saferes.lifetime.sites import PACKAGE_FOLDER, Stack
from saferes.native import compiled

_MEMORY_CLAIMED, _ALL_CLAIMED, _PASSES_ON = 1, 2, 3  # As in places.h.
_GO_BETWEENS = (
    "/driver_log.",
    "/libcuda.",
    "/libcupti",
    "/libcudart",
    "/cupy_backends/",
    "/libOpenCL",
)
_CALLS_FOR_PYTHON = re.compile(r"libffi|_cffi_backend|_ctypes|(lib)?python")
_POOLS = ("/cupy/cuda/memory.", "/libc10_cuda.")  # Their observers do not count events or streams.


def why_unavailable() -> str:
    if sys.platform != "linux" or sys.maxsize < 2**32:
        return "that needs 64-bit Linux"
    if not compiled:
        return "that needs the compiled build: unset SAFERES_PURE, and install with a C compiler"
    return ""


def _loaders_in_use() -> int:
    """All that are in the process, once one of them has started and loaded a driver."""
    lines = Path("/proc/self/maps").read_bytes().splitlines()
    paths = {os.fsdecode(line[line.index(b"/") :]) for line in lines if b"/" in line}
    loaders = {path for path in paths if "/libOpenCL" in path}
    return len(loaders) if loaders and any(map(_is_driver, paths - loaders)) else 0


@functools.cache
def _is_driver(path: str) -> bool:
    assert sys.platform == "linux"
    if not re.search("ocl|opencl", os.path.basename(path), re.IGNORECASE):
        return False
    try:
        return hasattr(ctypes.CDLL(path, os.RTLD_NOLOAD), "clGetExtensionFunctionAddress")
    except OSError:
        return False


class NativeObserver(PollingObserver):
    def __init__(self, claims: Callable[[], list[str]]) -> None:
        super().__init__()
        self._log: Any = None
        self._claims = claims
        self._subscription: cupti.Subscription | None = None
        self._no_cuda = ""

    def switch(self, on: bool) -> None:
        if why_unavailable():
            return
        if self._log is None:
            self._join_opencl_loaders()
        self.is_on = on
        if on:
            self.update_claims()
            self._log.start(PACKAGE_FOLDER)
            self._subscribe()
        else:
            self.leave_cupti("")
            self._log.stop()

    def _join_opencl_loaders(self) -> None:
        from saferes.native.observers import driver_log

        self._log = driver_log
        atexit.register(driver_log.stop)  # Python then frees the frames of its daemon threads.
        for slot, call in driver_calls.OPENCL.items():
            driver_log.describe_call(False, slot, call.fields())
        # A loader reads this at its first call. `os.environ` stays as the program expects it.
        layers = [*os.environ.get("OPENCL_LAYERS", "").split(":"), driver_log.__file__]
        os.putenv("OPENCL_LAYERS", ":".join(dict.fromkeys(filter(None, layers))))

    def _subscribe(self) -> None:
        try:
            if not cupti.has_driver():
                return
            self._subscription = cupti.Subscription(self._log.cuda_callback())
        except UnsupportedError as error:
            self._no_cuda = str(error)
            return
        self._no_cuda = ""
        for index, name in self._subscription.functions():
            if call := driver_calls.CUDA.get(name):
                self._log.describe_call(True, index, call.fields())
                self._subscription.follow(index)

    def leave_cupti(self, reason: str) -> None:
        subscription, self._subscription = self._subscription, None
        if subscription is not None:
            subscription.end()
            self._no_cuda = reason
            self._log.forget_cuda()  # Frees would go unseen from now on.

    def update_claims(self) -> None:
        if self.is_on:
            claims = self._claims()
            roles = [(text, _PASSES_ON) for text in _GO_BETWEENS]
            roles += [(t, _MEMORY_CLAIMED if t in _POOLS else _ALL_CLAIMED) for t in claims]
            roles.append((PACKAGE_FOLDER, _ALL_CLAIMED))
            self._log.set_roles([(os.fsencode(text), role) for text, role in roles])

    def coverage(self) -> tuple[list[str], list[str]]:
        """What it watches, and what it cannot."""
        if reason := why_unavailable():
            return [], [f"C libraries ({reason})"]
        watched = ["CUDA"] if self._subscription else []
        missed = [f"C libraries on CUDA ({self._no_cuda})"] if self._no_cuda else []
        if _loaders_in_use() > self._log.loaders_attached():
            missed.append(
                "C libraries on OpenCL (a loader started before saferes, or takes no layers: "
                "observe before the first OpenCL call, with ocl-icd 2.3 or Khronos's loader)"
            )
        else:
            watched.append("OpenCL")
        return [f"C libraries on {' and '.join(watched)}"] if watched else [], missed

    def version(self) -> object:
        return self._log.change_count()

    def poll(self) -> Iterator[tuple[Hashable, str, int, Stack]]:
        stacks: dict[int, Stack] = {}
        for serial, (kind, nbytes, lines) in self._log.live().items():
            if id(lines) not in stacks:
                is_direct = _CALLS_FOR_PYTHON.match(os.path.basename(lines[-1][0]))
                stacks[id(lines)] = stack_from(lines[:-1] if is_direct else lines)
            yield serial, driver_calls.KINDS[kind], nbytes, stacks[id(lines)]

    def created(self) -> collections.Counter[str]:
        counts = self._log.made_counts() if self._log else ()
        return +collections.Counter(dict(zip(driver_calls.KINDS, counts, strict=False)))

    def made_unseen(self) -> int:
        return sum(self._log.made_counts()) if self._log else 0

    def forget_parent(self) -> None:
        super().forget_parent()
        if self.is_on:
            self._log.stop()
            self._log.start(PACKAGE_FOLDER)
