"""Streams, events, and copies that go on in the background."""

import functools

import numpy as np

from tests.model.buffer_actions import mismatch, pick_match, setter, with_scratch
from tests.model.driver import SIZES, NothingToActOn, action, assert_holds, host_data
from tests.model.ownership import unknown_cells


@action(makes="stream")
def open_stream(d):
    scope = d.pick_scope()
    d.world.add("stream", d.call("stream", scope.handle.stream, scope), scope)


def _add_event(d, handle, scope, stream):
    return d.world.add("event", handle, scope, stalled=stream in d.stalled and d.stalled)


@action(makes="event")
def record_event(d):
    scope, stream = d.pick_scope(), d.pick_placement().stream
    handle = d.call("event", lambda: scope.handle.event(stream and stream.handle), scope, stream)
    _add_event(d, handle, scope, stream)


@action()
def ask_event(d):
    event = d.pick("event")
    if event.stalled is d.stalled:
        assert not d.call("done", lambda: event.handle.done, event)
        assert not event.handle.wait(timeout=0)
    else:
        d.before_waiting()
        assert d.call("wait", event.handle.wait, event)
        assert event.handle.done


@action(weight=2)
def stall(d):
    """Work on the other streams then runs ahead, unless saferes orders it."""
    stream = d.pick("stream") if d.chance(0.6) else None
    if not d.can_stall or d.stalled or (stream and not stream.live):
        raise NothingToActOn
    d.stall(stream)


@action()
def synchronize(d):
    waiter = d.pick("stream") if d.chance(0.5) else d.pick_scope()
    d.before_waiting()
    d.call("synchronize", waiter.handle.synchronize, waiter)
    if waiter.kind != "stream":
        assert d.session.stats().pending_bytes == 0


@action(makes="pinned")
def pin(d):
    scope, count = d.pick_scope(), d.choose(SIZES)
    handle = d.call(f"pinned({count})", lambda: scope.handle.pinned(count, np.uint32), scope)
    cells = unknown_cells(count)
    d.world.add(
        "pinned", handle, scope, nbytes=4 * count, cells=cells, shape=(count,), dtype=np.uint32
    )


@action(weight=2)
def touch_pinned(d):
    host = d.pick("pinned")
    d.before_waiting()
    array = d.call("array", lambda: host.handle.array, host)
    assert_holds(array, host.cells)
    host.cells[:] = d.cells(len(array))
    array[:] = host_data(host.cells, -1, np.uint32)
    if host.array is None and d.chance(0.3):
        host.array = array[:]
        d.world.lent.append(host)


@action()
def return_array(d):
    """A NumPy view keeps its memory, whatever has become of its buffer."""
    if not d.world.lent:
        raise NothingToActOn
    host = d.choose(d.world.lent)
    d.before_waiting()
    d.call(f"let go of the array of {host}", d.session.synchronize)
    assert_holds(host.array, host.cells)
    d.world.lent.remove(host)
    host.array = None


@action(weight=3)
def copy_pinned(d):
    host = d.pick("pinned")
    buffer, placement, wait = pick_match(d, host), d.pick_placement(), d.chance(0.2)
    how = d.choose(("upload", "download"))
    source, target = (host, buffer) if how == "upload" else (buffer, host)
    if wait:
        d.before_waiting()
    result = with_scratch(
        d,
        f"{how}(wait={wait})",
        functools.partial(getattr(buffer.handle, how), host.handle, wait=wait),
        setter(target.cells, source.cells),
        [buffer, host],
        placement,
        refusals=[mismatch(buffer, host)],
    )
    if not wait:
        _add_event(d, result, d.world.session, placement.stream)
    elif how == "download":
        assert_holds(result, host.cells)
