"""The state machine.

A step draws one seed, from which it takes its action and that action's choices. A rule for each
action and a draw for each choice would cost several times as much as saferes does.
"""

import collections
import contextlib
import gc

import hypothesis
from hypothesis import stateful
from hypothesis import strategies as st

from tests.model import (  # noqa: F401 (they register their actions)
    buffer_actions,
    graph_actions,
    image_actions,
    scope_actions,
    stream_actions,
    struct_actions,
)
from tests.model.driver import ACTIONS, Driver, assert_holds
from tests.witness import watch

STEPS_PER_SESSION = 250
_SEEDS = st.binary(min_size=4, max_size=4)


class Tally:
    def __init__(self):
        self.steps = 0  # Rules that found something to act on.
        self.sessions = collections.Counter()  # By (debug, limited).
        self.outcomes = collections.Counter()  # By action and outcome, nested actions too.

    def add(self, other):
        self.steps += other.steps
        self.sessions += other.sessions
        self.outcomes += other.outcomes


class Machine(stateful.RuleBasedStateMachine):
    def __init__(self, device, tally, faults, debug, limited):
        super().__init__()
        gc.collect(0)
        self.tally = tally
        self.faults = faults  # Of every session in the run.
        self.failed = False
        tally.sessions[debug, limited] += 1
        with contextlib.ExitStack() as stack:
            self.witness = stack.enter_context(watch(device))
            self.driver = Driver(device, debug=debug, limited=limited)
            stack.enter_context(self.driver.session)
            self.driver.compile()
            self.watching = stack.pop_all()

    @contextlib.contextmanager
    def _explaining(self):
        try:
            yield
        except Exception as error:
            self.failed = True
            self.faults.append(error)
            driver = self.driver
            error.add_note(f"debug={driver.debug}, memory_limit={driver.limit}; the last calls:")
            error.add_note("\n".join(driver.log))
            raise

    @stateful.initialize(seed=_SEEDS)
    def choose_actions(self, seed):
        """Some faults show only while other actions stay away, so sessions omit some."""
        driver = self.driver
        driver.random.seed(seed)
        share = driver.choose((0, 0, 0.3, 0.6))
        driver.omitted = {action for action in dict.fromkeys(ACTIONS) if driver.chance(share)}
        if driver.chance(0.4):  # The fast paths serve one stream, and frames that nest in none.
            driver.omitted |= {stream_actions.open_stream, scope_actions.open_frame}
        driver.omitted.discard(buffer_actions.allocate)

    @stateful.rule(seed=_SEEDS)
    def step(self, seed):
        driver = self.driver
        with self._explaining():
            driver.random.seed(seed)
            self.tally.steps += driver.act(driver.choose(driver.options()))
            self._check_what_is_cheap()

    def _check_what_is_cheap(self):
        """Unlike stats(), these give saferes no chance to tidy up."""
        driver, world = self.driver, self.driver.world
        for thing in world.held:
            assert thing.handle.released != thing.live, thing
        for arena in world.of_kind("arena"):
            handle = arena.handle
            assert (handle.used, handle.peak) == (world.arena_used(arena), arena.peak), arena
            assert handle.used <= handle.reserved <= (arena.limit or handle.reserved), arena
        assert not driver.limit or driver.device_bytes() <= driver.limit

    def teardown(self):
        driver = self.driver
        self.tally.outcomes += driver.outcomes
        with self._explaining(), self.watching:
            driver.before_waiting()
            if not self.failed:
                self._end_session()
        if not self.failed:
            with self._explaining():
                self.witness.assert_clean()

    def _end_session(self):
        """Every handle is still held, and work may be in flight."""
        driver, world = self.driver, self.driver.world
        if driver.chance(0.7):
            for thing in world.held:
                # A part may need scratch memory, for which there may be no room.
                if thing.live and thing.kind in (*buffer_actions.ARRAYS, "image"):
                    driver.log.append(f"check {thing}")
                    assert_holds(thing.handle.download(), thing.cells)
        driver.session.release()
        world.release(world.session)
        self._check_what_is_cheap()
        if world.lent:
            assert driver.session.stats().exported_bytes == world.exported_bytes()
            for host in world.lent:
                assert_holds(host.array, host.cells)
                host.array = None
            stats = driver.session.stats()
            assert (stats.live, stats.bytes, stats.exported_bytes) == ({}, 0, 0)


def run(device, steps, seed, *, debug=False, limited=False, shrink=False):
    """Run at least `steps` steps, in as many sessions as that takes."""
    tally, faults = Tally(), []
    phases = [hypothesis.Phase.generate, *[hypothesis.Phase.shrink] * shrink]
    gc.freeze()  # A full memory makes saferes collect, which the imports would make slow.
    gc.disable()  # A cycle that keeps a dropped resource must fail every time, not by chance.
    try:
        while tally.steps < steps:
            settings = hypothesis.settings(
                max_examples=max(2, int(steps - tally.steps) // STEPS_PER_SESSION),
                stateful_step_count=STEPS_PER_SESSION,
                phases=phases,
                deadline=None,
                database=None,
                derandomize=False,
                report_multiple_bugs=False,
                suppress_health_check=list(hypothesis.HealthCheck),
            )
            factory = hypothesis.seed(f"{seed} {tally.steps}")(
                lambda: Machine(device, tally, faults, debug, limited)
            )
            stateful.run_state_machine_as_test(factory, settings=settings)
    except hypothesis.errors.Flaky:
        # Hypothesis replays a fault, and complains in its place if a race then goes another way.
        if faults:
            raise faults[0] from None
        raise
    finally:
        gc.enable()
        gc.unfreeze()
    return tally
