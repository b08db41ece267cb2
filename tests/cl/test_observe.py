"""Watching plain pyopencl. It patches the process, so each test has its own."""

import textwrap

import pytest

from tests.cl.support import NEEDS_SVM
from tests.support import programs

START = """
import weakref
import numpy as np, pyopencl as cl
from saferes.leaks import observe
observe(), observe()
import pyopencl.array as cla, pyopencl.tools as tools
from saferes.lifetime.ledger import records_below, stats
devices = [d for p in cl.get_platforms() for d in p.get_devices()]
context = cl.Context([d for d in devices if d.name.strip() == NAME][:1])
queue = cl.CommandQueue(context)
base = stats().live
live = lambda: dict(stats().live - base)
"""


@pytest.fixture
def run(opencl_device):
    start = START.replace("NAME", repr(opencl_device.name))
    return lambda source: programs.run(start + textwrap.dedent(source))


def test_objects_are_counted_exactly_while_they_live(run):
    run("""
        assert base == {"context": 1, "queue": 1}
        buffer = cl.Buffer(context, 1, 4096)
        part = buffer[:512]
        image = cl.image_from_array(context, np.zeros((4, 4, 4), np.uint8), 4)
        program = cl.Program(context, "__kernel void k(__global int *x) { x[0] = 7; }").build()
        kernel = program.k
        events = [kernel(queue, (1,), None, buffer) for _ in range(100)][::10]
        events.append(cl.enqueue_nd_range_kernel(queue, kernel, (1,), None))
        events.append(cl.enqueue_copy(queue, np.empty(4), buffer))
        array = cl.enqueue_map_buffer(queue, buffer, cl.map_flags.READ, 0, (1,), np.int32)[0]
        assert array[0] == 7 and type(buffer) is cl.Buffer and type(kernel) is cl.Kernel
        assert live() == dict(buffer=2, image=1, program=1, kernel=1, event=12, map=1), live()
        assert stats().bytes == 4096 + image.size and stats().created["event"] == 103
        assert {site.file for site in stats().sites} == {"<string>"}
        assert all(record.self_releasing for record in records_below() if record.kind)
        array.base.release()
        image.release()
        del part, events, kernel, program
        assert live() == {"buffer": 1}
        try:
            image.release()
        except cl.LogicError:
            pass
        else:
            raise AssertionError("pyopencl's second release raises")
    """)


def test_arrays_and_pools_are_blamed_on_the_users_line(run):
    run("""
        import sys
        pool = tools.MemoryPool(tools.ImmediateAllocator(queue))
        plain, line = cla.zeros(queue, 100, np.int32) + 1, sys._getframe().f_lineno
        pooled = cla.empty(queue, 256, np.int32, allocator=pool)
        rows = [(s.file, s.line, s.bytes) for s in stats().sites if s.kind == "buffer"]
        assert rows == [("<string>", line + 1, pooled.data.size), ("<string>", line, 400)], rows
        assert all(record.cached for record in records_below() if record.kind == "kernel")
        assert tools.ImmediateAllocator(queue)(0) is None
        queue.finish()  # PoCL can crash at exit while it compiles a kernel.
        del plain, pooled
        assert stats().bytes == 0 and pool.active_blocks == 0
    """)


@NEEDS_SVM
def test_shared_memory_is_counted(run):
    run("""
        array = cl.csvm_empty(context, 100, np.int32)
        block = tools.SVMPool(tools.SVMAllocator(context))(512)
        single = tools.SVMAllocator(context)(64)
        assert (live(), stats().bytes) == ({"svm": 3}, 976)
        single.enqueue_release(queue).wait()
        del array, block
        assert live() == {}
    """)


def test_dropping_the_event_of_a_copy_still_waits_for_it(run):
    run("""
        buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.ones(1 << 16))
        host = np.zeros(1 << 16)
        alive = weakref.ref(host)
        cl.enqueue_copy(queue, host, buffer, is_blocking=False)
        assert host[-1] == 1
        del host
        assert alive() is None
    """)


def test_what_saferes_makes_is_not_counted_twice(run):
    run("""
        import saferes.cl
        buffer = saferes.cl.Buffer(context, 1, 64)
        event = saferes.cl.enqueue_fill_buffer(queue, buffer, np.int8(0), 0, 64)
        assert live() == {"buffer": 1, "event": 1}
    """)


def test_the_drop_ins_objects_count_once_in_pyopencls_classes_too(run):
    run("""
        import saferes.cl as ours
        again = ours.Context(context.devices)
        own_queue = ours.CommandQueue(again)
        pool = ours.tools.MemoryPool(ours.tools.ImmediateAllocator(own_queue))
        first = ours.array.to_device(own_queue, np.arange(4), allocator=pool)
        # One method that is pyopencl's own, one of ours, and the same for a plain array.
        kept = [2 - first, first + first, cla.to_device(own_queue, np.arange(4)) + first]
        own_queue.finish()
        found = live()
        assert (found["context"], found["queue"], found["buffer"]) == (1, 1, 4), found
        assert stats().created["buffer"] == 5 and stats().created["event"] == 5, stats().created
    """)
