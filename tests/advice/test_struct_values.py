"""Advice about what a struct's fields are given, and about structs on the device."""

import array
import collections
import ctypes
import dataclasses
import enum

import numpy as np
import pytest
from numpy.typing import NDArray

from saferes import gpu
from tests.advice.support import advised, held, struct_of
from tests.structs.support import HostBlock

Ball = struct_of("Ball", radius=gpu.f32)
Grid = struct_of("Grid", n=(gpu.i8, gpu.length_of("cells")), cells=NDArray[np.float32])
Finish = enum.IntEnum("Finish", "MATTE METAL")
FLOATS = NDArray[np.float32]
BALLS = np.array([(2,)], gpu.dtype(Ball, backend="cuda"))
STRUCTS = [Ball, Grid]
SOURCE = """
__kernel void grow(__global Grid *grids, int index) { SR_PTR(grids[index].cells)[0] += 1; }
__kernel void swell(__global Ball *ball) { ball->radius += 1; }
__kernel void by_value(Ball ball) {}"""


def stored(hint, value):
    return HostBlock(struct_of(x=hint)(x=value)).download().x


@pytest.mark.parametrize(
    ("value", "advice", "cure"),
    [
        (np.float64([1, 2]), ".astype(np.float32)", lambda v: v.astype(np.float32)),
        (
            array.array("d", [1, 2]),
            "np.array(value, np.float32)",
            lambda v: np.array(v, np.float32),
        ),
        (
            np.float32([1, 2]).tobytes(),
            "np.frombuffer(value, np.float32)",
            lambda v: np.frombuffer(v, np.float32),
        ),
        (np.complex64([1 + 2j]), "use view(np.float32)", lambda v: v.view(np.float32)),
        (np.array([(1,), (2,)], [("a", "f4")]), "as in array['a']", lambda v: v["a"]),
        (
            np.ma.array(np.float32([1, 9]), mask=[0, 1]),
            "array.filled(value)",
            lambda v: v.filled(2),
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_another_kind_of_array(value, advice, cure):
    with advised(advice):
        stored(FLOATS, value)
    assert stored(FLOATS, cure(value)).tolist() == [1, 2]


def test_a_value_for_another_annotation():
    for wrong, value, advice, right, check in (
        (FLOATS, [[1], [2, 3]], "use list[NDArray[...]]", list[FLOATS], lambda x: x[1][1] == 3),
        (FLOATS, None, "annotated `| None` may be None", FLOATS | None, lambda x: x is None),
        (
            list[Ball],
            BALLS,
            "annotate the field NDArray[Ball]",
            NDArray[Ball],
            lambda x: x == BALLS,
        ),
        (
            NDArray[Ball],
            [Ball(radius=2)],
            "annotate the field list[...]",
            list[Ball],
            lambda x: x[0].radius == 2,
        ),
    ):
        with advised(advice):
            stored(wrong, value)
        assert check(stored(right, value))
    with advised("Use a bytes field"):
        stored(str, "a\0b")
    assert stored(bytes, b"a\0b") == b"a\0b"


def test_structured_arrays():
    with advised("Make the array with gpu.dtype()"):
        stored(NDArray[Ball], np.zeros(1, [("radius", "f8")]))
    assert stored(NDArray[Ball], BALLS) == BALLS
    with advised("Give a list of Ball objects"):  # An inline array cannot be an NDArray[Ball].
        stored((list[Ball], gpu.inline(1)), BALLS)
    assert stored((list[Ball], gpu.inline(1)), [Ball(radius=2)])[0].radius == 2


def test_enums_and_lengths():
    with advised("It has MATTE, METAL. Give one of those, or a plain int"):
        stored(Finish, "GLASS")
    assert stored(Finish, "METAL") is stored(Finish, 2) is Finish.METAL
    grid = Grid(cells=[1])
    with advised("follows 'cells'. Assign that instead", error=AttributeError):
        grid.n = 200
    grid.cells = [1] * 200
    with advised("Use a wider integer"):
        HostBlock(grid)
    wider = struct_of(n=(gpu.i32, gpu.length_of("cells")), cells=FLOATS)
    assert HostBlock(wider(cells=grid.cells)).download().n == 200


def test_ones_own_objects():
    Disc = struct_of("Disc", radius=gpu.f32)
    shapes = struct_of(x=Ball | Disc, kind=(gpu.i32, gpu.tag_of("x")))
    with advised("Give its class the name of one, or use that struct class"):
        HostBlock(shapes(x=collections.namedtuple("Round", "radius")(1)))
    for cls in collections.namedtuple("Disc", "radius"), Disc:
        assert HostBlock(shapes(x=cls(radius=1))).download().kind == 1


def test_dtypes_of_structs(s):
    with advised("drop dtype="):
        s.upload(Ball(radius=1), np.float32)
    assert s.upload(Ball(radius=1)).download().radius == 1
    other = s.zeros(1, [("radius", "f8")])
    with advised("Make the buffer with empty(n, Ball)"):
        other.upload([Ball(radius=1)])
    balls = s.empty(1, Ball)
    balls.upload([Ball(radius=1)])
    assert held(balls) == [(1,)]


def test_device_memory_for_a_field(s, device):
    def through(hint, value):
        return s.upload(struct_of(x=hint)(x=value)).download().x

    rows = s.upload(np.arange(8, dtype="f4").reshape(2, 4))
    for hint in NDArray[gpu.float4], (NDArray[gpu.float4], gpu.inline(2)):
        with advised("Download it, or if the field is a pointer, annotate it gpu.Buffer[...]"):
            through(hint, rows)
        assert through(hint, rows.download()).tolist() == held(rows)
    vectors = gpu.Buffer[gpu.float4]
    if not s.device.real_pointers:
        with advised("Give the field host data"):
            through(vectors, rows)
        assert through(vectors | NDArray[gpu.float4], rows.download()).tolist() == held(rows)
        return
    flat, data = rows.reshape(8), rows.download()
    for wrong, advice, cured in (
        (data, "such as upload() gives", s.upload(data)),
        (
            s.upload(data, "f8"),
            "upload(array, np.float32)",
            s.upload(data.astype("f8"), np.float32),
        ),
        (rows.view("c8"), "use view(np.float32)", rows.view("c8").view(np.float32)),
        (flat, "use reshape(-1, 4)", flat.reshape(-1, 4)),
        (s.upload(data[:, :3]), "pad the rows", s.upload(np.pad(data[:, :3], [(0, 0), (0, 1)]))),
        (rows[::-1], "Give view.copy()", rows[::-1].copy()),
        (flat[1:5].reshape(1, 4), "Slice it at whole elements", flat[4:].reshape(1, 4)),
    ):
        with advised(advice):
            through(vectors, wrong)
        assert through(vectors, cured) is cured
    with advised("such as upload() gives"):
        through(gpu.DeviceStruct[Ball], Ball(radius=1))
    assert through(gpu.DeviceStruct[Ball], s.upload(Ball(radius=1))).download().radius == 1
    with advised("Use that Buffer"):
        s.upload(struct_of(x=vectors)(x=rows)).buffer("x")


def test_paths(s):
    grids = s.upload([Grid(cells=[1, 2])])
    for path, advice in (
        (0, "Write one like 'finer.cells' or 'rows[3]'"),
        ("cells", "Choose an item first, as in [0]"),
        ("[0]", "Name one array or scalar in it, with .field or [index]"),
        ("[0].n", "Use download()"),
    ):
        with advised(advice):
            grids.buffer(path)
    with advised("use .download()"):
        list(grids)
    assert held(grids.buffer("[0].cells")) == [1, 2] and grids.download()[0].n == 2


def test_parts_of_a_list_and_structs_by_value(s, k):
    grids = s.upload([Grid(cells=[1]), Grid(cells=[5])])
    if not s.device.real_pointers:
        with advised("pass the whole list and an index"):
            grids[1]
    if s.backend == "opencl":
        for grid in Grid(cells=[1]), grids[0]:
            with advised("declare the parameter as one, and upload the struct"):
                k["by_value"](grid, threads=1)
    k["grow"](grids, 1, threads=1)
    assert [grid.cells[0] for grid in grids.download()] == [1, 6]


def test_what_a_mirror_pushes(s):
    node = struct_of("Node", name=str, next="Node | None")
    with advised("as in s.mirror(value, Node)"):
        s.mirror({"name": "a", "next": None})
    assert s.mirror({"name": "a", "next": None}, node).download().name == "a"
    root = node(name="root", next=None)
    mirror, new = s.mirror(root), node(name="new", next=None)
    with advised("is a list or text. Push the struct that holds it"):
        mirror.push(root.name)
    root.next = new
    with advised("push an object that is in the mirror and that leads to it"):
        mirror.push(new)
    mirror.push(root)
    new.name = "newer"
    with advised("as in push(*objects)"):
        mirror.push([root, new])
    mirror.push(*[root, new])
    assert mirror.download().next.name == "newer"


def test_an_array_that_grew(s):
    grid = Grid(cells=np.float32([1]))
    mirror = s.mirror(grid)
    grid.cells.resize(3, refcheck=False)
    with advised("Push the struct that holds it"):
        mirror.push(grid.cells)
    mirror.push(grid)
    assert mirror.download().cells.tolist() == [1, 0, 0]


def test_what_a_mirror_cannot_change(s, k):
    def swollen(frozen):
        ball = dataclasses.make_dataclass("Own", ["radius"], frozen=frozen)(1.0)
        mirror = s.mirror(ball, Ball)
        k["swell"](mirror, threads=1)
        return ball, mirror

    _, mirror = swollen(frozen=True)
    with advised("Use download(), or a mutable class"):
        mirror.pull()
    assert mirror.download().radius == 2
    ball, mirror = swollen(frozen=False)
    mirror.pull()
    assert ball.radius == 2


def test_an_inline_array_in_a_mirror(s):
    box = struct_of(corner=(FLOATS, gpu.inline(2)))(corner=np.float32([1, 2]))
    mirror = s.mirror(box)
    box.corner[0] = 5
    with advised("For an array of a fixed size, push its struct"):
        mirror.push(box.corner)
    mirror.push(box)
    assert mirror.download().corner.tolist() == [5, 2]


def test_a_property_that_a_mirror_cannot_set(s, k):
    mirror = s.mirror(type("Own", (), {"radius": property(lambda _: 1.0)})(), Ball)
    k["swell"](mirror, threads=1)
    with advised("cannot be set", "Use download()"):
        mirror.pull()
    assert mirror.download().radius == 2


@pytest.mark.device_has("real_pointers")
def test_a_mirror_that_points_to_itself(s):
    ring = struct_of("Ring", next="Ring | gpu.DeviceStruct[Ring] | None")(next=None)
    ring.next = mirror = s.mirror(ring)
    with advised("point to the host object instead"):
        mirror.push(ring)
    ring.next = ring
    mirror.push(ring)
    back = mirror.download()
    assert back.next is back


def test_a_path_to_a_struct_that_holds_a_length(s):
    class Head(ctypes.Structure):
        _fields_ = [("n", ctypes.c_int)]

    class Row(ctypes.Structure):
        _fields_ = [("head", Head), ("data", ctypes.POINTER(ctypes.c_int))]

    row = s.upload(Row(Head(2), (ctypes.c_int * 2)(5, 6)), lengths={"data": "head.n"})
    with advised("holds a length, which must keep to its array. Use download()"):
        row.buffer("head")
    assert row.download().head.n == 2
