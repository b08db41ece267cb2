"""Which kernels may be guilty of a fault: all that are not known to have finished."""

from __future__ import annotations

import weakref

from saferes.native.zeroed import Zeroed

_FEW_NAMES = 64
# Of every session, since a fault shows in whichever calls the context next.
_logs: set[weakref.ref[LaunchLog]] = set()


class LaunchLog(Zeroed):
    """For each kernel of one queue, how many markers came before its last launch."""

    _passed: int

    def __init__(self, context: int) -> None:
        self.context = context
        self._last: dict[str, int] = {}
        self._markers = 0
        _logs.add(weakref.ref(self, _logs.discard))

    def note(self, name: str) -> None:
        self._last[name] = self._markers

    def count_marker(self) -> int:
        self._markers += 1
        return self._markers

    def note_passed(self, marker: int) -> None:
        if marker > self._passed:
            self._passed = marker
            if len(self._last) > _FEW_NAMES:
                self._last = self.unfinished()

    def unfinished(self) -> dict[str, int]:
        return {name: at for name, at in list(self._last.items()) if at >= self._passed}


def suspects_in(context: int) -> str:
    """A line for an error's message, or nothing."""
    logs = [log for each in list(_logs) if (log := each()) and log.context == context]
    names = sorted({name for log in logs for name in log.unfinished()})
    return f"\n  launched, and not known to have finished: {', '.join(names)}" if names else ""
