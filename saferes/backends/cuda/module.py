"""CUDA modules."""

from __future__ import annotations

import itertools
from collections.abc import Collection
from typing import Any

from cuda.bindings import driver

from saferes.backends.cuda.binaries import LoadedBuild, checked_image
from saferes.backends.cuda.compiler import CudaBuild
from saferes.backends.cuda.function import CudaFunction
from saferes.backends.cuda.queue import CudaCalls, CudaQueue
from saferes.backends.cuda.status import NOT_FOUND
from saferes.backends.owned import Owned
from saferes.backends.steps import Copy, Memory, Span
from saferes.errors import ArgumentError, CompileError, DeviceError, UnsupportedError
from saferes.source.build import Build
from saferes.source.mangling import loaded_signature
from saferes.source.signature import Signature

_BAD_IMAGE = (200, 209, 218, 221, 222, 300, 302, 303, NOT_FOUND)
_LOG_BYTES = 8192
_DEVICE_RUNTIME = "_cuda_device_runtime_"  # In the symbols of the kernels that it brings along.


class CudaModule:
    """A main cubin, and one more for each template that is instantiated later."""

    build: Build

    def __init__(
        self,
        calls: CudaCalls,
        shared_limit: int,
        source: CudaBuild | bytes,
        queues: Collection[CudaQueue],
    ) -> None:
        self._queues = queues  # The session's, as they are at any time.
        self.calls = calls
        self.api = calls.api
        self.shared_limit = shared_limit
        self._loaded: dict[bytes, Owned] = {}
        self._source = source
        if isinstance(source, bytes):
            self._main = self._load(checked_image(source))
            self.build = self._found = LoadedBuild(self._list_kernels())
            self.has_globals, self.writes_globals = True, False
        else:
            self._main = self._load(source.binary)
            self.build = source
            self.has_globals = bool(source.variables)
            self.writes_globals = not all(constant for _, constant in source.variables)

    def _load(self, image: bytes) -> Any:
        if image not in self._loaded:
            log, option = bytearray(_LOG_BYTES), driver.CUjit_option
            options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
            try:
                self._loaded[image] = self.api.create(
                    "cuModuleLoadDataEx", "cuModuleUnload", image, 2, options, [log, _LOG_BYTES]
                )
            except DeviceError as error:
                if error.code not in _BAD_IMAGE:
                    raise
                text = log.split(b"\0")[0].decode(errors="replace")
                raise CompileError(
                    f"the driver refused the binary: {error}\n{text}", text
                ) from None
        return self._loaded[image].slot[0][1]

    def _list_kernels(self) -> dict[str, Signature]:
        api, kernels = self.api, {}
        count = api.call("cuModuleGetFunctionCount", self._main)
        for function in api.call("cuModuleEnumerateFunctions", count, self._main) if count else ():
            api.call("cuFuncLoad", function)
            sizes = []
            for index in itertools.count():  # Only a refusal tells where the parameters end.
                status, _, size = api.attempt("cuFuncGetParamInfo", function, index)
                if status == driver.CUresult.CUDA_ERROR_INVALID_VALUE:
                    break
                if status:
                    raise api.error("cuFuncGetParamInfo", status)
                sizes.append(size)
            symbol = api.call("cuFuncGetName", function).decode()
            if _DEVICE_RUNTIME not in symbol:
                kernels[symbol] = loaded_signature(symbol, sizes)
        return kernels

    def function(self, name: str) -> CudaFunction:
        source = self._source
        if isinstance(source, bytes):
            return CudaFunction(
                self.calls,
                self.shared_limit,
                self._main,
                self._found.symbol(name),
                self._found.signature(name),
            )
        entry = source.entry(name)
        module = self._load(entry.binary)
        function = CudaFunction(
            self.calls, self.shared_limit, module, entry.symbol, entry.signature
        )
        if entry.binary is not source.binary:
            # Each cubin has its own globals. The main one's are the true ones.
            pairs = [
                (
                    self._global(self._main, symbol),
                    self._global(module, entry.variables[symbol]),
                    constant,
                )
                for symbol, constant in source.variables
            ]
            function.before = [Copy(own, main) for main, own, _ in pairs if main and own]
            function.after = [Copy(main, own) for main, own, c in pairs if main and own and not c]
        return function

    def _global(self, module: Any, symbol: str) -> Span | None:
        status, address, nbytes = self.api.attempt("cuModuleGetGlobal", module, symbol.encode())
        if status == NOT_FOUND:
            return None
        if status:
            raise self.api.error("cuModuleGetGlobal", status)
        return Span(Memory(int(address), nbytes), int(address), nbytes)

    def variable(self, name: str) -> Span:
        source = self._source
        span = self._global(
            self._main, name if isinstance(source, bytes) else source.variable(name)
        )
        if span is None:
            raise ArgumentError(f"the program has no __device__ or __constant__ global {name!r}")
        return span

    def binary(self) -> bytes:
        source = self._source
        if isinstance(source, bytes):
            return source
        if source.language == "opencl":
            raise UnsupportedError(
                "OpenCL C that is compiled for CUDA has no binary that load() could launch; "
                "compile it again, which the disk cache makes quick"
            )
        return source.binary

    def objects(self) -> list[Owned]:
        return list(self._loaded.values())

    def close(self) -> None:
        # compute-sanitizer's racecheck reports a launch when its stream is synchronised, and
        # crashes if the module has gone by then. On an idle stream this waits for nothing.
        for queue in [] if self.api.lost else list(self._queues):
            if not queue.capture_id() and self.api.is_idle(queue.handle):
                self.api.call("cuStreamSynchronize", queue.handle)
        for owned in self.objects():
            self.api.objects.free(owned)
