"""`--saferes-leaks`: fails a test if something that it made outlives its own fixtures."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator
from typing import Any

import pytest
from _pytest.logging import caplog_records_key
from _pytest.runner import runtestprotocol

from saferes.leaks import wording
from saferes.leaks.census import Baseline


def _let_go(item: pytest.Item) -> None:
    """Drop what pytest and pyopencl keep of a test that is over."""
    getattr(item, "funcargs", {}).clear()
    getattr(getattr(item, "instance", None), "__dict__", {}).clear()
    for records in item.stash.get(caplog_records_key, {}).values():
        records.clear()  # Each holds the arguments of a logging call.
    if (tools := sys.modules.get("pyopencl.tools")) is not None:
        tools.clear_first_arg_caches()


class LeakCheck:
    def __init__(self) -> None:
        self._baseline: Baseline | None = None
        self._finding = ""

    # A plugin's automatic fixture is the first of a test's own to start, and so the last to end.
    @pytest.fixture(autouse=True)
    def _saferes_leak_check(self, request: pytest.FixtureRequest) -> Iterator[None]:
        self._baseline = baseline = Baseline()
        yield
        self._baseline = None
        if baseline.added() and not request.node.get_closest_marker("saferes_may_leak"):
            _let_go(request.node)
            if leaked := baseline.leaked():
                self._finding = wording.describe_leftovers(leaked, "the test")

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, Any, Any]:
        """What a wider fixture makes is not the test's, even if the test is the first to ask."""
        if self._baseline is None or fixturedef.scope == "function":
            return (yield)
        test, fixture = self._baseline, Baseline()
        try:
            return (yield)
        finally:
            test.accept(fixture.added())

    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        """Holds the reports back until after the teardown, when the verdict is known."""
        self._finding = ""
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in runtestprotocol(item, log=False, nextitem=nextitem):
            # A failed test is left alone: its traceback holds its variables.
            if self._finding and report.when == "call" and report.passed:
                report.outcome, report.longrepr = "failed", f"LeakError: {self._finding}"
                vars(report).pop("wasxfail", None)
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True
