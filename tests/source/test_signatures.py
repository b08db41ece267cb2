"""OpenCL C has one signature, whichever compiler reads it."""

import numpy as np
import pytest

from saferes.errors import ArgumentError, CompileError, UnsupportedError
from saferes.structs.ctype import Opaque, Scalar, Struct

SOURCE = """
#define REAL float
#if __OPENCL_VERSION__ >= 110 && defined(cl_khr_fp64) && !defined(__NO_SUCH_VENDOR__)
typedef double wide;
#else
typedef short wide;
#endif
typedef REAL real;
#define KERNEL(name) __kernel void made_##name
typedef __global const real *input;
typedef __local int *scratch;
typedef enum { RED, GREEN = INT_MAX } colour;
typedef struct { char tag; float3 at; } Point;
struct Hidden;

__kernel void types(input a, __global wide *restrict b, __constant unsigned short *c,
                    volatile __global uchar4 *d, __global void *e, __global float (*f)[4],
                    __global const size_t g[], __global bool *h, __global float3 *i,
                    real j, const unsigned k, signed char l, colour m, long2 n) {}
kernel void records(global const Point *many, Point one, global struct Hidden *hidden) {}
KERNEL(by_macro)(void) {}
__kernel void step(__global int *new, int length) { new[0] = length; }

int lane(void) { return get_local_id(0); }
int lane_too(void) { return lane(); }
int item(int lane) { return get_global_id(0) + lane; }
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
__kernel void free_of_groups(__global int *p) { /* barrier() */ p[0] = item(get_global_size(0)); }
__kernel void by_helper(__global int *p) { p[0] = lane_too(); }
__kernel void by_macro(__global int *p) { SYNC; }
__kernel void by_array(__global int *p) { local int t[4]; t[0] = 1; p[0] = t[0]; }
__kernel void by_parameter(scratch t) {}
__kernel __attribute__((reqd_work_group_size(2 * 4, sizeof(int), 1))) void fixed(int n) {}
#if 0
__kernel void absent(void) {}
#endif
"""


def number(dtype, lanes=1, size=None):
    return Scalar(np.dtype(dtype), lanes, size or np.dtype(dtype).itemsize * lanes)


@pytest.fixture(scope="module")
def build(compiler):
    return compiler(SOURCE)


def test_types_through_typedefs_and_macros(build, compiler):
    has_float64 = not compiler.device or compiler.device.has_float64
    signature = build.signature("types")
    assert signature.exact_threads
    assert [(p.name, p.kind, p.type, p.read_only) for p in signature.parameters] == [
        ("a", "pointer", number("f4"), True),
        ("b", "pointer", number("f8" if has_float64 else "i2"), False),
        ("c", "pointer", number("u2"), True),
        ("d", "pointer", number("u1", 4), False),
        ("e", "pointer", Opaque("void"), False),
        ("f", "pointer", number("f4"), False),
        ("g", "pointer", number("u8"), True),
        ("h", "pointer", number("?"), False),
        ("i", "pointer", number("f4", 3, 16), False),
        ("j", "value", number("f4"), False),
        ("k", "value", number("u4"), False),
        ("l", "value", number("i1"), False),
        ("m", "value", number("i4"), False),
        ("n", "value", number("i8", 2), False),
    ]
    assert signature.parameters[1].spelling == "__global wide *restrict"


def test_structs(build):
    parameters = build.signature("records").parameters
    assert all(isinstance(p.type, Struct) for p in parameters)
    assert [(p.kind, p.type.name, p.type.size) for p in parameters] == [
        ("pointer", "Point", 32),
        ("value", "Point", 32),
        ("pointer", "Hidden", 0),
    ]


def test_names(build):
    assert {"made_by_macro", "step"} < set(build.names())
    assert len(build.names()) == 10
    assert build.signature("made_by_macro").parameters == ()
    assert [p.name for p in build.signature("step").parameters] == ["new", "length"]
    with pytest.raises(ArgumentError, match=r"no kernel 'record'.*'types'.*mean 'records'"):
        build.signature("record")


def test_which_kernels_need_a_block(build):
    needing = {name for name in build.names() if build.signature(name).needs_block}
    assert needing == {"by_helper", "by_macro", "by_array", "by_parameter"}
    [scratch] = build.signature("by_parameter").parameters
    assert (scratch.kind, scratch.type) == ("local", number("i4"))
    assert build.signature("fixed").required_block == (8, 4, 1)
    assert build.signature("types").required_block is None


@pytest.mark.parametrize(
    "options",
    [
        ("-DT=unsigned short", "-DN"),
        ("-D", "T=ushort", "-D N=1"),
        ("-DT=ushort -DN -cl-mad-enable",),
    ],
)
def test_macros_from_options(compiler, options):
    build = compiler("__kernel void k(__global T *p) { p[0] = N; }", options=options)
    assert build.signature("k").parameters[0].type == number("u2")


@pytest.mark.parametrize("option", ["-DX=1\n#include <y>", "-D1", "-D", "-DX=/*", 3])
def test_options_stay_options(compiler, option):
    with pytest.raises(ArgumentError, match="option"):
        compiler("__kernel void k() {}", options=(option,))


def test_unknown_option(compiler):
    with pytest.raises(CompileError, match=r"(?i)option|argument|invocation"):
        compiler("__kernel void k() {}", options=("--no-such-thing",))


def test_a_changed_header_is_seen(compiler, tmp_path):
    folder = tmp_path / "my headers"
    folder.mkdir()
    source = '#include "real.h"\n#include "real.h"\n__kernel void k(real x) {}'
    for name, dtype in (("float", "f4"), ("long", "i8")):
        (folder / "real.h").write_text(
            f"#pragma once\ntypedef struct {{ int a; }} S; typedef {name} real;"
        )
        build = compiler(source, include_dirs=(str(folder),))
        assert build.signature("k").parameters[0].type == number(dtype)


def test_errors_point_into_the_users_files(compiler, tmp_path):
    (tmp_path / "util.h").write_text("\nint f(void) { return first; }\n")
    source = '#include "util.h"\ntypedef int n;\n\n__kernel void k(n x) {\n    x = second;\n}'
    with pytest.raises(CompileError) as caught:
        compiler(source, filename="my kernel.cl", include_dirs=(str(tmp_path),), options=("-DA",))
    for text in (str(caught.value), caught.value.log):
        assert "util.h:2: error: " in text
        assert "my kernel.cl:5: error: " in text
        assert "    5 |     x = second;" in text
        assert "saferes_" not in text


@pytest.mark.parametrize(
    "source",
    [
        "__kernel void k(int x { }",
        "__kernel void k(int x) {",
        "struct S { int a;\n__kernel void k() {}",
        "#if 1\n__kernel void k() {}",
        '#include "gone.h"\n__kernel void k() {}',
        "__kernel void k(__global nothing *p) {}",
        "} __kernel",
    ],
)
def test_broken_source(compiler, source):
    with pytest.raises(CompileError, match=r"<source>:\d+: .*error"):
        compiler(source)


def test_success_is_silent(compiler, capfd):
    compiler("#warning careful\n__kernel void quiet(__global int *p) { int x = 1.5; p[0] == 1; }")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "head",
    [
        "__kernel void k(__global __const real *__restrict x)",
        "__kernel void k(__const__ __volatile __global real *x)",
        "__kernel void k(__global const real *restrict __attribute__((aligned(16))) x)",
        "__kernel_exec(64, float4) void k(__global const real *x)",
        '#ident "1.0"\n__kernel void k(__global const real *x)',
        "#if __has_builtin(no_such_builtin)\n#error\n#endif\nkernel void k(constant real *x)",
    ],
)
def test_less_usual_spellings(compiler, head):
    build = compiler(f"typedef struct {{ float a; }} real;\n{head} {{ get_local_id(0); }}")
    signature = build.signature("k")
    [x] = signature.parameters
    assert (x.name, x.type.size, x.read_only, signature.needs_block) == ("x", 4, True, True)


def test_attributes_of_a_type_count_wherever_they_stand(compiler):
    sizes = {
        "struct { char c; int a; } PACKED": 5,
        "struct PACKED { char c; int a; }": 5,
        "struct { char c; int a; } ALIGNED": 16,
        "struct PACKED Tag { char c[14]; int a; } ALIGNED": 32,
        "struct { char c; int a; } PACKED __attribute__((unused, aligned(1 << 1)))": 6,
        "struct { char c; struct { char d; int a; } PACKED in; }": 6,
        "union { char c[5]; int a; } PACKED": 5,
        "struct { char c; _Alignas(8) int a; }": 16,
    }
    source = "".join(f"typedef {declared} T{n};\n" for n, declared in enumerate(sizes))
    source += (
        f"__kernel void k({', '.join(f'__global T{n} *p{n}' for n in range(len(sizes)))}) {{}}"
    )
    options = "-DPACKED=__attribute__((packed))", "-DALIGNED=__attribute__((aligned(16)))"
    parameters = compiler(source, options=options).signature("k").parameters
    assert [p.type.size for p in parameters] == list(sizes.values())


def test_a_question_about_the_compiler_gets_its_answer(opencl):
    build = opencl("""
        #if defined(__has_attribute) && __has_attribute(packed)
        typedef struct { int a[3]; } S;
        #else
        typedef struct { int a; } S;
        #endif
        __kernel void k(S s) {}""")
    assert build.signature("k").parameters[0].type.size == 12


def test_constants_that_only_the_compiler_can_work_out(opencl):
    build = opencl(r"""
        __constant int table[] = {1, 2, 3};
        enum { LETTER = '\x41', BELOW = -(int)5.5f };
        typedef struct {
            char a[sizeof(table) / sizeof(table[0])], b[LETTER], c[BELOW + 7];
            char d[vec_step(float4) * 100000];
            _Alignas(16) char e;
        } S;
        __kernel void k(__global S *s) {}""")
    members = build.signature("k").parameters[0].type.members
    assert [member.type.size for member in members] == [3, 65, 2, 400000, 1]
    assert members[-1].offset == 400080
    assert build.names() == ["k"]


def test_typedefs_that_only_the_compiler_can_work_out(opencl):
    build = opencl("""
        typedef __typeof__(1.0f) real;
        typedef __typeof__((ushort8)0) eight;
        __kernel void k(real a, __global const eight *b, __local real *c) {}""")
    assert [(p.kind, p.type, p.read_only) for p in build.signature("k").parameters] == [
        ("value", number("f4"), False),
        ("pointer", number("u2", 8), True),
        ("local", number("f4"), False),
    ]


def test_images_and_samplers_are_read_through_macros(opencl):
    build = opencl("""
        #define Reader sampler_t
        #define Volume __write_only image3d_t
        __kernel void k(image2d_t plain, __read_only image1d_t row, Volume out, Reader how) {}""")
    assert [(p.name, p.kind, p.spelling, p.read_only) for p in build.signature("k").parameters] == [
        ("plain", "image", "__read_only image2d_t", True),
        ("row", "image", "__read_only image1d_t", True),
        ("out", "image", "__write_only image3d_t", False),
        ("how", "sampler", "sampler_t", False),
    ]


def test_arrays_of_images_are_refused(opencl):
    build = opencl("__kernel void k(__read_only image2d_array_t image) {}")
    with pytest.raises(UnsupportedError, match=r"'image' of kernel 'k'.*saferes\.cl"):
        build.signature("k")
