"""The real bindings, imported on first use, and their status codes."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any

from saferes.errors import DeviceError

INVALID_VALUE = 1
NOT_READY = 600
CONTEXT_DESTROYED = 709
NO_CONTEXT = frozenset({201, CONTEXT_DESTROYED})
NO_SUCH_OBJECT = frozenset({INVALID_VALUE, 400, CONTEXT_DESTROYED})
# After one of these, every call in the context fails with it. Both APIs number them alike.
STICKY = frozenset({214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721})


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
    """`member` as it was before `observe.install` replaced it."""
    return getattr(member, "_saferes_observes", member)


class Native:
    """The driver's and the runtime's own names, which keep no records."""

    def __getattr__(self, name: str) -> Any:
        member = unobserved(getattr(load("runtime" if name.startswith("cuda") else "driver"), name))
        setattr(self, name, member)
        return member


def failure(call: str, status: Any, advice: str = "") -> DeviceError:
    return DeviceError(f"{call} failed with {status.name}{advice}", call, int(status))
