"""Child processes. Each watches itself, and keeps its latest report in a folder of the run."""

from __future__ import annotations

import contextlib
import math
import os
import re
import shlex
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from saferes.leaks import observing
from saferes.leaks.import_hook import after_import
from saferes.leaks.observers.wrapping import preceded_by
from saferes.leaks.reports.report import Report
from saferes.leaks.running.output import replace_file
from saferes.leaks.running.watcher import ProcessWatcher
from saferes.lifetime.record import PROCESS

_STARTUP = os.path.join(os.path.dirname(__file__), "startup")
_REPORTING_SECONDS = 0.1
_IGNORES_STARTUP = re.compile(r"-[bBdiOPqsuvx]*[EIS]\w*")


class RunFolder(NamedTuple):
    path: Path
    native: bool

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """What startup/sitecustomize.py needs. It takes them out again."""
        own = environment.get("PYTHONPATH")
        return {
            "PYTHONPATH": _STARTUP if own is None else _STARTUP + os.pathsep + own,
            "SAFERES_REPORT_TO": f"{'native' if self.native else 'python'}:{self.path}",
        }

    def reports(self) -> list[Report]:
        found = []
        for file in sorted(self.path.glob("*.json")):
            with contextlib.suppress(OSError, ValueError):
                report = Report.from_json(file.read_text("utf-8"))
                if report.state == "running" and _has_ended(report.process):
                    report.state = "killed"
                found.append(report)
        return found

    def unwatched(self) -> list[str]:
        return sorted({os.fsdecode(file.read_bytes()) for file in self.path.glob("*.unwatched")})


_folder: RunFolder | None = None


def _has_ended(process: int) -> bool:
    if not hasattr(os, "fork"):  # On Windows, `os.kill` would end it.
        return False
    with contextlib.suppress(ChildProcessError, AttributeError):  # Nobody may have waited for it.
        return os.waitid(os.P_PID, process, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    try:
        os.kill(process, 0)
    except OSError:
        return True
    return False


class ChildWatcher(ProcessWatcher):
    def __init__(self, folder: RunFolder, command: list[str]) -> None:
        PROCESS.peak = PROCESS.held
        super().__init__(command, None, keeps_up=True)
        self._folder, self._command = folder, command
        self._file = folder.path / f"{time.time_ns()}-{os.getpid()}.json"

    def for_forked_child(self) -> ProcessWatcher:
        return ChildWatcher(self._folder, self._command)

    def at_exit(self) -> None:
        super().at_exit()
        self.finish(None)

    def publish(self, report: Report) -> int:
        # One that never touched a device, such as a data loader's worker, is not worth a word.
        if report.created or report.outside or observing.has_blind_spot():
            with contextlib.suppress(OSError):  # It may outlive the run, and its folder.
                replace_file(self._file, report.to_json())
        return 0


def watch_this_child(folder: str, native: bool) -> None:
    observing.Observation(native)
    run_folder = RunFolder(Path(folder), native)
    pass_on(run_folder)
    ChildWatcher(run_folder, sys.orig_argv[1:]).start()


def pass_on(folder: RunFolder) -> None:
    """Have each Python that this process starts watch itself."""
    global _folder
    is_first, _folder = _folder is None, folder
    _export()
    if is_first:
        after_import("subprocess", _patch_subprocess)
        after_import("multiprocessing.util", _patch_spawn)
        after_import("multiprocessing.process", _patch_terminate)


def _export(*_: object) -> None:
    """Children inherit these, and the program does not find them in `os.environ`."""
    assert _folder is not None
    for name, value in _folder.variables(os.environ).items():
        os.putenv(name, value)


def _patch_spawn(util: Any) -> None:
    util.spawnv_passfds = preceded_by(util.spawnv_passfds, _export)


def _patch_terminate(process: Any) -> None:
    """A pool ends its workers right after their last result, and they report by a timer."""
    waited_at = -math.inf

    def wait_for_reports(_: object) -> None:
        nonlocal waited_at
        assert _folder is not None
        is_same_pool = time.monotonic() < waited_at + _REPORTING_SECONDS
        if not is_same_pool and any(_folder.path.glob("*.json")):
            time.sleep(_REPORTING_SECONDS)
            waited_at = time.monotonic()

    process.BaseProcess.terminate = preceded_by(process.BaseProcess.terminate, wait_for_reports)


def _patch_subprocess(subprocess: Any) -> None:
    start = subprocess.Popen._execute_child

    def _execute_child(popen: Any, words: Any, *rest: Any) -> None:
        assert _folder is not None
        executable, before_exec, close_fds, pass_fds, cwd, env, *others = rest
        if env is None and close_fds:
            _export()
        else:
            given = (os.environ if env is None else env).items()
            env = {os.fsdecode(name): os.fsdecode(value) for name, value in given}
            env |= _folder.variables(env)
        start(popen, words, executable, before_exec, close_fds, pass_fds, cwd, env, *others)
        if isinstance(words, list | tuple):
            _note_if_isolated(_folder, popen.pid, list(map(os.fsdecode, words)))

    subprocess.Popen._execute_child = _execute_child


def _note_if_isolated(folder: RunFolder, process: int, words: list[str]) -> None:
    if not words or not os.path.basename(words[0]).startswith("python"):
        return
    for count, word in enumerate(words[1:], 2):
        if not word.startswith("-") or word in ("-c", "-m"):
            return
        if _IGNORES_STARTUP.fullmatch(word):
            note = f"a child started as {shlex.join(words[:count])} (leave out -I, -E and -S)"
            with contextlib.suppress(OSError):
                (folder.path / f"{process}.unwatched").write_bytes(os.fsencode(note))
            return
