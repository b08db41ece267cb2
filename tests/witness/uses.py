"""For each type of resource, a function that makes one in a scope, checks it, and gives it."""

import numpy as np
from numpy.typing import NDArray

from saferes import gpu

BUMP = "__kernel void bump(__global int *x, int by) { x[get_global_id(0)] += by; }"
DATA = np.arange(64, dtype=np.int32)
GRID = DATA.reshape(8, 8)


@gpu.struct
class Node:
    cells: NDArray[np.int32]
    next: "Node | None" = None


def check(buffer, expected, **placement):
    assert np.array_equal(buffer.download(**placement), expected)


def use_buffer(scope):
    x = scope.upload(DATA)
    with scope.full(8, 7, np.int32) as sevens:
        x[:8].copy_from(sevens)
    check(x, [7] * 8 + [*DATA[8:]])
    return x


def use_image(scope):
    image = scope.image(GRID)
    if scope.backend == "cuda":
        assert int(image.texture()) and int(image.surface())
    with scope.upload(DATA[::-1]) as x:
        image[2].copy_from(x[:8])
    check(image[2:4], [DATA[:-9:-1], DATA[24:32]])
    return image


def use_host_buffer(scope):
    host = scope.pinned(DATA.shape, np.int32)
    with scope.upload(DATA) as x:
        x.download(host, wait=False).wait()
    assert np.array_equal(host.array, DATA)
    return host


def use_struct(scope):
    ring = Node(cells=DATA, next=Node(cells=DATA[::2]))
    ring.next.next = ring
    struct = scope.upload(ring)
    assert np.array_equal(struct.download().next.cells, DATA[::2])
    return struct


def use_mirror(scope):
    node = Node(cells=DATA)
    mirror = scope.mirror(node)
    node.next = Node(cells=np.tile(DATA, 300))  # More than its block has room for.
    mirror.push(node)
    node.next.cells[:] = 0
    mirror.pull(node.next)
    assert np.array_equal(node.next.cells[-len(DATA) :], DATA)
    return mirror


def use_program(scope):
    program = scope.program(BUMP)
    assert program["bump"].max_block >= 1
    return program


def use_kernel(scope):
    bump = scope.kernel(BUMP)
    with scope.upload(DATA) as x:
        for by in (1, 2):  # The second launch asks nothing again.
            bump(x, by, threads=len(x))
        check(x, DATA + 3)
    return bump


def use_stream(scope):
    stream = scope.stream()
    with scope.upload(DATA) as x, scope.empty(len(x), np.int32) as y:
        y.copy_from(x, stream=stream)
        check(y, DATA)
    stream.synchronize()
    return stream


def use_event(scope):
    event = scope.event()
    assert event.wait() and event.done
    return event


def use_timer(scope):
    with scope.timer() as finished:
        pass
    assert finished.seconds >= 0
    return scope.timer()


def use_param(scope):
    param = scope.param(np.int32, 3)
    assert param.value == 3
    return param


def use_graph(scope):
    bump, x, by = scope.kernel(BUMP), scope.empty(len(DATA), np.int32), scope.param(np.int32, 1)

    def work():
        x.fill(5)
        bump(x, by, threads=len(x))

    graph = scope.graph(work)
    graph()
    by.value = 2
    graph()
    check(x, [7] * len(DATA))
    return graph


def use_arena(scope):
    arena = scope.arena(256)
    for _ in range(2):  # The first round outgrows the slab, and the second reuses its successor.
        with arena.frame() as outer:
            x = outer.upload(DATA)
            with arena.frame() as inner:
                y = inner.empty(len(DATA), np.int32)
                y.copy_from(x)
                check(y, DATA)
    return arena


def use_frame(scope):
    frame = scope.arena().frame()
    check(frame.upload(DATA), DATA)
    return frame


def use_scope(scope):
    child = scope.scope()
    with child.scope() as inner:
        x = inner.upload(DATA).move_to(child)
    check(x, DATA)
    child.adopt(x, id, kind="reference")
    return child


def use_handle(scope):
    return scope.adopt(scope.upload(DATA), gpu.Buffer.release, kind="foreign")


def use_pool(scope):
    pool = scope.pool(lambda n: scope.upload(DATA[:n]), gpu.Buffer.release, kind="foreign")
    for _ in range(2):
        with pool.lease(8) as x:
            check(x, DATA[:8])
    return pool


USES = {
    "Arena": use_arena,
    "Buffer": use_buffer,
    "DeviceStruct": use_struct,
    "Event": use_event,
    "Frame": use_frame,
    "Graph": use_graph,
    "Handle": use_handle,
    "HostBuffer": use_host_buffer,
    "Image": use_image,
    "Kernel": use_kernel,
    "Mirror": use_mirror,
    "Param": use_param,
    "Pool": use_pool,
    "Program": use_program,
    "Scope": use_scope,
    "Stream": use_stream,
    "Timer": use_timer,
}
