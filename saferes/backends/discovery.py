"""Finding devices, choosing one, and saying why there is none."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterator
from typing import Any, Protocol, cast

from saferes.backends.forking import before_using_a_driver
from saferes.backends.protocol import Backend, Device
from saferes.errors import ArgumentError, NoDeviceError
from saferes.lifetime.stats import show_bytes

_BACKENDS = ("cuda", "opencl")


class _Provider(Protocol):
    """A backend's `devices` module."""

    def usable_devices(self, problems: list[str]) -> Iterator[Device]:
        """Best first. What stands in the way of others goes in `problems`, with its cure."""

    def only_by_name(self) -> list[Device]:
        """Those of the others that can still copy memory and run binaries."""

    def backend_for(self, device: Device) -> Backend: ...
    def borrowed(self, thing: object, wanted: Device | None) -> Backend | None: ...


def _provider(backend: str) -> _Provider:
    before_using_a_driver()
    return cast(_Provider, importlib.import_module(f"saferes.backends.{backend}.devices"))


def _usable(
    backends: tuple[str, ...], problems: list[str], is_named: bool = False
) -> Iterator[Device]:
    """Lazy, since proving a device usable may take a compile."""
    for provider in map(_provider, backends):
        yield from provider.usable_devices(problems)
        if is_named:
            yield from provider.only_by_name()


def _indented(lines: list[str]) -> str:
    return "\n".join(f"  {part}" for line in lines for part in line.splitlines())


def _nothing_usable(problems: list[str]) -> str:
    return f"no usable device. Tried:\n{_indented(problems)}"


def devices() -> list[Device]:
    """The usable devices, best first: CUDA, OpenCL's GPUs, its CPUs, those without a compiler."""
    return list(_usable(_BACKENDS, []))


def survey() -> tuple[str, bool]:
    """A description of every device and every obstacle, and whether any device is usable."""
    problems: list[str] = []
    found = list(_usable(_BACKENDS, problems))
    if not found:
        return _nothing_usable(problems), False
    lines = [
        f"{index}: {device}, {device.kind}, {show_bytes(device.memory)}"
        + ("" if device.real_pointers else ", no shared virtual memory")
        + ("" if device.has_compiler else ", no compiler: it takes binaries only")
        for index, device in enumerate(found)
    ]
    if problems:
        lines.append(f"Not available:\n{_indented(problems)}")
    return "\n".join(lines), True


def _backends_named(backend: object, origin: str) -> tuple[str, ...]:
    if backend is None:
        return _BACKENDS
    if isinstance(backend, str) and backend.strip().lower() in _BACKENDS:
        return (backend.strip().lower(),)
    raise ArgumentError(f'{origin} must be "cuda" or "opencl", not {backend!r}')


def _choose(wanted: Any, backend: object) -> Device:
    """Arguments outrank the environment, and a `Device` or an index implies its backend."""
    backends = _backends_named(backend, "backend")
    origin = ""
    if wanted is None and (wanted := os.environ.get("SAFERES_DEVICE", "").strip() or None):
        origin = " (from SAFERES_DEVICE)"
        wanted = int(wanted) if wanted.isdecimal() and len(wanted) < 3 else wanted
    if backend is None and (origin or wanted is None or isinstance(wanted, str)):
        backends = _backends_named(os.environ.get("SAFERES_BACKEND") or None, "SAFERES_BACKEND")

    problems: list[str] = []
    if wanted is None or isinstance(wanted, str):
        part = (wanted or "").lower()
        is_named = len(backends) == 1 or part not in ("", "gpu")
        usable = _usable(backends, problems, is_named)
        matches = (d for d in usable if part in d.name.lower() or part in (d.backend, d.kind))
    elif isinstance(wanted, Device):
        matches = (d for d in _usable((wanted.backend,), problems, True) if d == wanted)
    elif hasattr(wanted, "__index__") and not isinstance(wanted, bool):
        matches = (d for i, d in enumerate(_usable(_BACKENDS, problems)) if i == wanted)
    else:
        raise ArgumentError(
            f"device must be a Device, an index into devices() or part of a name, not {wanted!r}"
        )
    device = next(matches, None)
    if device is None and wanted is None:
        raise NoDeviceError(_nothing_usable(problems))
    if device is None or device.backend not in backends:
        among = f"{backends[0]} device" if len(backends) == 1 else "device"
        report = survey()[0]
        passing = [problem for problem in problems if _indented([problem]) not in report]
        report += f"\nA moment ago:\n{_indented(passing)}" if passing else ""
        raise NoDeviceError(f"no usable {among} matches {wanted!r}{origin}:\n{report}")
    return device


def find_backend(device: object, backend: object, borrow: object) -> Backend:
    """An unopened backend for a session's arguments."""
    if borrow is None:
        chosen = _choose(device, backend)
        return _provider(chosen.backend).backend_for(chosen)
    wanted = None if device is None else _choose(device, backend)
    for name in reversed(_backends_named(backend, "backend")):
        if found := _provider(name).borrowed(borrow, wanted):
            if wanted not in (None, found.device):
                raise ArgumentError(f"borrow= belongs to {found.device}, not to {wanted}")
            return found
    raise ArgumentError(
        "borrow= takes a pyopencl Context or CommandQueue, a CUcontext, or a CUDA stream of "
        f"cuda.bindings, cuda.core, CuPy or PyTorch, not {type(borrow).__name__}"
        + (f" with backend={backend!r}" if backend else "")
    )
