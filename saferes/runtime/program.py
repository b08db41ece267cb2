"""Compiled programs."""

from __future__ import annotations

import math
import os
import shlex
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike

from saferes import structs as struct_types
from saferes.backends.protocol import Module
from saferes.errors import ArgumentError
from saferes.lifetime.record import DROPPED, Record, attach
from saferes.lifetime.release import abandon
from saferes.runtime import hostdata
from saferes.runtime.buffer import Buffer
from saferes.runtime.context import FULLY_ALIGNED, Context, Spec
from saferes.runtime.kernel import Entry, Kernel, KernelRecord
from saferes.runtime.member import Member
from saferes.runtime.region import Region, View, enable_fast_path
from saferes.source.dialect import detect_language, read_source
from saferes.source.signature import Request
from saferes.structs.ctype import Target

T = TypeVar("T", bound=np.generic)
Source = str | os.PathLike[str]


class ProgramRecord(Record):
    kind = "program"
    tree: Context
    module: Module | None = None

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.globals = _Globals(self)
        # Held while compiling, so that an owner that ends in another thread waits for it.
        self.compiling = threading.RLock()

    def forget(self, entry: Entry) -> None:
        with self.tree.lock:
            for name in [name for name, known in self.entries.items() if known is entry]:
                del self.entries[name]
                self.tree.defer(entry.function.close)

    def settle(self) -> None:
        with self.compiling:
            pass

    def dispose(self) -> None:
        with self.tree.lock:
            for entry in list(self.entries.values()):
                self.forget(entry)
            module, self.module = self.module, None
            if module is not None:
                self.tree.defer(module.close)


class _Globals(Region):
    """Stands for all of a program's globals, when streams are ordered."""

    def __init__(self, program: Record) -> None:
        self._program = program

    def require_live(self) -> None:
        self._program.require_live()


class Program(Member):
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

    def __getitem__(self, name: str) -> Kernel:
        record, context = self._record, self._record.tree
        if not isinstance(name, str):
            raise ArgumentError(f"a kernel's name is text, not {name!r}; this has {self.names}")
        context.tidy()
        with record.compiling:
            module, entry = self._module(), record.entries.get(name)
            kernel: Kernel | None = entry.record.handle() if entry else None
            if kernel is not None and not kernel.released:
                return kernel
            if entry is None or entry.record.ended not in (None, (None, DROPPED)):
                if entry is not None:
                    record.forget(entry)
                entry = Entry(context, module, name, module.function(name), record.globals)
            entry.record = KernelRecord(entry, record.forget)
            record.entries[name] = entry
            kernel = Kernel(entry.record, self)
            attach(entry.record, record, name)
            return kernel

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise AttributeError(f"a program has no {name!r}; a kernel is program[{name!r}]")

    def __iter__(self) -> Any:
        return iter(self.names)

    @overload
    def symbol(self, name: str, dtype: type[T] | np.dtype[T]) -> Buffer[T]: ...
    @overload
    def symbol(self, name: str, dtype: DTypeLike | type) -> Buffer[Any]: ...
    def symbol(self, name: str, dtype: Any) -> Buffer[Any]:
        """A flat view of a CUDA `__device__` or `__constant__` global."""
        record, context = self._record, self._record.tree
        element, inner = hostdata.element_type(dtype, context.target)
        context.tidy()
        with record.compiling:
            span = self._module().variable(name)
        count, rest = divmod(span.nbytes, element.itemsize * math.prod(inner))
        if rest:
            raise ArgumentError(f"{name!r} has {span.nbytes} bytes: no whole number of {element}")
        spec = Spec(context, (count, *inner), element, math.gcd(span.address, FULLY_ALIGNED))
        view = View(record.globals, span, spec)
        attach(view, record, name)
        buffer: Buffer[Any] = Buffer(view, drops=True)
        buffer._parent = self
        enable_fast_path(view, spec.token)
        return buffer

    def binary(self) -> bytes:
        """What `s.load()` takes, on the same kind of device."""
        with self._record.compiling:
            return self._module().binary()


def new_program(
    context: Context, make: Callable[[], Module], owner: Record, name: str | None
) -> Program:
    context.tidy()
    record = ProgramRecord()
    record.globals.tree = context
    if not context.backend.compiles_unlocked:
        record.compiling = context.lock
    try:
        with record.compiling:
            attach(record, owner, name)
            record.module = make()
    except BaseException as error:
        abandon(record, error)
        raise
    return Program(record, drops=True)


def _several(role: str, value: Any, kinds: Any) -> tuple[Any, ...]:
    items = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    for item in items:
        if not isinstance(item, kinds):
            raise ArgumentError(f"{role}= cannot hold {item!r}")
    return items


def request_for(
    target: Target,
    source: Source,
    cuda: Source | None,
    language: Any,
    structs: Any,
    options: Any,
    include_dirs: Any,
) -> Request:
    if language not in (None, "opencl", "cuda"):
        raise ArgumentError(f'language= is "opencl" or "cuda", not {language!r}')
    if (native := {"cuda": cuda}.get(target.dialect)) is not None:
        source, language = native, target.dialect
    text, filename = read_source(source)
    language = language or detect_language(text, filename) or target.dialect
    folders = [*map(os.fspath, _several("include_dirs", include_dirs, (str, os.PathLike)))]
    if not isinstance(source, str):
        folders.insert(0, os.path.dirname(os.path.abspath(source)))
    flags = shlex.split(options) if isinstance(options, str) else _several("options", options, str)
    declarations = struct_types.declarations(_several("structs", structs, object), target)
    return Request(text, language, filename, declarations, tuple(flags), tuple(folders))


def binary_of(binary: Any) -> bytes:
    if isinstance(binary, os.PathLike):
        try:
            return Path(binary).read_bytes()
        except OSError as error:
            raise ArgumentError(f"the binary cannot be read: {error}") from None
    if isinstance(binary, str):
        return binary.encode()
    if isinstance(binary, bytes | bytearray | memoryview):
        return bytes(binary)
    raise ArgumentError(f"load() takes bytes, PTX text or a Path, not {type(binary).__name__}")
