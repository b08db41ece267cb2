"""Classes, enums and dtypes from a source's own types, on each compiler."""

import ctypes
import dataclasses
from enum import IntEnum
from typing import Annotated

import numpy as np
import pytest
from numpy.typing import NDArray

from saferes import gpu, structs
from saferes.errors import ArgumentError, LayoutError
from saferes.source.layouts import difference
from saferes.source.program_types import ProgramTypes
from saferes.structs.ctype import Array, Enumeration, Member, Scalar, Struct
from saferes.structs.kinds import Measure, Number, parts_of, spec_of
from saferes.structs.python_classes import ClassCache
from saferes.structs.python_source import PythonModule
from saferes.structs.rules import rules_of
from tests.source.conftest import Compiler
from tests.source.headers import C_STRUCTS, C_TYPES, CPP_STRUCTS, CPP_TYPES, with_kernels


class Types:
    """What a `Program` offers, for a build without a session."""

    def __init__(self, build, target):
        self.build, self.target, self._types = build, target, ProgramTypes()

    def struct(self, name, lengths=None, tags=None):
        return self._types.struct(self.build, name, lengths, tags)

    def dtype(self, name):
        return self._types.dtype(self.build, name)

    def enum(self, name):
        return self._types.enum(self.build, name)

    def layout(self, name):
        layout = structs.layout_of(self.struct(name), self.target)
        return layout.size, layout.alignment, {m.name: m.offset for m in layout.members}

    def check(self, kernel, cls):
        parameter = self.build.signature(kernel).parameters[0]
        self.build.require_layout(kernel, parameter, structs.layout_of(cls, self.target))


@pytest.fixture(scope="module")
def every(compiler):
    languages = ["opencl"] if compiler.device else ["opencl", "cuda"]
    text = with_kernels(C_TYPES, C_STRUCTS)
    return [Types(compiler(text, language), compiler.target) for language in languages]


@pytest.fixture(scope="module")
def plain(translated):
    """For what is the same whichever compiler gave the layout."""
    return Types(translated(C_TYPES, "cuda"), translated.target)


@pytest.fixture(scope="module", params=["nvrtc", "nvcc"])
def cpp(request, cuda_build):
    build = cuda_build(with_kernels(CPP_TYPES, CPP_STRUCTS), request.param)
    return Types(build, Compiler().target)


def hints(cls):
    return {each.name: each.type for each in dataclasses.fields(cls)}


def measures(cls):
    return {name: each.measure for name, each in spec_of(cls).fields.items() if each.measure}


LAYOUTS = {
    "Body": (56, 8, {"tag": 0, "mass": 8, "pair": 16, "corners": 28}),
    "Modes": (16, 4, {"finish": 0, "wide": 4, "tiny": 8, "mode": 12}),
    "Bits": (4, 4, {"f": 0, "u": 0, "b": 0}),
    "Point": (8, 4, {"x": 0, "y": 4, "v": 0}),
    "Nested": (
        32,
        8,
        {"kind": 0, "inner": 4, "d": 16, "i": 16, "lo": 16, "hi": 18, "last": 24, "bits": 28},
    ),
    "Tight": (11, 1, {"c": 0, "d": 1, "s": 9}),
    "Line": (64, 64, {"a": 0}),
    "Spaced": (192, 64, {"c": 0, "i": 16, "line": 64, "tight": 128}),
    "ByTwo": (10, 2, {"c": 0, "d": 2}),
    "struct node": (24, 8, {"key": 0, "next": 8, "owner": 16}),
    "Owner": (40, 8, {"first": 0, "slots": 24}),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(every, name):
    for types in every:
        assert types.layout(name) == LAYOUTS[name]


def test_a_3_vector_is_padded_as_its_source_has_it(every):
    for types in every:
        offsets = {"opencl": [0, 16, 32, 64, 72], "cuda": [0, 4, 16, 48, 56]}[types.build.language]
        assert list(types.layout("Vectors")[2].values()) == offsets
        many = structs.layout_of(types.struct("Vectors"), types.target).members[-1]
        assert many.type.target.size == {"opencl": 16, "cuda": 12}[types.build.language]


@pytest.mark.parametrize("name", C_STRUCTS)
def test_a_kernel_takes_its_own_class_and_no_other(every, name):
    for types in every:
        kernel, cls = f"take{C_STRUCTS.index(name)}", types.struct(name)
        has_pointers = structs.ctype.contains_pointers(structs.layout_of(cls, types.target))
        if has_pointers and not types.target.real_pointers:
            with pytest.raises(LayoutError, match="no shared virtual memory"):
                types.check(kernel, cls)
            continue
        types.check(kernel, cls)
        with pytest.raises(LayoutError):
            types.check(kernel, types.struct("Line" if name == "Body" else "Body"))


def test_enums(every):
    for types in every:
        constants = {
            name: {each.name: each.value for each in types.enum(name)}
            for name in ("Finish", "Wide", "enum Tiny")
        }
        assert constants == {
            "Finish": {"MATTE": 0, "METAL": 5, "GLASS": 6},
            "Wide": {"TOP": 2**31, "ALL": 2**32 - 1},
            "enum Tiny": {"ONE": 1, "MINUS": -1},
        }
        assert issubclass(types.enum("Finish"), IntEnum)
        assert types.struct("Modes")().finish is types.enum("Finish").MATTE
        assert [types.dtype("Modes")[i] for i in range(3)] == ["i4", "u4", "i1"]


def test_dtypes(every):
    for types in every:
        assert types.dtype("real") == np.float32
        assert types.dtype("float4") == np.dtype("4f4")
        assert types.dtype("Tight") == np.dtype([("c", "i1"), ("d", "f8"), ("s", "i2")])
        assert types.dtype("Body")["pair"] == np.dtype(("i2", (3, 2)))
        assert types.dtype("Nested") == gpu.dtype(types.struct("Nested"), backend="cuda")
        with pytest.raises(LayoutError, match=r"Node\.next holds a pointer.*program\.struct"):
            types.dtype("Node")


def test_names_that_are_no_types(every):
    for types in every:
        for name in ("Bodi", "struct Bodi", "take0", "METAL", "SLOTS"):
            with pytest.raises(ArgumentError, match=f"no type '{name}'"):
                types.struct(name)
        with pytest.raises(ArgumentError, match="Did you mean 'Body'"):
            types.struct("Bodi")
        with pytest.raises(LayoutError, match="Hidden is declared but never defined"):
            types.struct("Hidden")


@pytest.mark.parametrize("name", ["", "Body; int x", "Body // ", "Body\n#error", 3, None, ["Body"]])
def test_a_name_is_never_taken_as_source(plain, name):
    with pytest.raises(ArgumentError, match="the name of a type is text"):
        plain.struct(name)


def test_the_wrong_method_names_the_right_one(plain):
    for ask, name, right in (
        (plain.struct, "Finish", "enum"),
        (plain.struct, "real", "dtype"),
        (plain.enum, "Body", "struct"),
    ):
        with pytest.raises(ArgumentError, match=rf"Use program\.{right}\('{name}'\)"):
            ask(name)
        assert getattr(plain, right)(name) is not None


def test_one_type_is_one_class(every):
    for types in every:
        assert types.struct("Node") is types.struct("Node") is types.struct("struct node")
        assert type(types.struct("Owner")().first) is types.struct("Node")
        assert type(types.struct("Body")().corners[1]) is types.struct("Vec3")
        counted = types.struct("Cloud", {"points": "count"})
        assert counted is types.struct("Cloud", {"Cloud.points": "count"})
        assert counted is not types.struct("Cloud")


def test_what_is_left_out_is_zero(plain):
    body, loose = plain.struct("Body")(), plain.struct("Loose")()
    assert (body.tag, body.mass, body.corners[1].z) == (0, 0, 0)
    assert body.pair.tolist() == [[0, 0]] * 3
    assert (loose.label, loose.any, loose.h) == (None, None, None)
    assert plain.struct("Owner")().slots == [None, None]


def test_annotations(plain):
    floats = "NDArray[np.float32] | gpu.Buffer[np.float32] | None"
    assert hints(plain.struct("Cloud")) == {
        "points": "Vec3 | None",
        "weights": floats,
        "count": "gpu.i32",
    }
    assert hints(plain.struct("Cloud", {"points": 3}))["points"] == (
        "list[Vec3] | Annotated[NDArray[np.void], Vec3] | "
        "Annotated[gpu.Buffer[np.void], Vec3] | None"
    )
    assert hints(plain.struct("Node", {"next": "key"}))["next"] == "list[Node] | None"
    assert hints(plain.struct("Ragged"))["rows"] == f"list[{floats}] | None"
    assert hints(plain.struct("Loose")) == {
        "name": "NDArray[np.int8] | str",
        "label": "str | bytes | NDArray[np.int8] | gpu.Buffer[np.int8] | None",
        "any": "gpu.void_ptr",
        "h": "gpu.void_ptr",
    }


def test_a_count_that_is_named_alone_is_filled_in(plain):
    cloud = plain.struct("Cloud", {"points": "count", "weights": "count"})
    assert cloud(points=[plain.struct("Vec3")()] * 3).count == 3
    assert cloud(weights=np.zeros(5, np.float32)).count == 5
    ragged = plain.struct("Ragged", {"rows": ("n", "sizes"), "sizes": "n"})
    value = ragged(rows=[np.zeros(2, np.float32), None])
    assert (value.n, value.sizes.tolist()) == (2, [2, 0])


def test_other_lengths_are_stated(plain):
    def stated(cls):
        rules_of(spec_of(cls), "cuda")
        return {name: f.counted_by for name, f in spec_of(cls).fields.items() if f.counted_by}

    csr = plain.struct("Csr", {"starts": "rows + 1", "columns": "nnz", "values": "nnz"})
    assert measures(csr) == {"nnz": Measure("columns", "length_of")}
    assert stated(csr) == {"starts": ("rows + 1",), "values": ("nnz",)}
    rows = plain.struct("Rows", {"quads": "n", "planes": "n"})
    assert (measures(rows), stated(rows)) == ({}, {"quads": ("n * 4",), "planes": ("n",)})
    assert stated(plain.struct("Ragged", {"rows": (2, "n")})) == {"rows": (2, "n")}


def test_tags(plain):
    tags = {"shape": ("kind", ["Ball", "Polygon"])}
    thing = plain.struct("Thing", {"corners": "n"}, tags)
    ball, polygon = plain.struct("Ball"), plain.struct("Polygon", {"corners": "n"})
    assert spec_of(thing).fields["shape"].kind.specs == (spec_of(ball), spec_of(polygon))
    assert [thing(shape=shape).kind for shape in (ball(), polygon(), None)] == [0, 1, -1]
    things = plain.struct("Things", {"shapes": "n"}, {"shapes": ("kinds", ["Vec3", "Ball"])})
    value = things(shapes=[ball(), None])
    assert (value.n, value.kinds.tolist()) == (2, [1, -1])


@pytest.mark.parametrize(
    ("lengths", "tags", "message"),
    [
        ({"shap": "kind"}, None, r"'shap', which is no pointer in Thing.*Thing\.shape"),
        ({"shape": "size"}, None, "'size' is neither a count nor an integer field"),
        (["shape"], None, "lengths= takes a dict"),
        (None, ["shape"], "tags= takes a dict"),
        (None, {"shape": ["Ball", "Vec3"]}, "needs the field that tells"),
        (None, {"shape": ("kind", ["Ball"])}, "two structs or more"),
        (None, {"kind": ("kind", ["Ball", "Vec3"])}, "tags= names 'kind', which is no pointer"),
        (None, {"shape": ("sort", ["Ball", "Vec3"])}, "'sort' cannot hold its tag.*has kind"),
        (None, {"shape": ("kind", ["Ball", "Cube"])}, "no type 'Cube'"),
        (None, {"shape": ("kind", ["Ball", "real"])}, "needs different structs"),
        (None, {"shape": ("kind", ["Node", "node"])}, "needs different structs"),
        ({"shape": 2}, {"shape": ("kind", ["Ball", "Vec3"])}, r"Thing\.shape has a tag"),
    ],
)
def test_bad_lengths_and_tags(plain, lengths, tags, message):
    with pytest.raises((ArgumentError, LayoutError), match=message):
        plain.struct("Thing", lengths, tags)


def test_names_that_python_has_a_use_for(every):
    for types in every:
        words = types.struct("Words")
        kept = ["None_", "self", "gpu", "np", "list", "bytes", "_secret"]
        assert list(hints(words)) == ["lambda_", "in__", "in_", *kept]
        assert words(self=1, gpu=2).gpu == 2
        hiding = types.struct("Hiding", {"str": "NDArray"})
        assert hiding(str=[hiding().at] * 2).NDArray == 2
        assert list(types.enum("Odd").__members__) == ["name_", "value_", "_x__", "from_", "real_"]


@pytest.mark.parametrize("name", ['a"; raise SystemExit #', "a\nb", "$", "", "1", "ﬁ", "__", "é"])
def test_a_name_in_the_source_stays_text(name):
    held = Scalar(np.dtype("i4"), 1, 4, enum=Enumeration(name, ((name, 0), ("fi", 1))))
    members = [Member(name, 0, held), Member("fi", 4, Array(held, 1, 4))]
    module = PythonModule([struct := Struct(name, 8, members, 4)], {}, {}, {})
    cls = ClassCache().run(module)[module.name_of(struct)]
    first, second = dataclasses.astuple(cls())
    assert (first, len(type(first)), second.tolist()) == (0, 2, [0])


def test_a_class_has_the_typedef_or_else_the_tag_for_its_name(compiler):
    text = """
    typedef const struct { struct { int n; } part; } whole;
    typedef struct s { int n; } *P, T; typedef T Other;
    typedef struct later_s Later; struct later_s { int n; }; struct bare { struct later_s l; };
    typedef enum kind_e { A } Kind;
    """
    types = Types(compiler(text, "opencl" if compiler.device else "cuda"), compiler.target)
    classes = types.struct("whole"), type(types.struct("whole")().part), types.struct("bare")
    assert [cls.__name__ for cls in classes] == ["whole", "whole_part", "bare"]
    assert {types.struct(name).__name__ for name in ("s", "T", "Other")} == {"T"}
    assert type(types.struct("bare")().l) is types.struct("Later")
    assert types.enum("kind_e").__name__ == "Kind"
    declared = [types.struct("later_s")]
    compiler("__kernel void k(__global Later *p) {}", declared=declared).signature("k")


def test_types_of_an_included_header(compiler, tmp_path):
    (tmp_path / "inner.h").write_text("typedef struct { char c; WIDE w; } Inner;")
    build = compiler('#include "inner.h"', include_dirs=(str(tmp_path),), options=("-DWIDE=long",))
    assert build.type_names() == ["Inner"]
    assert Types(build, compiler.target).layout("Inner") == (16, 8, {"c": 0, "w": 8})


def test_types_that_saferes_declared(compiler):
    @gpu.struct
    class Link:
        weight: gpu.f16
        next: "Link | None"

    types = Types(
        compiler("__kernel void k(__global Link *p) {}", declared=[Link]), compiler.target
    )
    types.check("k", types.struct("Link"))
    assert types.layout("Link") == (16, 8, {"weight": 0, "next": 8})
    assert hints(types.struct("Link")) == {"weight": "gpu.f16", "next": "Link | None"}


def test_names_that_the_translation_changes(translated):
    build = translated("struct class { int new; enum { this } delete; };")
    cls = Types(build, translated.target).struct("class")
    assert (cls.__name__, list(hints(cls)), cls().delete.name) == (
        "class_",
        ["new", "delete"],
        "this",
    )


def test_what_opencl_c_cannot_be_read_for_is_refused(opencl):
    text = "typedef float v3 __attribute__((ext_vector_type(3))); typedef struct { v3 v; } Own;"
    with pytest.raises(LayoutError, match=r'Own\.v has a type that saferes cannot lay out.*"V16"'):
        Types(opencl(text), opencl.target).struct("Own")


def test_cpp_layouts(cpp):
    offsets = {"Base_id": 0, "w": 8, "c": 16, "Other_id": 18, "d": 20, "id": 24}
    assert cpp.layout("Derived") == (32, 8, offsets)
    assert cpp.layout("Box<double, 2>") == (24, 8, {"v": 0, "next": 16})
    assert cpp.layout("Uses") == (40, 8, {"p": 0, "q": 8, "r": 16, "side": 32})
    assert cpp.layout("Shy") == (48, 16, {"secret": 0, "in_": 16, "p": 32, "open": 40})
    assert cpp.layout("stat") == (4, 4, {"size": 0})
    assert cpp.struct("Box3") is cpp.struct("Box<float,3>")
    assert cpp.dtype("geo::fine::Vec")["x"] == np.float64


def test_cpp_enums_and_short_floats(cpp):
    assert cpp.enum("geo::fine::Side").far == 200
    assert (cpp.enum("Big").all, cpp.enum("Signed").low) == (2**64 - 1, -5)
    assert cpp.dtype("Enums") == np.dtype([("big", "u8"), ("low", "i8")])
    halves = cpp.struct("Halves", {"p": "n"})
    assert (hints(halves)["h"], hints(halves)["b"]) == ("gpu.f16", "gpu.bf16")
    assert (halves().h2.dtype, halves().b2.dtype, halves().b2.shape) == ("f2", gpu.bf16, (2,))
    assert spec_of(halves).fields["p"].counted_by == ("n * 2",)


@pytest.mark.parametrize("name", CPP_STRUCTS)
def test_a_cpp_kernel_takes_its_own_class_and_no_other(cpp, name):
    kernel = f"take{CPP_STRUCTS.index(name)}"
    cpp.check(kernel, cpp.struct(name))
    with pytest.raises(LayoutError):
        cpp.check(kernel, cpp.struct("Base"))


FLAWED = """
struct Flags { int n; unsigned on : 1; };
struct Gap { char a; int : 3; };
struct Deep { int n; struct { Flags flags[2]; } inner; };
struct Calls { int (*visit)(int); };
struct Shape { virtual __device__ float area(); };
struct Square : Shape { float side; };
struct Plain { int n; };
struct Diamond : virtual Plain {};
struct Refers { int &to; };
struct Either { union { float *data; long bits; }; };
struct Nothing {};
struct Points { Flags *flags; int n; };
"""


@pytest.fixture(scope="module")
def flawed(translated):
    return Types(translated(FLAWED, "cuda"), translated.target)


@pytest.mark.parametrize(
    "reason",
    [
        "Flags.on is a bit-field",
        "Gap has a bit-field without a name",
        "Deep.inner.flags.on is a bit-field",
        "Calls.visit is a function pointer",
        "Shape has virtual functions",
        "Square has virtual functions",
        "Diamond has virtual functions or a virtual base",
        "Refers.to is a reference",
        "Either.data puts a pointer in a union",
        "Nothing has no fields",
    ],
)
def test_what_no_class_can_stand_for(flawed, reason):
    for ask in (flawed.struct, flawed.dtype):
        with pytest.raises(LayoutError, match=reason):
            ask(reason.split()[0].partition(".")[0])


def test_a_pointer_to_such_a_type_is_untyped(flawed):
    assert hints(flawed.struct("Points"))["flags"] == "gpu.void_ptr"
    with pytest.raises(LayoutError, match=r"Points\.flags cannot have a length.*Flags\.on is a"):
        flawed.struct("Points", {"flags": "n"})


def test_several_sources(cuda_build):
    first = "struct A; struct B { int b; }; __global__ void k(A *a) {}"
    build = cuda_build([first, "struct A { double a; }; struct B { float b; };"])
    assert build.declared_types(["A"])["A"].size == 8
    with pytest.raises(ArgumentError, match="'B' is ambiguous"):
        build.declared_types(["B"])


def test_the_type_of_a_global(cuda_build, cuda_compiler):
    class Params(ctypes.Structure):
        _fields_ = (("n", ctypes.c_int), ("data", ctypes.POINTER(ctypes.c_float)))

    build = cuda_build(
        "struct P { int n; float *data; }; __constant__ P params; __device__ P many[3];"
        "namespace in { __constant__ double gain; } static __constant__ short own;"
        "__global__ void k(int *p) { *p = own; }",
        cuda_compiler,
    )
    given = structs.layout_of(Params, Compiler().target)
    assert difference(build.variable_type("params"), given) is None
    assert difference(build.variable_type("many"), given) is None
    assert build.variable_type("many").count == 3
    assert "Params.n is int32" in difference(build.variable_type("gain"), given)
    assert build.variable_type("own").dtype == np.int16
    assert build.variable_type("missing") is None


def test_arrays_of_enums_keep_their_enum(cuda):
    text = "enum E : short { A, B }; struct S { E grid[2][3]; E *many; E **rows; E *each[2]; };"
    types = Types(cuda(text), Compiler().target)
    for field in spec_of(types.struct("S")).fields.values():
        items = {part for part in parts_of(field.kind) if isinstance(part, Number)}
        assert items == {Number(np.dtype("i2"), enum=types.enum("E"), takes_any=True)}


@pytest.mark.parametrize("array", [NDArray[np.float32], gpu.Buffer[np.bool_], np.ndarray])
def test_an_array_of_enums_must_hold_integers(array):
    hint = Annotated[array, IntEnum("E", ["A"])]
    with pytest.raises(LayoutError, match=r"must hold integers|say what the array holds"):
        gpu.struct(type("S", (), {"__annotations__": {"items": hint}}))


@pytest.mark.parametrize(
    ("constants", "ball", "box"),
    [
        ("BALL, BOX", "Ball", "Box"),
        ("BALL, BOX", "struct ball_s", "box_s"),
        ("SHAPE_SPHERE, SHAPE_CUBE", "sphere_t", "cube_t"),
        ("kSphere, kCube", "Ball", "Box"),
        ("BALL_KIND, BOX_KIND", "Ball", "Box"),
    ],
)
def test_tags_must_be_in_the_order_of_the_enum(opencl, constants, ball, box):
    text = f"""
    typedef struct ball_s {{ float r; }} Ball, sphere_t;
    typedef struct box_s {{ int w; }} Box, cube_t;
    typedef struct {{ enum {{ {constants} }} kind; __global void *shape; }} Thing;
    """
    types = Types(opencl(text), opencl.target)
    types.struct("Thing", tags={"shape": ("kind", [ball, box])})
    with pytest.raises(ArgumentError, match=f"so {box} would get 0"):
        types.struct("Thing", tags={"shape": ("kind", [box, ball])})


def test_a_struct_that_is_named_like_a_built_in_type(cuda):
    text = """namespace fx {
        struct float2 { int x, y; }; struct int2 { float x, y; }; struct uint2 { long x; };
        template <class T> struct complex { T im, re; };
    }
    struct S { fx::float2 a; fx::int2 b; fx::uint2 c; fx::complex<float> d; float2 e; };"""
    dtype = Types(cuda(text), Compiler().target).dtype("S")
    assert [dtype[name].descr for name in "abcd"] == [
        [("x", "<i4"), ("y", "<i4")],
        [("x", "<f4"), ("y", "<f4")],
        [("x", "<i8")],
        [("im", "<f4"), ("re", "<f4")],
    ]
    assert dtype["e"] == np.dtype("2f4")


def test_types_of_one_name_in_two_namespaces(cuda):
    text = """
    namespace a { struct P { int x; }; enum class K { A, B }; }
    namespace b { struct P { float x; }; enum class K { B, A }; }
    struct Both { a::P p; b::P q; a::K k; b::K l; };
    """
    types = Types(cuda(text), Compiler().target)
    first, both = types.struct("b::P"), types.struct("Both")()
    assert (type(both.p), type(both.q)) == (types.struct("a::P"), first)
    assert (type(both.k), type(both.l)) == (types.enum("a::K"), types.enum("b::K"))
