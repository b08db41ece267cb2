"""Packing, with host memory as the block."""

from __future__ import annotations

import array
import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.typing import NDArray

from saferes import structs
from saferes.errors import ArgumentError
from saferes.structs import struct
from saferes.structs.scalars import float3, i8
from tests.structs.samples import FakeBuffer, Grid, Mixed, Node, Outside, Ragged, floats, two_grids
from tests.structs.support import CUDA, HostBlock, assert_same_graph


def test_a_list_is_shared_whether_or_not_its_rows_are_counted(target):
    @struct
    class Twice:
        counted: Ragged
        plain: list[NDArray[np.float32]] | None

    rows = [floats(1, 2), floats()]
    value = Twice(counted=Ragged(rows=rows), plain=rows)
    assert_same_graph(HostBlock(value, target).download(), value)


def test_a_struct_of_numbers_alone(target):
    @struct
    class Flat:
        small: i8
        at: float3 = (1.0, 2.0, 3.0)

    assert_same_graph(HostBlock(Flat(small=-3), target).download(), Flat(small=-3))
    with pytest.raises(ArgumentError, match=r"flat\.small: 200 does not fit"):
        structs.pack(Flat(small=200), target)


def test_every_kind_of_value_comes_back(target):
    value = Mixed(
        flag=True,
        small=-128,
        real=0.5,
        z=1 - 2j,
        at=(1.0, 2.0, 3.0),
        matrix=floats([1, 2], [3, 4]),
        name="naïve \udcff",
        blob=b"a\0b",
        ids=np.array([[2**64 - 1], [0]], np.uint64),
        points=[(1.0, 2.0, 3.0), (4.0, 5.0, 6.0)],
        grids=[two_grids(), Grid(cells=floats())],
    )
    block = HostBlock(value, target)
    assert len(block.pieces) == 1
    assert_same_graph(block.download(), value)


def test_a_struct_whose_first_field_points_to_itself(target):
    node = Node()
    node.left = node
    block = HostBlock(node, target)
    assert_same_graph(block.download(), node)
    assert block.image.root_is_pointed_to
    assert not HostBlock(Node(left=Node()), target).image.root_is_pointed_to


def test_a_list_of_roots_is_the_array_that_pointers_lead_into(target):
    ring = [Node(value=i) for i in range(5)]
    for i, node in enumerate(ring):
        node.left = ring[i - 1]
    block = HostBlock(ring, target)
    assert (block.image.label, block.packed.nbytes) == ("list[Node]", 5 * 24)
    assert_same_graph(block.download(), ring)
    assert HostBlock([], target, item_type=Node).download() == []


def test_a_chain_a_million_deep():
    head = None
    for value in range(1_000_000):
        head = Node(right=head, value=value)
    node, values = HostBlock(head).download(), []
    while node is not None:
        values.append(node.value)
        node = node.right
    assert values == list(range(999_999, -1, -1))
    assert gc.isenabled()


@pytest.mark.parametrize("shared", [0, 1500, 4999])
def test_one_shared_node_in_a_large_tree_is_stored_once(shared):
    nodes = [Node(value=i) for i in range(5000)]
    for i, node in enumerate(nodes[1:]):
        setattr(nodes[i // 2], ("left", "right")[i % 2], node)
    nodes[4000].left = nodes[shared]
    block = HostBlock(nodes[0])
    assert block.packed.nbytes == 5000 * 24
    assert_same_graph(block.download(), nodes[0])


def test_sharing_that_would_unfold_exponentially():
    node = Node()
    for _ in range(200):
        node = Node(left=node, right=node)
    for _ in range(3000):
        node = Node(left=node)
    assert HostBlock(node).packed.nbytes == 3201 * 24


@pytest.mark.parametrize("count", [4, 400])
def test_ragged_rows_empty_and_shared(target, count):
    rows = [np.arange(i % 4, dtype=np.float32) + i for i in range(count)]
    value = Ragged(rows=[*rows, rows[3], rows[0]])
    block = HostBlock(value, target)
    assert_same_graph(block.download(), value)
    assert block.offset_of("rows[-2]") == block.offset_of("rows[3]")


SQUARE = np.arange(6, dtype=np.float32).reshape(2, 3)
FORMS = {
    "transposed": SQUARE.T,
    "strided": SQUARE.ravel()[::2],
    "reversed": SQUARE.ravel()[::-1],
    "broadcast": np.broadcast_to(np.float32(7), (5,)),
    "big-endian": SQUARE.ravel().astype(">f4"),
    "0-d": np.array(3, np.float32),
    "empty": np.empty((0, 3), np.float32),
    "list": [[1, 2.5], [3, True]],
    "range": range(3),
    "array.array": array.array("f", [1, 2]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("others", [0, 50])
def test_arrays_in_other_forms(form, others):
    block = HostBlock(Ragged(rows=[FORMS[form], *(floats(i) for i in range(others))]))
    expected = np.array(FORMS[form], np.float32)
    np.testing.assert_array_equal(block.view("rows[0]"), expected, strict=True)
    np.testing.assert_array_equal(block.download().rows[0], expected, strict=True)


def test_numbers_in_other_forms():
    value = Mixed(flag=np.True_, small=np.int64(5), real=2, at=np.arange(3), ids=[1, 2**63 + 1])
    got = HostBlock(value).download()
    assert (got.flag, got.small, got.real, got.at) == (True, 5, 2.0, (0.0, 1.0, 2.0))
    assert got.ids.tolist() == [1, 2**63 + 1]


def test_a_large_array_is_not_copied_on_the_host():
    cells = np.arange(4 << 20, dtype=np.float32)
    value = Grid(cells=cells, finer=Grid(cells=cells, finer=two_grids()))
    tracemalloc.start()
    try:
        pieces = list(structs.pack(value, CUDA).pieces(0))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < cells.nbytes // 10
    assert len(pieces) == 2 and np.shares_memory(pieces[1][1], cells)
    assert_same_graph(HostBlock(value).download(), value)


def test_the_image_holds_no_host_data():
    value = two_grids()
    refs = [weakref.ref(value), weakref.ref(value.finer), weakref.ref(value.cells)]
    gc.disable()
    try:
        image = structs.pack(value, CUDA).image
        del value
        assert [ref() for ref in refs] == [None] * 3 and image.has_pointers
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (Mixed(small=128), r"mixed\.small: 128 does not fit int8"),
        (Mixed(small=1.0), r"mixed\.small: expected an integer"),
        (Mixed(small=None), r"mixed\.small: .*got None"),
        (Mixed(flag="no"), r"mixed\.flag: expected a bool"),
        (Mixed(flag=2), r"mixed\.flag: 2 does not fit bool"),
        (Mixed(real=1e300), r"mixed\.real: .* does not fit float32"),
        (Mixed(real=np.complex64(1j)), r"mixed\.real: expected a real number"),
        (Mixed(at=(1, 2)), r"mixed\.at: expected 3 numbers"),
        (Mixed(matrix=floats(1, 2, 3, 4)), r"mixed\.matrix: expected the shape \(2, 2\)"),
        (Mixed(name=b"x"), r"mixed\.name: expected str"),
        (Mixed(name="a\0b"), r"mixed\.name: .*NUL"),
        (Mixed(name="\ud800"), r"mixed\.name: .*no UTF-8"),
        (Mixed(blob=None), r"mixed\.blob: .*got None"),
        (Mixed(ids=[-1]), r"mixed\.ids: -1 does not fit uint64"),
        (Mixed(ids=[1.5]), r"mixed\.ids: expected an integer"),
        (Mixed(ids=np.zeros(256, np.uint64)), r"mixed\.count: the length 256 does not fit"),
        (Mixed(points=[1, 2]), r"mixed\.points: expected the shape \(n, 3\)"),
        (Mixed(grids=two_grids()), r"mixed\.grids: expected a list"),
        (Mixed(grids=[two_grids(), None]), r"mixed\.grids\[1\]: expected Grid, got None"),
        (Grid(cells=[], finer=Grid(cells=np.zeros(2))), r"grid\.finer\.cells: .*one of float64"),
        (Grid(cells=np.zeros(0)), r"grid\.cells: .*one of float64"),
        (Grid(cells=np.zeros(1 << 21)), r"grid\.cells: .*one of float64"),
        (Grid(cells=None), r"grid\.cells: .*got None"),
        (Grid(cells=3.0), r"grid\.cells: expected an array"),
        (Grid(cells=["1"]), r"grid\.cells: expected a real number"),
        (Grid(cells=[1e300]), r"grid\.cells: .*does not fit float32"),
        (Grid(cells=[[1], [2, 3]]), r"grid\.cells: .*ragged"),
        (Grid(cells=np.ma.array(floats(1), mask=True)), r"grid\.cells: .*mask"),
        (Grid(cells=FakeBuffer(256, 1)), r"grid\.cells: .*annotate it gpu\.Buffer\["),
        (Grid(cells=[], finer=Node()), r"grid\.finer: expected Grid, got Node"),
        (Grid(cells=[], finer=[1]), r"grid\.finer: expected Grid, got list"),
        ([Node(), Grid(cells=[])], r"node\[1\]: expected Node, got Grid"),
        (object.__new__(Grid), r"grid\.cells: the field has no value"),
        (Ragged(rows=[*map(floats, range(99)), np.ones(1)]), r"ragged\.rows\[99\]: .*float64"),
        (Ragged(rows=[*map(floats, range(99)), None]), r"ragged\.rows\[99\]: .*None"),
        (Ragged(rows=[np.ones(0) for _ in range(99)]), r"ragged\.rows\[0\]: .*float64"),
        (Ragged(rows=[[0] * 300]), r"ragged\.widths: the length 300 does not fit"),
        (Outside(front=floats(1)), r"outside\.front: expected a gpu\.Buffer"),
        (Outside(front=FakeBuffer(256, 1, np.int32)), r"outside\.front: .*one of int32"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_a_bad_value_is_refused_with_its_path(value, message):
    with pytest.raises(ArgumentError, match=message):
        structs.pack(value, CUDA)


def test_the_path_of_a_deep_fault_is_shortened():
    node = Node(value=2**31)
    for _ in range(5000):
        node = Node(left=node)
    with pytest.raises(ArgumentError, match=r"^node(\.left){7}\.<4,986 more>(\.left){7}\.value:"):
        structs.pack(node, CUDA)
