"""What of OpenCL C compiles for CUDA. test_subset.py checks the values."""

import re
from pathlib import Path

import pytest

from saferes.errors import CompileError
from saferes.source.translation import builtins
from tests.source.subset import GROUPS, PROGRAM, VOLATILE


@pytest.mark.parametrize("group", GROUPS)
def test_every_expression_compiles(translated, group):
    assert translated(GROUPS[group].source).names() == ["run"]


def test_every_statement_compiles(translated):
    build = translated(PROGRAM)
    assert set(build.names()) == {"sizes", "groups", "mirror", "atomics", "vectors", "template"}
    assert [p.kind for p in build.signature("mirror").parameters] == ["pointer", "local", "local"]
    assert [p.name for p in build.signature("template").parameters] == ["new", "this"]
    assert build.variables == []


def test_every_function_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "opencl-on-cuda.md").read_text()
    defined = builtins._DEFINITIONS
    names = {re.sub(r"^(native|half|fast|atom|atomic)_", "", name) for name in defined}
    assert names <= set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", page))))


@pytest.mark.parametrize(
    "statement",
    [
        "v[0].xy = v[1].zw;",
        "v[0].x = v[1].lo.x;",
        "n[0] = v[0] < v[1];",
        "n[0] = n[1] == n[2];",
        "n[0] = !n[1];",
        "n[0] = n[1] && n[2];",
        "v[0] = n[0] ? v[1] : v[2];",
        "v[0] = select(v[1], v[2], n[0]);",
        "n[0] = isnan(v[0]);",
        "n[0].x = any(n[1].x);",
        "n[0]++;",
        "v[0] = (float4)(v[1]).x;",
        "float8 wide = (float8)(0);",
        "v[0].x = convert_float_rtz(n[0].x);",
        "n[0].x = ilogb(v[0].x);",
        "v[0].x = vload_half(0, (__global half *)v);",
        'printf("%2.1v4hlf", v[0]);',
        "__local int a, *b;",
        "__global int *__local shared;",
        "typedef __local int cell; cell a;",
        "typedef int pair __attribute__((ext_vector_type(2)));",
        "v[0] = (float4)(1, 2, 3);",
        "v[0] = v[1] + n[0];",
    ],
)
def test_the_rest_is_refused(translated, statement):
    source = f"__kernel void k(__global float4 *v, __global int4 *n) {{\n{statement}\n}}"
    with pytest.raises(CompileError, match=r"(?s)<source>:2: .*cuda=.*backend=") as caught:
        translated(source)
    assert statement in caught.value.log


@pytest.mark.parametrize("declared", ["__global float8 *p", "__global half *p", "image2d_t p"])
def test_a_type_outside_the_subset_is_named(translated, declared):
    name = declared.split()[-2]
    with pytest.raises(CompileError, match=f"<source>:1: error: the type {name} is not translated"):
        translated(f"__kernel void k({declared}) {{}}")


def test_a_source_may_have_names_like_those_types(translated):
    source = "typedef struct { float a; } float8; __kernel void k(float8 v, int int8) { int8 * 2; }"
    assert [p.type.size for p in translated(source).signature("k").parameters] == [4, 4]


def test_volatile_vectors_compile(translated):
    assert translated(VOLATILE).names() == ["k"]


def test_later_versions_are_known_to_be_later(translated):
    source = "#if __OPENCL_C_VERSION__ < CL_VERSION_2_0\n__kernel void old() {}\n#endif"
    assert translated(source).names() == ["old"]


def test_long_functions_are_compiled_whole_and_described(translated):
    steps = "t = t * p->b.x + 1;" * 200
    build = translated(f"""
        typedef struct {{ char a; float4 b; }} S;
        float helper(__global S *p, float t) {{ {steps} return t + get_global_size(0); }}
        __kernel void k(__global S *p, __local int *l, float t) {{
            {steps} p->a = helper(p, t);
        }}""")
    p, _, t = build.signature("k").parameters
    assert [(m.name, m.offset) for m in p.type.members] == [("a", 0), ("b", 16)]
    assert (t.name, t.type.size) == ("t", 4)
    assert len(build.binary) > len(translated("__kernel void k() {}").binary) + 400 * 8


def test_an_option_that_changes_results_is_refused(translated):
    with pytest.raises(CompileError, match="single-precision-constant is not translated"):
        translated("__kernel void k() {}", options=("-cl-single-precision-constant",))


def test_the_global_id_is_found_however_it_is_called(translated):
    source = """
    typedef __typeof__(get_global_id(0)) Id;
    int later(void);
    __kernel void k(__global int *out) {
        int later(void);
        Id i = (get_global_id)(0) + sizeof get_global_id(0);
        out[later()] = i;
    }
    int later(void) { return get_global_id(0); }"""
    assert translated(source).names() == ["k"]
