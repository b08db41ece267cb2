"""`saferes.cl.array`, the pools, and pyopencl's own arrays beside them."""

import abc
import operator

import numpy as np
import pyopencl.array
import pytest

import saferes.cl.array as cla
from saferes.cl import clmath, tools
from saferes.cl.elementwise import ElementwiseKernel
from saferes.errors import LeakError, ReleasedError
from saferes.leaks.checks import no_leaks
from saferes.lifetime.owner import owner
from tests.cl.support import VALUES, N, line, upload
from tests.witness.opencl import OpenCLWitness

FLOATS = np.linspace(1, 2, 16, dtype=np.float32)


def test_arrays_are_scoped_and_blamed_on_the_users_line(queue):
    with OpenCLWitness() as witness, owner() as scope:
        first, made = cla.to_device(queue, FLOATS), line()
        second = clmath.sqrt(first * first + 0)
        np.testing.assert_allclose(second.get(), FLOATS, rtol=1e-6)
        found = scope.stats().sites
        assert {site.file for site in found} == {__file__}
        assert {site.line for site in found if site.kind == "buffer"} == {made, made + 1}
    assert witness.live["mem"] == 0
    assert second.data.released and second.base_data.released and "released" in repr(second)
    for use in (second.get, lambda: first + 1, lambda: pyopencl.array.maximum(first, first)):
        with pytest.raises(ReleasedError):
            use()


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "lt"])
def test_arrays_mix_with_pyopencls(queue, name):
    combine = getattr(operator, name)
    ours, theirs = cla.to_device(queue, FLOATS), pyopencl.array.to_device(queue, FLOATS[::-1] * 1)
    assert isinstance(ours, pyopencl.array.Array) and isinstance(theirs, cla.Array)
    assert name == "lt" or type(combine(theirs, ours)) is pyopencl.array.Array
    np.testing.assert_allclose(combine(ours, theirs).get(), combine(FLOATS, FLOATS[::-1]), 1e-6)
    np.testing.assert_allclose(combine(theirs, ours).get(), combine(FLOATS[::-1], FLOATS), 1e-6)


def test_functions_of_either_module_take_arrays_of_the_other(queue):
    ours, theirs = cla.to_device(queue, FLOATS), pyopencl.array.to_device(queue, FLOATS)
    assert pyopencl.array.empty_like(ours).queue is queue
    assert cla.empty_like(theirs).queue is queue
    with pytest.raises(pyopencl.array.ArrayHasOffsetError):
        _ = ours[1:].data
    assert cla.ArrayHasOffsetError is pyopencl.array.ArrayHasOffsetError


def test_a_subclass_may_have_abstract_bases(queue):
    class Tagged(cla.Array, abc.ABC):
        pass

    array = Tagged(queue, 4, np.float32).fill(2)
    assert type(array + 1) is Tagged and (array + 1).get().tolist() == [3] * 4
    assert not isinstance(cla.zeros(queue, 4, np.float32), Tagged)


def test_pyopencls_array_over_a_released_buffer_raises_in_our_kernels(queue):
    double = ElementwiseKernel(queue.context, "int *x", "x[i] *= 2")
    with upload(queue.context) as buffer:
        array = pyopencl.array.Array(queue, N, np.int32, data=buffer)
        double(array)
        np.testing.assert_array_equal(array.get(), VALUES * 2)
    with pytest.raises(ReleasedError):
        double(array)


def test_the_caches_of_arrays_are_no_leak(queue):
    array, kept = cla.to_device(queue, VALUES.astype(np.int16)), []
    with no_leaks():
        array += 1
    with pytest.raises(LeakError, match="event"), no_leaks():
        kept.append(array.get_async()[1])


@pytest.mark.stalls  # Oclgrind would take long.
def test_scans_of_the_two_modules_do_not_share_their_cache_on_disk(queue, ledger):
    pytest.importorskip("mako")
    ours, theirs = cla.to_device(queue, VALUES), pyopencl.array.to_device(queue, VALUES)
    np.testing.assert_array_equal(pyopencl.array.cumsum(theirs).get(), VALUES.cumsum())
    assert "program" not in ledger.created
    np.testing.assert_array_equal(cla.cumsum(ours).get(), VALUES.cumsum())
    assert ledger.created["program"] > 0


def test_pooled_memory_is_scoped_and_its_idle_blocks_are_cached(queue, ledger):
    with OpenCLWitness() as witness, owner():
        pool = tools.MemoryPool(tools.ImmediateAllocator(queue))
        kept = cla.zeros(queue, N, np.int32, allocator=pool)
        pool.allocate(4096)
        pool.allocate(0)
        assert isinstance(kept.data, tools.PooledBuffer)
        assert (pool.active_blocks, ledger.bytes) == (1, VALUES.nbytes)
        assert ledger.cached_bytes >= 4096
    assert (pool.active_blocks, pool.held_blocks, witness.live["mem"]) == (0, 0, 0)
    with pytest.raises(ReleasedError):
        kept.get()
