"""Child processes. Each watches itself, and keeps its latest report in a folder of the run."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path
from time import sleep, time_ns

from saferes.leaks import observing
from saferes.leaks.reports.report import Report
from saferes.leaks.running.output import replace_file
from saferes.leaks.running.program import unshadow
from saferes.leaks.running.starting import RunFolder, pass_on
from saferes.leaks.running.watcher import ProcessWatcher
from saferes.lifetime.record import PROCESS


def reports_in(folder: RunFolder) -> list[Report]:
    found = [report for file in sorted(folder.path.glob("*.json")) if (report := _read(file))]
    for report in found:
        if report.state == "running" and _has_ended(report.process):
            report.state = "killed"
    return found


def _read(file: Path) -> Report | None:
    """On Windows a file cannot be read while a running child replaces it."""
    for _ in range(20):
        with contextlib.suppress(OSError, ValueError):
            return Report.from_json(file.read_text("utf-8"))
        sleep(0.02)
    return None


def unwatched_in(folder: RunFolder) -> list[str]:
    return sorted({os.fsdecode(file.read_bytes()) for file in folder.path.glob("*.unwatched")})


def _has_ended(process: int) -> bool:
    if sys.platform != "linux":  # On Windows `os.kill` would end it, and macOS may lack `waitid`.
        import psutil

        with contextlib.suppress(psutil.Error):
            return bool(psutil.Process(process).status() == psutil.STATUS_ZOMBIE)
        return True
    with contextlib.suppress(ChildProcessError):  # Nobody may have waited for it.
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
        self._file = folder.path / f"{time_ns()}-{os.getpid()}.json"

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
    unshadow(os.path.dirname(os.path.realpath(sys.argv[0] if sys.argv else "-c")))
