"""Noticing work of PyTorch and CuPy that a recording would leave out."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from cuda.bindings import driver

from saferes.backends.cuda.api import CudaApi
from saferes.backends.cuda.capture import StreamCapture
from saferes.backends.cuda.libraries import CudaLibraries
from saferes.backends.cuda.torch_spy import spy_on
from saferes.backends.protocol import Peer
from saferes.backends.steps import Span
from saferes.errors import UnsupportedError
from saferes.native.raw_memory import bytes_at


class CudaLookout:
    """PyTorch tells of each operation. CuPy does not, so its work is captured and searched."""

    advice = "Record with s.graph(fn, capture=True), or do that work between replays."
    knows_threads = True

    def __init__(self, libraries: CudaLibraries) -> None:
        self._libraries = libraries
        self._watched: list[tuple[object, int, int]] = []
        self._touched: list[tuple[int, int, object]] = []  # With what keeps the range from reuse.
        self._spying = contextlib.ExitStack()
        self._trap: StreamCapture | None = None

    def begin(self) -> None:
        self._libraries.frameworks()
        if self._libraries.torch is not None:
            self._spying.enter_context(spy_on(self._libraries.torch.module, self._touched))

    def watch(self, key: object, span: Span, peer: Peer | None) -> None:
        self._watched.append((key, span.address, span.address + span.nbytes))
        libraries = self._libraries
        libraries.frameworks()
        if self._trap is None and libraries.cupy is not None and peer is not libraries.torch:
            self._trap = StreamCapture(libraries.streams, None, libraries.cupy)
            self._trap.begin()

    def finish(self) -> list[object]:
        self._spying.close()
        trap, nodes = self._trap, []
        if trap is not None:
            trap.end()
            assert trap.replay.graph is not None
            api, graph = self._libraries.streams.calls.api, trap.replay.graph.slot[0][1]
            if count := api.call("cuGraphGetNodes", graph)[1]:
                nodes = api.call("cuGraphGetNodes", graph, count)[0]
            addresses = {address for node in nodes for address in _addresses_in(api, node)}
            self._touched += [(address, address + 1, None) for address in addresses]
        found = [
            key
            for key, start, end in self._watched
            if any(low < end and start < high for low, high, _ in self._touched)
        ]
        self._touched.clear()
        if trap is not None:
            if nodes and not found:  # It has nothing to do with the graph, so it runs, once.
                assert self._libraries.cupy is not None
                trap.replay.instantiate()
                trap.replay.run(self._libraries.cupy.current_queue())
            trap.replay.close()
        return found

    def abandon(self, error: BaseException) -> None:
        self._spying.close()
        self._touched.clear()
        if self._trap is None:
            return
        self._trap.abandon()
        is_ours = isinstance(error, UnsupportedError)
        if isinstance(error, RuntimeError) and not is_ours and "captur" in str(error).lower():
            raise UnsupportedError(
                f"CuPy was called while s.graph() recorded, and a replay would leave that out "
                f"({error}). Do it before s.graph(), or between replays. With capture=True a "
                "graph also replays CuPy's kernels, and PyTorch's with its cuBLAS calls."
            ) from error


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
