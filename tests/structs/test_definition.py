import dataclasses
import gc
import weakref
from typing import Annotated, NewType, Optional

import numpy as np
import pytest
from numpy.typing import NDArray

from saferes import structs
from saferes.errors import ArgumentError, LayoutError
from saferes.structs import inline, length_of, limits, row_lengths_of, struct
from saferes.structs.scalars import double4, f32, f64, float3, float4, i8, i32, u8
from tests.structs.support import CUDA, OPENCL, HostBlock, assert_same_graph

Floats = NDArray[np.float32]


def define(name="S", defaults=None, **annotations):
    return struct(type(name, (), {"__annotations__": annotations, **(defaults or {})}))


def offsets(cls, target):
    layout = structs.layout_of(cls, target)
    return [member.offset for member in layout.members], layout.size


@struct
class Grid:
    n: i32 = length_of("cells")
    cells: Floats | None
    finer: "Grid | None" = None


def test_a_struct_is_a_keyword_only_dataclass_compared_by_identity():
    a, b = Grid(cells=None), Grid(cells=None)
    assert a != b and len({a, b, a}) == 2
    assert dataclasses.replace(a, finer=b).finer is b
    with pytest.raises(TypeError):
        Grid(None)
    with pytest.raises(TypeError, match="'n'"):
        Grid(cells=None, n=3)


def test_a_length_follows_its_field():
    grid = Grid(cells=None)
    assert grid.n == 0
    grid.cells = np.zeros((2, 3), np.float32)
    assert grid.n == 6
    with pytest.raises(AttributeError, match="follows 'cells'"):
        grid.n = 2


def test_an_inline_array_starts_blank():
    cls = define(defaults={"m": inline(2, 2), "k": inline(3)}, m=Floats, k=list[Grid | None])
    np.testing.assert_array_equal(cls().m, np.zeros((2, 2), np.float32), strict=True)
    assert cls().k == [None] * 3


def test_the_repr_of_a_long_chain_is_short():
    grid = None
    for _ in range(5000):
        grid = Grid(cells=None, finer=grid)
    assert repr(grid) == "Grid(n=0, cells=None, finer=Grid(n=0, cells=None, finer=Grid(...)))"


@pytest.mark.parametrize(
    ("second", "on_opencl", "on_cuda"),
    [
        (bool, ([0, 1, 2], 3), ([0, 1, 2], 3)),
        (f64, ([0, 8, 16], 24), ([0, 8, 16], 24)),
        (float3, ([0, 16, 32], 48), ([0, 4, 16], 20)),
        (float4, ([0, 16, 32], 48), ([0, 16, 32], 48)),
        (double4, ([0, 32, 64], 96), ([0, 16, 48], 64)),
        (np.complex64, ([0, 8, 16], 24), ([0, 8, 16], 24)),
    ],
)
def test_padding(second, on_opencl, on_cuda):
    cls = define(a=i8, b=second, c=i8)
    assert (offsets(cls, OPENCL), offsets(cls, CUDA)) == (on_opencl, on_cuda)
    for backend, (expected, size) in {"opencl": on_opencl, "cuda": on_cuda}.items():
        dtype = structs.dtype(cls, backend=backend)
        assert ([dtype.fields[name][1] for name in "abc"], dtype.itemsize) == (expected, size)


def test_a_struct_with_a_pointer_has_no_dtype():
    with pytest.raises(LayoutError, match=r"Grid\.cells holds a pointer"):
        structs.dtype(Grid, backend="cuda")


def test_our_names_as_dtypes():
    assert np.dtype(f32) == np.float32
    assert structs.as_dtype(float4) == np.dtype((np.float32, (4,)))
    assert structs.as_dtype(float3, "opencl").itemsize == 16
    assert structs.as_dtype(define(a=i32)) == np.dtype([("a", np.int32)])
    assert structs.as_dtype("f4") is None
    with pytest.raises(LayoutError, match="another on OpenCL"):
        structs.as_dtype(float3)


def test_a_structured_dtype_keeps_its_offsets():
    layout = structs.struct_of_dtype(np.dtype([("a", "i1"), ("b", "f8", (2, 3)), ("c", "S3")]))
    assert [(m.offset, m.type.size) for m in layout.members] == [(0, 1), (1, 48), (49, 3)]
    assert (layout.members[1].type.count, layout.members[1].type.item.count) == (2, 3)
    with pytest.raises(LayoutError, match=r"dtype\.b holds Python objects"):
        structs.struct_of_dtype(np.dtype([("a", "i1"), ("b", object)]))


@pytest.mark.parametrize(
    "spelling",
    [
        Optional[Floats],  # noqa: UP045
        "Optional['Floats']",
        "'Floats | None'",
        Annotated[Floats | None, "note"],
        np.ndarray[tuple[int], np.dtype[np.float32]] | None,
        NDArray[NewType("Metres", np.float32)] | None,
    ],
)
def test_other_spellings_of_a_type(spelling):
    assert "float *a;" in structs.declare(define(a=spelling), backend="cuda")


def local_pair():
    Weight = f32

    @struct
    class Edge:
        weight: "Weight"
        to: "Vertex | None"

    @struct
    class Vertex:
        edges: "list[Edge]"

    return Edge, Vertex


def test_each_call_of_a_function_has_its_own_mutually_recursive_types():
    for edge, vertex in [local_pair(), local_pair()]:
        root = vertex(edges=[])
        root.edges.append(edge(weight=0.5, to=root))
        assert_same_graph(HostBlock(root).download(), root)


def test_types_defined_in_a_loop_refer_to_their_own_round():
    rounds = []
    for _ in range(3):

        @struct
        class Early:
            late: "Late | None"

        @struct
        class Late:
            early: "Early | None"

        rounds.append((Early, Late))
    for early, late in rounds:
        root = early(late=late(early=early(late=None)))
        assert_same_graph(HostBlock(root).download(), root)


def test_a_type_of_an_enclosing_function():
    inner_type = define("Inner", a=i32)

    def make():
        @struct
        class Outer:
            inner: "inner_type"

        return Outer

    assert structs.layout_of(make(), CUDA).size == 4


def test_a_local_class_is_collected_and_pins_no_other_local():
    def make():
        unrelated = np.zeros(1)
        Item = f32

        @struct
        class Local:
            a: "Item"
            next: "Local | None" = None

        return Local, weakref.ref(unrelated)

    cls, unrelated = make()
    assert unrelated() is None
    HostBlock(cls(a=1.0)).download()
    assert structs.layout_of(cls, CUDA) is structs.layout_of(cls, CUDA)
    cls = weakref.ref(cls)
    gc.collect()
    assert cls() is None


def test_a_subclass_adds_fields_after_its_base():
    @struct
    class Labelled(Grid):
        label: str

    value = Labelled(cells=np.ones(2, np.float32), label="x", finer=Grid(cells=None))
    assert_same_graph(HostBlock(value).download(), value)
    with pytest.raises(ArgumentError, match=r"grid\.finer: expected Grid, got Labelled"):
        HostBlock(Grid(cells=None, finer=value))


@pytest.mark.parametrize(
    ("annotation", "default", "message"),
    [
        (int, None, "no width. Use gpu.i32"),
        (float, None, "no width. Use gpu.f32"),
        (list[int], None, "no width"),
        (dict[str, i32], None, "has no C type"),
        (np.floating, None, "has no C type"),
        (np.longdouble, None, "has no C type on every device"),
        (np.ndarray, None, "say what the array holds"),
        (NDArray, None, "say what the array holds"),
        (i32 | None, None, "cannot be None"),
        (i32 | f32, None, "one type"),
        ("1 +", None, "cannot read the annotation"),
        (i32, lambda: length_of("missing"), "names no field"),
        (i32, lambda: length_of("a"), "is not one"),
        (f32, lambda: length_of("cells"), "integer type"),
        (NDArray[np.int32], lambda: row_lengths_of("cells"), "list of arrays"),
        (i32, lambda: inline(3), "goes with NDArray"),
        (Floats | None, lambda: inline(3), "cannot be None"),
    ],
)
def test_a_bad_field_is_named(annotation, default, message):
    with pytest.raises(LayoutError, match=rf"S\.a: .*{message}"):
        define(defaults=default and {"a": default()}, a=annotation, cells=Floats)


@pytest.mark.parametrize(
    "name",
    ["int", "kernel", "local", "half", "this", "new", "float4", "größe", "a b", "a; }", "NULL"],
)
def test_a_name_that_either_dialect_refuses(name):
    with pytest.raises(LayoutError, match="Choose another"):
        define(**{name: i32})
    with pytest.raises(LayoutError, match="Choose another"):
        define(name, a=i32)


def test_an_undefined_name_is_reported_at_first_use():
    cls = define(a="Missing | None")
    with pytest.raises(LayoutError, match=r"S\.a: .*'Missing'"):
        structs.layout_of(cls, CUDA)


def test_a_struct_that_embeds_itself():
    with pytest.raises(LayoutError, match=r"S\.a: S embeds itself.*`S \| None`"):
        define(a="S")

    @struct
    class Hen:
        egg: "Egg"

    with pytest.raises(LayoutError, match=r"Egg\.hen\.egg: Egg embeds itself"):

        @struct
        class Egg:
            hen: Hen


def test_a_struct_without_fields():
    with pytest.raises(LayoutError, match="no fields"):
        define()


def test_two_structs_of_one_name():
    with pytest.raises(LayoutError, match="Two different structs are named S"):
        structs.declare(define(a=i32), define(a=f32), backend="cuda")


def test_the_limit_on_size():
    most = limits.MAX_STRUCT_BYTES
    assert offsets(define(defaults={"a": inline(most)}, a=NDArray[u8]), CUDA) == ([0], most)
    with pytest.raises(LayoutError, match="the limit for one struct"):
        offsets(define(defaults={"a": inline(most)}, a=NDArray[u8], b=u8), CUDA)
    with pytest.raises(LayoutError, match="the limit for one struct"):
        inline(10**9, 10**9)


def test_the_limit_on_fields():
    with pytest.raises(LayoutError, match="the limit is 4,096"):
        define(**{f"m{i}": u8 for i in range(100_000)})


def test_the_limit_on_nesting():
    cls = u8
    for depth in range(limits.MAX_NESTING):
        cls = define(f"S{depth}", a=cls)
    assert offsets(cls, CUDA) == ([0], 1)
    with pytest.raises(LayoutError, match="too deeply"):
        offsets(define(a=cls), CUDA)
    hint = Floats
    for _ in range(5000):
        hint = list[hint]
    with pytest.raises(LayoutError, match="too deeply"):
        define(a=hint)


def test_pointers_may_chain_any_number_of_types():
    cls = define("S0", a=u8)
    for depth in range(1, 1200):
        cls = define(f"S{depth}", a=cls | None)
    assert structs.declare(cls, backend="cuda").count("typedef") == 1200
