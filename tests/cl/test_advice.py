"""The advice in each error works. test_scopes.py and test_process.py follow that of their own."""

import numpy as np
import pytest

import saferes.cl as cl
import saferes.cl.array as cla
from saferes import gpu
from tests.cl.support import NEEDS_SVM, VALUES, N, download, upload
from tests.support import programs


def shared(queue):
    array = cl.csvm_empty(queue.context, N, np.int32)
    cl.enqueue_copy(queue, cl.SVM(array), VALUES)
    return array


# How to make it, where its move_to() is, and how to read it.
KEPT = {
    "buffer": (lambda queue: upload(queue.context), lambda made: made, download),
    "array": (
        lambda queue: cla.to_device(queue, VALUES),
        lambda made: made.base_data,
        lambda queue, made: made.get(),
    ),
    "svm": (shared, lambda made: made.base, lambda queue, made: download(queue, cl.SVM(made))),
}


@pytest.mark.parametrize("inner", ["owner", "frame"])
@pytest.mark.parametrize("name", ["buffer", "array", pytest.param("svm", marks=NEEDS_SVM)])
def test_keeping_what_a_scope_would_release(queue, name, inner):
    make, movable, read = KEPT[name]
    with gpu.session(borrow=queue.context) as outer:
        earlier = make(queue)
        with gpu.owner() if inner == "owner" else outer.arena().frame():
            lost, moved = make(queue), make(queue)
            movable(moved).move_to(outer)
        with pytest.raises(gpu.ReleasedError, match=r"before that scope.*move_to.*base_data.*base"):
            read(queue, lost)
        for kept in earlier, moved:
            np.testing.assert_array_equal(read(queue, kept), VALUES)


def test_set_args_keeps_the_buffer_that_a_call_does_not(queue, program):
    kernel, result = cl.Kernel(program, "copy"), upload(queue.context, VALUES * 0)
    with gpu.session(borrow=queue) as s:
        kernel(queue, (N,), None, result, s.upload(VALUES))
        with pytest.raises(gpu.ReleasedError, match=r"argument 2 .* use set_args\(\)"):
            cl.enqueue_nd_range_kernel(queue, kernel, (N,), None)
        kernel.set_args(result, s.upload(VALUES * 2))
        cl.enqueue_nd_range_kernel(queue, kernel, (N,), None)
        np.testing.assert_array_equal(download(queue, result), VALUES * 2)


def test_a_buffer_of_another_context(queue):
    elsewhere = cl.CommandQueue(_context := cl.Context(queue.context.devices))
    with gpu.session(borrow=queue) as s:
        buffer = s.upload(VALUES)
        with pytest.raises(gpu.ArgumentError, match=r"its session's streams, or .* borrow=queue"):
            download(elsewhere, buffer)
        np.testing.assert_array_equal(download(s.default_stream, buffer), VALUES)
    with gpu.session(borrow=elsewhere) as s:
        np.testing.assert_array_equal(download(elsewhere, s.upload(VALUES)), VALUES)


@pytest.mark.cuda
def test_a_cuda_stream_is_refused_and_an_opencl_one_is_taken():
    with gpu.session(backend="cuda") as s, pytest.raises(gpu.ArgumentError, match='="opencl"'):
        cl.enqueue_marker(s.default_stream)
    with gpu.session(backend="opencl") as s:
        cl.enqueue_marker(s.default_stream).wait()


def test_a_python_that_is_refused_can_use_sessions_with_pyopencl(opencl_device):
    source = """
        import sys, pyopencl.array, saferes.errors
        sys.implementation.name = "other"
        try:
            import saferes.cl
        except Exception as error:
            print(error)
        sys.implementation.name = "cpython"
        sys.modules["saferes.cl"] = None
        import numpy as np
        from saferes import gpu
        with gpu.session() as s:
            print(s.upload(np.arange(3)).as_array().get())
    """
    refusal, result = programs.run(source, device=opencl_device).stdout.splitlines()
    assert "saferes.gpu with pyopencl itself" in refusal and result == "[0 1 2]"
