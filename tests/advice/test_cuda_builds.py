"""Advice of the CUDA compilers. It needs no GPU."""

import numpy as np
import pytest
import torch

from saferes import gpu
from saferes.backends.cuda.binaries import LoadedBuild, checked_image
from saferes.backends.cuda.compiler import CudaBuild
from saferes.runtime.launch.program import request_for
from saferes.source.mangling import loaded_signature
from saferes.source.program_types import ProgramTypes
from saferes.structs import layout_of
from tests.advice.support import advised, struct_of
from tests.runtime.binding import Binder
from tests.structs.support import CUDA

KERNEL = "__global__ void k(int *x) { *x = f(); }\n"
F = "__device__ int f() { return 1; }\n"
DECLARED = "__device__ int f();\n"


def build(source, *, cuda=None, structs=(), options=(), include_dirs=(), compiler=None):
    """What `s.program` compiles on an H100."""
    given = source, cuda, None, structs, options, include_dirs, compiler
    return CudaBuild(request_for(CUDA, *given), 90)


def builds(source, **keywords):
    return build(source, **keywords).names() == ["k"]


def test_host_code():
    helper = "inline int f() { return 1; }\n"
    with advised("Mark helpers `__device__`", 'options=["-default-device"]'):
        build(helper + KERNEL)
    assert builds(f"__device__ {helper}{KERNEL}")
    assert builds(helper + KERNEL, options=["-default-device"])


def test_headers(tmp_path):
    (tmp_path / "f.h").write_text(F)
    with advised("Name the folder of your own headers in include_dirs="):
        build(f'#include "f.h"\n{KERNEL}')
    assert builds(f'#include "f.h"\n{KERNEL}', include_dirs=[tmp_path])
    with advised('give compiler="nvcc", or use <cuda/std/...>'):
        build(f"#include <array>\n{F}{KERNEL}")
    assert builds(f"#include <cuda/std/array>\n{F}{KERNEL}")


def test_what_needs_nvcc(tmp_path):
    source = f"""#include <array>
    struct Run {{ int n; int items[]; }};
    int main() {{ return 0; }}
    #include "f.h"
    {KERNEL}"""
    header = tmp_path / "f.h"
    header.write_text(F, "utf-16")
    with advised("Name the header's folder in include_dirs="):
        build(source, compiler="nvcc")
    with advised("Save it as UTF-8"):
        build(source, compiler="nvcc", include_dirs=[tmp_path])
    header.write_text(F, "utf-8")
    assert builds(source, compiler="nvcc", include_dirs=[tmp_path])


def test_opencl_c_that_cuda_cannot_take():
    plain = "__kernel void k(__global int *x) { *x = 1; }"
    with advised("Leave compiler= out, or give a CUDA C++ version as cuda="):
        build(plain, compiler="nvcc")
    assert builds(plain)
    wide = "__kernel void k(__global int *x) { *x = get_sub_group_size(); }"
    with advised("cuda="):
        build(wide)
    assert builds(wide, cuda=F + KERNEL)


def test_linking():
    other = "__global__ void other() {}\n"
    for sources, advice in (
        (DECLARED + KERNEL, "give them together, as in s.program([first, second])"),
        ([DECLARED + KERNEL, f"static {F}"], "A definition must not be static or inline"),
        ([F + KERNEL, F + other], "Keep one definition, or mark each one static"),
    ):
        with advised(advice):
            build(sources)
    assert builds([DECLARED + KERNEL, F])
    assert sorted(build([f"static {F}{KERNEL}", f"static {F}{other}"]).names()) == ["k", "other"]


def test_names_of_kernels_and_types():
    program = build("""
        template <class T, int N> __global__ void fill(T *x) { *x = N; }
        namespace a { __global__ void k(int *x) {} }
        namespace b { __global__ void k(float *x) {} }""")
    with advised('as in "fill<float, 8>"'):
        program.signature("fill")
    with advised("ask for one of", "b::k"):
        program.signature("k")
    for name in "fill<float, 8>", "b::k":
        assert program.signature(name).parameters[0].type.dtype == np.float32


def test_a_template_beside_globals_of_one_name():
    first = "static __device__ int n; template <class T> __global__ void t(T *x) { *x = n++; }"
    second = "static __device__ int n; __global__ void k(int *x) { *x = n++; }"
    with advised("Rename one, or instantiate the template in its source"):
        build([first, second]).signature("t<float>")
    renamed = [first, second.replace(" n", " m")]
    for sources in renamed, [f"{first} template __global__ void t<float>(float *);", second]:
        assert build(sources).signature("t<float>").parameters[0].type.dtype == np.float32


@pytest.mark.parametrize("lanes", [3, 4])
def test_a_3_vector_in_opencl_c(lanes):
    program = build(f"""
        typedef struct {{ float{lanes} at; float mass; }} Body;
        __kernel void k(__global Body *body) {{}}""")
    body = layout_of(struct_of("Body", at=getattr(gpu, f"float{lanes}"), mass=gpu.f32), CUDA)
    check = "k", program.signature("k").parameters[0], body
    if lanes == 4:
        assert program.require_layout(*check) is None
    else:
        with advised("A 4-vector in both definitions would fit"):
            program.require_layout(*check)


def test_a_pointer_to_pointers(s):
    program = build("__global__ void k(float **rows) {}")
    binder = Binder(s, program.signature("k"), program)
    with advised("it takes addresses, as uint64"):
        binder.last_axis("rows", s.empty(2, np.float32))
    assert binder.last_axis("rows", s.empty(2, np.uint64)) == 0


def test_one_name_in_two_sources():
    source = "namespace { struct P { int a; }; }\nstatic __device__ int n;\n"
    source += "__global__ void k(int *x) { *x = n++ + sizeof(P); }"
    other = source.replace("void k", "void other").replace("int a", "float b")
    program = build([source, other])
    with advised("Rename one, or define it in one source only"):
        program.variable("n")
    with advised("Rename one, or ask a program that has only one of those sources"):
        ProgramTypes().dtype(program, "P")
    renamed = build([source, other.replace(" n;", " m;").replace("n++", "m++").replace("P", "Q")])
    assert renamed.variable("n") != renamed.variable("m")
    assert ProgramTypes().dtype(renamed, "P").names == ("a",)


@pytest.mark.parametrize("language", ["opencl", "cuda"])
def test_an_array_without_a_length(language):
    head = "__kernel void k(__global" if language == "opencl" else "__global__ void k("
    source = f"struct Run {{ int n; int items[]; }};\n{head} struct Run *r) {{ r->items[2] = 1; }}"
    with advised("End the struct with `items[1]`") as caught:
        build(source)
    assert builds(source.replace("items[]", "items[1]"))
    # test_what_needs_nvcc follows this.
    assert ('or give compiler="nvcc"' in str(caught.value)) == (language == "cuda")


def test_the_options_of_nvcc(tmp_path):
    source = "__global__ void k(REAL *x) {}"
    (file := tmp_path / "options").write_text("-DREAL=short")
    with advised("Give its contents in options="):
        build(source, compiler="nvcc", options=[f"--options-file={file}"])
    with advised("name one in the variable NVCC_CCBIN or with -ccbin"):
        build(source, compiler="nvcc", options=["-ccbin=no-such-compiler"])
    program = build(source, compiler="nvcc", options=[file.read_text(), "-ccbin=g++"])
    assert program.signature("k").parameters[0].type.dtype == np.int16


def test_a_header_that_changed(tmp_path):
    source = '#define H "real.h"\n#include H\ntemplate <int N> __global__ void t(real *x) {}'
    (tmp_path / "real.h").write_text("typedef float real;")
    old = build(source, include_dirs=[tmp_path])
    (tmp_path / "real.h").write_text("typedef double real;")
    with advised("real.h changed since this program was built; build it again"):
        old.signature("t<2>")
    new = build(source, include_dirs=[tmp_path])
    assert new.signature("t<2>").parameters[0].type.dtype == np.float64


def test_a_header_of_opencl_c(tmp_path):
    source = '#include "one.h"\n__kernel void k(__global int *x) { *x = ONE; }'
    (tmp_path / "one.h").write_text("#define ONE 1")
    with advised("add to include_dirs="):
        build(source)
    assert builds(source, include_dirs=[tmp_path])


def test_source_given_as_a_binary():
    with advised("takes PTX, a cubin or a fatbin; program() takes source"):
        checked_image((F + KERNEL).encode())
    program = build(F + KERNEL)
    assert program.names() == ["k"] and checked_image(program.binary).startswith(program.binary)


def test_a_small_float_of_another_kind(s):
    program = build("#include <cuda_fp16.h>\n__global__ void k(__half h) {}")
    binder = Binder(s, program.signature("k"), program)
    number = s.upload(torch.tensor([1.5], dtype=torch.bfloat16)).download()[0]
    with advised("pass each number as float(x)"):
        binder.bytes_for("h", number)
    assert binder.bytes_for("h", float(number)) == np.float16(1.5).tobytes()


def test_overloads_in_a_binary():
    loaded = LoadedBuild({each: loaded_signature(each, [8]) for each in ("_Z1kPi", "_Z1kPf")})
    with advised("is overloaded; ask for one of ['_Z1kPi', '_Z1kPf']"):
        loaded.signature("k")
    assert loaded.signature("_Z1kPf").parameters[0].type.dtype == np.float32
