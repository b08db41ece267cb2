"""Ctrl-C, fork and exit."""

import _thread
import contextlib
import gc
import itertools
import signal
import sys
import textwrap
import time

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
                for round_ in range(1, 1_000_000):
                    USES[use](queue, buffer)
                    if not round_ % 10_000:  # Python 3.11 sees a driver thread's signal only then.
                        time.sleep(0)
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


def test_a_program_can_exit_after_the_queue_of_its_last_copy_is_gone(run):
    result = run("""
        cl.enqueue_copy(queue, buffer, np.zeros(8), is_blocking=False).wait()
        del queue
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


WORKERS = """
import multiprocessing, os
import numpy as np, pyopencl
import saferes.cl as cl
from saferes import gpu

def device(module):
    devices = [d for p in module.get_platforms() for d in p.get_devices()]
    return [d for d in devices if d.name.strip() == os.environ["SAFERES_DEVICE"]][:1]

def work():
    try:
        queue = cl.CommandQueue(context := cl.Context(device(cl)))
    except gpu.UnsupportedError as error:
        return str(error)
    return str(cl.array.to_device(queue, np.arange(3)).get())

def in_a_worker(how):
    with multiprocessing.get_context(how).Pool(1) as pool:
        return pool.apply_async(work).get(60)

if __name__ == "__main__":
    PARENT
    print(in_a_worker("fork"), flush=True)
    if SPAWN:
        print(in_a_worker("spawn"))
"""
ONLY_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="it takes /proc/self/maps")


@pytest.fixture
def workers(opencl_device, tmp_path):
    def run_workers(parent, spawn=False):
        script = tmp_path / "workers.py"
        script.write_text(WORKERS.replace("PARENT", parent).replace("SPAWN", str(spawn)))
        source = f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
        return programs.run(source, device=opencl_device).stdout.splitlines()

    return run_workers


def test_a_forked_worker_is_told_to_spawn_which_works(workers):
    forked, spawned = workers("work()", spawn=True)
    assert 'get_context("spawn")' in forked and spawned == "[0 1 2]"


@pytest.mark.parametrize(
    "parent",
    [
        "gpu.session().release()",
        pytest.param("pyopencl.Context(device(pyopencl))", marks=ONLY_LINUX),
        pytest.param("device(cl)", marks=ONLY_LINUX),
    ],
)
def test_a_forked_worker_is_refused_however_its_parent_used_opencl(workers, parent):
    assert 'get_context("spawn")' in workers(parent)[0]


def test_a_worker_that_is_forked_after_mere_imports_works(workers):
    assert workers("import saferes.cl.array, saferes.cl.tools") == ["[0 1 2]"]


def test_a_forked_child_cannot_start_anything_on_its_parents_context(run):
    result = run("""
        if not os.fork():
            for use in (
                lambda: cl.create_some_context(False),
                lambda: cl.CommandQueue(context),
                lambda: cl.Buffer(context, 1, 64),
                lambda: cl.enqueue_marker(queue),
                lambda: cl.Context.from_int_ptr(context.int_ptr),
                gpu.session,
            ):
                try:
                    use()
                except gpu.UnsupportedError as error:
                    os.write(1, b"%d" % ("spawn" in str(error)))
            os._exit(0)
        os.wait()
    """)
    assert result.stdout == "111111"
