"""Mapped buffers."""

import numpy as np
import pytest

import saferes.cl as cl
from saferes.lifetime.owner import owner
from tests.cl.support import VALUES, N, download, upload
from tests.witness.opencl import OpenCLWitness


def mapped(queue, buffer):
    flags = cl.map_flags.READ | cl.map_flags.WRITE
    return cl.enqueue_map_buffer(queue, buffer, flags, 0, (N,), np.int32)[0]


def by_scope(queue, buffer):
    with owner():
        array = mapped(queue, buffer)
        array += 1
    return array


def by_with(queue, buffer):
    array = mapped(queue, buffer)
    with array.base:
        array += 1
    return array


def by_error(queue, buffer):
    array = mapped(queue, buffer)
    with pytest.raises(KeyError), array.base:
        array += 1
        raise KeyError
    return array


def by_release(queue, buffer):
    array = mapped(queue, buffer)
    array += 1
    array.base.release(queue).wait()
    assert array.base.release() is None
    return array


def by_dropping(queue, buffer):
    mapped(queue, buffer)[:] += 1


@pytest.mark.parametrize("change", [by_scope, by_with, by_error, by_release, by_dropping])
def test_a_map_is_unmapped_once(queue, ledger, change):
    buffer = upload(queue.context)
    with OpenCLWitness() as witness:
        array = change(queue, buffer)
        assert witness.calls["clEnqueueUnmapMemObject"] == 1
        assert ledger.live == {"buffer": 1} and ledger.created["map"] == 1
        del array
    assert witness.calls["clEnqueueUnmapMemObject"] == 1
    np.testing.assert_array_equal(download(queue, buffer), VALUES + 1)


def test_a_failed_unmap_does_not_replace_the_error_in_flight(queue):
    array = mapped(queue, upload(queue.context))
    with OpenCLWitness() as witness, pytest.raises(KeyError) as caught, array.base:
        witness.fail(1, only="clEnqueueUnmapMemObject")
        raise KeyError
    assert "releasing map" in caught.value.__notes__[0]


def test_an_array_that_outlives_its_buffer_stays_valid_as_an_export(queue, ledger):
    with OpenCLWitness() as witness:
        with owner():
            part = mapped(queue, upload(queue.context))[5:]
        assert (ledger.live, ledger.exported_bytes) == ({}, VALUES.nbytes)
        assert witness.live["mapping"] == 1
        np.testing.assert_array_equal(part, VALUES[5:])
        del part
        assert ledger.exported_bytes == 0
    witness.assert_clean()
