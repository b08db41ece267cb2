"""The user's own objects, given for a struct class."""

from __future__ import annotations

import collections
import dataclasses
import types

import numpy as np
import pytest
from numpy.typing import NDArray

from saferes import gpu, structs
from tests.structs.samples import floats
from tests.structs.support import CUDA, HostBlock


@gpu.struct
class Point:
    x: gpu.f32
    y: gpu.f32


@gpu.struct
class Tree:
    at: Point
    parent: Tree | None
    count: gpu.i32 = gpu.length_of("children")
    children: list[Tree | None]
    bounds: NDArray[np.float32] | None


@dataclasses.dataclass(eq=False)
class OwnTree:
    at: object = (0, 0)
    parent: object = None
    children: list = dataclasses.field(default_factory=list)
    bounds: object = None
    note: str = "no field of the struct"


class Slotted:
    __slots__ = ("x",)
    y = property(lambda self: 2)

    def __init__(self):
        self.x = 1


YX = collections.namedtuple("YX", "y x")
POINTS = {
    "class": Point(x=1, y=2),
    "dict": {"y": 2, "x": 1, "z": 3},
    "read-only mapping": types.MappingProxyType({"x": 1, "y": 2}),
    "named tuple": YX(2, 1),
    "namespace": types.SimpleNamespace(x=1, y=2),
    "slots and a property": Slotted(),
    "tuple": (1, 2),
    "list": [1, 2],
    "array": floats(1, 2),
    "record": np.array([(2, 1)], [("y", "f8"), ("x", "i2")])[0],
}


@pytest.mark.parametrize("form", POINTS)
def test_any_object_with_the_fields_will_do(form):
    got = HostBlock(OwnTree(at=POINTS[form]), item_type=Tree).download()
    assert (type(got), type(got.at), got.at.x, got.at.y) == (Tree, Point, 1, 2)


def test_sharing_and_cycles_are_kept(s):
    root, bounds = OwnTree(), floats(1, 2)
    child = OwnTree(parent=root, bounds=bounds)
    root.children += [child, {"at": (3, 4), "parent": root, "children": [child], "bounds": bounds}]
    got = s.upload(root, Tree).download()
    first, second = got.children
    assert first.parent is second.parent is got and second.children == [first]
    assert first.bounds is second.bounds and (second.at.y, got.count) == (4, 2)


def test_objects_that_properties_make_are_not_confused():
    class Lazy:
        def __init__(self, depth):
            self.depth, self.at, self.parent = depth, (depth, 0), None

        children = property(
            lambda self: [Lazy(self.depth - 1) for _ in range(2 * bool(self.depth))]
        )
        bounds = property(lambda self: floats(self.depth))

    nodes = [HostBlock(Lazy(6), item_type=Tree).download()]
    for node in nodes:
        assert node.bounds.tolist() == [node.at.x]
        nodes += node.children
    assert len(set(nodes)) == 127


def test_what_becomes_a_struct_and_what_a_buffer(s):
    assert s.upload({"x": 1, "y": 2}, Point).download().y == 2
    assert [each.x for each in s.upload([Slotted(), Slotted()], Point).download()] == [1, 1]
    assert len(s.upload((OwnTree(), OwnTree()), Tree)) == 2
    assert s.upload([(1, 2)], Point).download().tolist() == [(1, 2)]
    for rows in ([(1, 2), YX(y=4, x=3)], [[1, 2], floats(3, 4)]):
        assert s.upload(rows, Point).download().tolist() == [(1, 2), (3, 4)]


def test_a_sparse_matrix_in_the_manner_of_scipy(s):
    @gpu.struct
    class Csr:
        shape: gpu.int2
        nnz: gpu.i32 = gpu.length_of("data")
        data: NDArray[np.float32]
        indices: NDArray[np.int32] | None = gpu.counted_by("nnz")

    matrix = types.SimpleNamespace(shape=(2, 3), data=floats(5, 6), indices=np.int32([0, 2]))
    got = s.upload(matrix, Csr).download()
    assert (got.shape, got.nnz, got.indices.tolist()) == ((2, 3), 2, [0, 2])
    matrix.indices = np.int32([0, 1, 2])
    with pytest.raises(gpu.ArgumentError, match=r"csr\.data: it has 2 elements, and nnz is 3"):
        s.upload(matrix, Csr)


@gpu.union
class Either:
    x: gpu.f32
    y: gpu.f32


def test_a_struct_with_the_names_of_a_union_must_choose_one():
    @gpu.struct
    class Holder:
        either: Either

    with pytest.raises(gpu.ArgumentError, match="give one of x, y, which share bytes"):
        HostBlock(Holder(either=Point(x=1, y=2)))
    assert HostBlock(Holder(either=Point(x=None, y=2))).download().either.y == 2


class Failing:
    x = 1
    y = property(lambda self: self.absent)


def deep(child):
    return OwnTree(children=[None, None, None, OwnTree(children=[child])])


@pytest.mark.parametrize(
    ("child", "message"),
    [
        (OwnTree(bounds=np.zeros(2)), r"\.bounds: expected an array of float32"),
        (types.SimpleNamespace(at=(0, 0)), r"\.parent: this SimpleNamespace has no attribute"),
        ({"at": {"x": 1}}, r"\.at\.y: this dict has no key 'y'"),
        (OwnTree(at=(1, 2, 3)), r"\.at: expected Point, or 2 numbers"),
        (OwnTree(at=Failing()), r"\.at\.y: reading it failed: .*'absent'"),
        (OwnTree(parent="root"), r"\.parent: expected Tree, got str"),
        (7, ": expected Tree, got int"),
    ],
)
def test_a_fault_is_named_by_its_path(child, message):
    with pytest.raises(gpu.ArgumentError, match=r"^tree\.children\[3\]\.children\[0\]" + message):
        structs.pack(deep(child), CUDA, item_type=Tree)


def test_a_struct_met_through_a_pointer_first_is_pointed_to_in_its_list(target):
    @gpu.struct
    class Link:
        at: Point
        mark: Point | None = None
        next: Link | None = None
        others: list[Link] | None = None

    inner = Link(at=Point(x=1, y=2))
    inner.next = Link(at=Point(x=0, y=0), others=[inner])
    got = HostBlock(Link(at=Point(x=0, y=0), next=inner, mark=inner.at), target).download()
    assert got.next.next.others == [got.next] and got.mark is got.next.at
