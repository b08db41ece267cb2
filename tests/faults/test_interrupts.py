"""KeyboardInterrupt at every line of acquiring, using and releasing.

In a session of its own, each line is interrupted at its first visit, under the first type of
resource or feature that runs it; of those that compile, whose runs are slow, only every fifth
line is. With --thorough, every line of each is, at its first, middle and last visit.
"""

import collections
import contextlib
import functools
import itertools
import threading
from concurrent.futures import Future

import pytest

from saferes import gpu
from saferes.lifetime.record import PROCESS, Account
from saferes.lifetime.release import release
from tests.faults.intruders import ImagingProgram
from tests.faults.lines import at_line, lines_of, show
from tests.witness import watch
from tests.witness.features import COMPILING_FEATURES, SWEPT, session_for
from tests.witness.uses import BUMP, DATA, check

pytestmark = pytest.mark.interpreted

COMPILING = ("Program", "Kernel", "Graph", *COMPILING_FEATURES)
ORDER = ("Session", *(name for name in SWEPT if name not in COMPILING), *COMPILING)


def live_through(device, name):
    with session_for(name, device) as session:
        SWEPT.get(name, id)(session)
    gpu.stats()  # Releases the exports that outlived the session.


@functools.cache
def visits(device, name):
    live_through(device, name)
    return collections.Counter(lines_of(lambda: live_through(device, name)))


def on_its_own_thread(test):
    """A tracer's exception can skip what ends a `with` or an `except`, unlike a signal's.

    What that leaves on the thread (a CUDA context) must not reach other tests.
    """

    def run(outcome, fixtures):
        try:
            outcome.set_result(test(**fixtures))
        except BaseException as error:
            outcome.set_exception(error)

    @functools.wraps(test)
    def start(**fixtures):
        outcome = Future()
        threading.Thread(target=run, args=(outcome, fixtures), daemon=True).start()
        outcome.result()

    return start


class Interrupter:
    fired = False

    def __call__(self):
        self.fired = True
        raise KeyboardInterrupt


def fault_after_interrupt(device, name, place, visit):
    """What went wrong, if anything."""
    interrupt, fault, roots = Interrupter(), None, set(PROCESS.children)
    with watch(device) as seen:
        try:
            with at_line(place, visit, interrupt):
                live_through(device, name)
            fault = "the interrupt was swallowed" if interrupt.fired else None
        except KeyboardInterrupt as caught:
            fault = getattr(caught, "__notes__", None)
        except Exception as error:
            fault = repr(error)
        # If the session's own start or end was cut short, the program's exit does this.
        for root in set(PROCESS.children) - roots:
            if isinstance(root, Account):
                release(root)
        gpu.stats()
    if seen.live or seen.double_frees:
        return f"live {seen.live}, freed twice {seen.double_frees}"
    return fault


@pytest.mark.parametrize("name", ORDER)
@on_its_own_thread
def test_an_interrupt_at_any_line_loses_nothing(device, name, affordable, pytestconfig):
    lines = visits(device, name)
    if pytestconfig.getoption("thorough"):
        points = [(line, visit) for line, n in lines.items() for visit in {1, (n + 1) // 2, n}]
    else:
        earlier = itertools.takewhile(name.__ne__, ORDER)
        covered = set().union(*(visits(device, other) for other in earlier))
        points = [(line, 1) for line in lines if line not in covered]
        points = points[:: 5 if name in COMPILING else 1]
    faults = [
        f"{show(place)}, visit {visit}: {fault}"
        for place, visit in affordable(points)
        if (fault := fault_after_interrupt(device, name, place, visit))
    ]
    assert points
    assert not faults, "\n".join(faults)


@on_its_own_thread
def test_the_session_stays_usable_after_an_interrupt_at_any_line(device):
    with watch(device) as seen, gpu.session(device) as s:
        interrupt_each_line_then_work(plain_work(s))
    seen.assert_clean()


@on_its_own_thread
def test_images_views_and_two_sessions_stay_usable_too(device, pytestconfig):
    with ImagingProgram.watched(device) as program:
        every = 1 if pytestconfig.getoption("thorough") else 131
        interrupt_each_line_then_work(program.work, every)


@on_its_own_thread
def test_an_exact_frame_gives_its_bytes_back_after_an_interrupt_at_any_line(device):
    with watch(device) as seen, gpu.session(device, exact=True) as s:
        arena = s.arena()
        with arena.frame() as frame:
            places = dict.fromkeys(lines_of(lambda: frame.empty(8, "i4")))
        for place in places:
            with (
                arena.frame() as frame,
                contextlib.suppress(KeyboardInterrupt),
                at_line(place, 1, Interrupter()),
            ):
                frame.empty(8, "i4")
            assert arena.used == 0, show(place)
    seen.assert_clean()


def plain_work(s):
    bump, arena = s.kernel(BUMP), s.arena()

    def work():
        with s.scope() as scope, arena.frame() as frame:
            x, y = scope.upload(DATA), frame.empty(len(DATA), DATA.dtype)
            bump(x, 1, threads=len(x))
            y.copy_from(x, stream=scope.stream())
            scope.graph(lambda: bump(y, 2, threads=len(y)))()
            check(y, DATA + 3)
        s.synchronize()

    return work


def interrupt_each_line_then_work(work, every=1):
    work()
    for place, count in list(collections.Counter(lines_of(work)).items())[::every]:
        for visit in {1, count}:
            with contextlib.suppress(KeyboardInterrupt), at_line(place, visit, Interrupter()):
                work()
            try:
                work()
            except Exception as error:
                pytest.fail(f"after an interrupt at {show(place)}, visit {visit}: {error!r}")
