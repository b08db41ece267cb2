"""Compiled programs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike

from saferes import structs as struct_types
from saferes.backends.protocol import Module
from saferes.errors import ArgumentError
from saferes.lifetime.record import Record, attach
from saferes.runtime.launch.kernel import Kernel, KernelRecord
from saferes.runtime.launch.launcher import Launcher
from saferes.runtime.launch.symbols import Symbol
from saferes.runtime.memory.code import CodeRecord
from saferes.runtime.memory.region import new_view
from saferes.runtime.memory.state import SessionState
from saferes.runtime.resources.base import SessionResource, new_handle
from saferes.source.dialect import common_language, read_sources, require_no_file_name
from saferes.source.options import split_options
from saferes.source.program_types import ProgramTypes
from saferes.source.signature import Request
from saferes.structs.ctype import Target
from saferes.structs.lengths import Lengths
from saferes.structs.tags import Tags

T = TypeVar("T", bound=np.generic)
Source = str | bytes | os.PathLike[str]


class ProgramRecord(CodeRecord):
    kind = "program"

    def __init__(self, state: SessionState) -> None:
        super().__init__(state)
        self.kernels: dict[str, KernelRecord] = {}  # The last of each name, dropped ones too.
        self.types = ProgramTypes()

    def forget(self, kernel: KernelRecord) -> None:
        launcher = kernel.launcher
        with self.state.lock:
            known = self.kernels.get(launcher.name)
            if known is not None and known.launcher is launcher:
                self.state.defer(launcher.function.close)
                del self.kernels[launcher.name]

    def dispose(self) -> None:
        with self.state.lock:
            for kernel in list(self.kernels.values()):
                self.forget(kernel)
            super().dispose()


class Program(SessionResource):
    """Kernels that were compiled together. `program["name"]` is one of them."""

    _record: ProgramRecord

    def _module(self) -> Module:
        module = self._record.module
        self._record.require_live()
        assert module is not None
        return module

    @property
    def names(self) -> list[str]:
        """The names of its kernels."""
        return self._module().build.names()

    @property
    def log(self) -> str:
        """The compiler's warnings. It is empty if there were none, and for a loaded binary."""
        return self._record.with_compiler(lambda: self._module().build.log())

    def __getitem__(self, name: str) -> Kernel:
        if not isinstance(name, str):
            raise ArgumentError(f"a kernel's name is text, not {name!r}; this has {self.names}")
        self._record.state.tidy()
        return self._record.with_compiler(partial(self._kernel, name))

    def _kernel(self, name: str) -> Kernel:
        program = self._record
        module, known = self._module(), program.kernels.get(name)
        kernel: Kernel | None = known.handle() if known else None
        if kernel is not None and not kernel.released:
            return kernel
        if known is not None and (known.ended is None or known.was_dropped()):
            launcher = known.launcher
        else:
            if known is not None:
                program.forget(known)
            launcher = Launcher(program.state, module, name, module.function(name), program.globals)
        program.kernels[name] = record = KernelRecord(launcher, program.forget)
        attach(record, program, name)
        kernel = new_handle(Kernel, record, True)
        kernel._parent = self
        return kernel

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            is_kernel = not (name.startswith("_") or self.released) and name in self.names
            hint = f"; a kernel is program[{name!r}]" if is_kernel else ""
            raise AttributeError(f"a program has no {name!r}{hint}")

    def __iter__(self) -> Any:
        return iter(self.names)

    @overload
    def symbol(self, name: str, dtype: type[T] | np.dtype[T]) -> Symbol[T]: ...
    @overload
    def symbol(self, name: str, dtype: DTypeLike | type = np.uint8) -> Symbol[Any]: ...
    def symbol(self, name: str, dtype: Any = np.uint8) -> Symbol[Any]:
        """A flat view of a CUDA `__device__` or `__constant__` global. It also takes a struct."""
        record = self._record
        element = record.state.elements.get(dtype)
        record.state.tidy()
        span = record.with_compiler(lambda: self._module().variable(name))
        count, rest = divmod(span.nbytes, element.whole_size)
        if rest:
            raise ArgumentError(
                f"{name!r} has {span.nbytes} bytes: no whole number of {element.dtype}"
            )
        view = new_view(record.globals, 0, element, (count, *element.inner))
        view.place(span.memory, span.address)
        attach(view, record, name)
        symbol: Symbol[Any] = new_handle(Symbol, view, True)
        symbol._parent, symbol._program = self, record
        symbol._declared = lambda: record.with_compiler(
            lambda: self._module().build.variable_type(name)
        )
        return symbol

    def struct(
        self, name: str, lengths: Lengths | None = None, *, tags: Tags | None = None
    ) -> type[Any]:
        """A class for a struct or union of the source, laid out by the device's compiler.

        `lengths={"data": "n"}` says what counts a pointer's elements, and
        `tags={"shape": ("kind", ["Sphere", "Box"])}` which structs a pointer may lead to.
        The class outlives the program, and asking again gives the same one.
        """
        record = self._record
        return record.with_compiler(
            lambda: record.types.struct(self._module().build, name, lengths, tags)
        )

    def dtype(self, name: str) -> np.dtype[Any]:
        """The NumPy dtype of a type of the source that holds no pointers."""
        record = self._record
        return record.with_compiler(lambda: record.types.dtype(self._module().build, name))

    def enum(self, name: str) -> Any:
        """An enum of the source as an `IntEnum` class: the one that its structs' fields have."""
        record = self._record
        return record.with_compiler(lambda: record.types.enum(self._module().build, name))

    def binary(self) -> bytes:
        """What `s.load()` takes, on the same kind of device."""
        return self._record.with_compiler(lambda: self._module().binary())


def new_program(
    state: SessionState, make: Callable[[], Module], owner: Record, name: str | None
) -> Program:
    state.tidy()
    record = ProgramRecord(state)
    record.build(make, owner, name)
    return new_handle(Program, record, True)


def _several(role: str, value: Any, kinds: Any) -> tuple[Any, ...]:
    is_several = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    items = tuple(value) if is_several else (value,)
    for item in items:
        if not isinstance(item, kinds):
            raise ArgumentError(f"{role}= cannot hold {item!r}")
    return items


def request_for(
    target: Target,
    source: Source | Sequence[Source],
    cuda: Source | Sequence[Source] | None,
    language: Any,
    structs: Any,
    options: Any,
    include_dirs: Any,
    compiler: Any,
) -> Request:
    if language not in (None, "opencl", "cuda"):
        raise ArgumentError(f'language= is "opencl" or "cuda", not {language!r}')
    if compiler not in (None, "nvrtc", "nvcc"):
        raise ArgumentError(f'compiler= is "nvrtc" or "nvcc", not {compiler!r}')
    if (native := {"cuda": cuda}.get(target.dialect)) is not None:
        source, language = native, target.dialect
    (filename, text), *others = sources = read_sources(source)
    language = language or common_language(sources) or target.dialect
    folders = map(os.fsdecode, _several("include_dirs", include_dirs, (str, bytes, os.PathLike)))
    if isinstance(options, str):
        options = split_options(options)
    flags = () if options is None else _several("options", options, str)
    declarations = struct_types.declarations(_several("structs", structs, object), target)
    return Request(
        text,
        language,
        filename,
        declarations,
        flags,
        tuple(folders),
        tuple(others),
        compiler or "nvrtc",
    )


def binary_of(binary: Any) -> bytes:
    if isinstance(binary, os.PathLike):
        try:
            return Path(binary).read_bytes()
        except OSError as error:
            raise ArgumentError(f"the binary cannot be read: {error}") from None
    if isinstance(binary, str):
        require_no_file_name(binary, "the binary")
        return binary.encode()
    if isinstance(binary, bytes | bytearray | memoryview):
        return bytes(binary)
    raise ArgumentError(f"load() takes bytes, PTX text or a Path, not {type(binary).__name__}")
