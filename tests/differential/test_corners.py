"""Where C++ reads the same text otherwise than C."""

import enum
import re
from typing import Annotated

import numpy as np
import pytest

from saferes import gpu
from saferes.backends.cuda.compiler import CudaBuild
from saferes.source.options import parse_options
from saferes.source.signature import Request
from saferes.source.translation.translate import nvrtc_flags, translate

OVERLOAD = "__attribute__((overloadable))"
PACKED = "typedef struct __attribute__((packed)) { char c; int2 v; int n; } P;"
AT_P = "__global P *p = (__global P *)(o + 8);"

# Text before the kernel, its statements, and expressions with the values that they have then.
CORNERS = {
    "choice": (
        "void one(__global int *o) { *o = 1; } typedef struct { int a; } S;",
        "uchar a = 200, b = 100; int c = 1; int r[3] = {4}, s[5]; S t = {6}, u = {7};"
        "c ? one(o + 20) : one(o + 21); __global int *p = c ? o : (0);",
        {"add_sat(c ? a : b, c ? b : a)": 300, "rotate(c ? a : b, c ? b : a)": 3200}
        | {"sizeof(c ? r : r) == sizeof(&c)": 1, "p[20]": 1, "(c ? t : u).a": 6},
    ),
    "narrow extremes with a zero that only the assembler knows": (
        "",
        "ushort u = o[0] + 5, zero = convert_ushort_sat(0.5f); short n = o[1] - 5;"
        "uchar c = o[2] + 5; ushort none = o[3];",
        {"!min(u, zero)": 1, "!max(none, zero)": 1, "!max(n, convert_short_sat(0.5f))": 1}
        | {"!min(convert_uchar_sat(0.5), c)": 1, "!clamp(u, none, zero)": 1}
        | {"!max((ushort2)u, (ushort2)zero).y": 0},
    ),
    "bool in a vector": (
        "",
        "bool b = true; int4 n = b, t; t = 1 < 2; float4 one = 1, zero = 0;",
        {"((int4)b).x": -1, "n.x": -1, "((int4)(0x70) & (int4)b).y": 112, "t.x": 1}
        | {"((int2)(b, b)).x": 1, "((int4)(b)).x": 1, "((int4)3 * b).x": 3, "((uchar2)b).x": 255}
        | {"(b ? b : t).x": 1, "mix(zero, one, b).x": 1, "copysign(one, b).x": -1},
    ),
    "overloads": (
        f"{OVERLOAD} int sign(int x) {{ return (x > 0) - (x < 0); }}"
        f"typedef struct {{ int a; }} S; {OVERLOAD} int max(S s, S t) {{ return 9; }}",
        "S s = {1};",
        {"sign(0.5f)": 1, "sign(-3)": -1, "max(s, s)": 9, "max(3, 4)": 4},
    ),
    "a function with a built-in's name": (
        "int sign(int x) { return 7; }",
        "",
        {"sign(0.5f)": 1, "sign(2)": 7},
    ),
    "overloads that convert an argument": (
        f"{OVERLOAD} float2 pow(float2 v, float a) {{ return 7; }}"
        "uint4 rotate(uint4 v, uint n) { return 8; } int clamp(int *p) { return *p; }",
        "float2 v = 3; uint4 u = 1;",
        {"pow(v, 2).x": 7, "round(pow(v, v).y)": 27, "rotate(u, 2).x": 8, "rotate(u, u).x": 2}
        | {"clamp(v, 0, 1).x": 1, "clamp(u, u + 1, u + 2).w": 2},
    ),
    "functions with the names of those that are left out": (
        "void shuffle(int *a, uint n) { *a = 7; } int upsample(const int *a, int i) { return *a; }",
        "int a[2]; shuffle(a, 2);",
        {"upsample(a, 1)": 7},
    ),
    "structs with the names of functions": (
        "struct length { char a; }; struct atomic_inc { __global int *p; };",
        "struct length l = {3}; atomic_inc(o); (void)atomic_inc(o);",
        {"sizeof(length(1.0f))": 4, "(length(*&l.a + 1.0f))": 4, "o[0]": 2},
    ),
    "compound literals": (
        "typedef struct { int a[2]; int b; } S;",
        "",
        {"(unsigned char){200}": 200, "(unsigned int){-1} > 0": 1, "((S){{1, 2}, 3}).b": 3}
        | {"(S){{1, 2}}.a[1]": 2, "sizeof (short int){1}": 2, "!(__global int *){0}": 1},
    ),
    "truth": (
        "",
        "int a = 1, r[9]; __typeof__(a < 2) t = 5; __typeof__(a && a) u = 6;",
        {"sizeof(a < 2)": 4, "sizeof !a": 4, "t + u": 11, "sizeof(a, r) == sizeof(&a)": 1},
    ),
    "enums": (
        "enum E { A, B, C }; typedef enum { M = 1u, N = M - 2 } F;"
        "struct S { enum { IN = 7 } e; }; enum E next(enum E e) { return e == C ? A : C; }",
        "enum E e = A; F f = M; long wide = e ? e : -1; int hit = 0; enum { B = B + 5 };"
        "switch (e - 1) { case -1: hit = 1; }",
        {"(e - 1) < 0": 0, "(e - 1) / 2": 2**31 - 1, "A - 1 < 0": 1, "f - 2 < 0": 1, "N": -1}
        | {"wide > 0": 1, "next(e) - 3 > 0": 1, "IN": 7, "B": 6, "hit": 1},
    ),
    "packing": (
        PACKED,
        f"{AT_P} int i = 0; p[i++].v += (int2)(1, 2); p->n = 3; p->n <<= o[30] + 34; p->v.x -= 5;",
        {"p->v.y": 2, "p->v.x": -4, "p->n": 12, "i": 1, "sizeof(P)": 13},
    ),
    "lowered alignment": (
        "typedef int4 __attribute__((aligned(4))) U; typedef struct { int c; U v; } P;"
        "typedef struct { int a; } Raised __attribute__((aligned(8))); void f(Raised *r) {}",
        f"{AT_P} p->v = (int4)(1, 2, 3, 4); p->v *= 2; int4 copy = p->v;",
        {"copy.w": 8, "o[9]": 2, "sizeof(P)": 20},
    ),
    "aligned only raises": (
        "#define ALIGNED(n) __attribute__((aligned(n)))\n"
        "typedef struct { float4 v; } ALIGNED(4) A; typedef struct { char c; A a; } B;"
        "typedef struct { char c; ALIGNED(2) int a, *b; } C;"
        "typedef struct ALIGNED(16) { struct { char c; } s; struct { char c; } t ALIGNED(8); } D;"
        "typedef struct __attribute__((packed, aligned(2))) { char c; int n; } E;"
        "typedef struct __attribute__((aligned)) { union { char c; }; char d; } F;",
        "",
        {"sizeof(B)": 32, "sizeof(C)": 16, "sizeof(D)": 16, "sizeof(E)": 6, "sizeof(F)": 16},
    ),
    "aligned beside a type that is defined in place": (
        "#define ALIGNED(n) __attribute__((aligned(n)))\n"
        "typedef struct { char c; ALIGNED(16) union { int a; float b; }; char d; } A;"
        "typedef struct { char c; ALIGNED(1) union { char b; int a; }; } Low;"
        "typedef union { struct { float x, y; }; float4 v; } ALIGNED(8) B;"
        "typedef struct { struct In { char c; } p; struct In q; } ALIGNED(4) C;",
        "A a;",
        {"sizeof(A)": 32, "&a.d - &a.c": 20, "__alignof__(B)": 16, "sizeof(C)": 4}
        | {"sizeof(Low)": 8},
    ),
    "aligned on a member without a name": (
        "#define ALIGNED(n) __attribute__((aligned(n)))\n"
        "typedef struct { char c; ALIGNED(16) union { struct { int a, b; }; long l; }; } A;"
        "typedef struct { char c; ALIGNED(8) struct { int a ALIGNED(16); }; } B;"
        "typedef struct { ALIGNED(2) struct { int a; }; char c; } ALIGNED(1) C;",
        "",
        {"sizeof(A)": 32, "sizeof(B)": 32, "sizeof(C)": 8},
    ),
    "volatile beside a packed struct": (
        f"{PACKED} typedef struct {{ int n; }} Q;",
        "volatile __global P *p = (__global P *)(o + 8); volatile __global Q *q = (__global Q *)o;"
        "p->n += 3; p->n <<= o[30] + 33; q->n += 5;",
        {"p->n": 6, "q->n": 5},
    ),
    "members named like lanes": (
        "",
        "struct { int x, s0; } s = {1, 2};",
        {"s.s0": 2},
    ),
    "signed char": (
        "",
        "signed char c = 1; char plain = 1;",
        {"clz(c)": 31, "clz(plain)": 7},
    ),
    "literals": (
        "",
        "",
        {"sizeof(2147483648)": 8, "sizeof(0x80000000)": 4, "-0x80000000 > 0": 1, "'\\xff'": -1}
        | {"sizeof(1L)": 8, "max(1L << 40, LONG_MIN) >> 39": 2, 'sizeof("a" "b")': 3, "017": 15},
    ),
    "statements": (
        "int silent(__global int *o) { o[20] = 3; } typedef int T;",
        "silent(o); int n = 0; for (int T = 2, j = 1; T * j; T--) n += (T) - 1; T m = 4;"
        "do n++; while (n < 5); if (n == 1) ; else if (n == 5) goto end; else n = 0; n = 9; end:;",
        {"o[20]": 3, "n": 5, "m": 4},
    ),
    "filling vectors": (
        "",
        "int2 a[] = {1, 2, 3}, b[2] = {{1, 2}}; struct { int2 v; int w; } s = {7, 8};",
        {"sizeof(a)": 24, "a[1].y": 2, "b[0].y + b[1].y": 2, "s.v.y": 7, "s.w": 8},
    ),
    "wrapping lanes": (
        "",
        "int2 v = INT_MAX - o[30]; ushort2 u = (ushort)(65535 - o[30]);",
        {"(v + 1).x < v.x": 1, "(u * u).x": 1},
    ),
    "normalize": (
        "",
        "float2 big = (float2)(FLT_MAX, -FLT_MAX), far = (float2)(-INFINITY, 3);",
        {"round(100 * normalize(big).y)": -71, "normalize(far).x": -1, "normalize(far).y": 0},
    ),
}

REFUSED = [
    ("struct E {}; struct P { struct E e; int a; };", "", "a struct without members"),
    ("typedef struct {} E;", "o[0] = sizeof(E);", "a struct without members"),
    ("int T(void) { return 1; }", "struct T { int a; }; o[0] = sizeof(T());", "the name T"),
    ("typedef int T; struct S { char T[3]; int a[sizeof(T)]; };", "", "the name T"),
    ("struct float3 { float x, y, z; };", "o[0] = sizeof(float3);", "the name float3"),
    ("struct B { char c; };", "struct A { struct B { int b; } b; };", "a second struct B"),
    ("typedef struct { int a[2]; } S;", "int *p = ((S){{1, 2}}).a;", "array in a compound literal"),
    ("", "int *p = (int[]){1, 2};", "array in a compound literal"),
    (
        "typedef long __attribute__((aligned(4))) U;",
        "*(__global U *)(o + 1) = 1;",
        "typedef that lowers an alignment",
    ),
    (
        "typedef float4 U __attribute__((aligned(4))); float4 f(__global U *p) { return *p; }",
        "",
        "typedef that lowers an alignment",
    ),
    (
        f"{OVERLOAD} void f(const __global int *p) {{}} {OVERLOAD} void f(__local int *p) {{}}",
        "f(o);",
        "overloads of f() that differ in address spaces",
    ),
    (f"{OVERLOAD} int any(float x) {{ return 0; }}", "o[0] = any(-1);", "any"),
    (
        "#pragma pack(8)\nstruct __attribute__((aligned(2))) S { int a; };",
        "",
        "alignment cannot be set to less",
    ),
    ("enum __attribute__((packed)) E { A = -200 };", "", "packed enum of two bytes"),
    ("", "for (enum { A } a = A; a;) {}", "an enum that is defined inside a statement"),
    ("", "o[0] = '\\e';", "the sequence \\e"),
    ("", 'o[0] = sizeof("??=");', "the sequence ??="),
    ("", 'printf("a" "%v2d", (int2)1);', "printf() of vectors"),
    ("", 'printf("%02hhx", 511);', "printf() with %hh"),
    ('__constant char F[] = "%" "hhd";', "printf(F, 511);", "printf() with %hh"),
    ("", 'printf(*o ? "%f" : "%.*f", 2, 1.0f);', "printf() with %.*"),
    ("", f'printf("{"%d" * 33}"{", 1" * 33});', "printf() of over 32 values"),
    (
        "#define A __attribute__((aligned(8)))\nstruct S { A struct { A struct { int a; }; }; };",
        "",
        "two nested unnamed members",
    ),
    ("#define F(a, ...) a##__VA_OPT__(__VA_ARGS__)", "int x1 = 0; F(x, 1)++;", "__VA_OPT__"),
    ("", "o[0] = (uint32_t)o[1];", '"uint32_t" is undefined'),
    ("", "o[0] = 1", 'expected a ";"'),
]


def source(top, statements, expressions=()):
    stores = "".join(f"results[{n}] = {each};" for n, each in enumerate(expressions))
    head = "__kernel void k(__global int *o, __global int *results)"
    return f"{top}\n{head} {{\n{statements} {stores}\n}}"


@pytest.fixture(params=["opencl", pytest.param("cuda", marks=pytest.mark.cuda)])
def s(request, reference):
    """OpenCL confirms what is expected of CUDA."""
    opened = reference.scope() if request.param == "opencl" else gpu.session(backend="cuda")
    with opened as scope:
        yield scope


def translation_of(text):
    request = Request(text, "opencl")
    return translate(request, parse_options(request))


def translated(text):
    return CudaBuild(Request(text, "opencl"), 90)


@pytest.mark.parametrize("name", CORNERS)
def test_a_corner_compiles_for_cuda(name):
    assert translated(source(*CORNERS[name])).names() == ["k"]


@pytest.mark.parametrize("name", CORNERS)
def test_a_corner_has_opencls_values(s, name):
    expected = CORNERS[name][2]
    results = s.zeros(len(expected), np.int32)
    s.kernel(source(*CORNERS[name]))(s.zeros(32, np.int32), results, threads=1)
    assert dict(zip(expected, results.download().tolist(), strict=True)) == expected


@pytest.mark.parametrize(("top", "statements", "words"), REFUSED, ids=[r[2] for r in REFUSED])
def test_what_would_differ_is_refused_by_name(top, statements, words):
    with pytest.raises(gpu.CompileError, match=rf"(?s)<source>:\d.*{re.escape(words)}.*cuda="):
        translated(source(top, statements))


def test_a_packed_struct_changes_no_other_access():
    kernel = "__kernel void k(volatile __local float *t, int n) { t[n] += t[n + 32]; }"
    assert "saferes_unaligned" not in translation_of(PACKED + kernel).text


@pytest.mark.parametrize(
    ("top", "careful"),
    [
        ("#pragma pack(push, 2)", True),
        ('_Pragma("pack(2)")', True),
        ("#define TWO (2)\ntypedef long L __attribute__((__aligned__(TWO)));", True),
        ("#pragma pack(1)\ntypedef struct { int a[2]; } __attribute__((aligned(32))) S;", False),
    ],
)
def test_an_alignment_of_two_is_assembled_with_care(top, careful):
    text = source(top, "")
    assert ("-Xptxas=-O1" in nvrtc_flags([], translation_of(text))) == careful
    assert translated(text).names() == ["k"]


def test_generated_sources_may_be_long_and_deep():
    constants = ", ".join(f"C{n}" for n in range(2000))
    horner = "1 + o[0] * (" * 250 + "1" + ")" * 250
    chain = " else ".join(f"if (o[0] == {n}) o[1] = C{n};" for n in range(1200))
    either = " || ".join(f"o[0] == {n}" for n in range(1200))
    text = source(f"enum {{ {constants} }};", chain, [horner, either])
    unused = text.replace("__kernel", "static")  # Optimising it would take minutes.
    assert translated(unused + "__kernel void other() {}").names() == ["other"]


def test_printf(s, capfd):
    statements = (
        'o[0] = printf("[%ld %x %hd %5.1f %s %%ld]\\n", -1L << 40, 511, 65537, 2.5f, "% v2");'
    )
    o = s.full(1, 9, np.int32)
    s.kernel(source("", statements))(o, o, threads=1)
    assert o.download()[0] == 0
    s.synchronize()
    assert "[-1099511627776 1ff 1   2.5 % v2 %ld]" in capfd.readouterr().out


class Flags(enum.IntFlag):
    LOW = 1
    HIGH = 1 << 31


@gpu.struct
class Flagged:
    flags: Annotated[Flags, gpu.u32]


def test_generated_constants_are_ints_where_they_fit(s):
    o = s.zeros(1, np.int32)
    s.kernel(source("", "o[0] = Flags_LOW - 2 < 0;"), structs=[Flagged])(o, o, threads=1)
    assert o.download()[0] == 1


def test_an_enum_stays_an_enum_for_the_host():
    build = translated(
        "enum E { A, B }; typedef enum { C = -1 } F; typedef struct { enum E e; F f[2];"
        "enum { D } d; } S; __kernel void k(enum E e, __global F *f, __global S *s) {}"
    )
    e, f, s = (parameter.type for parameter in build.signature("k").parameters)
    first, second, third = (member.type for member in s.members)
    found = [(each.dtype, each.enum.name) for each in (e, f, first, second.item, third)]
    assert found == [(np.int32, name) for name in ("E", "F", "E", "F", "")]
