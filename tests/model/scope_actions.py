"""Scopes, arenas and frames, and the ways in which anything ends or moves."""

from collections import Counter

from saferes import gpu
from tests.model.buffer_actions import DATA, launch_scale, new_buffer, pick_argument
from tests.model.driver import SIZES, action
from tests.model.ownership import SCOPES

_MEMBERS = (*DATA, "struct", "pinned", "stream", "event", "graph", "param", "kernel")
_ENDABLE = (*_MEMBERS, "scope", "arena", "frame")


class Interruption(Exception):
    """The user's own exception."""


@action(makes="scope")
def open_scope(d):
    parent = d.pick_scope()
    return d.world.add("scope", d.call("scope", parent.handle.scope, parent), parent)


@action(makes="arena")
def open_arena(d):
    parent = d.pick_scope()
    capacity, limit = d.choose((None, None, 1024, 16384)), d.choose((None, None, 16384, 65536))
    handle = d.call(
        f"arena({capacity}, limit={limit})",
        lambda: parent.handle.arena(capacity, limit=limit),
        parent,
        room=(d.world.session, capacity or 0, capacity or 0),
    )
    assert handle.reserved >= (capacity or 0)
    d.world.add("arena", handle, parent, limit=limit, peak=0)


@action(weight=2)
def open_frame(d, arena=None):
    arena = arena or d.pick("arena")
    handle = d.call("frame", arena.handle.frame, arena)
    if d.recording:
        d.recording.needs.add(arena)
    outer = [arena, *d.world.frames_of(arena, d.recording)][-1]
    return d.world.add("frame", handle, outer, arena=arena, used=0, recording=d.recording)


def _end(d, thing, leave, raising=False):
    misnested = d.world.has_inner_frame(thing) and not raising
    try:
        d.call(f"end {thing}", leave, refusals=[misnested and gpu.ArgumentError])
    finally:
        d.world.release(thing)


def _run_block(d, thing, most):
    """A `with` block around other actions, which may end it early."""
    raising = d.chance(0.4)
    assert d.call("with", thing.handle.__enter__, thing) is thing.handle
    d.act_a_few_times(most)
    error = Interruption() if raising else None
    arguments = (type(error) if raising else None, error, None)
    _end(d, thing, lambda: _assert_not_swallowed(thing.handle.__exit__(*arguments)), raising)
    assert not hasattr(error, "__notes__")


def _assert_not_swallowed(verdict):
    assert not verdict


@action()
def scope_block(d):
    _run_block(d, open_scope(d), 6)


@action(weight=3, recordable=True)
def frame_block(d):
    _run_block(d, open_frame(d), 6)


@action(recordable=True)
def hot_loop(d):
    """Rounds of bare temporaries, which saferes serves by paths of their own."""
    arena, x, count = d.pick("arena"), pick_argument(d), d.choose(SIZES)
    for _ in range(3):
        frame = open_frame(d, arena)
        try:
            first, second = (new_buffer(d, frame, "empty", count) for _ in range(2))
            for source, target in ((x, first), (first, second), (second, x)):
                launch_scale(d, source, target)
        finally:
            _end(d, frame, frame.handle.release)


@action(weight=2)
def release(d):
    thing = d.pick(*d.choose((_MEMBERS, _ENDABLE, ("frame", "scope"))))
    if d.chance(0.5):
        _end(d, thing, thing.handle.release)
    else:
        d.call("with", thing.handle.__enter__, thing)
        _end(d, thing, lambda: thing.handle.__exit__(None, None, None))


@action(weight=2, recordable=True)
def drop(d):
    thing = d.pick(*_MEMBERS)
    d.log.append(f"del {thing}")
    d.world.drop(thing)


@action(weight=2)
def move(d):
    thing, scope = d.pick(*_ENDABLE, "session"), d.pick_scope()
    refusal = not d.world.can_move(thing, scope) and gpu.ArgumentError
    moved = d.call(
        "move_to", lambda: thing.handle.move_to(scope.handle), thing, scope, refusals=[refusal]
    )
    assert moved is thing.handle
    d.world.move(thing, scope)


@action()
def trim(d):
    if d.chance(0.3):
        d.before_waiting()
        d.call("trim", d.session.trim)
        return
    arena = d.pick("arena")
    d.call("trim", arena.handle.trim, arena)
    graphs = [graph for graph in d.world.of_kind("graph") if arena in graph.refers]
    if not graphs and not d.world.frames_of(arena, None):
        assert arena.handle.reserved == 0


@action(weight=2, recordable=True)
def count(d):
    world = d.world
    scope = d.pick(*SCOPES) if d.chance(0.5) else world.session
    stats, things = d.call(f"stats of {scope}", scope.handle.stats), world.below(scope)
    expected = Counter(thing.counted_as for thing in things)
    assert stats.live == expected, (stats.live, expected, things)
    assert stats.bytes == sum(thing.nbytes for thing in things)
    assert sum(site.count for site in stats.sites) == expected.total()
    assert all(
        site.file.endswith(("_actions.py", "driver.py", "kernels.py", "features.py"))
        for site in stats.sites
    )
    if scope is world.session:
        assert stats.created == world.created, (stats.created, world.created)
        assert stats.peak_bytes >= world.peak_bytes
        assert stats.exported_bytes == world.exported_bytes()
