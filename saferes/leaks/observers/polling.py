"""For libraries that tell what is live when they are asked, and not as they make it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Hashable, Iterable, Iterator

from saferes.leaks.observers.base import ObservedRecord, Observer
from saferes.lifetime import sites
from saferes.lifetime.authors import SourceLine
from saferes.lifetime.record import Record
from saferes.lifetime.sites import Stack


@functools.lru_cache(4096)
def stack_from(lines: tuple[SourceLine, ...]) -> Stack:
    return sites.without_skipped(tuple(sites.site_at(*line) for line in lines))


class PollingObserver(Observer):
    def __init__(self) -> None:
        super().__init__()
        self.records: dict[Hashable, ObservedRecord] = {}
        self._version: object = None

    def version(self) -> object:
        """Something cheap that changes whenever `poll` would, or None while nothing is live."""
        raise NotImplementedError

    def poll(self) -> Iterable[tuple[Hashable, str, int, Stack]]:
        """A key, the kind, the bytes and the stack of all that is live."""
        raise NotImplementedError

    @contextlib.contextmanager
    def giving_up_on_failure(self) -> Iterator[None]:
        """A library's private functions change, and the program must not fail for that."""
        try:
            yield
        except (AttributeError, LookupError, RuntimeError, TypeError) as error:
            self.miss(f"this version of {self.title} ({error!r})")

    def members(self) -> list[Record]:
        with self.giving_up_on_failure():
            version = self.version() if self.is_on else None
            if version != self._version:
                self.records = {} if version is None else dict(self._current())
                self._version = version
        return list(self.records.values())

    def _current(self) -> Iterator[tuple[Hashable, ObservedRecord]]:
        for key, kind, nbytes, stack in self.poll():
            record = self.records.get(key)
            if record is None or record.nbytes != nbytes or record.stack is not stack:
                record = self.new_record(kind, nbytes, stack)
            yield key, record

    def forget_parent(self) -> None:
        self.records, self._version = {}, None
