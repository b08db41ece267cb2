"""The steps. Many set a trap: a gate, work behind it, and then work that must not overtake."""

import numpy as np

from tests.model.streams import operations
from tests.model.streams.operations import read, touch, write
from tests.model.streams.rig import MAX_FRAME_BYTES, WIDTH, Thing

ACTIONS = []
_MAX_BUFFERS = 6
_MAX_STREAMS = 4


def action(weight):
    def register(function):
        ACTIONS.extend([function] * weight)
        return function

    return register


def _pick(rig):
    return rig.choose(rig.buffers) if rig.buffers else _make(rig, rig.stream())


def _pick_buffer(rig):
    """No image, so that a pointer takes it."""
    buffers = [buffer for buffer in rig.buffers if not buffer.is_image]
    return rig.choose(buffers) if buffers else _make(rig, rig.stream(), is_image=False)


def _gated(rig, besides=None):
    stream = rig.stream(besides)
    if rig.chance(0.8):
        rig.gate(stream)
    return stream


# Hand-overs


@action(3)
def gate(rig):
    rig.gate(rig.stream())


@action(1)
def open_a_gate(rig):
    rig.note("open the next gate")
    rig.gates.open_next()


@action(5)
def use(rig):
    touch(rig, _pick(rig), rig.stream())


@action(3)
def combine(rig):
    stream = rig.stream()
    if rig.chance(0.3):
        x, y = rig.part(_pick(rig), stream), rig.part(_pick(rig), stream)
        operation = operations.copy
    else:
        x, y = rig.window(_pick_buffer(rig), stream), rig.window(_pick_buffer(rig), stream)
        operation = rig.choose((operations.mix, operations.copy))
    rig.note(f"{operation.__name__} {x} into {y} on {stream}")
    operation(rig, x, y, **rig.on(stream))()


@action(5)
def hand_over(rig):
    """The first hand-over of an allocation finds no marker. A repeated one may find a stale one."""
    buffer = _make(rig, rig.stream()) if rig.chance(0.4) else _pick(rig)
    giver = rig.stream()
    taker = rig.stream(giver)
    first, second = rig.choose(((write, read), (read, write), (write, write)))
    for _ in range(rig.choose((1, 1, 2, 4))):
        if rig.chance(0.8):
            rig.gate(giver)
        for _ in range(rig.choose((1, 1, 2))):
            first(rig, buffer, giver)
        second(rig, buffer, taker)
        if rig.chance(0.3):
            touch(rig, buffer, rig.stream(taker))
        if rig.chance(0.4):
            rig.note("open all gates")
            rig.gates.open_all()
        if rig.chance(0.3):
            giver, taker = taker, giver


@action(3)
def many_readers_then_a_writer(rig):
    buffer = _pick(rig)
    for stream in rig.random.sample(rig.streams, len(rig.streams)):
        if rig.chance(0.5):
            rig.gate(stream)
        if rig.chance(0.85):
            read(rig, buffer, stream)
    write(rig, buffer, rig.stream())


@action(1)
def long_run(rig):
    """Markers that bound the queue come and go between a use and its hand-over."""
    if not rig.chance(0.3):
        return
    buffer, stream = _pick_buffer(rig), _gated(rig)
    touch(rig, buffer, stream)
    x, y = rig.choose((stream.digest, rig.window(buffer))), stream.digest
    x, y = (y, x) if rig.chance(0.5) else (x, y)
    launches = rig.choose((20, 120, 120, 450, 1700))
    rig.note(f"mix {x} into {y} on {stream}, {launches} times")
    again = rig.random.randrange(launches)
    for number in range(launches):
        rig.gates.calls += 1
        operations.mix(rig, x, y, stream=stream.handle)()
        if number == again:
            rig.gate(stream)
    touch(rig, buffer, rig.stream(stream))


# Memory


def _make(rig, stream, rows=None, frame=None, is_image=None):
    if frame is None and len(_own(rig)) >= _MAX_BUFFERS:
        _free(rig, _own(rig)[0])
    scope, count = frame or rig.session, WIDTH * (rows or rig.choose((1, 1, 1, 2)))
    how = rig.choose(("empty", "empty", "zeros", "full", "upload"))
    is_image = rig.chance(0.25) if is_image is None else is_image
    how, kind = ("image", "image") if is_image else (how, "buffer")
    buffer = Thing(rig.name(kind), None, rig.new_cells(count), frame, stream.name, is_image)
    rig.note(f"{buffer} = {'frame' if frame else 's'}.{how}({count}) on {stream}")
    placement = {} if frame and rig.chance(0.3) else rig.on(stream)
    if how == "empty":
        buffer.handle = scope.empty(count, np.uint32)
        for start in range(0, count, WIDTH):
            handle = buffer.handle if count == WIDTH else buffer.handle[start : start + WIDTH]
            row = Thing("row", handle, buffer.cells[start : start + WIDTH])
            operations.count(rig, row, **rig.on(stream))()
    elif how == "image":
        buffer.handle = scope.image(buffer.cells.reshape(-1, WIDTH), **placement)
    elif how == "zeros":
        buffer.cells[:] = 0
        buffer.handle = scope.zeros(count, np.uint32, **placement)
    elif how == "full":
        buffer.cells[:] = value = rig.number()
        buffer.handle = scope.full(count, value, np.uint32, **placement)
    else:
        buffer.handle = scope.upload(buffer.cells, **placement)
    rig.buffers.append(buffer)
    return buffer


def _own(rig):
    return [buffer for buffer in rig.buffers if buffer.frame is None]


def _forget(rig, buffer):
    rig.buffers.remove(buffer)
    rig.graphs = [(graph, needs) for graph, needs in rig.graphs if buffer not in needs]


def _free(rig, buffer):
    _forget(rig, buffer)
    releasing = rig.chance(0.6)
    rig.note(f"{'release' if releasing else 'drop'} {buffer}")
    if releasing:
        buffer.handle.release()
    buffer.handle = None


@action(2)
def allocate(rig):
    _make(rig, rig.stream())


@action(1)
def free(rig):
    _free(rig, _pick(rig))


@action(4)
def reuse_a_block(rig):
    buffer = rig.choose(_own(rig)) if _own(rig) and rig.chance(0.5) else _make(rig, rig.stream())
    for _ in range(rig.choose((1, 1, 2))):
        stream = _gated(rig)
        touch(rig, buffer, stream)
    _free(rig, buffer)
    for _ in range(rig.choose((1, 2, 3))):  # Whichever end of the cache is taken first.
        stream = stream if rig.chance(0.3) else rig.stream()
        _make(rig, stream, len(buffer.cells) // WIDTH, is_image=buffer.is_image)
        if rig.chance(0.3):  # It passes through a second owner, who adds nothing to its notes.
            rig.session.empty(len(buffer.cells), np.uint32).release()


# Frames


def _open_frame(rig, stream):
    if len(rig.frames) == 3:
        end_frame(rig)
    named = rig.chance(0.5)
    rig.note(f"open frame {len(rig.frames)}" + f" with stream={stream}" * named)
    rig.frames.append(rig.arena.frame(stream=stream.handle) if named else rig.arena.frame())


def _carve(rig, stream):
    while rig.arena.used + 8 * WIDTH > MAX_FRAME_BYTES:
        end_frame(rig)
    if not rig.frames:
        _open_frame(rig, stream)
    return _make(rig, stream, frame=rig.frames[-1])


@action(1)
def open_frame(rig):
    _open_frame(rig, rig.stream())


@action(2)
def carve(rig):
    _carve(rig, rig.stream())


@action(3)
def end_frame(rig):
    if rig.frames:
        frame = rig.frames.pop()
        rig.note(f"end frame {len(rig.frames)}")
        for buffer in [buffer for buffer in rig.buffers if buffer.frame is frame]:
            _forget(rig, buffer)
        frame.release()


@action(4)
def reuse_a_slab(rig):
    for _ in range(rig.choose((2, 2, 3, 4))):
        stream = rig.stream()
        _open_frame(rig, stream)
        for _ in range(rig.choose((0, 1, 1, 1, 2, 3))):
            buffer = _carve(rig, stream)
            user = stream if rig.chance(0.6) else rig.stream()
            if rig.chance(0.6):
                rig.gate(user)
            touch(rig, buffer, user)
        end_frame(rig)


# Graphs


def _record(rig):
    shape = rig.choose(("launch", "copy", "fill", "temporary", "images"))
    pick, cut = (_pick, rig.part) if shape == "images" else (_pick_buffer, rig.window)
    needs = [pick(rig), pick(rig)]
    x, y = map(cut, needs)

    def work():
        if shape == "launch":
            return [operations.mix(rig, x, y)]
        if shape == "copy":
            return [operations.copy(rig, x, y), operations.mix(rig, y, y)]
        if shape == "fill":
            return [operations.mix(rig, x, y), operations.fill(rig, x)]
        with rig.graph_arena.frame() as frame:
            if shape == "images":
                first, second = (
                    Thing("spare", frame.image((1, WIDTH), np.uint32), np.zeros(WIDTH, np.uint32))
                    for _ in range(2)
                )
                steps = [operations.copy(rig, x, first), operations.scale_image(rig, first, second)]
                return [*steps, operations.copy(rig, second, y)]
            spare = Thing("spare", frame.empty(WIDTH, np.uint32), np.zeros(WIDTH, np.uint32))
            steps = [operations.count(rig, spare), operations.mix(rig, x, spare)]
            return [*steps, operations.mix(rig, spare, y)]

    graph = rig.session.graph(work, name=rig.name("graph"))
    rig.note(f"record {graph.name}: {shape}, from {x} to {y}")
    rig.graphs = [*rig.graphs[-2:], (graph, needs)]


@action(3)
def replay(rig):
    if not rig.graphs or rig.chance(0.2):
        _record(rig)
    graph, needs = rig.choose(rig.graphs)
    for _ in range(rig.choose((1, 2, 3))):
        stream = _gated(rig)
        if rig.chance(0.3):
            touch(rig, rig.choose(needs), stream)
            stream = rig.stream(stream)
        rig.note(f"replay {graph.name} on {stream}")
        graph(**rig.on(stream))
        for effect in graph.result:
            effect()
        if rig.chance(0.5):
            touch(rig, rig.choose(needs), rig.stream(stream))


# Streams, and the host


@action(2)
def open_stream(rig):
    if len(rig.streams) < _MAX_STREAMS:
        rig.add_stream(rig.session.stream())


@action(1)
def release_stream(rig):
    if len(rig.streams) == 1:
        return
    stream, buffer = _gated(rig, rig.streams[0]), _pick(rig)
    touch(rig, buffer, stream)
    releasing = rig.chance(0.6)
    rig.note(f"{'release' if releasing else 'drop'} {stream}")
    rig.streams.remove(stream)
    if releasing:
        stream.handle.release()
    stream.handle = None
    rig.buffers.append(stream.digest)
    if rig.chance(0.7):
        open_stream(rig)
    touch(rig, buffer, rig.stream())


@action(1)
def learn_of_progress(rig):
    """What saferes finds finished, it no longer waits for."""
    stream, how = rig.stream(), rig.choose(("event", "event", "stats", "synchronize", "trim"))
    rig.note(f"{how} ({stream})")
    if how == "event":
        rig.events = [*rig.events[-2:], rig.session.event(stream.handle)]
        rig.choose(rig.events).wait(timeout=0)
    elif how == "stats":
        rig.session.stats()
    elif how == "trim":
        rig.arena.trim()
    else:
        with rig.gates.expecting_a_wait():
            stream.handle.synchronize()


@action(1)
def download(rig):
    buffer, stream = _pick(rig), _gated(rig)
    write(rig, buffer, stream)
    rig.check(buffer, rig.stream(stream))


@action(1)
def touch_pinned(rig):
    """The host may read what a copy brought, and overwrite what a copy took."""
    host = rig.choose(rig.pinned)
    rig.note(f"read and overwrite {host}")
    with rig.gates.expecting_a_wait():
        array = host.handle.array
    rig.compare(host, array)
    array[:] = host.cells[:] = rig.new_cells()


@action(1)
def replace_pinned(rig):
    host = rig.pinned.pop(0)
    rig.note(f"release {host}")
    host.handle.release()
    if rig.session.backend == "cuda":  # Pinning waits for running kernels there.
        rig.gates.open_all()
    rig.add_pinned()
