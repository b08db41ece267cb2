"""The user's headers on CUDA: their encodings, and what happens when they change."""

import pytest

from saferes import gpu
from saferes.backends.cuda import nvcc
from tests.source.test_signatures import number

FLOAT, DOUBLE = "typedef float real;", "typedef double real;"
KERNELS = """
extern "C" __global__ void k(real *x) { *x = 1; }
template <int N> __global__ void t(real *x) { *x = N; }
"""
PLAIN = '#include "r.h"'
BY_MACRO = '#define NAME "r.h"\n#include NAME'
CHANGED = r"r\.h changed since this program was built; build it again"


@pytest.fixture
def source(tmp_path):
    def write(start):
        (tmp_path / "k.cu").write_text(start + KERNELS)
        return tmp_path / "k.cu"

    return write


def real_in(build, kernel="k"):
    return build.signature(kernel).parameters[0].type


@pytest.mark.parametrize("options", [[], ["-include", "r.h"]], ids=["source", "option"])
def test_nvrtc_keeps_headers_as_they_were_read(cuda_build, source, tmp_path, options):
    (tmp_path / "r.h").write_text('#include "inner.h"')
    (tmp_path / "inner.h").write_text(FLOAT)
    build = cuda_build(source("" if options else PLAIN), options=options)
    (tmp_path / "inner.h").write_text(DOUBLE)
    (tmp_path / "r.h").unlink()
    assert real_in(build) == real_in(build, "t<2>") == number("f4")


@pytest.mark.parametrize(
    ("name", "start"), [("nvcc", PLAIN), ("nvcc", BY_MACRO), ("nvrtc", BY_MACRO)]
)
def test_otherwise_a_change_is_refused_and_not_stored(cuda_build, source, tmp_path, name, start):
    (tmp_path / "r.h").write_text(FLOAT)
    build = cuda_build(source(start), name)
    (tmp_path / "r.h").write_text(DOUBLE)
    for kernel in ("k", "t<2>"):
        with pytest.raises(gpu.ArgumentError, match=CHANGED):
            build.signature(kernel)
    (tmp_path / "r.h").write_text(FLOAT)
    assert real_in(build) == real_in(cuda_build(source(start), name)) == number("f4")


def test_a_header_saved_while_nvcc_runs(cuda_build, source, tmp_path, monkeypatch):
    def compile_after_a_save(*given):
        (tmp_path / "r.h").write_text(DOUBLE)
        return real(*given)

    (tmp_path / "r.h").write_text(FLOAT)
    real, path = nvcc.Nvcc.compile, source(f"{BY_MACRO}\n__global__ void typed(real *x) {{}}")
    with monkeypatch.context() as patch:
        patch.setattr(nvcc.Nvcc, "compile", compile_after_a_save)
        with pytest.raises(gpu.ArgumentError, match=CHANGED):
            cuda_build(path, "nvcc")
    (tmp_path / "r.h").write_text(FLOAT)
    assert b"_Z5typedPf" in cuda_build(path, "nvcc").binary


@pytest.mark.parametrize(
    "start",
    [
        f'#if __has_include("new.h")\n{DOUBLE}\n#else\n{FLOAT}\n#endif',
        "#define TEXT(x) #x\n#include TEXT(lib/r.h)",
    ],
    ids=["tested", "shadowed"],
)
def test_a_header_that_appears_is_seen(cuda_build, cuda_compiler, source, tmp_path, start):
    for folder in (tmp_path / "far" / "lib", tmp_path / "lib"):
        folder.mkdir(parents=True)
    (tmp_path / "far" / "lib" / "r.h").write_text(FLOAT)
    path, given = source(start), {"include_dirs": [tmp_path / "far"]}
    assert real_in(cuda_build(path, cuda_compiler, **given)) == number("f4")
    for name in ("new.h", "lib/r.h"):
        (tmp_path / name).write_text(DOUBLE)
    assert real_in(cuda_build(path, cuda_compiler, **given)) == number("f8")


def test_the_clock_is_no_change(cuda_build):
    text = "__device__ char when[] = __TIME__ __TIMESTAMP__; __global__ void k(float *x) {}"
    assert real_in(cuda_build(text, "nvcc", options="-g")) == number("f4")


@pytest.mark.parametrize("start", [PLAIN, BY_MACRO], ids=["plain", "macro"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encodings(cuda_build, cuda_compiler, source, tmp_path, encoding, start):
    (tmp_path / "r.h").write_bytes(f"#pragma once\r\n// é\r\n{FLOAT}".encode(encoding))
    if (cuda_compiler, encoding) == ("nvcc", "utf-16"):
        with pytest.raises(gpu.CompileError, match=r"r\.h is in UTF-16"):
            cuda_build(source(start), "nvcc").signature("k")
    else:
        assert real_in(cuda_build(source(start), cuda_compiler)) == number("f4")


def test_pragma_once_holds_however_a_header_is_named(cuda_build, source, tmp_path):
    (tmp_path / "r.h").write_text(f"#pragma once\nstruct Once {{}}; {FLOAT}")
    (tmp_path / "link.h").symlink_to("r.h")
    ways = [PLAIN, "#include <./r.h>", '#include "link.h"', BY_MACRO]
    ways.append("#define TEXT(x) #x\n#include TEXT(././r.h)")
    assert real_in(cuda_build(source("\n".join(ways)))) == number("f4")


def test_macros_reach_the_headers_that_structs_need(cuda_build, cuda_compiler):
    @gpu.struct
    class Half:
        h: gpu.f16

    text = "__global__ void k(Half *p, float *x) { *x = p->h; }"
    assert cuda_build(text, cuda_compiler, structs=[Half]).names() == ["k"]
    with pytest.raises(gpu.CompileError, match="no suitable conversion"):
        cuda_build(text, cuda_compiler, structs=[Half], options="-D__CUDA_NO_HALF_CONVERSIONS__")


def test_a_macro_may_have_the_name_of_a_field(cuda_build):
    @gpu.struct
    class Sized:
        N: gpu.i32

    text = 'static_assert(N == 4, ""); __global__ void k(Sized *p) {}'
    assert cuda_build(text, structs=[Sized], options="-DN=4 -Xptxas -v").names() == ["k"]


def test_another_working_folder_is_no_change(cuda_build, cuda_compiler, tmp_path, monkeypatch):
    (tmp_path / "r.h").write_text(FLOAT)
    monkeypatch.chdir(tmp_path)
    build = cuda_build(BY_MACRO + KERNELS, cuda_compiler)
    monkeypatch.chdir(tmp_path.parent)
    assert real_in(build) == number("f4")
