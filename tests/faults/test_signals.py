"""Real signals, which reach the compiled build too, where there are no lines to sweep."""

import contextlib
import gc
import random
import signal
import sys
import time
import traceback

import pytest

from tests.faults.intruders import INTRUDERS, Program
from tests.witness import cuda as cuda_witness

pytestmark = [
    pytest.mark.timeout(300, method="thread"),  # The usual method needs SIGALRM.
    pytest.mark.skipif(not hasattr(signal, "SIGALRM"), reason="Windows has no SIGALRM"),
]

INTRUSIONS = 150
INTERRUPTS = 300


@contextlib.contextmanager
def on_alarm(handler):
    previous = signal.signal(signal.SIGALRM, lambda *_: handler())
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def alarm_within(seconds):
    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, seconds))


def warm_up(program):
    """Gives how long its work takes."""
    gc.collect()  # A finalizer of what other tests left would swallow an interrupt.
    program.work()
    began = time.monotonic()
    program.work()
    return time.monotonic() - began


@pytest.mark.parametrize("name", INTRUDERS)
def test_a_call_from_a_signal_handler_is_right_or_refused(s, name):
    intrude_from_handlers(Program(s), name)


def test_a_strided_view_is_downloaded_from_a_signal_handler(imaging):
    intrude_from_handlers(imaging, "download_strided")


def intrude_from_handlers(program, name):
    s, seconds = program.s, warm_up(program)
    before = s.stats().live
    program.restock(INTRUSIONS)

    def handler():
        program.intrude(name)
        if program.outcomes.total() < INTRUSIONS:
            alarm_within(seconds / 4)

    with on_alarm(handler):
        alarm_within(seconds)
        while program.outcomes.total() < INTRUSIONS:
            program.work()
    program.check()
    program.spare.clear()
    assert s.stats().live == before


def test_ctrl_c_at_any_moment_loses_nothing_and_the_session_goes_on(s, pytestconfig):
    def interrupt():
        # That witness is written in Python, and stands for C calls that no handler can come into.
        # The collector discards what is raised in a callback, and Hypothesis has one too.
        hooks = {getattr(getattr(hook, "func", hook), "__code__", None) for hook in gc.callbacks}
        stack = traceback.walk_stack(sys._getframe())
        if any(f.f_globals is vars(cuda_witness) or f.f_code in hooks for f, _ in stack):
            alarm_within(1e-4)
        else:
            raise KeyboardInterrupt

    program = Program(s)
    seconds = warm_up(program)
    for _ in range(INTERRUPTS * (20 if pytestconfig.getoption("thorough") else 1)):
        with s.scope() as program.s:
            program.arena = program.s.arena()  # The interrupt may skip a frame's `__exit__`.
            with pytest.raises(KeyboardInterrupt) as caught, on_alarm(interrupt):
                alarm_within(seconds)
                for _ in range(10_000):
                    program.work()
            assert not hasattr(caught.value, "__notes__")
            program.work()
    del caught
    gc.collect()  # Tracebacks hold the arrays of pinned buffers.
    assert s.stats().live["scope"] == 0
