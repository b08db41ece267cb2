"""`saferes run`: a program, a watcher beside it, and the reports."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from saferes.leaks import observing
from saferes.leaks.ignoring import IgnoreEntry, is_ignored
from saferes.leaks.reports import page, text
from saferes.leaks.reports.report import Report
from saferes.leaks.running import children, starting
from saferes.leaks.running.output import FirstStderr, replace_file
from saferes.leaks.running.program import INTERRUPTED, UserProgram, execute, shut_down
from saferes.leaks.running.watcher import ProcessWatcher


@dataclass(frozen=True)
class RunOptions:
    every: float | None = None
    fail_on_leak: bool = False
    native: bool = False
    ignore: Sequence[IgnoreEntry] = ()
    json: Path | None = None
    html: Path | None = None


class MainWatcher(ProcessWatcher):
    def __init__(self, command: list[str], options: RunOptions) -> None:
        super().__init__(command, options.every, keeps_up=False)
        self._command, self._options = command, options
        self._stderr = FirstStderr()
        self._folder = starting.RunFolder(Path(tempfile.mkdtemp("", "saferes-")), options.native)
        tempfile.tempdir = None  # The program may still set TMPDIR.
        starting.pass_on(self._folder)

    def for_forked_child(self) -> ProcessWatcher:
        self._stderr.forget_in_child()
        return children.ChildWatcher(self._folder, self._command)

    def publish(self, report: Report) -> int:
        options = self._options
        report.take_in(children.reports_in(self._folder), children.unwatched_in(self._folder))
        if report.state != "running":
            self._folder.remove()
        for line in report.lines:
            line.ignored = is_ignored(options.ignore, line.origin, line.stack)
        self._stderr.write(text.render(report))
        fails = options.fail_on_leak and report.leaked
        for path, render in [(options.json, Report.to_json), (options.html, page.render)]:
            try:
                if path is not None:
                    replace_file(path, render(report))
            except OSError as error:
                self._stderr.write(f"saferes: cannot write the report: {error}\n")
                fails = True
        return int(fails)


def run(program: UserProgram, options: RunOptions) -> int:
    """Run `program`, report on it, and give the exit status. The process must then exit."""
    observing.Observation(options.native)
    MainWatcher(program.command, options).start()
    outcome = execute(program)
    watcher = ProcessWatcher.current  # After a fork it is the child's.
    assert watcher is not None
    interrupted = shut_down(watcher.before_exit_handlers) or outcome.interrupted
    status = watcher.finish(INTERRUPTED if interrupted else outcome.status)
    if interrupted:
        # Python then dies of the signal, which is how a shell knows to stop its script too.
        sys.excepthook = lambda *_: None
        raise KeyboardInterrupt
    return status
