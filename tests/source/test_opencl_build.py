import pytest

from saferes.backends.opencl import compiler as module
from saferes.backends.opencl import program as program_module
from saferes.backends.opencl.compiler import OpenCLBuild
from saferes.backends.opencl.program import NativeProgram
from saferes.errors import CompileError, DeviceError, UnsupportedError
from tests.witness.opencl import OpenCLWitness

SOURCE = """
typedef struct { float x; int n; } Pair;
__kernel void k(__global Pair *pairs, __global const float *x, __local int *t) {}
"""


def load(opencl, binary):
    return OpenCLBuild.from_binary(opencl.context.int_ptr, opencl.device.handle, binary)


def parameters(build):
    return build.signature("k").parameters


def test_one_compile_serves_typedefs_and_structs(opencl):
    with OpenCLWitness() as witness:
        build = opencl(SOURCE)
        assert build.signature("k").parameters[0].type.size == 8
        build.close()
        build.close()
    assert witness.calls["clBuildProgram"] == 1
    witness.assert_clean()


def test_a_kept_error_holds_nothing(opencl):
    references = opencl.context.reference_count
    with OpenCLWitness() as witness, pytest.raises(CompileError) as caught:
        opencl(SOURCE + "oops")
    witness.assert_clean()
    assert caught.value.__traceback__
    assert opencl.context.reference_count == references


@pytest.mark.parametrize("call", ["clCreateProgramWithSource", "clBuildProgram", "clCreateKernel"])
def test_a_failed_call_leaves_nothing(opencl, call):
    with OpenCLWitness() as witness:
        witness.fail(1, only=call)
        with pytest.raises(DeviceError) as caught:
            opencl(SOURCE).signature("k")
        opencl.close()
    assert caught.value.call == call
    witness.assert_clean()


def test_a_misread_type_is_caught_by_the_compiler(opencl, monkeypatch):
    monkeypatch.setattr(module.DeviceMacros, "value", lambda *question: None)
    build = opencl("""
        #ifdef __OPENCL_VERSION__
        typedef int word;
        #else
        typedef float word;
        #endif
        typedef struct { word x; } Box;
        __kernel void misread(word x, __global const word *p) {}
        __kernel void boxed(Box box) {}
        __kernel void plain(int x) {}""")
    assert build.signature("plain").parameters[0].kind == "value"
    told = [(p.kind, p.type.dtype) for p in build.signature("misread").parameters]
    assert told == [("value", "i4"), ("pointer", "i4")]
    with pytest.raises(UnsupportedError, match="cannot work out the type Box"):
        build.signature("boxed")


def test_types_without_the_drivers_argument_records(opencl, monkeypatch):
    real = NativeProgram.compile

    def as_nvidia(program, text, flags):
        if "-cl-kernel-arg-info" in flags:
            return "ptxas application ptx input, line 9; fatal   : Parsing error near '}'"
        return real(program, text, flags)

    expected = [(p.name, p.kind, p.type.size, p.read_only) for p in parameters(opencl(SOURCE))]
    monkeypatch.setattr(NativeProgram, "compile", as_nvidia)
    monkeypatch.setattr(program_module, "_argument", lambda kernel, index: None)
    build = opencl(SOURCE + "__kernel void empty(void) {}")
    assert [(p.name, p.kind, p.type.size, p.read_only) for p in parameters(build)] == expected


def test_binary_round_trip(opencl):
    build = load(opencl, opencl(SOURCE).binary())
    try:
        assert build.names() == ["k"]
        kinds = [p.kind for p in build.signature("k").parameters]
        assert kinds in (["pointer", "pointer", "local"], ["unknown"] * 3)
    finally:
        build.close()


@pytest.mark.parametrize("binary", [b"", b"not a binary at all" * 9])
def test_bad_binary(opencl, binary):
    with OpenCLWitness() as witness, pytest.raises(CompileError, match="refused the binary"):
        load(opencl, binary)
    witness.assert_clean()


def test_truncated_binary(opencl):
    binary = opencl(SOURCE).binary()
    with pytest.raises(CompileError, match="refused the binary"):
        load(opencl, binary[: len(binary) // 2])


def test_cuda_source_points_to_the_other_backend(opencl):
    with pytest.raises(CompileError, match='backend="cuda"'):
        opencl("__global__ void k() {}", "cuda")
