"""Kernel calls, their arguments, and the kernels that a program hands out."""

import functools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl
import pytest

import saferes.cl as cl
from saferes.errors import ReleasedError
from tests.cl.support import RW, SOURCE, VALUES, N, download, upload
from tests.witness.opencl import OpenCLWitness

ONE = np.int32(1)


@pytest.fixture(params=["undeclared", "declared"])
def add(request, program):
    kernel = cl.Kernel(program, "add")
    if request.param == "declared":
        kernel.set_scalar_arg_dtypes([None, np.int32])
    return kernel


def test_a_loop_makes_one_kernel(queue):
    program, buffer = cl.Program(queue.context, SOURCE).build(), upload(queue.context)
    with OpenCLWitness() as witness:
        for _ in range(100):
            program.add(queue, (N,), None, buffer, ONE)
    assert witness.created["kernel"] == 1
    np.testing.assert_array_equal(download(queue, buffer), VALUES + 100)


def test_a_program_whose_kernels_were_dropped_builds_again(context):
    first = cl.Program(context, SOURCE).build()
    loaded = cl.Program.from_int_ptr(first.int_ptr)
    assert loaded.add.num_args == 2
    assert loaded.build().copy.function_name == "copy"


def test_kernels_that_are_kept_stay_independent(queue, program):
    buffers = upload(queue.context), upload(queue.context)
    kernels = program.add, program.add
    for amount, (kernel, buffer) in enumerate(zip(kernels, buffers, strict=True), 1):
        kernel.set_args(buffer, np.int32(amount))
    for kernel in kernels:
        cl.enqueue_nd_range_kernel(queue, kernel, (N,), None)
    assert [download(queue, buffer)[0] for buffer in buffers] == [1, 2]


def test_settings_do_not_reach_the_next_kernel(queue, program, ledger):
    program.add.set_scalar_arg_dtypes([None, np.int32])
    program.add.set_args(upload(queue.context), ONE)
    assert ledger.live == {}
    with pytest.raises(cl.LogicError):
        program.add(queue, (N,), None, upload(queue.context), 1)


@pytest.mark.parametrize("one_by_one", [False, True])
def test_set_arguments_stay_alive_until_replaced(queue, program, ledger, one_by_one):
    kernel, result = cl.Kernel(program, "copy"), upload(queue.context)
    if one_by_one:
        kernel.set_arg(1, upload(queue.context, VALUES * 2))
        kernel.set_arg(0, result)
    else:
        kernel.set_args(result, upload(queue.context, VALUES * 2))
    assert ledger.live["buffer"] == 2
    cl.enqueue_nd_range_kernel(queue, kernel, (N,), None)
    np.testing.assert_array_equal(download(queue, result), VALUES * 2)
    kernel(queue, (N,), None, result, upload(queue.context))
    assert ledger.live["buffer"] == 1


@pytest.mark.parametrize("by_setting", [False, True])
def test_a_released_argument_raises_on_every_route(queue, add, by_setting):
    buffer = upload(queue.context)
    (add.set_args if by_setting else functools.partial(add, queue, (N,), None))(buffer, ONE)
    buffer.release()
    for use in (
        lambda: cl.enqueue_nd_range_kernel(queue, add, (N,), None),
        lambda: add(queue, (N,), None, buffer, ONE),
        lambda: add(queue, (N,), None, buffer, ONE, global_offset=(0,)),
        lambda: add.set_args(buffer, ONE),
        lambda: add.set_arg(0, buffer),
    ):
        with pytest.raises(ReleasedError):
            use()


def test_a_launch_with_the_dropped_argument_of_a_call_raises(queue, add):
    add(queue, (N,), None, upload(queue.context), ONE)
    with pytest.raises(ReleasedError):
        cl.enqueue_nd_range_kernel(queue, add, (N,), None)


def test_arguments_and_options_may_change_between_calls(queue, add):
    ours = upload(queue.context)
    theirs = pyopencl.Buffer(queue.context, RW | cl.mem_flags.COPY_HOST_PTR, hostbuf=VALUES)
    raw_queue = pyopencl.CommandQueue(queue.context)
    event = add(queue, (N,), None, ours, ONE)
    event = add(queue, (N,), None, theirs, ONE, wait_for=[event])
    add(queue, (N // 2,), None, ours, ONE, (N // 2,))
    event = add(queue, (N // 8,), (4,), ours, ONE, g_times_l=True, wait_for=iter([event]))
    add(queue, (0,), None, ours, ONE, allow_empty_ndrange=True)
    queue.flush()
    for _ in range(2):
        event = add(raw_queue, (N,), None, theirs, ONE, wait_for=(event,))
    raw_queue.finish()
    np.testing.assert_array_equal(download(queue, ours), VALUES + 2)
    np.testing.assert_array_equal(download(queue, theirs), VALUES + 3)


def test_options_mean_the_same_on_every_route(queue, add):
    def enqueue(queue, size, local_size, *args, global_offset=None, **options):
        add.set_args(*args)
        cl.enqueue_nd_range_kernel(queue, add, size, local_size, global_offset, **options)

    for launch in add, add, enqueue:  # A kernel's first call takes another route than the next.
        buffer = upload(queue.context, VALUES * 0)
        launch(queue, (2,), None, buffer, ONE, global_offset=(1,))
        launch(queue, (2,), (2,), buffer, ONE, g_times_l=True, wait_for=[cl.enqueue_marker(queue)])
        launch(queue, (0,), None, buffer, ONE, allow_empty_ndrange=True)
        assert download(queue, buffer)[:5].tolist() == [1, 2, 2, 1, 0]
        with pytest.raises(TypeError, match="offest"):
            launch(queue, (1,), None, buffer, ONE, offest=(1,))


def test_a_kernel_without_arguments(queue):
    program = cl.Program(queue.context, "__kernel void idle() {}").build()
    event = program.idle(queue, (1,), None)
    event.wait()
    assert event.command_type == cl.command_type.NDRANGE_KERNEL


@pytest.mark.stalls  # Oclgrind is not safe for threads either.
@pytest.mark.parametrize("options", [{}, {"global_offset": (0,)}])
def test_a_call_is_atomic_between_threads(queue, add, ledger, options):
    def work(amount):
        buffer = upload(queue.context)
        for _ in range(1000):
            add(queue, (1,), None, buffer, np.int32(amount), **options)
        return download(queue, buffer)[0]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(work, range(1, 5))) == [1000, 2000, 3000, 4000]
    finally:
        sys.setswitchinterval(interval)
    assert ledger.created["event"] == 4004


def test_kernels_from_every_source_are_checked_and_counted(queue, program, ledger):
    kernel = cl.Kernel(program, "add")
    kernels = [
        cl.Kernel.from_int_ptr(kernel.int_ptr),
        next(found for found in program.all_kernels() if found.function_name == "add"),
        kernel.program.add,
    ]
    assert ledger.live == {"kernel": 4}
    with upload(queue.context) as buffer:
        pass
    for other in kernels:
        with pytest.raises(ReleasedError):
            other(queue, (N,), None, buffer, ONE)
