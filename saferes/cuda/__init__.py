"""Drop-in modules for `cuda.bindings`: `from saferes.cuda import driver, nvrtc, runtime`."""

import importlib
from types import ModuleType

__all__ = ["driver", "nvrtc", "runtime"]


def __getattr__(name: str) -> ModuleType:
    """Our modules on first use, and the other modules of `cuda.bindings` as they are."""
    if not name.startswith("_"):
        for module in (f"{__name__}.{name}", f"cuda.bindings.{name}"):
            try:
                return importlib.import_module(module)
            except ModuleNotFoundError as error:
                if error.name != module:
                    raise
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
