"""Without shared virtual memory, a kernel takes a struct's array only at the device's alignment."""

import ctypes

import numpy as np
import pyopencl as cl
import pytest
from numpy.typing import NDArray

from saferes import gpu
from tests.runtime.kernels import ADD


@gpu.struct
class Two:
    first: NDArray[np.float32]
    second: NDArray[np.float32]


class CTwo(ctypes.Structure):
    _fields_ = [(name, ctypes.POINTER(ctypes.c_float)) for name in ("first", "second")]


def from_ctypes(s, first, second):
    value = CTwo(*map(np.ctypeslib.as_ctypes, (first, second)))
    return s.upload(value, lengths={"first": len(first), "second": len(second)})


MAKERS = {
    "upload": lambda s, a, b: s.upload(Two(first=a, second=b)),
    "mirror": lambda s, a, b: s.mirror(Two(first=a, second=b)),
    "ctypes": from_ctypes,
}


@pytest.mark.parametrize("length", [3, (1 << 20) + 1], ids=["small", "large"])
@pytest.mark.parametrize("maker", MAKERS)
def test_arrays_start_where_the_device_wants_them(opencl_device, monkeypatch, maker, length):
    monkeypatch.setattr(cl.Device, "mem_base_addr_align", 8 * 1024)
    with gpu.session(opencl_device) as s:
        there, add = MAKERS[maker](s, np.ones(3, "f4"), np.ones(length, "f4")), s.kernel(ADD)
        for name in "first", "second":
            add(there.buffer(name), 1.0, threads=2)
            assert there.buffer(name)[:3].download().tolist() == [2, 2, 1]
