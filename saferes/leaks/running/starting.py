"""Having each Python that this process starts watch itself, by way of startup/sitecustomize.py."""

from __future__ import annotations

import contextlib
import io
import math
import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from time import monotonic, sleep
from types import SimpleNamespace
from typing import Any, NamedTuple

from saferes.leaks.import_hook import after_import
from saferes.leaks.observers.wrapping import preceded_by

_STARTUP = os.path.join(os.path.dirname(__file__), "startup")
_REPORTING_SECONDS = 0.1
_EXECUTABLE: dict[str, tuple[bytes, ...]] = {
    "win32": (b"MZ",),
    "darwin": (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"),
}
_PYTHON = re.compile(r"\bpython[\d.]*\b")
_HIDDEN_PYTHON = re.compile(
    r"(\bPYTHONPATH=(?!\S*\$\{?PYTHONPATH)|\benv -i\b).*?\bpython[\d.]*"
    r"|(?<!\S)(?!-)\S*\bpython[\d.]*(\.exe)?'?(\s+-[XW]\s*\S+|\s+-[bBdiOPqsuvx]+)*"
    r"\s+-[bBdiOPqsuvx]*[EIS]\w{0,3}(?!\S)"
)


class RunFolder(NamedTuple):
    """Where the children of one run leave their reports."""

    path: Path
    native: bool

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        own = environment.get("PYTHONPATH")
        return {
            "PYTHONPATH": _STARTUP if own is None else _STARTUP + os.pathsep + own,
            "SAFERES_REPORT_TO": f"{'native' if self.native else 'python'}:{self.path}",
        }

    def remove(self) -> None:
        """It is renamed first, so that a child that still runs cannot add to it."""
        path = self.path
        with contextlib.suppress(OSError):  # Windows refuses while a file in it is open.
            path = path.rename(f"{path}-ended")
        shutil.rmtree(path, ignore_errors=True)


_folder = RunFolder(Path(), False)
_waited_at = -math.inf
_is_patched = False


def pass_on(folder: RunFolder) -> None:
    global _folder, _is_patched
    _folder = folder
    _export()
    if not _is_patched:
        _is_patched = True
        os.system = preceded_by(os.system, _before_start)
        os.execv = preceded_by(os.execv, lambda _, words: _before_start(words))
        os.execve = preceded_by(os.execve, _before_exec_with_environment)
        after_import("subprocess", _patch_subprocess)
        after_import("multiprocessing.util", _patch_spawn)
        after_import("multiprocessing.popen_spawn_win32", _patch_windows_spawn)
        after_import("multiprocessing.process", _patch_terminate)


def _export(*_: object) -> None:
    """Children inherit these, and the program does not find them in `os.environ`."""
    for name, value in _folder.variables(os.environ).items():
        os.putenv(name, value)


def _text_of(command: Any) -> str:
    with contextlib.suppress(TypeError):  # The call itself will say what is wrong.
        if isinstance(command, str | bytes | os.PathLike):
            return os.fsdecode(command)
        return shlex.join(map(os.fsdecode, command))
    return ""


def _start_of(path: Any) -> bytes:
    """The first bytes of an executable file, which tell how the system would run it."""
    with contextlib.suppress(OSError, TypeError, ValueError):
        path = f"/dev/fd/{path}" if isinstance(path, int) else os.path.abspath(path)
        with io.FileIO(shutil.which(path) or "") as file:  # The program may have mocked `open`.
            return file.read(256)
    return b""


def would_run(path: Any) -> bool:
    """Whether an `exec` of this path or descriptor can be expected to succeed."""
    start = _start_of(path)
    if script := re.match(rb"#![ \t]*([^ \t\n]+)", start):
        return bool(_start_of(script[1]))
    return start.startswith(_EXECUTABLE.get(sys.platform, b"\x7fELF"))


def _may_be_python(path: Any, words: Any) -> bool:
    return bool(_PYTHON.search(_text_of(words))) or _start_of(path).startswith(b"#!")


def _before_start(command: Any) -> None:
    _export()
    if hidden := _HIDDEN_PYTHON.search(_text_of(command)):
        _note_unwatched(f"a child started as `{hidden[0]}` (keep PYTHONPATH; no -I, -E or -S)")


def _before_exec_with_environment(path: Any, argv: Any, env: Any) -> None:
    if _may_be_python(path, argv):
        _note_unwatched(
            "a Python or a script that got its own environment from os.execve (use subprocess)"
        )


def _note_unwatched(note: str) -> None:
    with contextlib.suppress(OSError):
        (_folder.path / f"{os.getpid()}-{hash(note)}.unwatched").write_bytes(os.fsencode(note))


def _patch_spawn(util: Any) -> None:
    util.spawnv_passfds = preceded_by(util.spawnv_passfds, _export)


def _patch_windows_spawn(spawn: Any) -> None:
    """In a virtual environment it would pass a copy of `os.environ`, which lacks our variables."""

    def add_variables(*arguments: Any) -> None:
        _export()
        if (env := arguments[6]) is not None:
            env.update(_folder.variables(env))

    own = SimpleNamespace(**vars(spawn._winapi))  # subprocess has that module too.
    own.CreateProcess = preceded_by(own.CreateProcess, add_variables)
    spawn._winapi = own


def _patch_terminate(process: Any) -> None:
    process.BaseProcess.terminate = preceded_by(process.BaseProcess.terminate, _wait_for_reports)


def _wait_for_reports(*_: object, **__: object) -> None:
    """A pool ends its workers right after their last result, and they report by a timer."""
    global _waited_at
    is_same_pool = monotonic() < _waited_at + _REPORTING_SECONDS
    if not is_same_pool and any(_folder.path.glob("*.json")):
        sleep(_REPORTING_SECONDS)
        _waited_at = monotonic()


def _patch_subprocess(subprocess: Any) -> None:
    start = subprocess.Popen._execute_child

    def _execute_child(popen: Any, words: Any, *rest: Any) -> None:
        executable, before_exec, close_fds, pass_fds, cwd, env, *others = rest
        shell = others[2]
        if not isinstance(words, str | bytes | os.PathLike):
            words = list(words)
        _before_start(words)
        if env is not None:
            own = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
            program = executable or (words[0] if isinstance(words, list) and words else words)
            path = os.path.join(_text_of(cwd), _text_of(program))
            # With a PATH or a shell it may start anything. Else it is meant to see nothing more.
            if "PATH" in own or shell or _may_be_python(path, words):
                env = own | _folder.variables(own)
        start(popen, words, executable, before_exec, close_fds, pass_fds, cwd, env, *others)

    subprocess.Popen._execute_child = _execute_child
    if sys.version_info < (3, 13) and (spawn := getattr(subprocess.Popen, "_posix_spawn", None)):

        def _posix_spawn(popen: Any, words: Any, executable: Any, env: Any, *rest: Any) -> None:
            """It would pass `os.environ` on, which lacks our variables."""
            env = os.environ | _folder.variables(os.environ) if env is None else env
            spawn(popen, words, executable, env, *rest)

        subprocess.Popen._posix_spawn = _posix_spawn
