"""Noticing work of PyTorch and CuPy that a recording would leave out."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import driver

from saferes.backends.cuda.api import CudaApi
from saferes.backends.cuda.capture import StreamCapture
from saferes.backends.cuda.libraries import CudaLibraries
from saferes.backends.cuda.torch_spy import spy_on
from saferes.backends.protocol import Watched
from saferes.backends.touches import Touches
from saferes.errors import UnsupportedError
from saferes.native.raw_memory import bytes_at


class CudaLookout:
    """PyTorch tells of each operation. CuPy does not, so its work is captured and searched."""

    advice = "Record with s.graph(fn, capture=True), or do that work between replays."

    def __init__(self, libraries: CudaLibraries) -> None:
        self._libraries = libraries
        self._api = libraries.streams.calls.api
        self._touches = Touches()
        self._undo = contextlib.ExitStack()
        self._trap: StreamCapture | None = None
        self._searched: set[int] = set()  # Nodes of the trap.
        self._has_begun = self._knew_cupy = False

    def begin(self) -> None:
        libraries, self._has_begun = self._libraries, True
        libraries.frameworks()
        if libraries.torch is not None:
            self._undo.enter_context(spy_on(libraries.torch.module, self._touches))
        if libraries.cupy is not None and self._trap is None:
            self._knew_cupy = True
            self._undo.callback(libraries.cupy.use, libraries.cupy.current_stream())

    def watch(self, watched: Watched) -> None:
        libraries = self._libraries
        libraries.frameworks()
        if self._trap is not None and not watched.counts_earlier:
            self._search(self._api.call("cuStreamGetCaptureInfo", self._trap.queue.handle)[2])
        self._touches.watch(watched)
        cupy = libraries.cupy
        if self._trap is None and cupy and (watched.library is cupy or _may_be_cupys(watched)):
            if self._has_begun and not self._knew_cupy:
                self._undo.callback(cupy.use, cupy.current_stream())
            self._trap = StreamCapture(libraries, None, cupy, is_late=self._has_begun)
            self._trap.begin()

    def _search(self, graph: Any) -> None:
        count = self._api.call("cuGraphGetNodes", graph)[1]
        for node in self._api.call("cuGraphGetNodes", graph, count)[0] if count else ():
            if int(node) not in self._searched:
                self._searched.add(int(node))
                for address in _addresses_in(self._api, node):
                    self._touches.add((0, address, address + 1))

    def finish(self) -> Watched | None:
        trap, cupy = self._trap, self._libraries.cupy
        if trap is not None:
            trap.end()
            assert trap.replay.graph is not None
            self._search(trap.replay.graph.slot[0][1])
        self._undo.close()
        found = self._touches.first_found()
        self._touches.clear()
        if trap is not None and cupy is not None:
            if self._searched and found is None:  # It has nothing to do with the graph.
                trap.replay.instantiate()
                trap.replay.run(cupy.current_queue())
            trap.replay.close()
        return found

    def abandon(self, error: BaseException) -> None:
        self._touches.clear()
        with self._undo:
            if self._trap is not None:
                self._trap.abandon()
        if self._trap is None:
            return
        is_ours = isinstance(error, UnsupportedError)
        if isinstance(error, RuntimeError) and not is_ours and "captur" in str(error).lower():
            raise UnsupportedError(
                f"CuPy was called while s.graph() recorded, and a replay would leave that out "
                f"({error}). Do it before s.graph(), or between replays. With capture=True a "
                "graph also replays CuPy's kernels, and PyTorch's with its cuBLAS calls."
            ) from error


def _may_be_cupys(watched: Watched) -> bool:
    """An export that another library's own code took is not, and the trap has its costs."""
    others = [sys.modules.get(name) for name in ("torch", "jax", "numba")]
    folders = [folder for module in others for folder in getattr(module, "__path__", ())]
    return not all(
        any(Path(file).is_relative_to(f) for f in folders) for file in watched.exported_in
    )


def _addresses_in(api: CudaApi, node: Any) -> Iterator[int]:
    """And other numbers, which are most unlikely to lie in an allocation."""
    kind, kinds = api.call("cuGraphNodeGetType", node), driver.CUgraphNodeType
    if kind == kinds.CU_GRAPH_NODE_TYPE_MEMCPY:
        copy = api.call("cuGraphMemcpyNodeGetParams", node)
        yield from (int(copy.srcDevice), int(copy.dstDevice))
    elif kind == kinds.CU_GRAPH_NODE_TYPE_MEMSET:
        yield int(api.call("cuGraphMemsetNodeGetParams", node).dst)
    elif kind == kinds.CU_GRAPH_NODE_TYPE_KERNEL:
        launch = api.call("cuGraphKernelNodeGetParams", node)
        for index in itertools.count() if launch.kernelParams else ():
            status, _, size = api.attempt("cuFuncGetParamInfo", launch.func, index)
            if status:  # Only a refusal tells where the parameters end.
                break
            (place,) = np.frombuffer(bytes_at(launch.kernelParams + 8 * index, 8), np.uint64)
            yield from np.frombuffer(bytes_at(int(place), size // 8 * 8), np.uint64).tolist()
