"""Advice about what has ended, what cannot move, and what there is no room for."""

import numpy as np
import pytest

from saferes import gpu
from tests.advice.support import advised, held
from tests.support import programs


@gpu.struct
class Box:
    n: gpu.i32


ONE = np.ones((1, 1), "f4")
# How to make each kind of thing, and a use of it that gives 1.
DATA = {
    "buffer": (lambda s: s.upload(ONE), gpu.Buffer.item),
    "view": (lambda s: s.upload(ONE)[0], gpu.Buffer.item),
    "image": (lambda s: s.image(ONE), lambda x: x.download().item()),
    "struct": (lambda s: s.upload(Box(n=1)), lambda x: x.download().n),
}
THINGS = {
    **DATA,
    "mirror": (lambda s: s.mirror(Box(n=1)), lambda x: x.download().n),
    "pinned": (lambda s: s.pinned(1, "f4"), lambda x: x.array.size),
    "stream": (lambda s: s.stream(), lambda x: x.session.upload(ONE, stream=x).item()),
    "arena": (lambda s: s.arena(), lambda x: uses_a_frame(x)),
    "kernel": (
        lambda s: s.kernel("__kernel void k() {}"),
        lambda x: x(threads=1) or len(x.program.names),
    ),
}


def uses_a_frame(arena):
    with arena.frame() as frame:
        return frame.upload(ONE).item()


@pytest.mark.parametrize("kind", THINGS)
def test_keeping_what_a_scope_made(s, kind):
    make, use = THINGS[kind]
    with s.scope() as inner:
        lost, moved = make(inner), make(inner).move_to(s)
    with advised("make it from an outer scope, or move_to() one"):
        use(lost)
    assert use(moved) == use(make(s)) == 1


@pytest.mark.parametrize("kind", DATA)
def test_keeping_what_a_frame_made(s, kind):
    make, use = DATA[kind]
    with s.arena() as arena:
        with arena.frame() as frame:
            lost, kept = make(frame), make(s)
            with advised("allocate it from an outer scope"):
                lost.move_to(s)
        with advised("allocate it from an outer scope"):
            use(lost)
        lost = make(arena.frame())
        assert use(lost) == 1
    with advised("allocate it from an outer scope, or end the arena later"):
        use(lost)
    assert use(kept) == 1


def test_copying_out_of_a_frame(s):
    with s.arena().frame() as frame:
        buffer, kept = frame.upload(ONE), s.empty((1, 1), "f4")
        with advised("outer.empty(…).copy_from(buffer)"):
            buffer.move_to(s)
        kept.copy_from(buffer)
    assert kept.item() == 1


def test_an_outer_frame(s):
    arena = s.arena()
    with arena.frame() as outer:
        buffer, image = outer.upload(ONE), outer.image(ONE)
        with arena.frame() as inner:
            with advised("Allocate from that one, or end it first"):
                outer.upload(ONE)
            for data, make in (buffer, inner.empty), (image, inner.image):
                with advised("use its empty() or image(), and then copy_from()"):
                    data.copy()
                twin = make(data.shape, data.dtype)
                twin.copy_from(data)
                assert (type(twin), held(twin)) == (type(data), [[1]])
        assert outer.upload(ONE).item() == 1


def test_a_session_that_ended(s, device):
    with gpu.session(device) as other:
        x = other.upload(ONE)
        with advised("make it there, or copy its data"):
            x.move_to(s)
        kept = s.upload(x.download())
        assert x.item() == 1
    with advised("Use it inside the session's block"):
        x.item()
    assert kept.item() == 1
    kept.release()
    with advised("Use it before that line, or make a new one"):
        kept.item()


def test_an_owner_has_no_outer_scope():
    with gpu.owner() as longer:
        with gpu.owner() as owner:
            lost, kept = (each.adopt(1, id, kind="number") for each in (owner, longer))
            assert lost.value == 1
        with advised("inside the owner's block, or make it from an owner that lives longer"):
            print(lost.value)
        assert kept.value == 1


def test_pools():
    with gpu.owner() as owner:
        with advised('like "decoder"'):
            owner.pool(object, id, kind="")
        small, large = (owner.pool(object, id, kind="decoder", max_live=n) for n in (1, 2))
        with small.lease(), advised("end one first, or raise max_live"), small.lease():
            pass
        with small.lease(), large.lease(), large.lease():
            assert owner.stats().created["decoder"] == 3


def test_classes_that_are_not_called(s):
    with advised("gpu.session() opens a session, s.scope() a scope, and arena.frame() a frame"):
        gpu.Scope()
    with advised("such as s.upload(), s.empty(), s.stream() and s.arena()"):
        gpu.Arena()
    with advised("pass an int"):
        s.arena(1e6)
    assert isinstance(s.scope(), gpu.Scope) and uses_a_frame(s.arena(int(1e6))) == 1


def test_no_room(device):
    with gpu.session(device, memory_limit=1 << 20, debug=False) as s:
        first = s.empty(600_000, "u1")
        with advised("Release something, or ask for less"):
            s.empty(600_000, "u1")
        s.empty(1000, "u1").release()
        first.release()
        assert s.empty(600_000, "u1").size == 600_000


def test_no_room_in_slabs(device):
    def one_round(arena):
        with arena, arena.frame() as frame:
            return sum(frame.empty(n << 20, "u1").size for n in (5, 1, 9)) >> 20

    with gpu.session(device, memory_limit=16 << 20, debug=False) as s:
        with advised("an arena with capacity= for a whole round"):
            one_round(s.arena(8 << 20))
        assert one_round(s.arena(capacity=15 << 20)) == 15


def test_what_is_open_at_exit():
    source = """
        from saferes import gpu
        forgotten, released = gpu.owner(name="forgotten"), gpu.owner(name="released")
        released.release()
        with gpu.owner(name="entered") as entered:
            pass
    """
    warnings = programs.run(source, "-W", "always").stderr
    assert "'forgotten' was never closed; use `with` or release()" in warnings
    assert warnings.count("was never closed") == 1


def test_a_cell_that_is_run_again(opencl_device):
    source = """
        import warnings
        from saferes import gpu
        for cell in (
            "s = gpu.session()",
            "with gpu.session() as s: pass",
            "if s: s.release()\\ns = gpu.session()",
        ):
            names = {"gpu": gpu, "s": None}
            with warnings.catch_warnings(record=True, action="always") as caught:
                for run in range(3):
                    exec(compile(cell, f"<cell {run}>", "exec"), names)
            print([str(each.message) for each in caught if each.category is gpu.LeakWarning])
    """
    warned, *cured = programs.run(source, device=opencl_device).stdout.splitlines()
    assert "`with gpu.session() as s:`, or call s.release() before running this again" in warned
    assert cured == ["[]", "[]"]


def test_a_call_from_a_finalizer(s):
    x, later = s.zeros(1, "f4"), []
    with s._state.lock:  # As in the middle of another call.
        with advised("set a flag and let the main code do it"):
            x.fill(1)
        later.append(x)
        assert held(x) == [0]
    later.pop().fill(1)
    assert held(x) == [1]
