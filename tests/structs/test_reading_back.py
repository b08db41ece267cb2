"""Downloads and paths, after what a kernel might do to the block."""

from __future__ import annotations

import gc

import numpy as np
import pytest

from saferes import structs
from saferes.errors import ArgumentError, DeviceError, UnsupportedError
from tests.structs.samples import FakeBuffer, Mixed, Outside, Ragged, floats, two_grids
from tests.structs.support import OFFSETS, HostBlock


def test_download_follows_rewired_pointers_and_changed_lengths(target):
    block = HostBlock(two_grids(), target)
    block.aim(block.slot("cells"), block.offset_of("cells") + 4)
    block.store(block.slot("n"), np.int32(1))
    block.aim(block.slot("finer"), 0)
    got = block.download()
    assert got.finer is got and got.n == 1
    assert got.cells.tolist() == block.view("finer.finer.cells").tolist() == [2]


@pytest.mark.parametrize("field", ["cells", "finer"])
@pytest.mark.parametrize("offset", [-8, 1 << 40, 3])
def test_a_stray_pointer_is_named(target, field, offset):
    block = HostBlock(two_grids(), target)
    block.aim(24 + block.slot(field), offset)
    message = rf"grid\.finer\.{field}: the pointer (leads outside|is not aligned)"
    with pytest.raises(DeviceError, match=message):
        block.download()
    with pytest.raises(DeviceError, match=message):
        block.view({"cells": "finer.cells", "finer": "finer.finer.cells"}[field])
    assert gc.isenabled()


@pytest.mark.parametrize("length", [-1, 4, 2**31 - 1])
def test_a_stray_length_is_named(target, length):
    block = HostBlock(two_grids(), target)
    block.store(block.slot("n"), np.int32(length))
    with pytest.raises(DeviceError, match=rf"grid\.cells: its length, {length},"):
        block.download()


def test_a_stray_row_is_named(target):
    block = HostBlock(Ragged(rows=[floats(1), floats(2)]), target)
    block.aim(128 + 8, 1 << 30)
    with pytest.raises(DeviceError, match=r"ragged\.rows\[1\]: the pointer leads outside"):
        block.download()


def test_a_null_where_none_is_not_allowed():
    block = HostBlock(two_grids())
    block.store(block.slot("cells"), np.int64(0))
    with pytest.raises(DeviceError, match=r"grid\.cells: the pointer is null"):
        block.download()


def test_what_a_kernel_unlinked_is_not_read():
    block = HostBlock(two_grids())
    block.store(block.slot("finer"), np.int64(0))
    block.aim(24 + block.slot("cells"), 1 << 40)
    assert block.download().finer is None


def test_any_damage_gives_a_result_or_a_device_error(target):
    rng = np.random.default_rng(0)
    values = [Mixed(name="x", ids=[1], grids=[two_grids()]), Ragged(rows=[floats(1), floats()])]
    outcomes = set()
    for block in [HostBlock(value, target) for value in values]:
        intact = block.data.copy()
        for at in rng.choice(np.flatnonzero(intact), 400):
            block.data[:] = intact
            block.data[at + rng.integers(-1, 1)] = rng.choice([0, 1, 8, 128, 255])
            try:
                outcomes.add(type(block.download()))
            except DeviceError:
                outcomes.add(DeviceError)
    assert outcomes == {Mixed, Ragged, DeviceError}


def test_paths_to_arrays_and_scalars(target):
    block = HostBlock([Mixed(), Mixed(name="ab", points=[(1, 2, 3)], grids=[two_grids()])], target)
    block.view("[1].real")[...] = 2.5
    block.view("[1].matrix[1]")[:] = 7
    block.view("[1].at")[:] = (4, 5, 6)
    block.view("[-1].grids[0].finer.cells[1]")[...] = 9
    got = block.download()[1]
    assert (got.real, got.matrix.tolist(), got.at) == (2.5, [[0, 0], [7, 7]], (4, 5, 6))
    assert got.grids[0].finer.cells.tolist() == [4, 9]
    assert block.view("[1].name").tobytes() == b"ab"
    assert block.view("[1].points")[:, :3].tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("value", "path", "message"),
    [
        (two_grids(), "finer", "holds pointers"),
        (two_grids(), "", "holds pointers"),
        (two_grids(), "finer.n", "is a length"),
        (two_grids(), "finer.finer.cells", r"grid\.finer\.finer is None"),
        (two_grids(), "cell", "has no field 'cell'. It has n, cells, finer"),
        (two_grids(), "cells[3]", "has 3 items"),
        (two_grids(), "cells[0][0]", "takes no index"),
        (two_grids(), "cells[1:]", "is not a path"),
        (two_grids(), 3, "is not a path"),
        (Ragged(rows=[[1]]), "rows", "holds pointers"),
        (Ragged(rows=[[1]]), "widths", "is a length"),
        ([two_grids()], "cells", "Choose an item first"),
        (Outside(front=FakeBuffer(256, 1)), "front", "a Buffer of its own"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_a_path_that_names_no_plain_data(value, path, message):
    with pytest.raises(ArgumentError, match=message):
        HostBlock(value).view(path)


def test_buffer_fields_follow_a_swap():
    front, back = FakeBuffer(0x1000, 4), FakeBuffer(0x2000, 4)
    block = HostBlock(Outside(front=front, back=back))
    assert [lent.memory for lent in block.image.block.lent.values()] == [front, back]
    assert block.data[:24].view(np.uint64).tolist() == [0x1000, 0x2000, 4]
    block.data[:16].view(np.uint64)[:] = (0x2000, 0x1000)
    got = block.download()
    assert (got.front, got.back) == (back, front)
    block.store(8, np.int64(0x3000))
    with pytest.raises(DeviceError, match=r"outside\.back: .*outside the struct's Buffers"):
        block.download()


def test_buffer_fields_need_real_pointers():
    assert HostBlock(Outside(front=None), OFFSETS).download().front is None
    with pytest.raises(UnsupportedError, match="no shared virtual memory"):
        structs.pack(Outside(front=FakeBuffer(256, 1)), OFFSETS)
