"""Ctrl-C, fork and exit."""

import _thread
import contextlib
import gc
import itertools
import signal
import sys
import textwrap

import pytest

import saferes.cl as cl
from saferes import gpu
from saferes.lifetime.owner import owner
from saferes.native import compiled
from tests.cl.support import VALUES, upload
from tests.support import programs
from tests.witness.opencl import OpenCLWitness

USES = {
    "upload": lambda queue, buffer: cl.enqueue_copy(queue, buffer, VALUES),
    "size": lambda queue, buffer: buffer.size,
}


@pytest.fixture
def interrupt_after():
    def interrupt(*_):
        raise KeyboardInterrupt

    # Not SIGALRM, which times the tests. This timer counts CPU time, so it lands in the loop.
    previous = signal.signal(signal.SIGPROF, interrupt)
    yield lambda seconds: signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.setitimer(signal.ITIMER_PROF, 0)
    signal.signal(signal.SIGPROF, previous)


@pytest.mark.parametrize("use", USES)
def test_an_interrupted_call_does_not_keep_a_buffer_from_its_release(queue, interrupt_after, use):
    with OpenCLWitness() as witness, owner():
        buffers = [upload(queue.context) for _ in range(60)]
        for buffer in buffers:
            with pytest.raises(KeyboardInterrupt):
                interrupt_after(1e-4)
                for _ in range(100_000):
                    USES[use](queue, buffer)
            queue.finish()
    assert witness.live["mem"] == 0 and all(buffer.released for buffer in buffers)


@pytest.mark.compiled
@pytest.mark.parametrize("generation", [0, 2])
def test_ctrl_c_during_a_garbage_collection_is_not_lost(queue, generation):
    class Cycle:
        __del__ = staticmethod(_thread.interrupt_main)  # No Python code, so no handler runs here.

    ours = [hook for hook in gc.callbacks if "saferes" in getattr(hook, "func", hook).__module__]
    everyones, gc.callbacks[:] = gc.callbacks[:], ours
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.collect()
    try:
        with owner():
            kept = cl.enqueue_marker(queue)
            assert ours and gpu.stats().live["event"] >= 1  # So that the sweep has a record.
            cl.enqueue_marker(queue)
            with pytest.raises(KeyboardInterrupt):
                cycle = Cycle()
                cycle.itself = cycle
                del cycle
                gc.collect(generation)
                kept.wait()
    finally:
        gc.callbacks[:] = everyones
        signal.signal(signal.SIGINT, previous)


def test_a_release_that_is_interrupted_at_any_call_is_finished_by_the_owner(context):
    for nth in itertools.count():
        steps = itertools.count()

        def interrupt(frame, event, argument, nth=nth, steps=steps):
            # These are the places where Python runs signal handlers.
            if event in ("call", "c_return") and next(steps) == nth:
                raise KeyboardInterrupt

        with OpenCLWitness() as witness, owner():
            buffer = upload(context)
            with contextlib.suppress(KeyboardInterrupt):
                sys.setprofile(interrupt)
                buffer.release()
                sys.setprofile(None)
        witness.assert_clean(f"after an interrupt at step {nth}")
        if next(steps) <= nth:
            break
    assert nth > (5 if compiled else 10)  # Compiled code has fewer such places.


@pytest.fixture
def run(opencl_device):
    start = f"""
        import os, numpy as np, saferes.cl as cl
        from saferes import gpu
        devices = [d for p in cl.get_platforms() for d in p.get_devices()]
        context = cl.Context([d for d in devices if d.name.strip() == {opencl_device.name!r}][:1])
        queue = cl.CommandQueue(context)
        buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 64)
    """
    return lambda source: programs.run(textwrap.dedent(start) + textwrap.dedent(source), timeout=60)


@pytest.mark.stalls
def test_a_program_can_exit_with_work_that_never_ends(run):
    result = run("""
        gate = cl.UserEvent(context)
        cl.enqueue_copy(queue, buffer, np.zeros(8), is_blocking=False, wait_for=[gate])
    """)
    assert result.stderr == ""


def test_a_forked_child_neither_uses_nor_frees_the_parents_memory(run):
    result = run("""
        from tests.witness.opencl import OpenCLWitness
        handle = buffer.int_ptr
        if not os.fork():
            try:
                buffer.size
            except gpu.UnsupportedError:
                buffer.release()
                os.write(1, b"references: %d" % OpenCLWitness.references(handle))
            os._exit(0)
        os.wait()
    """)
    assert result.stdout == "references: 1"
