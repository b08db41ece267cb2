"""What pyopencl adds to a build, or lets pass, works here too."""

from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest

from saferes import gpu
from saferes.source.options import parse_options
from saferes.source.signature import Request

FOLDER = Path(cl.__file__).parent / "cl"
HEADERS = sorted(p.relative_to(FOLDER).as_posix() for p in FOLDER.rglob("*") if p.is_file())
COMPLEX = "#define PYOPENCL_DEFINE_CDOUBLE\n#include <pyopencl-complex.h>\n"
WRITES_X = "__kernel void k(__global int *o) { o[0] = X; }"


def written(s, source, **given):
    out = s.zeros(1, np.int32)
    s.kernel(source, **given)(out, threads=1)
    return out.download()[0]


@pytest.mark.parametrize("header", HEADERS)
def test_each_header_builds(compiler, header):
    needed = COMPLEX if header.endswith("-complex.cl") else ""
    build = compiler(f"{needed}#include <{header}>\n#define X 1\n{WRITES_X}")
    assert build.signature("k").parameters[0].kind == "pointer"


@pytest.mark.parametrize(
    ("name", "dtype", "other"), [("cfloat", "c8", "c16"), ("cdouble", "c16", "c8")]
)
def test_complex_arguments(s, name, dtype, other):
    scale = s.kernel(f"""{COMPLEX if name == "cdouble" else "#include <pyopencl-complex.h>"}
        __kernel void scale(__global {name}_t *x, {name}_t by) {{
            x[get_global_id(0)] = {name}_mul(x[get_global_id(0)], by);
        }}""")
    x = s.upload(np.array([1 + 2j, -3j], dtype))
    scale(x, 2j, threads=2)
    scale(x, np.dtype(dtype).type(1 + 1j), threads=2)
    assert x.download().tolist() == [-6 - 2j, 6 + 6j]
    for wrong in (other, "f8"):
        with pytest.raises(gpu.ArgumentError, match=f"{name}_t"):
            scale(s.zeros(2, wrong), 2j, threads=2)


def test_philox_gives_its_published_value(s):
    source = """#include <pyopencl-random123/philox.cl>
        __kernel void k(__global int *o) {
            philox4x32_ctr_t counter = {{0, 0, 0, 0}};
            philox4x32_key_t key = {{0, 0}};
            o[0] = philox4x32(counter, key).v[0];
        }"""
    assert written(s, source) == 0x6627E8D5


def test_the_users_folders_come_first(s, tmp_path):
    (tmp_path / "pyopencl-complex.h").write_text("#define X 5")
    assert written(s, f"#include <pyopencl-complex.h>\n{WRITES_X}", include_dirs=[tmp_path]) == 5


def test_the_environment_has_the_last_word(compiler, monkeypatch, tmp_path):
    (tmp_path / "suffix.h").write_text("#define JOIN(a) k_##a\n#define NAMED(a) JOIN(a)")
    source = "#include <suffix.h>\n__kernel void NAMED(X)(__global int *o) {}"
    for value in "ab":
        monkeypatch.setenv(
            "PYOPENCL_BUILD_OPTIONS", f"-D X={value} -I {tmp_path} -cl-single-precision-constant"
        )
        assert compiler(source, options=("-DX=given",)).names() == [f"k_{value}"]
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-D")
    with pytest.raises(gpu.ArgumentError, match="PYOPENCL_BUILD_OPTIONS, the option -D needs"):
        compiler(source)


def test_the_environments_flags_reach_the_driver(opencl, monkeypatch):
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-no-such-flag")
    with pytest.raises(gpu.CompileError, match=r"no-such-flag|INVALID_BUILD_OPTIONS|invocation"):
        opencl(f"#define X 1\n{WRITES_X}")


def test_cuda_cpp_is_not_pyopencls(cuda, monkeypatch):
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-Dk=other")
    assert cuda("__global__ void k() {}").names() == ["k"]
    source = "#include <pyopencl-complex.h>"
    with pytest.raises(gpu.CompileError, match=r'language="opencl".*<cuda/std/complex> and <cuC'):
        cuda(source)
    assert cuda(source, language="opencl").declared_types(["cfloat_t"])["cfloat_t"].size == 8
    assert cuda("#include <cuda/std/complex>\n#include <cuComplex.h>").names() == []


def test_oclgrind_is_announced(opencl):
    build = opencl(f"#ifdef PYOPENCL_USING_OCLGRIND\n#define X 1\n{WRITES_X}\n#endif")
    assert bool(build.names()) == (opencl.context.devices[0].platform.name == "Oclgrind")


def test_forms_of_source_and_options(s):
    assert written(s, f"#define X 1\n{WRITES_X}".encode(), options=None) == 1
    assert written(s, [b"", b"#define X 2", WRITES_X]) == 2
    assert parse_options(Request("", "opencl", options=("-DX=3 -g",))).flags == ("-g",)
    assert written(s, WRITES_X, options='-D X="2 + 2"') == 4
    with pytest.raises(gpu.ArgumentError, match="No closing quotation"):
        s.program(WRITES_X, options='-I "folder')


def test_advice_on_a_quoted_value(compiler):
    source = "__kernel void k(__global T *o) {}"
    with pytest.raises(gpu.CompileError, match="as '-DT=unsigned int', in a list"):
        compiler(source, options=('-DT="unsigned int"',))
    assert compiler(source, options=("-DT=unsigned int",)).names() == ["k"]
