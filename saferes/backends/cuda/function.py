"""One kernel of a CUDA module."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver

from saferes.backends.cuda.launch import CudaLaunch
from saferes.backends.cuda.queue import CudaCalls
from saferes.backends.steps import Copy
from saferes.source.signature import Signature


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
        self.max_threads: int = api.call(
            "cuFuncGetAttribute", asked.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, handle
        )
        self.max_shared: int = shared_limit - api.call(
            "cuFuncGetAttribute", asked.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, handle
        )
        # Only a ceiling: each launch still gets what it asks for.
        ceiling = asked.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        api.call("cuFuncSetAttribute", handle, ceiling, self.max_shared)

    def new_launch(self) -> CudaLaunch:
        return CudaLaunch(self._calls, int(self._handle), self.signature, self.max_threads)

    def lend(self) -> Any:
        return driver.CUfunction(int(self._handle))

    def close(self) -> None:
        """A function goes with its module."""
