"""Releasing records: in order, to the end, and whatever fails on the way."""

from __future__ import annotations

import atexit
import ctypes
import os
import threading
import warnings
from collections.abc import Callable

from saferes.errors import CleanupError, ReleasedError
from saferes.lifetime import sites
from saferes.lifetime.record import (
    AT_EXIT,
    DROPPED,
    FORKED,
    PROCESS,
    Account,
    Ending,
    Record,
    Watch,
    detach,
    dropped,
)

Failures = list[tuple[Record, BaseException]]

# A loop over this stores its item before a signal can come, unlike `entry = dropped.popleft()`.
_draining = iter(dropped.popleft, None)


def release(record: Record, in_flight: BaseException | None = None) -> None:
    """Release `record` and all it owns. Failures become notes on `in_flight`, or are raised."""
    if record.owner is None:
        return
    tree, ending = record.tree, (sites.caller(), None)
    if tree.busy_here():
        # A finalizer or a signal handler came into a step whose state is half changed.
        dropped.append(record)
        if record.ended is None:
            record.ended = ending
        return
    failures: Failures = []
    try:
        _finish(record, ending, failures)
    except BaseException as interrupt:
        _report(failures, interrupt)
        raise
    if failures:
        _report(failures, in_flight)
    elif in_flight is None:
        tree.after_release()


def abandon(record: Record, error: BaseException) -> None:
    """Undo an acquisition that failed with `error`, as if it had never been counted."""
    account = record.account
    if account is not None and account.created()[record.kind]:
        account.count(record.kind, -1)
    release(record, error)


def release_dropped() -> None:
    """Release what finalizers have queued. Nobody could catch a failure, so it warns."""
    while dropped:
        entry = None
        failures: Failures = []
        try:
            for entry in _draining:  # noqa: B007
                break
            assert entry is not None
            record = entry.record if isinstance(entry, Watch) else entry
            if record.owner is None:
                continue
            if record.tree.busy_here():
                dropped.append(entry)
                return
            if record.children and record.ended is None:
                with record.tree.lock:
                    record.bequeath()
            _finish(record, (None, DROPPED), failures)
        except BaseException as error:
            if entry is not None:
                dropped.append(entry)  # An export has no owner that would finish its release.
            elif isinstance(error, IndexError):  # Another thread took the last one.
                return
            raise
        if failures:
            _warn(failures)


# Objects to let go of, each once its test is true: nothing tells when that comes.
_awaited: dict[Callable[[], bool], object] = {}


def keep_until(test: Callable[[], bool], holder: object) -> None:
    _awaited[test] = holder


def release_awaited() -> None:
    """`release_dropped`, for calls that are rare enough to try every test first."""
    for test in list(_awaited):
        if test():
            _awaited.pop(test, None)
    release_dropped()


def _finish(record: Record, ending: Ending, failures: Failures) -> None:
    """Leaves each record in the tree until it is disposed, so that a later call can resume.

    It does not recurse, since users can nest scopes and views to any depth.
    """
    remaining = _begin(record, ending, failures)
    above: list[tuple[Record, list[Record]]] = []
    while True:
        if remaining:
            ending = _inherited(record)
        while remaining:
            child = remaining.pop()
            if child.owner is record or child.parent is record:
                inner = _begin(child, ending, failures)
                if inner:
                    above.append((record, remaining))
                    record, remaining, ending = child, inner, _inherited(child)
                else:
                    _end(child, failures)
        _end(record, failures)
        if not above:
            return
        record, remaining = above.pop()


def _inherited(record: Record) -> Ending:
    """Siblings share it, and so can tell that they go on one occasion."""
    assert record.ended is not None
    site, cause = record.ended
    return site, record if cause is None else cause


def _begin(record: Record, ending: Ending, failures: Failures) -> list[Record]:
    """Gives the children, which go next."""
    lock = record.tree.lock
    lock.enter()
    try:
        if record.ended is None:
            record.ended = ending
        record.expire()
    finally:
        lock.leave()
    try:
        record.settle()
    except Exception as error:
        failures.append((record, error))
    return record.members()


def _end(record: Record, failures: Failures) -> None:
    try:
        record.dispose()
    except Exception as error:
        failures.append((record, error))
    except BaseException as interrupt:
        failures.append((record, interrupt))
        record.dispose()
    lock = record.tree.lock
    lock.enter()
    try:
        detach(record)
    finally:
        lock.leave()


def _note(record: Record, error: BaseException) -> str:
    return (
        f"releasing {record.describe()}, made at {sites.show(record.made)}, "
        f"failed: {type(error).__name__}: {error}"
    )


def _report(failures: Failures, in_flight: BaseException | None) -> None:
    interrupt = next((error for _, error in failures if not isinstance(error, Exception)), None)
    failed = [(record, error) for record, error in failures if isinstance(error, Exception)]
    carrier = interrupt or in_flight
    if isinstance(carrier, GeneratorExit):  # Python discards it, notes and all.
        _warn(failures)
    elif carrier is not None:
        for record, error in failed:
            if error is not carrier:
                carrier.add_note(_note(record, error))
        if interrupt is not None:
            raise interrupt
    else:
        for record, error in failed:
            error.add_note(f"while releasing {record.describe()} from {sites.show(record.made)}")
        if len(failed) == 1:
            raise failed[0][1]
        raise CleanupError(f"{len(failed)} releases failed", [error for _, error in failed])


def _warn(failures: Failures) -> None:
    for record, error in failures:
        if not isinstance(error, Exception):
            raise error
        warnings.warn_explicit(_note(record, error), RuntimeWarning, *sites.locate(record.made))


def _warn_at_exit(record: Record, warning: Warning) -> None:
    """Under -W error it shows the warning instead, since the other roots must still close."""
    try:
        warnings.warn_explicit(warning, type(warning), *sites.locate(record.made))
    except Warning:
        warnings.showwarning(warning, type(warning), *sites.locate(record.made))


def _silence_daemon_threads() -> None:
    """They are about to be stopped anyway, so losing their resources is no news."""
    report = threading.excepthook

    def report_others(failure: threading.ExceptHookArgs) -> None:
        if not isinstance(failure.exc_value, ReleasedError):
            report(failure)

    threading.excepthook = report_others


@atexit.register
def _close_open_roots() -> None:
    _silence_daemon_threads()
    for record in reversed(list(PROCESS.children)):
        if not isinstance(record, Account):
            continue
        if record.ended is None:
            message = f"{record.describe()} was never closed; use `with` or release()"
            _warn_at_exit(record, ResourceWarning(message))
        failures: Failures = []
        _finish(record, (None, AT_EXIT), failures)
        for failed, error in failures:
            _warn_at_exit(failed, RuntimeWarning(_note(failed, error)))


def _disown_after_fork() -> None:
    """The child must neither use nor free what the parent holds."""
    inherited = list(PROCESS.children)
    for record in inherited:
        inherited.extend(record.children or ())
        record.tree.lock.reset_after_fork()
        record.ended = (None, FORKED)
        record.expire()
        record.owner = record.watch = None
    # Even a binding's destructor would call the driver, so these live for ever.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))
    PROCESS.tree.lock.reset_after_fork()
    PROCESS.children.clear()
    PROCESS.held = 0
    _awaited.clear()
    dropped.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_after_fork)
