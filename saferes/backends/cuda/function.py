"""One kernel of a CUDA module."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver

from saferes.backends.cuda.api import device_attribute
from saferes.backends.cuda.launch import CudaLaunch
from saferes.backends.cuda.queue import CudaCalls
from saferes.backends.cuda.status import CONTEXT_UNUSABLE
from saferes.backends.steps import Copy
from saferes.errors import ArgumentError, UnsupportedError
from saferes.source.signature import Signature

Sizes3 = tuple[int, ...]

_PORTABLE_CLUSTER = 8


class CudaFunction:
    max_block: tuple[int, ...] = (1024, 1024, 64)
    before: Sequence[Copy] = ()
    after: Sequence[Copy] = ()

    def __init__(
        self, calls: CudaCalls, shared_limit: int, module: Any, symbol: str, signature: Signature
    ) -> None:
        api, asked = calls.api, driver.CUfunction_attribute
        self._calls = calls
        self._handle = handle = api.call("cuModuleGetFunction", module, symbol.encode())
        self.signature = signature
        self.max_threads = self._attribute("MAX_THREADS_PER_BLOCK")
        self.max_shared = shared_limit - self._attribute("SHARED_SIZE_BYTES")
        # Only a ceiling: each launch still gets what it asks for.
        ceiling = asked.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        api.call("cuFuncSetAttribute", handle, ceiling, self.max_shared)
        required = tuple(
            self._attribute(f"REQUIRED_CLUSTER_{axis}") for axis in ("WIDTH", "HEIGHT", "DEPTH")
        )
        self.cluster = required if all(required) else None  # From __cluster_dims__.

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return int(self._calls.api.call("cuFuncGetAttribute", attribute, self._handle))

    def max_active_blocks(self, threads: int, shared: int) -> int:
        name = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
        return int(self._calls.api.call(name, self._handle, threads, shared))

    def require_fit(
        self, grid: Sizes3, block: Sizes3, shared: int, cooperative: bool, cluster: Sizes3 | None
    ) -> None:
        """Refuses a grid that cannot be cut into its clusters, or be resident all at once."""
        if cluster is not None and self.cluster not in (None, cluster):
            raise self._refusal(f"its source requires cluster={self.cluster}; leave cluster= out")
        cluster = cluster or self.cluster
        device = int(self._calls.api.call("cuCtxGetDevice"))
        if cluster is not None:
            resident = self._resident_in_clusters(device, grid, block, shared, cluster)
        else:
            resident = self.max_active_blocks(math.prod(block), shared)
            resident *= device_attribute("MULTIPROCESSOR_COUNT", device)
        if cooperative and math.prod(grid) > resident:
            raise self._refusal(
                f"a cooperative launch must be resident all at once, and the device holds "
                f"{resident:,} such blocks, not {math.prod(grid):,}; use grid={resident}, and "
                "have each thread loop over the rest"
            )

    def _resident_in_clusters(
        self, device: int, grid: Sizes3, block: Sizes3, shared: int, cluster: Sizes3
    ) -> int:
        api, blocks = self._calls.api, math.prod(cluster)
        if not device_attribute("CLUSTER_LAUNCH", device):
            raise UnsupportedError("clusters need a GPU of compute capability 9.0 or newer")
        if any(length % part for length, part in zip(grid, cluster, strict=True)):
            raise self._refusal(
                f"a grid of {grid} blocks is no whole number of clusters of {cluster}; round it "
                "up, and have the kernel skip the surplus"
            )
        if blocks > _PORTABLE_CLUSTER:
            allow = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
            api.call("cuFuncSetAttribute", self._handle, allow, 1)
        attribute, config = driver.CUlaunchAttribute(), driver.CUlaunchConfig()
        attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        size = attribute.value.clusterDim
        size.x, size.y, size.z = cluster
        config.gridDimX, config.gridDimY, config.gridDimZ = grid
        config.blockDimX, config.blockDimY, config.blockDimZ = block
        config.sharedMemBytes, config.attrs, config.numAttrs = shared, [attribute], 1
        status, clusters = api.attempt("cuOccupancyMaxActiveClusters", self._handle, config)
        if status in CONTEXT_UNUSABLE:
            raise api.error("cuOccupancyMaxActiveClusters", status)
        if status or not clusters:
            raise self._refusal(
                f"the device cannot hold a cluster of {blocks} such blocks; use fewer: "
                f"{_PORTABLE_CLUSTER} fit on every GPU that has clusters"
            )
        return int(clusters) * blocks

    def _refusal(self, reason: str) -> ArgumentError:
        return ArgumentError(f"kernel {self.signature.name!r}: {reason}")

    def new_launch(self) -> CudaLaunch:
        return CudaLaunch(self._calls, int(self._handle), self.signature, self)

    def lend(self) -> Any:
        return driver.CUfunction(int(self._handle))

    def close(self) -> None:
        """A function goes with its module."""
