"""Whole `.cu` files, with `compiler="nvcc"`."""

import os
import shlex

import numpy as np
import pytest

from saferes import gpu
from saferes.backends.cuda import nvcc
from saferes.source.mangling import plain_name
from tests.source.test_cuda_programs import FILTER
from tests.source.test_signatures import number

WHOLE = """
#include <cstdio>
#include <vector>
struct Inner { short n; };
struct Outer { Inner *inner; };
__constant__ float gain = 2;
static __device__ int runs;
namespace dsp {
template <class T, int N> static __global__ void scale(T *x) { x[0] *= gain * N; runs++; }
}
__global__ void untouched(const Outer *outer) {}
int main() {
    std::vector<float> host(4);
    dsp::scale<float, 2><<<1, 1>>>(host.data());
    std::printf("%d", cudaDeviceSynchronize());
}
"""
TYPED = '#include "real.h"\n__global__ void k(real *x) {}'


@pytest.fixture
def compiles(monkeypatch):
    calls, real = [], nvcc.Nvcc.compile
    monkeypatch.setattr(nvcc.Nvcc, "compile", lambda *given: calls.append(1) or real(*given))
    return calls


def install(folder, monkeypatch, script):
    """Put a script first on PATH, as nvcc. In it, `real` is the true one."""
    real = shlex.quote(nvcc.find_nvcc())
    (folder / "nvcc").write_text(f'#!/bin/sh\nreal() {{ exec {real} "$@"; }}\n{script}\n')
    (folder / "nvcc").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


def test_a_whole_file(cuda_build):
    with pytest.raises(gpu.CompileError, match='compiler="nvcc"'):
        cuda_build(WHOLE)
    build = cuda_build(WHOLE, "nvcc")
    assert sorted(build.names()) == ["dsp::scale", "dsp::scale<float, 2>", "untouched"]
    assert sorted(plain_name(symbol) for symbol, _ in build.variables) == ["gain", "runs"]
    [outer] = build.signature("untouched").parameters
    assert (outer.name, outer.read_only) == ("outer", True)
    assert outer.type.members[0].type.target.members[0].type == number("i2")
    assert build.entry("scale<float, 1 + 1>").binary is build.binary
    entry = build.entry("scale<double, 3>")
    assert entry.signature.name == "dsp::scale<double, 3>"
    assert entry.signature.parameters[0].type == number("f8")
    assert f".text.{entry.symbol}".encode() in entry.binary
    with pytest.raises(gpu.CompileError, match="flaot"):
        build.entry("scale<flaot, 1>")
    with pytest.raises(gpu.ArgumentError, match="no kernel"):
        build.entry("gone<int>")


def test_nvrtc_names_nvcc_for_host_code(cuda_build):
    with pytest.raises(gpu.CompileError, match='compiler="nvcc"'):
        cuda_build("__global__ void k() {}\nint main() { return 0; }")


def test_errors_name_the_users_lines(cuda_build, tmp_path):
    (tmp_path / "k.cu").write_text(f"\n{TYPED}")
    with pytest.raises(gpu.CompileError, match=r"(?s)k\.cu:2: fatal error: real\.h.*include_dirs="):
        cuda_build(tmp_path / "k.cu", "nvcc")
    (tmp_path / "real.h").write_text("\n\ntypedef flaot real;")
    with pytest.raises(gpu.CompileError, match=r"real\.h:3: error: .*flaot.*\n +3 \| typedef"):
        cuda_build(tmp_path / "k.cu", "nvcc")


@pytest.mark.parametrize(
    "name", ["-a b,c:d", 'it\'s "x" \\ é', "$HOME $(touch $MARK) `touch $MARK`;"], ids=repr
)
def test_no_shell_reads_a_path_or_a_macro(cuda_build, compiles, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MARK", str(tmp_path / "mark"))
    own, shared = tmp_path / name, tmp_path / f"{name} too"
    for folder in (own, shared):
        folder.mkdir()
    (own / "real.h").write_text("#define NAME <inner.h>\n#include NAME")
    (shared / "inner.h").write_text("typedef float real;")
    (own / f"{name}.cu").write_text(f'{TYPED}\nstatic_assert(sizeof(TEXT) == 21, "");')
    path = (own / f"{name}.cu").relative_to(tmp_path)
    given = {"include_dirs": [shared.name], "options": ['-DTEXT="`touch $MARK`, $HOME"']}
    assert cuda_build(path, "nvcc", **given).signature("k").parameters[0].type == number("f4")
    (shared / "inner.h").write_text("typedef flaot real;")
    with pytest.raises(gpu.CompileError, match="flaot"):
        cuda_build(path, "nvcc", **given)
    assert sorted(tmp_path.iterdir()) == [own, shared]


@pytest.mark.parametrize(
    "option", ["-Xcompiler=-O2;true", "-Xptxas=$(true)", "-ccbin=`true`", "-Xcompiler=/et[c]"]
)
def test_an_option_that_a_shell_would_act_on_is_refused(cuda_build, option):
    with pytest.raises(gpu.ArgumentError, match="to a shell"):
        cuda_build(WHOLE, "nvcc", options=[option])


def test_a_makefiles_options(cuda_build):
    options = "-O3 --use_fast_math -std=c++17 -Xcompiler -Wall -lineinfo -lcublas -Xptxas -v"
    options += " -gencode arch=compute_90a,code=sm_90a -gencode arch=compute_100,code=sm_100"
    build = cuda_build("__global__ void k(short *x) {}", "nvcc", options=options)
    assert "for 'sm_90a'" in build.log()
    assert build.signature("k").parameters[0].type == number("i2")


def test_bad_options(cuda_build):
    with pytest.raises(gpu.CompileError, match="--nonsense"):
        cuda_build(WHOLE, "nvcc", options=["--nonsense"])
    with pytest.raises(gpu.ArgumentError, match="no code that can run"):
        cuda_build(WHOLE, "nvcc", options=["--dryrun"])
    with pytest.raises(gpu.CompileError, match=r"Install g\+\+"):
        cuda_build(WHOLE, "nvcc", options=["-ccbin=no-such-compiler"])


def test_the_files_own_header_comes_first(cuda_build, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "real.h").write_text("#error the wrong one")
    (tmp_path / "real.h").write_text("typedef float real;")
    (tmp_path / "k.cu").write_text(TYPED)
    assert cuda_build(tmp_path / "k.cu", "nvcc", include_dirs=[tmp_path / "other"]).names() == ["k"]


def test_a_parent_folder_is_the_files_own(cuda_build, tmp_path, monkeypatch):
    for folder, real in (("project", "float"), ("temporary", "double")):
        (tmp_path / folder / "src").mkdir(parents=True)
        (tmp_path / folder / "real.h").write_text(f"typedef {real} real;")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    (path := tmp_path / "project" / "src" / "k.cu").write_text(TYPED.replace('"r', '"../r'))
    assert cuda_build(path, "nvcc").signature("k").parameters[0].type == number("f4")
    assert sorted(os.listdir(tmp_path / "temporary")) == ["real.h", "src"]


@pytest.mark.parametrize("as_text", [False, True])
def test_a_file_beside_the_source_hides_no_standard_header(
    cuda_build, tmp_path, monkeypatch, as_text
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "array").write_bytes(b"\x7fELF\0")
    (tmp_path / "real.h").write_text("#include <array>\ntypedef float real;")
    (tmp_path / "k.cu").write_text(TYPED)
    assert cuda_build(TYPED if as_text else tmp_path / "k.cu", "nvcc").names() == ["k"]


def test_a_global_that_only_a_template_uses(cuda_build):
    build = cuda_build(FILTER, "nvcc")
    entry = build.entry("fir<float, 4>")
    assert entry.variables[build.variable("runs")].encode() in entry.binary


def test_the_cache_follows_headers_macros_and_the_version(
    cuda_build, compiles, tmp_path, monkeypatch
):
    def compiled(*options):
        compiles.clear()
        cuda_build(TYPED, "nvcc", options=options, include_dirs=[tmp_path / "first", tmp_path])
        return bool(compiles)

    (tmp_path / "first").mkdir()
    (tmp_path / "real.h").write_text("typedef float real;")
    install(tmp_path, monkeypatch, '[ "$1" = --version ] && echo "$RELEASE"; real "$@"')
    assert [compiled(), compiled(), compiled("-DA")] == [True, False, True]
    (tmp_path / "real.h").write_text("typedef short real;")
    assert compiled()
    (tmp_path / "first" / "real.h").write_text("typedef int real;")
    assert compiled()
    monkeypatch.setenv("RELEASE", "newer")
    assert [compiled(), compiled()] == [True, False]


def test_a_missing_nvcc_is_explained(cuda_build, monkeypatch):
    monkeypatch.setattr(nvcc, "find_nvcc", lambda: None)
    with pytest.raises(gpu.UnsupportedError, match=r'pip install "cuda-toolkit\[nvcc'):
        cuda_build(WHOLE, "nvcc")


def test_a_broken_nvcc_is_explained(cuda_build, tmp_path, monkeypatch):
    install(tmp_path, monkeypatch, "echo damaged; exit 1")
    with pytest.raises(gpu.UnsupportedError, match="nvcc does not run: damaged"):
        cuda_build(WHOLE, "nvcc")


def test_gpus_that_nvcc_does_not_know(cuda_build):
    assert b".entry" in cuda_build(WHOLE, "nvcc", arch=990).binary
    with pytest.raises(gpu.UnsupportedError, match=r"compute capability 3\.0"):
        cuda_build(WHOLE, "nvcc", arch=30)


def test_opencl_c_is_refused(cuda_build):
    with pytest.raises(gpu.ArgumentError, match="is OpenCL C"):
        cuda_build("__kernel void k() {}", "nvcc")


def test_a_whole_file_runs(cuda_s, tmp_path):
    (tmp_path / "whole.cu").write_text(WHOLE)
    made = cuda_s.program(tmp_path / "whole.cu", compiler="nvcc")
    made.symbol("gain", np.float32).upload(np.array([5], np.float32))
    x, y = cuda_s.upload(np.ones(1, np.float32)), cuda_s.upload(np.ones(1, np.float64))
    made["scale<float, 2>"](x, threads=1, block=1)
    made["scale<double, 3>"](y, threads=1, block=1)
    assert (x.download().tolist(), y.download().tolist()) == ([10], [15])
    assert made.symbol("runs", np.int32).download().tolist() == [2]
    with pytest.raises(gpu.ArgumentError, match="float64"):
        made["scale<float, 2>"](y, threads=1)


@pytest.mark.parametrize(
    "options", ["--options-file=/o", "-optf /o", "-Xcompiler @/o", "-Xptxas -v,-optf=/o"]
)
def test_a_file_of_options_is_refused(cuda_build, options):
    with pytest.raises(gpu.ArgumentError, match="names a file of options"):
        cuda_build(WHOLE, "nvcc", options=options)


@pytest.mark.parametrize(
    "options",
    [
        ["-include", "{}/real.h"],
        ["--pre-include={}/real.h"],
        "-include '{}/real.h'",
        ["-isystem", "{}", "-include real.h"],
        ["-Xcompiler", "-Wall -Dreal=float"],
        "-Xcompiler='-Wall -Dreal=float'",
        "-Xcompiler -Dreal=float --use_fast_math",
        ["-Xcompiler -Dreal=float --use_fast_math"],
    ],
    ids=str,
)
def test_an_options_value_is_kept_whole(cuda_build, tmp_path, options):
    (folder := tmp_path / "a b").mkdir()
    (folder / "real.h").write_text("typedef float real;")
    given = options.format(folder) if type(options) is str else [o.format(folder) for o in options]
    build = cuda_build(
        "__global__ void k(real *x) { *x /= x[1]; }", "nvcc", options=given, arch=990
    )
    assert b"_Z1kPf" in build.binary
    assert (b"div.approx" in build.binary) == ("fast_math" in str(options))
