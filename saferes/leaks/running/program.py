"""Runs a Python program in this process, as the `python` command would."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import gc
import itertools
import os
import pkgutil
import runpy
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType

from saferes.lifetime import authors, sites

INTERRUPTED = 128 + signal.SIGINT
_WATCHER = ("saferes.leaks.running", "saferes.leaks.import_hook", "saferes.native.wrapped_call")


@dataclass(frozen=True)
class UserProgram:
    target: str  # A script, a folder or zip file with a __main__.py, or a module's name.
    is_module: bool
    arguments: list[str]

    @property
    def command(self) -> list[str]:
        return [*(["-m"] if self.is_module else []), self.target, *self.arguments]


@dataclass(frozen=True)
class Outcome:
    status: int
    interrupted: bool = False


def execute(program: UserProgram) -> Outcome:
    """Run `program` as `__main__`. An exception that ends it is printed, and kept in `sys`."""
    try:
        _start(program)
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return Outcome(int(request.code or 0))
        print(request.code, file=sys.stderr)
        return Outcome(1)
    except BaseException as error:
        traceback = _without_watcher(error.__traceback__)
        sys.last_value = error.with_traceback(traceback)
        sys.excepthook(type(error), error, traceback)
        interrupted = isinstance(error, KeyboardInterrupt)
        return Outcome(INTERRUPTED if interrupted else 1, interrupted)
    return Outcome(0)


def _without_watcher(traceback: TracebackType | None) -> TracebackType | None:
    """Plain Python would show neither this module, nor the wrappers around library functions."""
    entries = []
    while traceback is not None:
        name = str(traceback.tb_frame.f_globals.get("__name__"))
        if not name.startswith(_WATCHER):
            entries.append(traceback)
        traceback = traceback.tb_next
    for entry, following in itertools.zip_longest(entries, entries[1:]):
        entry.tb_next = following
    return entries[0] if entries else None


def _start(program: UserProgram) -> None:
    if launcher := authors.file_of(sys.modules["__main__"]):
        sites.skip(launcher)
    sites.skip("<frozen runpy>")
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    sys.argv = [program.target, *program.arguments]
    path = os.path.abspath(program.target)
    if not sys.flags.safe_path:
        del sys.path[0]
    # The public runpy functions put the old __main__ back while threads and exit handlers run.
    run_as_main = vars(runpy)["_run_module_as_main"]
    if program.is_module:
        _search_first(os.getcwd())
        run_as_main(program.target)
    elif pkgutil.get_importer(path) is not None:
        sys.path.insert(0, path)
        run_as_main("__main__", alter_argv=False)
    else:
        _search_first(os.path.dirname(os.path.realpath(path)))
        loader = SourceFileLoader("__main__", path)
        vars(main).update(__file__=path, __cached__=None, __loader__=loader)
        exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))


def _search_first(folder: str) -> None:
    if not sys.flags.safe_path:
        sys.path.insert(0, folder)
        unshadow(folder)


def unshadow(folder: str) -> None:
    """The program's own `queue.py` must win over the module that saferes has imported."""
    for module in pkgutil.iter_modules([folder]):
        spec = authors.globals_of(sys.modules.get(module.name)).get("__spec__")
        if spec is not None and spec.has_location and authors.is_standard(spec.origin):
            for name in [name for name in sys.modules if name.split(".")[0] == module.name]:
                del sys.modules[name]


def shut_down(between: Callable[[], object]) -> bool:
    """Python's first steps at exit: wait for threads, and after `between` run exit handlers.

    Gives whether Ctrl-C cut the wait short.
    """
    try:
        vars(threading)["_shutdown"]()
        between()
    except KeyboardInterrupt:
        return True
    finally:
        atexit._run_exitfuncs()
        _flush_streams()
    return False


def drop_modules() -> None:
    """Python's next step: let go of the program's own modules, so that `__del__` methods run."""
    sys.last_value = None
    sys.modules["__main__"] = ModuleType("__main__")
    sys.modules.pop("__mp_main__", None)
    for name in list(sys.modules):
        file = authors.file_of(sys.modules.get(name))
        if file.endswith(".py") and authors.is_users(file):
            del sys.modules[name]
    gc.collect()
    _flush_streams()


def _flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
