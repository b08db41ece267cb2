"""cuda.bindings: the drop-in's hooks, in place and refusing nothing."""

from __future__ import annotations

import functools
import os
import sys
from types import ModuleType
from typing import Any

from saferes.leaks.import_hook import after_import
from saferes.leaks.observers.base import Observer
from saferes.leaks.observers.wrapping import Wrapped
from saferes.lifetime.record import call_once
from saferes.lifetime.sites import PACKAGE_FOLDER

# Code there runs the program's own callbacks, such as the release given to `adopt`.
_LIFETIME_FOLDER = os.path.join(PACKAGE_FOLDER, "lifetime", "")
_counted_elsewhere = [PACKAGE_FOLDER]


def leave_alone(folder: str) -> None:
    """For a library that has an observer of its own."""
    _counted_elsewhere.append(os.path.join(folder, ""))


class BindingsObserver(Observer):
    title = "cuda.bindings"
    module = "cuda.bindings"
    needs_importer = True

    def install(self, module: Any) -> None:
        for name in ("driver", "runtime"):
            after_import(f"{self.module}.{name}", self.patch)

    def claims(self) -> list[str]:
        return ["/cuda/bindings/"]

    def patch(self, module: ModuleType, tracker: Any = None) -> None:
        """The patched calls free nothing and give the same results. A second call does nothing."""
        from saferes.cuda.hooks import HOOKS, CheckCopy, Create
        from saferes.cuda.native import unobserved
        from saferes.cuda.tracker import TRACKER

        for name, raw in list(vars(module).items()):
            kind = HOOKS.get(name)
            if kind is not None and kind is not CheckCopy and unobserved(raw) is raw:
                hook = kind(tracker or TRACKER, name, enforcing=False)
                setattr(module, name, self._observed(raw, hook, always=kind is not Create))

    def _observed(self, raw: Wrapped, hook: Any, always: bool) -> Wrapped:
        """What was counted must still be seen to go once the observer is off."""
        from saferes.cuda.intercept import hooked

        counted = hooked(raw, _harmless(hook.before), _harmless(hook.after))

        @functools.wraps(raw)
        def call(*args: Any, **kwargs: Any) -> Any:
            counts = (always or self.is_on) and not _is_counted_elsewhere()
            return (counted if counts else raw)(*args, **kwargs)

        vars(call)["_saferes_observes"] = raw
        return call


def _harmless(step: Wrapped) -> Wrapped:
    def guarded(*args: Any) -> Any:
        try:
            return step(*args)
        except Exception:  # A wrong count is better than a changed program.
            return None

    return guarded


def _is_counted_elsewhere() -> bool:
    frame = sys._getframe(1).f_back
    if frame is not None and frame.f_code is call_once.__code__:
        frame = frame.f_back
    file = "" if frame is None else frame.f_code.co_filename
    return file.startswith(tuple(_counted_elsewhere)) and not file.startswith(_LIFETIME_FOLDER)
