"""The watch on one process, from its start or its fork to its end."""

from __future__ import annotations

import atexit
import math
import operator
import os
import threading
from collections.abc import Callable
from time import monotonic

from saferes.leaks.observers.wrapping import preceded_by
from saferes.leaks.reports.report import Report
from saferes.leaks.running.monitor import Monitor
from saferes.leaks.running.program import drop_modules
from saferes.leaks.running.starting import would_run
from saferes.leaks.running.ticker import Ticker
from saferes.lifetime import sites

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.02

_real_exit = os._exit
_forking = threading.RLock()


class ProcessWatcher:
    """Subclasses say where the reports go."""

    current: ProcessWatcher | None = None

    def __init__(self, command: list[str], every: float | None, keeps_up: bool) -> None:
        """It reports `every` so many seconds, and if it `keeps_up`, whenever there is news."""
        self._every = every or math.inf
        self._next_report = monotonic() + self._every
        self._publishing = threading.RLock()
        self._is_finished = False
        news: Callable[[], object] = lambda: self._report_so_far(afresh=False)  # noqa: E731
        self._monitor = Monitor(command, news if keeps_up else None)
        self._ticker = Ticker(self._tick)

    def publish(self, report: Report) -> int:
        """Gives the status to exit with, if the program's own is 0."""
        raise NotImplementedError

    def for_forked_child(self) -> ProcessWatcher:
        raise NotImplementedError

    def start(self) -> None:
        if (earlier := ProcessWatcher.current) is None:
            _hook_process()
        else:
            earlier._ticker.stop()
        self._take_over()

    def _take_over(self) -> None:
        ProcessWatcher.current = self
        sites.listen(self._monitor.sample_in_passing)
        self._ticker.start()

    def _tick(self) -> float:
        is_busy = self._monitor.sample_by_timer()
        if monotonic() >= self._next_report and not self._monitor.ended:
            self._report_so_far(afresh=True)
            self._next_report = monotonic() + self._every
        return _SHORTEST_PAUSE if is_busy else _LONGEST_PAUSE

    def _report_so_far(self, afresh: bool) -> None:
        report = self._monitor.report_so_far(afresh=afresh)
        with self._publishing:
            if not self._is_finished:
                self.publish(report)

    def before_exit_handlers(self) -> None:
        """Growth is judged here, since a handler may clear all that the program has kept."""
        self._ticker.stop()
        sites.listen(None)
        self._monitor.program_ended()

    def at_exit(self) -> None:
        """After the program's exit handlers, and before saferes closes open sessions."""
        self._monitor.note_what_is_left()

    def finish(self, status: int | None) -> int:
        """Publish the final report, once. Gives the status to exit with."""
        if self._is_finished:
            return status or 0
        self.before_exit_handlers()
        if self._monitor.unreleased():
            drop_modules()
        report = self._monitor.final_report(status)
        with self._publishing:
            self._is_finished = True
            own_status = self.publish(report)
        return status or own_status


def _hook_process() -> None:
    atexit.register(lambda: _current().at_exit())
    os._exit = preceded_by(os._exit, _report_and_exit)
    os.execv, os.execve = preceded_by(os.execv, _before_exec), preceded_by(os.execve, _before_exec)
    if os.execve.__name__ in {function.__name__ for function in os.supports_fd}:
        os.supports_fd.add(os.execve)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_watch_fork)


def _current() -> ProcessWatcher:
    assert ProcessWatcher.current is not None
    return ProcessWatcher.current


def _report_and_exit(status: int) -> None:
    """As the workers of `multiprocessing` end. Nothing can be released, so only growth counts."""
    status = operator.index(status)
    try:
        status = _current().finish(status)
    finally:
        _real_exit(status)


def _before_exec(path: object, *_: object, **__: object) -> None:
    # After a call that fails, as most of those by `execvp` do, the run goes on.
    if would_run(path):
        _current().finish(None)


def _pause() -> None:
    _forking.acquire()
    _current()._ticker.stop()


def _resume() -> None:
    if not _current()._monitor.ended:
        _current()._ticker.start()
    _forking.release()


def _watch_fork() -> None:
    global _forking
    _forking = threading.RLock()
    _current().for_forked_child()._take_over()
