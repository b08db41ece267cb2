"""`--saferes-leaks`: fails a test that leaves more behind each time that it runs."""

from __future__ import annotations

import collections
import sys
from collections.abc import Generator, Sequence
from typing import Any

import pytest
from _pytest.logging import caplog_records_key
from _pytest.runner import runtestprotocol

from saferes.leaks import observing, wording
from saferes.leaks.census import Baseline, Origin, stack_of
from saferes.leaks.holders import custody
from saferes.leaks.ignoring import IgnoreEntry, is_ignored
from saferes.lifetime import authors
from saferes.lifetime.record import Record

_RUNS = 3  # The first may fill a cache, and the second one that keeps the previous result too.


def _let_go(item: pytest.Item) -> None:
    """Drop what pytest and pyopencl keep of a test that is over."""
    getattr(item, "funcargs", {}).clear()
    getattr(vars(item).get("_instance"), "__dict__", {}).clear()
    for records in item.stash.get(caplog_records_key, {}).values():
        records.clear()  # Each holds the arguments of a logging call.
    if (tools := sys.modules.get("pyopencl.tools")) is not None:
        tools.clear_first_arg_caches()


def _totals(records: Sequence[Record]) -> collections.Counter[tuple[str, str]]:
    totals = collections.Counter((record.kind, "objects") for record in records)
    for record in records:
        totals[record.kind, "bytes"] += record.nbytes
    return totals


class _Trial:
    """The runs of one test. Its wider fixtures stay from one to the next."""

    def __init__(self, item: pytest.Item, ignore: Sequence[IgnoreEntry]) -> None:
        self._item, self._ignore = item, ignore
        self._left: list[Record] = []
        self._runs = 0
        self.baseline = Baseline()
        self.has_passed = True
        self.runs_again = False
        self.finding = ""
        self.outcome = ""  # For the summary.

    def run(self, nextitem: pytest.Item | None) -> list[pytest.TestReport]:
        state: Any = self._item.session._setupstate
        tear_down = state.teardown_exact

        def judge_between_teardowns(upcoming: pytest.Item | None) -> None:
            try:
                tear_down(self._item.parent)
                self._judge()
            finally:
                if not self.runs_again:
                    tear_down(upcoming)

        if self._runs:
            self.baseline = Baseline()
        self._runs, self.runs_again = self._runs + 1, False
        state.teardown_exact = judge_between_teardowns
        try:
            return runtestprotocol(self._item, log=False, nextitem=nextitem)
        finally:
            del state.teardown_exact

    def _judge(self) -> None:
        if not self.has_passed:  # Its traceback holds its variables.
            self.outcome = "unrepeatable" if self._runs > 1 else ""
            return
        self.outcome = "repeated" if self._runs > 1 else ""
        if self._item.get_closest_marker("saferes_may_leak") or not self.baseline.added():
            return
        _let_go(self._item)
        left = self.baseline.leaked()
        if self._runs > 1:  # What only replaces the last run's is no growth.
            grown = {kind for kind, _ in _totals(left) - _totals(self.baseline.removed())}
            left = [record for record in left if record.kind in grown]
        counted = [r for r in left if not is_ignored(self._ignore, Origin.of(r), stack_of(r))]
        if left and not counted:
            self.outcome = "ignored"
        self._left += counted
        self.runs_again = bool(counted) and self._runs < _RUNS
        if counted and self._runs == _RUNS:
            self._accuse(counted)

    def _accuse(self, latest: list[Record]) -> None:
        of_all_runs, piles = wording.by_origin(self._left), wording.by_origin(latest)
        holders = custody.explain([of_all_runs[origin] for origin in piles])
        holdings = []
        for (origin, records), holder in zip(piles.items(), holders, strict=True):
            if not holder.evicts:
                holdings.append(wording.Holding.of(origin, records))
                holdings[-1].held_by = holder.held_by
        if holdings:
            self.finding = wording.describe_leftovers(holdings, f"each of {_RUNS} runs of the test")


class LeakCheck:
    def __init__(self, ignore: Sequence[IgnoreEntry], native: bool) -> None:
        self._ignore = ignore
        self._observation = observing.Observation(native)
        self._trial: _Trial | None = None
        self._outcomes: dict[str, list[str]] = collections.defaultdict(list)
        self._coverage: tuple[dict[str, None], dict[str, None]] = ({}, {})

    def pytest_unconfigure(self) -> None:
        self._observation.stop()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, Any, Any]:
        """What a wider fixture makes is not the test's, even if the test is the first to ask."""
        if self._trial is None or fixturedef.scope == "function":
            return (yield)
        test, fixture = self._trial.baseline, Baseline()
        try:
            return (yield)
        finally:
            test.accept(fixture.added())

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._trial is not None and not report.passed:
            self._trial.has_passed = False
        return report

    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        """Holds the first run's reports back until the verdict is known."""
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        authors.adopt(str(item.path))
        self._trial = trial = _Trial(item, self._ignore)
        try:
            reports = trial.run(nextitem)
            while trial.runs_again:
                reports[-1] = trial.run(nextitem)[-1]
        finally:
            self._trial = None
        # This reaches the summary from xdist's workers too.
        vars(reports[-1])["saferes"] = [trial.outcome, *observing.coverage()]
        for report in reports:
            if trial.finding and report.when == "call":
                report.outcome, report.longrepr = "failed", f"LeakError: {trial.finding}"
                vars(report).pop("wasxfail", None)
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if facts := vars(report).get("saferes"):
            self._outcomes[facts[0]] += [report.nodeid] if facts[0] else []
            for known, names in zip(self._coverage, facts[1:], strict=True):
                known.update(dict.fromkeys(names))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        watched, unwatched = self._coverage
        summary = wording.describe_coverage([*watched], [*unwatched, "child processes"])
        lines = [f"saferes: {summary.replace('--native', '--saferes-native')}"]
        if ignored := self._outcomes["ignored"]:
            lines.append(f"saferes: ignored what {wording.counted(len(ignored), 'test')} left.")
        if (repeated := self._outcomes["repeated"]) and terminalreporter.stats.get("failed"):
            lines.append(
                f"saferes: ran again, to tell a leak from a cache: {', '.join(repeated)}. If that "
                "upsets a later test, mark the one that ran again with saferes_may_leak."
            )
        lines += [
            f"saferes: no verdict on {test}, which left resources and failed when it ran again."
            for test in self._outcomes["unrepeatable"]
        ]
        for line in lines:
            terminalreporter.write_line(line)
