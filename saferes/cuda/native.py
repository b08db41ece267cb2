"""The real bindings, imported on first use."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any

from saferes.errors import DeviceError


def load(name: str) -> ModuleType:
    """The module `cuda.bindings.<name>`."""
    try:
        return importlib.import_module(f"cuda.bindings.{name}")
    except ModuleNotFoundError as error:
        if error.name not in ("cuda", "cuda.bindings"):
            raise
        raise ModuleNotFoundError(
            'saferes.cuda needs cuda-bindings: pip install "saferes[cuda]", '
            'or "saferes[cuda12]" for a CUDA 12 driver',
            name=error.name,
        ) from error


def unobserved(member: Any) -> Any:
    """`member` as it was before its observer replaced it."""
    return getattr(member, "_saferes_observes", member)


class Native:
    """The driver's and the runtime's own names, which keep no records."""

    def __getattr__(self, name: str) -> Any:
        member = unobserved(getattr(load("runtime" if name.startswith("cuda") else "driver"), name))
        setattr(self, name, member)
        return member


def failure(call: str, status: Any, advice: str = "") -> DeviceError:
    return DeviceError(f"{call} failed with {status.name}{advice}", call, int(status))
