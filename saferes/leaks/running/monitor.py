"""Follows the ledger of a program whose loops it cannot see.

Such a program has no rounds, so growth is judged against the number of resources made so far.
That gives the same verdict on a fast machine and a slow one. Memory is followed against time.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from time import monotonic, process_time, thread_time
from typing import Any

from saferes.leaks import observing
from saferes.leaks.census import Origin, in_use
from saferes.leaks.holders import custody
from saferes.leaks.outside import Gauge, OutsideGrowth, free_bytes
from saferes.leaks.reports.report import Report
from saferes.leaks.running import lines, verdicts
from saferes.leaks.running.piles import Moment, Piles
from saferes.leaks.running.suspects import Suspect
from saferes.leaks.timeline import WHOLE_RUN
from saferes.lifetime import authors, sites
from saferes.lifetime.ledger import records_below
from saferes.lifetime.record import AT_EXIT, PROCESS, Account, Record
from saferes.lifetime.sites import Stack

_SAMPLES_IN_RUN = 16  # The next sample is due once the run is this part longer.
_PATIENCE_SECONDS = 0.2
_LARGE_IMPORT = 50  # Modules.
_SHORT_SEARCH_SECONDS = 0.5
_SHORTEST_OUTSIDE_SECONDS = 3.0  # Imports and compilers make any shorter run look like a leak.


class TimeBudget:
    """Some processor time at once, and then a hundredth of the time that passes."""

    def __init__(self, seconds: float) -> None:
        self._opened_at = monotonic() - 100 * seconds
        self.spent = 0.0

    @property
    def allows(self) -> bool:
        return monotonic() >= self._opened_at + 100 * self.spent

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        began = thread_time()
        yield
        self.spent += thread_time() - began


def _created(records: list[Record]) -> Counter[str]:
    accounts = (record for record in (PROCESS, *records) if isinstance(record, Account))
    return sum((account.created() for account in accounts), Counter())


class Monitor:
    """With `on_news`, it calls that whenever a sample may have changed the verdict."""

    def __init__(self, command: list[str], on_news: Callable[[], object] | None = None) -> None:
        self._command, self._on_news = command, on_news
        self._began = monotonic()
        # A forked child starts with its parent's counts.
        self._made_before, self._created_before = 0, _created(records_below())
        self._made_before = self._made()
        self._lock: Any = threading.RLock()
        self._for_progress, self._for_timer = TimeBudget(0.12), TimeBudget(0.03)
        self._for_searches, self._for_memory = TimeBudget(0.6), TimeBudget(0.2)
        self._piles = Piles(self._now())
        # Memory grows while a program starts: until its first resource, and its last large import.
        self._started_at, self._modules = 0.0, len(sys.modules)
        # The longest stretch before such an import, in seconds, and what grew in it.
        self._before_import: tuple[float, list[OutsideGrowth]] = 0.0, []
        self._accused: dict[Origin, verdicts.Accusation] = {}
        self._suspects: dict[Origin, Suspect] = {}
        self._gauge = Gauge(for_charts=True)
        self._may_be_behind = False  # A resource is counted just before it enters the ledger.
        self._fault = ""
        self._last_records: list[Record] = []
        self._last_report: Report | None = None

    @property
    def ended(self) -> bool:
        return self._last_report is not None

    def _made(self) -> int:
        return sites.stacks_taken() + observing.made_unseen() - self._made_before

    def _now(self) -> Moment:
        budgets = self._for_progress, self._for_timer, self._for_searches, self._for_memory
        busy = process_time() - sum(budget.spent for budget in budgets)
        return Moment(self._made(), monotonic() - self._began, busy)

    def _stride(self) -> int:
        return max(1, int(self._piles.now.made) // _SAMPLES_IN_RUN)

    def sample_in_passing(self, stack: Stack) -> int:
        """For `sites.listen`. A timer alone would miss a loop that is over in a millisecond."""
        trees = {root.tree for root in (PROCESS, *PROCESS.members())}
        if self._lock._is_owned() or any(tree.busy_here() for tree in trees):
            return 1
        # The thread that is sampling may need a lock that this one holds.
        if self._for_progress.allows and self._lock.acquire(timeout=_PATIENCE_SECONDS):
            try:
                with self._containing_faults():
                    self._sample(self._for_progress, authors.call_path(stack)[:2])
            finally:
                self._lock.release()
        return self._stride()

    def sample_by_timer(self) -> bool:
        """Gives whether the program is moving on fast."""
        is_due = False
        with self._lock, self._containing_faults():
            progress = self._made() - self._piles.now.made
            is_due = progress >= self._stride() and self._for_progress.allows
            if is_due or ((progress > 0 or self._may_be_behind) and self._for_timer.allows):
                self._may_be_behind = progress > 0
                self._sample(self._for_progress if is_due else self._for_timer, None, is_news=True)
            else:
                self._sample_memory_if_due()
        return is_due

    @contextlib.contextmanager
    def _containing_faults(self) -> Iterator[None]:
        """A fault of ours must not end a long job. What a signal handler raises must pass."""
        try:
            yield
        except Exception as error:
            frames = traceback.walk_tb(error.__traceback__)
            files = [frame.f_code.co_filename for frame, _ in frames]
            ours = sites.PACKAGE_FOLDER, "saferes/"  # The second is that of compiled code.
            if not all(file.startswith(ours) or authors.is_standard(file) for file in files):
                raise
            if not isinstance(error, RecursionError):  # The program was close to the limit.
                self._fault = f"part of the run, since saferes failed with {error!r}"

    def _sample(self, budget: TimeBudget, making: object, is_news: bool = False) -> None:
        if self.ended:
            return
        with budget.spending():
            is_news |= bool(self._accused) or not self._piles.has_seen_any
            self._judge(making)
        self._sample_memory_if_due()
        if self._for_searches.allows:
            with self._for_searches.spending():
                self._search_in_time()
        if self._on_news and (is_news or self._accused):
            with budget.spending():
                self._on_news()

    def _judge(self, making: object = None) -> None:
        now = self._now()
        if self._piles.now.made < 1 <= now.made:
            self._started_at, self._before_import = now.seconds, (0.0, [])
        if making:  # That resource is counted already, and is not in the ledger yet.
            now = now._replace(made=now.made - 1)
        self._piles.sample(now, in_use(records_below()), making)
        self._accused = verdicts.accusations(self._piles)
        for origin, accusation in self._accused.items():
            if origin in self._suspects:
                self._suspects[origin].accuse(accusation)
            else:
                self._suspects[origin] = Suspect(origin, accusation, self._made)
        for origin in self._suspects.keys() - self._accused.keys():
            if self._suspects[origin].is_cleared(self._piles):
                del self._suspects[origin]

    def _search_in_time(self) -> None:
        """A pile may be gone by the end, with the function that held it or with its process."""
        made = self._piles.now.made
        due = [origin for origin in self._accused if self._suspects[origin].wants_search(made)]
        piles = [self._accused[origin].records for origin in due]
        found = custody.search(piles, _SHORT_SEARCH_SECONDS, self._on_news is not None)
        for origin, holder in zip(due, found, strict=True):
            self._suspects[origin].note_custody(holder)
            self._suspects[origin].next_search = made * (3 if holder.held_by else 1.5)

    def _sample_memory_if_due(self) -> None:
        if self._for_memory.allows and self._gauge.timeline.wants(monotonic() - self._began):
            with self._for_memory.spending():
                self._sample_memory()

    def _sample_memory(self) -> None:
        # A session may be half open or half closed at this moment, so none is asked.
        seconds = monotonic() - self._began
        if len(sys.modules) > self._modules + _LARGE_IMPORT:
            if (length := seconds - self._started_at) > self._before_import[0]:
                self._before_import = length, self._outside(seconds)
            self._started_at, self._modules = seconds, len(sys.modules)
        self._gauge.sample(seconds, records_below(), free_bytes(ask_sessions=False))

    def report_so_far(self, *, afresh: bool) -> Report:
        with self._lock:
            if afresh:
                with self._containing_faults():
                    self._judge()
                    self._search_in_time()
            return self._report()

    def program_ended(self) -> None:
        """Take the last sample, while the program's variables still hold what they held."""
        with self._lock:
            if self.ended:
                return
            with self._containing_faults():
                self._judge()
                self._sample_memory()
                piles = [accusation.records for accusation in self._accused.values()]
                for origin, holder in zip(self._accused, custody.explain(piles), strict=True):
                    self._suspects[origin].note_custody(holder)
            self._last_report = self._report()
            with self._containing_faults():
                lines.add_holders(self._last_report.lines, self._unaccused(), _SHORT_SEARCH_SECONDS)

    def note_what_is_left(self) -> None:
        self._last_records = [r for r in in_use(records_below()) if not r.self_releasing]

    def unreleased(self) -> list[Record]:
        """What the program left behind that no `__del__` has released since."""
        live = set(records_below())
        return [
            record
            for record in self._last_records
            if record in live or (record.ended is not None and record.ended[1] == AT_EXIT)
        ]

    def final_report(self, exit_status: int | None) -> Report:
        self.program_ended()
        report = self._last_report
        assert report is not None
        report.lines = lines.with_unreleased(report.lines, self.unreleased())
        report.exit_status, report.state = exit_status, "ended"
        return report

    def _unaccused(self) -> lines.LiveRecords:
        accused = {record for each in self._accused.values() for record in each.records}
        found: lines.LiveRecords = {}
        for pile in self._piles.occupied():
            if records := [record for record in pile.records() if record not in accused]:
                found.setdefault(pile.origin, []).extend(records)
        return found

    def _outside(self, seconds: float) -> list[OutsideGrowth]:
        length, (earlier_length, earlier) = seconds - self._started_at, self._before_import
        is_long = length > _SHORTEST_OUTSIDE_SECONDS
        found = self._gauge.since(self._started_at).growing((*WHOLE_RUN, 1 / 2)) if is_long else []
        return found or (earlier if earlier_length > 2 * length else [])

    def _report(self) -> Report:
        seconds, timeline = monotonic() - self._began, list(self._gauge.timeline.points)
        shown = [s for origin, s in self._suspects.items() if origin in self._accused or s.gone_at]
        found = lines.lines_of(self._unaccused(), shown, self._piles.now)
        coverage = observing.coverage()
        peaks = PROCESS.peak, observing.peak_bytes()
        return Report(
            command=self._command,
            seconds=seconds,
            exit_status=None,
            created=dict(_created(records_below()) - self._created_before),
            peak_bytes=max([*peaks, *(reading.ledger_bytes for _, reading in timeline)]),
            lines=found,
            # What grew on a line explains more than its own bytes, such as the driver's for it.
            outside=[] if any(line.growth for line in found) else self._outside(seconds),
            timeline=timeline,
            process=os.getpid(),
            watched=coverage.watched,
            unwatched=[*coverage.unwatched, *filter(None, [self._fault])],
        )
