"""Structs that the source declares, against those that Python has."""

import ctypes

import numpy as np
import pytest
from numpy.typing import NDArray

from saferes import gpu, structs
from saferes.errors import CompileError, LayoutError


@gpu.struct
class Body:
    tag: gpu.i8
    mass: gpu.f64
    at: gpu.float4
    turn: NDArray[np.float32] = gpu.inline(2, 3)


@gpu.struct
class Leaf:
    weight: gpu.f32
    data: NDArray[np.float32]


@gpu.struct
class Tree:
    key: gpu.i32
    leaf: Leaf | None
    children: "list[Tree | None]"


class Pair(ctypes.Structure):
    _fields_ = (("a", ctypes.c_int), ("b", ctypes.c_float))


PACKED = np.dtype([("c", "i1"), ("d", "f8")])
DECLARED = {
    "Same": "char tag; double mass; float4 at; float turn[2][3];",
    "Renamed": "char t; double m; float4 p; float r[SIX];",
    "Regrouped": "unsigned char t; double m; struct { float2 a, b; } p; float2 r[3]; "
    "} __attribute__((aligned(16))) Unused; typedef struct { Unused all;",
    "WrongKind": "char tag; long mass; float4 at; float turn[2][3];",
    "WrongWidth": "char tag; float mass; float4 at; float turn[2][3];",
    "Shorter": "char tag; double mass; float4 at; float turn[5];",
    "InPadding": "char tag; int extra; double mass; float4 at; float turn[2][3];",
    "Unaligned": "char tag; double mass; float at[4]; float turn[2][3];",
    "Swapped": "int b; float a;",
    "Either": "int a; union { float f; int i; };",
    "Aligned": "char c; double d;",
    "Tight": "char c; double d __attribute__((packed));",
    "Vectors": "float4 v; float3 w;",
    "Many": "struct { int a; float b; } pairs[100000];",
}
LINKED = """
typedef struct Node { int key; G struct Tip *leaf; G struct Node *G *children; } Node;
struct Tip { float weight; G const float *data; };
typedef struct Bad { int key; G struct BadTip *leaf; G struct Bad *G *children; } Bad;
struct BadTip { float weight; G double *data; };
typedef struct { int key; long leaf; long children; } Numbers;
typedef struct { int key; G void *leaf; G struct Unknown **G children; } Vague;
""".replace("**G", "*G *")


def source(language):
    text = "enum { SIX = 2 * 3 };\n" + LINKED
    text += "".join(f"typedef struct {{ {body} }} {name};\n" for name, body in DECLARED.items())
    kernel, space = ("__global__", "") if language == "cuda" else ("__kernel", "__global")
    names = [*DECLARED, "Node", "Bad", "Numbers", "Vague", "Tree"]
    text += "".join(f"{kernel} void take{name}(G {name} *p) {{}}\n" for name in names)
    return f"#define G {space}\n{text}"


def checker(build, target):
    def check(name, given):
        if isinstance(given, np.dtype):
            layout = structs.struct_of_dtype(given)
        else:
            layout = structs.layout_of(given, target)
        build.require_layout(f"take{name}", build.signature(f"take{name}").parameters[0], layout)

    check.target = target
    return check


@pytest.fixture(scope="module")
def checks(compiler):
    languages = ["opencl"] if compiler.device else ["opencl", "cuda"]
    builds = [compiler(source(language), language, [Tree]) for language in languages]
    return [checker(build, compiler.target) for build in builds]


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("Same", Body),
        ("Renamed", Body),
        ("Regrouped", Body),
        ("Tree", Tree),
        ("Either", Pair),
        ("Tight", PACKED),
        ("Aligned", np.dtype(PACKED.descr, align=True)),
        ("Vectors", np.dtype({"names": ["v", "w"], "formats": ["4f4", "3f4"], "itemsize": 32})),
        ("Many", np.dtype([("rows", np.dtype(Pair), (1000, 100))])),
    ],
)
def test_equal_layouts(checks, name, given):
    for check in checks:
        check(name, given)
        with pytest.raises(LayoutError):
            check(name, Leaf)


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("WrongKind", Body, r"Body\.mass is float64 at offset 8, .*mass is int64 at offset 8"),
        ("WrongWidth", Body, r"Body\.mass is float64 at offset 8, .*mass is float32 at offset 4"),
        ("Shorter", Body, r"nothing for Body\.turn\[1\]"),
        ("InPadding", Body, r"InPadding\.extra is int32 at offset 4"),
        ("Unaligned", Body, "takes 64 bytes, but 56"),
        ("Swapped", Pair, r"Pair\.a stands where the source has b"),
        ("Aligned", PACKED, r"\.d is float64 at offset 1, .*offset 8"),
        ("Numbers", Tree, r"Tree\.leaf is a pointer to Leaf .* is int64"),
    ],
)
def test_a_mismatch_names_the_field(checks, name, given, message):
    for check in checks:
        with pytest.raises(LayoutError, match=f"parameter 'p' of kernel 'take{name}'.*{message}"):
            check(name, given)


def test_pointers_are_followed(checks):
    for check in checks:
        if not check.target.real_pointers:
            with pytest.raises(LayoutError, match=r"Node\.leaf.*plain pointer.*SR_PTR"):
                check("Node", Tree)
            continue
        check("Node", Tree)
        check("Vague", Tree)
        with pytest.raises(LayoutError, match=r"Tree\.leaf\.data\[\] is float32 .* float64"):
            check("Bad", Tree)


def test_cpp_classes(cuda):
    build = cuda("""
        struct Empty {};
        struct Base : Empty { int a; };
        template <class T> class Derived : Base { T b; public: static const int n = 3; };
        namespace deep { struct Bits { int a : 3, more : 29; float b; }; }
        __global__ void takeGood(Derived<float> p) {}
        __global__ void takeBad(Derived<int> *p) {}
        __global__ void takeBits(deep::Bits *p) {}""")
    check = checker(build, cuda.func.target)
    check("Good", Pair)
    check("Bits", Pair)
    with pytest.raises(LayoutError, match=r"Derived<int>\.b is int32"):
        check("Bad", Pair)


@gpu.struct
class Ray:
    origin: gpu.float3
    length: gpu.f32


def test_a_declared_3_vector_is_explained_on_cuda(translated):
    kernel = "__kernel void takeRay(__global Ray *p) {}"
    build = translated("typedef struct { float3 origin; float length; } Ray;" + kernel)
    told = r"(?s)Ray\.length.*Ray\.origin is a 3-vector.* 16 bytes.* 12.*delete .*structs="
    with pytest.raises(LayoutError, match=told):
        checker(build, translated.target)("Ray", Ray)
    checker(translated(kernel, declared=[Ray]), translated.target)("Ray", Ray)


@pytest.mark.parametrize("own", ["typedef struct { int a; } Ray;", "struct Ray { int a; };"])
def test_a_struct_declared_twice_is_explained(compiler, own):
    with pytest.raises(CompileError, match=r"(?s)<source>:1: .*structs= declares Ray already"):
        compiler(own + "__kernel void k() {}", declared=[Ray])


def test_an_undeclared_struct_is_the_first_error(compiler):
    with pytest.raises(CompileError) as caught:
        compiler("__kernel void k(__global Ray *p) {}")
    assert "Ray" in str(caught.value).splitlines()[1]


@pytest.mark.parametrize(
    ("own", "bits", "other"),
    [
        (gpu.bf16, gpu.u16, gpu.f16),
        (gpu.f16, gpu.u16, gpu.bf16),
        (gpu.f8e4m3, gpu.u8, gpu.f8e5m2),
        (gpu.f8e5m2, gpu.u8, gpu.f8e4m3),
    ],
)
def test_opencl_c_reads_no_short_float_as_another(compiler, own, bits, other):
    def holding(hint):
        return gpu.struct(type("S", (), {"__annotations__": {"x": hint}}))

    def check(build, hint):
        layout = structs.layout_of(holding(hint), compiler.target)
        build.require_layout("k", build.signature("k").parameters[0], layout)

    for form in (lambda hint: hint, lambda hint: list[hint]):
        build = compiler("__kernel void k(__global S *s) {}", declared=[holding(form(own))])
        check(build, form(own))
        if form(own) is own:
            check(build, bits)
        with pytest.raises(gpu.LayoutError, match=r"S\.x"):
            check(build, form(other))
