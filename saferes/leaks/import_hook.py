"""Calls back right after a module is first imported, before the importer sees it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Callback = Callable[[ModuleType], object]


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: Any, callback: Callback) -> None:
        self._loader = loader
        self._callback = callback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._callback(module)


class _Finder:
    def __init__(self, callbacks: Mapping[str, Callback]) -> None:
        self._callbacks = callbacks

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._callbacks or target is not None:  # A target means a reload.
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                if spec.loader is not None:
                    stand_in: Any = _Loader(spec.loader, self._callbacks[name])
                    spec.loader = stand_in
                return spec
        return None


def after_import(callbacks: Mapping[str, Callback]) -> None:
    """Call each callback with the module of its name: now if it is loaded, or when it loads."""
    sys.meta_path.insert(0, _Finder(callbacks))
    for name in [name for name in callbacks if name in sys.modules]:
        callbacks[name](sys.modules[name])
