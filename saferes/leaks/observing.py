"""Turning the observers on, and saying what they do not see."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, Self

from saferes.backends.cuda import usage
from saferes.errors import UnwatchedWarning
from saferes.leaks.holders import objects
from saferes.leaks.import_hook import after_import
from saferes.leaks.observers.base import Observer, Opener, blind_spot_listeners
from saferes.leaks.observers.cuda_bindings import BindingsObserver
from saferes.leaks.observers.cuda_core import CudaCoreObserver
from saferes.leaks.observers.cupy import CupyObserver
from saferes.leaks.observers.native import NativeObserver
from saferes.leaks.observers.numba import NumbaObserver
from saferes.leaks.observers.pyopencl import PyopenclObserver
from saferes.leaks.observers.pytorch import PyTorchObserver
from saferes.leaks.observers.wrapping import preceded_by
from saferes.lifetime import authors, ledger, sites
from saferes.lifetime.record import PROCESS

_LIBRARIES: tuple[Observer, ...] = (
    *(PyopenclObserver(), BindingsObserver(), PyTorchObserver()),
    *(CupyObserver(), NumbaObserver(), CudaCoreObserver()),
)
# The driver sees only the pools of these.
_WITHOUT_OBSERVER = {"jax": "JAX", "tensorflow": "TensorFlow", "pycuda": "PyCUDA", "warp": "Warp"}
# That these import a binding does not mean that the program uses it.
_GO_BETWEENS = ("saferes", "pyopencl", "cuda", "torch", "cupy", "numba", "numba_cuda", "triton")

_lock = threading.RLock()
_installed: list[Observer] = []
_observations: list[Observation] = []
_importers: tuple[int, set[str]] = (0, set())
_warned: set[tuple[str, int]] = set()


def _claims() -> list[str]:
    return [claim for o in _LIBRARIES if not o.blind_spot for claim in o.claims()]


_NATIVE = NativeObserver(_claims)
blind_spot_listeners.append(_NATIVE.update_claims)


class Coverage(NamedTuple):
    watched: list[str]
    unwatched: list[str]


class Observation:
    """What `observe` gives. It lasts until the end of its `with` block, or `stop()`."""

    def __init__(self, native: bool) -> None:
        self.native = native
        with _lock:
            _observations.append(self)
            sites.want_stacks(1)
            _update()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        with _lock:
            if self in _observations:
                _observations.remove(self)
                sites.want_stacks(-1)
                _update()


def observe(*, native: bool = False) -> Observation:
    """Count from now on what pyopencl, cuda.bindings, PyTorch, CuPy, Numba and cuda.core make.

    `stats`, `watch` and `no_leaks` then see it too. `native` adds what any C library makes, and
    warns if it cannot. Use it in a `with` block, or just call it to observe until the exit.
    """
    observation = Observation(bool(native))
    if native and (missed := _NATIVE.coverage()[1]):
        message = f"observe(native=True) cannot watch {', nor '.join(missed)}"
        try:
            warnings.warn_explicit(message, UnwatchedWarning, *sites.locate(sites.caller()))
        except UnwatchedWarning:
            observation.stop()
            raise
    return observation


def _update() -> None:
    if _NATIVE not in ledger.observers:
        _join_ledger(_NATIVE)
        for observer in _LIBRARIES:
            after_import(observer.module, _installer(observer))
        after_import("torch.autograd.profiler", _yield_to_profiler)
    for observer in _installed:
        if observer.is_on != bool(_observations):
            observer.switch(bool(_observations))
    if _NATIVE.is_on != any(observation.native for observation in _observations):
        _NATIVE.switch(not _NATIVE.is_on)


def _join_ledger(observer: Observer) -> None:
    observer.tree, observer.made = PROCESS.tree, sites.NO_LINE
    ledger.observers.append(observer)


def _installer(observer: Observer) -> Any:
    def install(module: ModuleType) -> None:
        try:
            observer.install(module)
            observer.switch(bool(_observations))
        except Exception as error:  # The program's import must still work.
            observer.miss(f"this version of {observer.title} ({error!r})")
        else:
            _installed.append(observer)
            _join_ledger(observer)

    return install


def _yield_to_profiler(profiler: Any) -> None:
    """CUPTI serves one subscriber, and the program's own comes first."""

    def leave(*_: object, **__: object) -> None:
        _NATIVE.leave_cupti("from the start of torch.profiler on, which needs CUPTI for itself")

    if hasattr(profiler, "_prepare_profiler"):
        profiler._prepare_profiler = preceded_by(profiler._prepare_profiler, leave)


def made_unseen() -> int:
    return sum(observer.made_unseen() for observer in (*_installed, _NATIVE))


def peak_bytes() -> int:
    return max((observer.roster.peak for observer in _installed), default=0)


@contextlib.contextmanager
def holding_still() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for observer in _installed:
            stack.enter_context(observer.holding_still())
        yield


def opener_for(cls: type) -> Opener | None:
    return next(filter(None, (observer.opener_for(cls) for observer in _installed)), None)


def _is_imported_by_program(name: str) -> bool:
    """For the bindings, which saferes and the array libraries load for themselves."""
    global _importers
    if _importers[0] != len(sys.modules):
        modules = [m for n, m in list(sys.modules.items()) if n.split(".")[0] not in _GO_BETWEENS]
        modules = [each for each in modules if not authors.is_standard(authors.file_of(each))]
        _importers = len(sys.modules), set().union(*map(_bindings_in, modules))
    if name in _importers[1] or name in _bindings_in(sys.modules.get("__main__")):
        return True
    return name in _bindings_among(_imports_in(code for code, _ in sites.whole_stack()))


def _imports_in(codes: Iterable[CodeType]) -> set[str]:
    """With other names too. A library's function may import what it never uses."""
    return {name for code in codes if authors.is_users(code.co_filename) for name in code.co_names}


def _bindings_in(module: object) -> set[str]:
    found = set()
    for value in list(authors.globals_of(module).values()):
        if issubclass(type(value), type):
            found.add(objects.module_of(value))
        elif type(name := authors.globals_of(value).get("__name__")) is str:
            found.add(name)
        elif type(value) is FunctionType:
            found |= _imports_in([value.__code__])
    return _bindings_among(found)


def _bindings_among(found: set[str]) -> set[str]:
    bindings = (observer.module for observer in _LIBRARIES if observer.needs_importer)
    return {name for name in bindings if any(f"{n}.".startswith(f"{name}.") for n in found)}


def _is_in_use(observer: Observer) -> bool:
    module = sys.modules.get(observer.module)
    if module is None:
        return False
    if observer.is_on and observer.created():
        return True
    if observer.needs_importer:
        return _is_imported_by_program(observer.module)
    return not observer.is_on and observer.is_in_use(module)


def _unobservable() -> list[str]:
    names = [title for name, title in _WITHOUT_OBSERVER.items() if name in sys.modules]
    return names if names and usage.has_context() else []


def coverage() -> Coverage:
    """Of the libraries that the program has used. saferes's own resources are always counted."""
    watched = [o.title for o in _LIBRARIES if o.is_on and _is_in_use(o)]
    unwatched = [str(observer.blind_spot) for observer in _LIBRARIES if observer.blind_spot]
    unwatched += [f"single arrays of {title}" for title in _unobservable()]
    if not any(observation.native for observation in _observations):
        return Coverage(watched, [*unwatched, "C libraries (add --native)"])
    seen, missed = _NATIVE.coverage()
    unwatched = [each for each in unwatched if missed or not each.endswith("(add --native)")]
    return Coverage(watched + seen, unwatched + missed)


def has_blind_spot() -> bool:
    return any(observer.blind_spot for observer in _LIBRARIES) or bool(_unobservable())


def warn_if_blind(check: str, site: sites.Site) -> None:
    """Once for each line, if `check` misses a library that the program uses."""
    if (line := sites.locate(site)) in _warned:
        return
    missed = [o.title for o in _LIBRARIES if not o.is_on and not o.blind_spot and _is_in_use(o)]
    advice = "gpu.observe()"
    if not _NATIVE.is_on and (others := _unobservable()):
        missed, advice = missed + others, "gpu.observe(native=True)"
    if missed:
        message = (
            f"{check} does not see what {' or '.join(missed)} makes, so a leak there would pass. "
            f"Put `with {advice}:` around it."
        )
        warnings.warn_explicit(message, UnwatchedWarning, *line)
        _warned.add(line)


def _forget_parent() -> None:
    global _lock
    _lock = threading.RLock()
    for observer in (*_installed, _NATIVE):
        observer.forget_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)
