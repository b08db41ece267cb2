"""Python imports this as it starts. It may be any Python, so only the standard library is sure."""

import contextlib
import os
import sys


def _find_saferes(folder: str) -> None:
    """The child may have another environment, and then takes the parent's copy."""
    from importlib import machinery, util

    if util.find_spec("saferes") is None:
        home = os.path.join(folder, *[os.pardir] * 4)
        spec = machinery.PathFinder.find_spec("saferes", [os.path.normpath(home)])
        assert spec and spec.loader and sys.version_info >= (3, 11)
        sys.modules["saferes"] = util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["saferes"])


def _start() -> None:
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    sys.path_importer_cache.pop(folder, None)
    others = [p for p in os.environ.pop("PYTHONPATH", "").split(os.pathsep) if p != folder]
    if others:
        os.environ["PYTHONPATH"] = os.pathsep.join(others)
    mode, _, reports = os.environ.pop("SAFERES_REPORT_TO", "").partition(":")
    if not os.path.isdir(reports):  # The run is over.
        return
    try:
        _find_saferes(folder)
        from saferes.leaks.running.children import watch_this_child
    except Exception:
        note = os.path.join(reports, f"{os.getpid()}.unwatched")
        with contextlib.suppress(OSError), open(note, "wb") as file:
            file.write(os.fsencode(f"a child of {sys.executable} (it needs CPython 3.11 or newer)"))
    else:
        watch_this_child(reports, native=mode == "native")


if __name__ == "sitecustomize":  # And not a tool that imports every file of the package.
    _start()
    _this = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # The one that this file hides.
    except ImportError as error:
        if error.name != __name__:
            raise
        sys.modules[__name__] = _this
