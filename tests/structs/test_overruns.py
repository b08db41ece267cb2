"""debug=True finds a write that leaves one array of a struct."""

import ctypes

import numpy as np
import pytest

from saferes import gpu
from tests.structs.samples import Grid, Ragged, floats
from tests.support import devices

SOURCE = """
__kernel void cells(__global Grid *g, int i) { SR_PTR(SR_PTR(g->finer)->cells)[i] = 5; }
__kernel void rows(__global Ragged *r) { SR_PTR(SR_PTR(r->rows)[40])[get_global_id(0)] = 5; }
__kernel void first(__global Two *t, int i) { SR_PTR(t->a)[i] = 5; }
"""


class Two(ctypes.Structure):
    _fields_ = [(name, ctypes.POINTER(ctypes.c_float)) for name in "ab"]


@pytest.fixture
def checked(device):
    with gpu.session(device, debug=True, borrow=devices.shared_context(device)) as s:
        yield s, s.program(SOURCE, structs=[Grid, Ragged, Two])


@pytest.mark.parametrize("make", ["upload", "mirror"])
@pytest.mark.parametrize("size", [0, 3, 1 << 20])
def test_the_array_is_named_once(checked, make, size):
    s, program = checked
    inner = Grid(cells=np.zeros(size, np.float32), finer=Grid(cells=floats(1)))
    there = getattr(s, make)(Grid(cells=floats(2), finer=inner), name="grid")
    for index, where in [(size, "4 bytes past the end"), (-2, "8 bytes before the start")]:
        with pytest.raises(gpu.DeviceError, match=rf"{where} of grid\.finer\.cells, in struct 'gr"):
            program["cells"](there, index, threads=1)
    if size:
        program["cells"](there, size - 1, threads=1)
    got = there.download()
    assert (got.cells.tolist(), got.finer.finer.cells.tolist()) == ([2], [1])


def test_one_row_among_many(checked):
    s, program = checked
    there = s.upload(Ragged(rows=[floats(i, i) for i in range(50)]))
    program["rows"](there, threads=2)
    with pytest.raises(
        gpu.DeviceError, match=r"128 bytes past the end of ragged\.rows\[40\]"
    ) as error:
        program["rows"](there, threads=70)
    assert "before the start" not in str(error.value)


def test_the_zone_follows_a_mirrors_array(checked):
    s, program = checked
    root = Grid(cells=floats(), finer=Grid(cells=floats(1, 2, 3)))
    mirror = s.mirror(root)
    for size in (2, 3, 100, 100_000):
        root.finer.cells = np.zeros(size, np.float32)
        mirror.push(root.finer)
        program["cells"](mirror, size - 1, threads=1)
        with pytest.raises(gpu.DeviceError, match=r"past the end of grid\.finer\.cells"):
            program["cells"](mirror, size, threads=1)


def test_a_ctypes_struct(checked):
    s, program = checked
    there = s.upload(Two((ctypes.c_float * 4)(), (ctypes.c_float * 4)()), lengths={"a": 4, "b": 4})
    program["first"](there, 3, threads=1)
    with pytest.raises(gpu.DeviceError, match=r"past the end of two\.a"):
        program["first"](there, 4, threads=1)
