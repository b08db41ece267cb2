"""`s.program([a, b])`: joined in OpenCL C, and linked in CUDA C++."""

import numpy as np
import pytest

from saferes import gpu
from saferes.source.mangling import plain_name
from tests.source.test_signatures import number

HELPER = "float twice(float x) { return 2 * x; } // No newline follows."
KERNEL = "__kernel void k(__global float *x) { x[0] = twice(x[0]); }"
MISSPELT = [HELPER, f"{KERNEL[:-1]}\noops; }}"]
OOPS = r"<source 2>:2: error.*oops.*\n +2 \| oops"

LIBRARY = """
__device__ int calls;
__constant__ float gain[1] = {2};
static __device__ int last;
__device__ float amplify(float x) { calls++; last = 7; return gain[0] * x; }
template <class T> __global__ void fill(T *x, T value) { x[0] = value + last; calls++; }
static __global__ void hidden(short *x) { x[0] = 5; }
"""
CALLER = """
extern __device__ int calls;
__device__ float amplify(float);
template <class T> __global__ void fill(T *x, T value);
__global__ void k(float *x) { x[0] = amplify(x[0]); }
template <class T> __global__ void apply(T *x) { x[0] = amplify(x[0]); }
"""
CHILD = 'extern "C" __global__ void child(int *x) { x[0] = 7; }\n'
DECLARED = 'extern "C" __global__ void child(int *x);\n'
PARENT = 'extern "C" __global__ void parent(int *x) { child<<<1, 1>>>(x); }'
LAUNCHES = {
    "unasked": (CHILD + PARENT, []),
    "rdc": (CHILD + PARENT, ["-rdc=true"]),
    "dc": (CHILD + PARENT, ["-dc"]),
    "apart": ([CHILD, DECLARED + PARENT], []),
}
OWN_COUNTER = "static __device__ int n = {0}; __global__ void {1}(int *x) {{ x[0] = n++; }}\n"


def is_linked(binary):
    """A relocatable cubin has another type of ELF file."""
    return binary.startswith(b"\x7fELF") and binary[16] == 2


def test_opencl_c_is_joined(s, tmp_path):
    (tmp_path / "k.cl").write_text(KERNEL)
    x = s.upload(np.array([3], np.float32))
    s.kernel([HELPER, tmp_path / "k.cl"])(x, threads=1)
    assert x.download().tolist() == [6]


def test_opencl_c_is_joined_for_cuda(cuda_build):
    assert cuda_build([HELPER, KERNEL]).names() == ["k"]
    with pytest.raises(gpu.CompileError, match=OOPS):
        cuda_build(MISSPELT)


def test_an_error_in_joined_sources_names_its_own(s):
    with pytest.raises(gpu.CompileError, match=OOPS):
        s.program(MISSPELT)


def test_each_joined_file_finds_its_own_header(s, tmp_path):
    for name, real in (("a", "float"), ("b", "int")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "real.h").write_text(f"typedef {real} real_{name};")
        text = f'#include "real.h"\n__kernel void {name}(__global real_{name} *x) {{}}'
        (tmp_path / name / "k.cl").write_text(text)
    assert sorted(s.program([tmp_path / "a" / "k.cl", tmp_path / "b" / "k.cl"])) == ["a", "b"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "list of sources is empty"),
        ([KERNEL, 7], "not int"),
        ([KERNEL, "helper.cl"], "looks like a file name"),
        ([KERNEL, CALLER], "<source 1> is OpenCL C and <source 2> is CUDA C"),
    ],
)
def test_bad_lists(s, source, message):
    with pytest.raises(gpu.ArgumentError, match=message):
        s.program(source)


def test_opencl_leaves_the_cuda_sources_and_their_compiler_unused(opencl_s):
    made = opencl_s.program([HELPER, KERNEL], cuda=[CALLER, LIBRARY], compiler="nvcc")
    assert made.names == ["k"]
    with pytest.raises(gpu.ArgumentError, match='"nvrtc" or "nvcc", not \'gcc\''):
        opencl_s.program(KERNEL, compiler="gcc")


def test_cuda_is_linked(cuda_build, cuda_compiler):
    build = cuda_build([CALLER, LIBRARY], cuda_compiler)
    assert sorted(build.names()) == ["apply", "fill", "hidden", "k"]
    assert is_linked(build.binary)
    assert b"cuda_device_runtime" not in build.binary
    assert sorted(plain_name(symbol) for symbol, _ in build.variables) == ["calls", "gain", "last"]
    assert build.variable("last").encode() in build.binary
    for name, code in {"k": "f4", "hidden": "i2", "apply<double>": "f8", "fill<int>": "i4"}.items():
        entry = build.entry(name)
        assert entry.signature.parameters[0].type == number(code)
        assert is_linked(entry.binary)
        assert f".text.{entry.symbol}".encode() in entry.binary
        assert all(symbol.encode() in entry.binary for symbol in entry.variables.values())


def test_each_linked_file_has_the_structs_and_its_own_header(cuda_build, cuda_compiler, tmp_path):
    @gpu.struct
    class Row:
        values: list[gpu.f32]

    for name, real in (("a", "float"), ("b", "int")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "real.h").write_text(f"typedef {real} real;")
        text = f'#include "real.h"\n__global__ void {name}(real *x, Row *row) {{}}'
        (tmp_path / name / "k.cu").write_text(text)
    build = cuda_build([tmp_path / name / "k.cu" for name in "ab"], cuda_compiler, structs=[Row])
    assert [build.signature(n).parameters[0].type for n in "ab"] == [number("f4"), number("i4")]


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ([CALLER, f"{LIBRARY}oops;"], r"<source 2>:8: error.*\n +8 \| oops"),
        ([CHILD, CALLER], "<source 2>:3: error: no source defines 'amplify'"),
        ([CHILD, f"\n{CHILD}"], "<source 2>:2: error: 'child' is also defined at <source 1>:1"),
        ([LIBRARY, "__device__ int calls;"], "'calls' is also defined at <source 1>:2"),
        (CALLER, r"give them together, as in s.program\(\["),
    ],
    ids=["syntax", "undefined", "kernel-twice", "global-twice", "alone"],
)
def test_errors_name_the_source(cuda_build, cuda_compiler, sources, message, capfd):
    with pytest.raises(gpu.CompileError, match=message):
        cuda_build(sources, cuda_compiler)
    assert capfd.readouterr() == ("", "")


def test_a_static_name_in_two_sources_is_never_guessed(cuda_build, cuda_compiler):
    both = "static __global__ void same(int *x) {}\ntemplate <class T> __global__ void t(T *x) {}\n"
    both += "template __global__ void t<int>(int *);"
    sources = [OWN_COUNTER.format(1, name) + both for name in "ab"]
    build = cuda_build(sources, cuda_compiler)
    assert [build.signature(name).name for name in ("a", "t<int>")] == ["a", "t<int>"]
    with pytest.raises(gpu.ArgumentError, match="<source 1> and <source 2> each have their own"):
        build.entry("same")
    with pytest.raises(gpu.ArgumentError, match="'n' is ambiguous"):
        build.variable("n")
    if cuda_compiler == "nvcc":  # It gives each a symbol of its own.
        assert len(set(build.entry("t<float>").variables.values())) == 2
    else:
        with pytest.raises(gpu.UnsupportedError, match="instantiate the template in its source"):
            build.entry("t<float>")


@pytest.mark.parametrize("way", LAUNCHES)
def test_a_kernel_that_launches_gets_the_device_runtime(cuda_build, cuda_compiler, way):
    source, options = LAUNCHES[way]
    build = cuda_build(source, cuda_compiler, options=options)
    assert sorted(build.names()) == ["child", "parent"]
    assert build.signature("child").parameters[0].type == number("i4")
    assert is_linked(build.binary)
    assert b".text.__cudaCDP2LaunchDevice" in build.binary
    assert b".text.parent" in build.binary


def test_ptx_is_linked_for_the_gpu(cuda_build, cuda_compiler):
    assert is_linked(cuda_build([CALLER, LIBRARY], cuda_compiler, options=["-arch=sm_80"]).binary)


def test_a_missing_linker_is_explained(cuda_build, monkeypatch):
    from cuda.bindings import nvjitlink
    from cuda.pathfinder import DynamicLibNotFoundError

    def missing(*arguments):
        raise DynamicLibNotFoundError("Failure finding libnvJitLink.so\nand much more")

    monkeypatch.setattr(nvjitlink, "create", missing)
    with pytest.raises(gpu.UnsupportedError, match=r"Link.so\); pip install 'saferes\[cuda\]'"):
        cuda_build([CALLER, LIBRARY])


def test_linked_sources_run(cuda_s, cuda_compiler):
    made = cuda_s.program([HELPER, KERNEL], cuda=[CALLER, LIBRARY], compiler=cuda_compiler)
    made.symbol("gain", np.float32).upload(np.array([3], np.float32))
    x, y, z = (cuda_s.upload(np.array([2], code)) for code in ("f4", "f8", "i2"))
    made["k"](x, threads=1, block=1)
    made["apply<double>"](y, threads=1, block=1)
    made["hidden"](z, threads=1, block=1)
    assert [buffer.download().tolist() for buffer in (x, y, z)] == [[6], [6], [5]]
    made["fill<float>"](x, 1, threads=1, block=1)
    assert x.download().tolist() == [8]
    assert made.symbol("calls", np.int32).download().tolist() == [3]
    with pytest.raises(gpu.ArgumentError, match="float64"):
        made["k"](y, threads=1)
    cuda_s.load(made.binary())["k"](x, threads=1, block=1)
    assert x.download().tolist() == [16]


def test_each_source_keeps_its_static_global(cuda_s, cuda_compiler):
    sources = [OWN_COUNTER.format(1, "a"), OWN_COUNTER.format(20, "b")]
    made, x = cuda_s.program(sources, compiler=cuda_compiler), cuda_s.zeros(1, np.int32)
    seen = []
    for name in "abab":
        made[name](x, threads=1, block=1)
        seen += x.download().tolist()
    assert seen == [1, 20, 2, 21]


@pytest.mark.parametrize("way", LAUNCHES)
def test_a_kernel_launches_a_kernel(cuda_s, cuda_compiler, way):
    source, options = LAUNCHES[way]
    made = cuda_s.program(source, options=options, compiler=cuda_compiler)
    for each in (made, cuda_s.load(made.binary())):
        x = cuda_s.zeros(1, np.int32)
        each["parent"](x, threads=1, block=1)
        assert (sorted(each.names), x.download().tolist()) == (["child", "parent"], [7])


def test_an_empty_source_is_allowed_among_others(s, cuda_build):
    assert s.program(["", HELPER, " ", KERNEL]).names == ["k"]
    assert cuda_build(["", "__global__ void k() {}"]).names() == ["k"]
    with pytest.raises(gpu.ArgumentError, match="every source in the list is empty"):
        s.program(["", ""])


def test_a_file_listed_twice(s, tmp_path):
    (tmp_path / "a.cl").write_text(HELPER)
    (tmp_path / "b.cl").symlink_to("a.cl")
    with pytest.raises(gpu.ArgumentError, match=r"a\.cl is listed twice"):
        s.program([tmp_path / "a.cl", KERNEL, tmp_path / "b.cl"])
