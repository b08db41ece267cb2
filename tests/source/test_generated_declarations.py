"""What `structs=` declares for enums, unions and every vector, as each compiler reads it back."""

from enum import IntEnum, IntFlag
from typing import Annotated

import numpy as np
import pytest
from numpy.typing import NDArray

from saferes import gpu, structs
from saferes.errors import LayoutError
from saferes.source.program_types import ProgramTypes
from saferes.structs.ctype import Target
from saferes.structs.scalars import Vector

VECTORS = [
    each for each in vars(gpu).values() if isinstance(each, type) and issubclass(each, Vector)
]


class Colour(IntEnum):
    RED = 0
    LOWEST = -(2**31)
    SHARED = 3


class Access(IntFlag):
    READ = 1
    SHARED = 2
    TOP = 2**31


@gpu.union
class Word:
    real: gpu.f64 = 0
    colour: Colour = Colour.RED
    raw: NDArray[np.uint8] = gpu.inline(9)


@gpu.struct
class Ball:
    radius: gpu.f32


@gpu.struct
class Mixed:
    small: gpu.i8
    access: Annotated[Access, gpu.u32]
    word: Word
    words: list[Word] = gpu.inline(2)
    brief: gpu.f16
    anything: gpu.void_ptr
    kind: gpu.i8 = gpu.tag_of("shape")
    shape: Ball | Word | None


def holding(vector):
    annotations = {"before": gpu.i8, "value": vector, "after": gpu.i8}
    return gpu.struct(type(f"Holds_{vector.__name__}", (), {"__annotations__": annotations}))


def places(layout):
    return layout.size, layout.alignment, [(m.name, m.offset, m.type.size) for m in layout.members]


def languages(compiler):
    return ["opencl"] if compiler.device else ["opencl", "cuda"]


def test_the_compiler_agrees_on_each_layout(compiler):
    classes = [Mixed, Word, *map(holding, VECTORS)]
    assert len(VECTORS) == 50
    for language in languages(compiler):
        build = compiler("// No code.", language, classes)
        read = build.declared_types([cls.__name__ for cls in classes])
        for cls in classes:
            assert places(read[cls.__name__]) == places(structs.layout_of(cls, compiler.target))


def test_a_kernel_takes_the_class_that_it_was_declared_from(compiler):
    classes = [Mixed, Word, *map(holding, VECTORS)]
    for language in languages(compiler):
        kernel, space = ("__global__", "") if language == "cuda" else ("__kernel", "__global")
        listed = ", ".join(f"{space} {cls.__name__} *p{i}" for i, cls in enumerate(classes))
        build = compiler(f"{kernel} void k({listed}) {{}}", language, classes)
        for parameter, cls in zip(build.signature("k").parameters, classes, strict=True):
            build.require_layout("k", parameter, structs.layout_of(cls, compiler.target))
        with pytest.raises(LayoutError):
            build.require_layout("k", parameter, structs.layout_of(Word, compiler.target))


def test_the_constants_of_enums_are_declared(compiler):
    text = """typedef struct {
        char a[RED + 1], b[Colour_SHARED], c[Access_SHARED], d[TOP >> 29], e[LOWEST < -2147483647];
    } Sizes;"""
    for language in languages(compiler):
        dtype = ProgramTypes().dtype(compiler(text, language, [Mixed]), "Sizes")
        assert [dtype[name].itemsize for name in "abcde"] == [1, 3, 2, 4, 1]


def test_a_fixed_layout_is_declared_only_if_c_would_choose_it():
    def declared(**options):
        cls = type("Pair", (), {"__annotations__": {"a": gpu.i8, "b": gpu.i32}})
        return structs.declarations([gpu.struct(**options)(cls)], Target("cuda"))

    assert "struct Pair {" in declared(size=8, align=4, offsets=[0, 4])
    with pytest.raises(LayoutError, match="Declare it in the source"):
        declared(size=5, align=1, offsets=[0, 1])
    with pytest.raises(LayoutError, match=r"Pair\.b takes bytes 0 to 4, which is over another"):
        declared(size=8, align=4, offsets=[0, 0])
    for wrong in ({"size": 8}, {"size": 6, "align": 4, "offsets": [0, 1]}):
        with pytest.raises(LayoutError, match="needs all of size="):
            declared(**wrong)


def with_constants(*names):
    annotations = {"op": IntEnum("Op", names)}
    return gpu.struct(type("Step", (), {"__annotations__": annotations}))


def test_no_constant_hides_a_function_or_meets_a_macro(compiler):
    step = with_constants("tanh", "min", "step", "any", "k", "N", "LAST")
    text = """__kernel void k(__global float *x) {
        *x = tanh(*x) + min(*x, 1.f) + step(1.f, *x) + Op_tanh + Op_N + N + LAST;
    }"""
    compiler(text, declared=[step], options=("-DN=3",)).signature("k")


def test_no_constant_meets_the_headers_of_cuda(cuda_build, cuda_compiler):
    step = with_constants("exp", "all", "FILE", "EOF", "FP_ZERO", "MAJOR_VERSION", "TIME_UTC")
    cuda_build("__global__ void k(Step *p) {}", cuda_compiler, structs=[step]).signature("k")
