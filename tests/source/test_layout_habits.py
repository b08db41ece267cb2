"""The layout check, for C's habits: open arrays, undefined structs, unions, enums and packing."""

from enum import IntEnum
from typing import Annotated

import numpy as np
import pytest
from numpy.typing import NDArray

from saferes import gpu
from saferes.errors import CompileError, LayoutError
from saferes.runtime.host.numbers import Misfit
from saferes.runtime.launch.fits import ParameterRules
from tests.source.headers import PORTABLE
from tests.source.test_layouts import checker


class Kind(IntEnum):
    A = 0


@gpu.union
class Word:
    f: gpu.f32 = 0
    i: gpu.i32 = 0


@gpu.struct
class Value:
    kind: Kind
    word: Word


@gpu.struct
class Small:
    kind: Annotated[Kind, gpu.u8]
    rest: gpu.u8


@gpu.struct(size=9, align=1, offsets=[0, 1])
class Packed:
    c: gpu.i8
    d: gpu.f64


@gpu.struct(size=32, align=32, offsets=[0])
class Padded:
    a: gpu.i32


@gpu.struct
class Untyped:
    p: gpu.void_ptr


@gpu.struct
class Three:
    n: gpu.i32
    items: NDArray[np.float32] = gpu.inline(3)


DECLARED = {
    "Value": "enum { A } kind; union { float f; int i; } word;",
    "Anonymous": "int kind; union { int i; float f; };",
    "Reordered": "int kind; union { int i; float f; } word;",
    "NoUnion": "int kind; float word;",
    "OtherMembers": "int kind; union { float f; short s[2]; } word;",
    "Wider": "int kind; union { float f; int i; double d; } word;",
    "FloatKind": "float kind; union { float f; int i; } word;",
    "Small": "enum __attribute__((packed)) { B } kind; char rest;",
    "NotSmall": "enum { C } kind; char rest;",
    "Packed": "char c; double d __attribute__((packed));",
    "NotPacked": "char c; double d;",
    "Padded": "int a __attribute__((aligned(32)));",
    "NotPadded": "int a;",
    "Typed": "G float *p;",
    "Number": "long p;",
    "One": "int n; float items[1];",
    "Two": "int n; float items[2];",
    "Pairs": "char n; struct { double key; int value; } items[1];",
}
OPEN = {"Zero": "int n; float items[0];", "Open": "int n; float items[];"}


def source(declared):
    text = PORTABLE + "typedef struct Undefined Undefined;\n"
    text += "".join(f"typedef struct {{ {body} }} {name};\n" for name, body in declared.items())
    return text + "".join(f"KERNEL void take{n}(G {n} *p) {{}}\n" for n in [*declared, "Undefined"])


def record(count, item="f4", header="i4"):
    return np.dtype([("n", header), ("items", item, (count,))], align=True)


@pytest.fixture(scope="module")
def builds(compiler):
    languages = ["opencl"] if compiler.device else ["opencl", "cuda"]
    return [compiler(source(DECLARED), language) for language in languages]


@pytest.fixture(scope="module")
def checks(compiler, builds):
    return [checker(build, compiler.target) for build in builds]


PAIR = np.dtype([("key", "f8"), ("value", "i4")], align=True)


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("Value", Value),
        ("Anonymous", Value),
        ("Reordered", Value),
        ("Small", Small),
        ("Packed", Packed),
        ("Padded", Padded),
        ("One", Three),
        ("One", record(1)),
        ("One", record(1000)),
        ("Pairs", record(5, PAIR, "i1")),
    ],
)
def test_layouts_that_match(checks, name, given):
    for check in checks:
        check(name, given)
        with pytest.raises(LayoutError):
            check(name, record(3, "f8"))


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("NoUnion", Value, r"nothing for Value\.word\.i"),
        ("OtherMembers", Value, r"nothing for Value\.word\.i"),
        ("Wider", Value, r"Value\.word"),
        ("FloatKind", Value, r"Value\.kind is int32"),
        ("NotSmall", Small, r"Small\.kind is uint8"),
        ("NotPacked", Packed, r"Packed\.d is float64 at offset 1, .* at offset 8"),
        ("NotPadded", Padded, "takes 32 bytes, but 4"),
        ("One", record(3, "i4"), r"items\[0\] is int32"),
        ("One", record(3, "f4", "f4"), r"n is float32"),
        ("One", np.dtype([("n", "i4")]), r"the source has One\.items"),
        ("One", np.dtype([("n", "i4"), ("items", "3f4"), ("end", "i4")]), "end is int32"),
        ("One", np.dtype([("n", "i4"), ("a", "f4"), ("b", "f4")]), r"nothing for dtype\.b"),
        ("Two", record(3), r"nothing for dtype\.items \(float32\[1\]"),
        ("Pairs", record(5, "f8", "i1"), r"items\[1\] is float64"),
    ],
)
def test_layouts_that_differ(checks, name, given, message):
    for check in checks:
        with pytest.raises(LayoutError, match=message):
            check(name, given)


def test_a_void_pointer_stands_for_any_pointer_and_no_number(compiler, checks):
    for check in checks:
        if compiler.target.real_pointers:
            check("Typed", Untyped)
        with pytest.raises(LayoutError, match=r"Untyped\.p is a pointer"):
            check("Number", Untyped)


def check_open_arrays(check, names=OPEN):
    for name in names:
        for given in (record(0), record(7), np.dtype([("n", "i4")]), Three):
            check(name, given)
        with pytest.raises(LayoutError, match=r"items\[0\] is int32"):
            check(name, record(7, "i4"))


@pytest.mark.parametrize("name", OPEN)
def test_arrays_without_a_length(opencl, name):
    check_open_arrays(checker(opencl(source({name: OPEN[name]})), opencl.target), [name])


@pytest.mark.parametrize("language", ["opencl", "cuda"])
@pytest.mark.parametrize("name", OPEN)
def test_nvrtc_has_none_and_says_what_to_write(translated, language, name):
    with pytest.raises(CompileError, match=r"End the struct with `items\[1\]`"):
        translated(source({name: OPEN[name]}), language)


def test_arrays_without_a_length_in_nvcc(translated, cuda_build):
    check_open_arrays(checker(cuda_build(source(OPEN), "nvcc"), translated.target))


def test_a_struct_that_is_never_defined_takes_any_buffer(builds):
    for build in builds:
        undefined, defined = (
            ParameterRules(build, kernel, 0, build.signature(kernel).parameters[0])
            for kernel in ("takeUndefined", "takeTwo")
        )
        for dtype in (np.dtype("u1"), np.dtype("f8"), record(3)):
            assert undefined.last_axis(dtype) == 0
        with pytest.raises(Misfit, match="it takes struct Two"):
            defined.last_axis(np.dtype("u1"))


def test_a_private_member_does_not_make_another_struct_seem_undefined(cuda):
    build = cuda(
        "struct In { int i; }; class Shy { In *in; }; struct Unused { int n; };"
        "__global__ void k(Shy shy, Unused *p) {}"
    )
    assert build.signature("k").parameters[1].type.size == 4
