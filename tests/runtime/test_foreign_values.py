"""PyTorch's dtypes and host tensors, ctypes scalars, and the handles of cuda.bindings."""

import ctypes
import struct

import numpy as np
import pytest
import torch
from cuda.bindings import driver, runtime

from saferes import gpu
from saferes.source.mangling import loaded_signature
from tests.runtime.binding import Binder, cuda_build

NAMES = """bool uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64
    complex64 complex128 float8_e4m3fn float8_e5m2""".split()  # noqa: SIM905
SCALARS = """
__kernel void put(__global float *out, int i, float f, ulong u, char c) {
    out[0] = i; out[1] = f; out[2] = u; out[3] = c;
}"""
HANDLES = """
typedef unsigned long long CUdeviceptr_v2, CUtexObject;
typedef CUdeviceptr_v2 CUdeviceptr;
typedef cudaTextureObject_t Image;
typedef struct alignas(64) CUtensorMap_st { unsigned long long opaque[16]; } CUtensorMap;
struct Other { unsigned long long words[16]; };
__global__ void k(cudaTextureObject_t texture, const Image image, CUtexObject old,
                  cudaSurfaceObject_t surface, CUdeviceptr address, unsigned long long count,
                  float real, const __grid_constant__ CUtensorMap map, Other other) {}
extern "C" __global__ void echo(unsigned long long *out, cudaTextureObject_t texture,
                                CUdeviceptr address, const __grid_constant__ CUtensorMap map,
                                int n) {
    out[0] = texture; out[1] = *(int *)address; out[2] = map.opaque[15]; out[3] = n;
}"""
TEXTURES = {"texture", "image", "old"}
PLACES = {
    driver.CUtexObject: TEXTURES,
    runtime.cudaTextureObject_t: TEXTURES,
    driver.CUsurfObject: {"surface"},
    runtime.cudaSurfaceObject_t: {"surface"},
    driver.CUdeviceptr: {"address"},
    driver.CUtensorMap: {"map"},
    driver.CUstream: set(),
}


def handle_and_bytes(cls):
    if cls is not driver.CUtensorMap:
        return cls(2**40 + 7), struct.pack("Q", 2**40 + 7)
    tensor_map, data = cls(), struct.pack("16Q", *range(16))
    ctypes.memmove(tensor_map.getPtr(), data, len(data))
    return tensor_map, data


def test_pytorch_dtypes_and_tensors(s):
    for name in NAMES:
        dtype = getattr(torch, name)
        tensor = torch.tensor([[0, 1], [1, 1], [0, 0]]).to(dtype)
        x = s.upload(tensor.T)
        assert x.dtype.name == name and x.download().tolist() == tensor.T.tolist()
        made = [s.empty(1, dtype), s.pinned(1, dtype), s.upload([1], dtype), x.view(dtype)]
        assert {each.dtype for each in made} == {x.dtype}
        assert s.full(1, 1, dtype).download()[0] == s.param(dtype, 1).value == 1


def test_tensors_that_numpy_refuses(s):
    weights = torch.nn.Parameter(torch.tensor([1.5, -2], dtype=torch.bfloat16))
    x = s.upload(weights)
    x.upload(weights * 2)
    assert x.download().tolist() == [3, -4]
    x.fill(weights[0])
    assert x.download().tolist() == [1.5, 1.5]
    assert s.upload(weights, torch.float32).download().tolist() == [1.5, -2]
    assert s.upload(weights[:0]).shape == (0,)
    assert s.upload(torch.tensor([1j]).conj()).download().tolist() == [-1j]


def test_bad_tensors_and_dtypes(s):
    for tensor, message in (
        (torch.empty(2, device="meta"), r"on a device \(meta\)"),
        (torch.eye(2).to_sparse(), "to_dense"),
        (torch.eye(2, dtype=torch.bfloat16).to_sparse(), "not a plain array"),
        (torch.empty(2, dtype=torch.bits16), "torch.bits16 has no NumPy dtype"),
    ):
        with pytest.raises(gpu.ArgumentError, match=message):
            s.upload(tensor)
    with pytest.raises(gpu.ArgumentError, match="qint8 has no NumPy dtype"):
        s.empty(1, torch.qint8)


def test_a_cuda_tensor_is_not_host_data(cuda_s):
    tensor = torch.ones(2, device="cuda", requires_grad=True)
    with pytest.raises(gpu.ArgumentError, match=r"already on a device.*tensor.cpu\(\)"):
        cuda_s.upload(tensor)
    assert cuda_s.upload(tensor.cpu()).download().tolist() == [1, 1]


def test_ctypes_scalars(s):
    put, out = s.kernel(SCALARS), s.zeros(4, np.float32)
    good = [ctypes.c_int(-3), ctypes.c_float(0.5), ctypes.c_size_t(2**40), ctypes.c_char(b"A")]
    put(out, *good, threads=1)
    assert out.download().tolist() == [-3, 0.5, 2**40, 65]
    for index, bad in ((0, ctypes.c_uint(3)), (0, ctypes.c_float(3)), (1, ctypes.c_double(3))):
        with pytest.raises(gpu.ArgumentError, match=rf"argument {index + 2}.*pass its .value"):
            put(out, *good[:index], bad, *good[index + 1 :], threads=1)
        put(out, *good[:index], bad.value, *good[index + 1 :], threads=1)
        assert out.download()[index] == 3
    for bad in (ctypes.c_char_p(b"3"), ctypes.py_object(3), ctypes.c_wchar("3")):
        with pytest.raises(gpu.ArgumentError, match="takes a number"):
            put(out, 0, 0, bad, 0, threads=1)


def test_ctypes_scalars_of_unknown_parameters(s):
    loaded = Binder(s, loaded_signature("k", [4, 8]))
    assert loaded.bytes_for(0, ctypes.c_float(0.5)) == struct.pack("f", 0.5)
    assert loaded.bytes_for(0, ctypes.c_int.__ctype_be__(3)) == struct.pack("i", 3)
    assert loaded.bytes_for(1, ctypes.c_void_p()) == bytes(8)
    with pytest.raises(gpu.ArgumentError, match="takes 8 bytes, not 4"):
        loaded.bytes_for(1, ctypes.c_int(3))


@pytest.mark.parametrize("cls", PLACES, ids=lambda cls: cls.__name__)
def test_a_handle_goes_only_to_its_own_type(s, cls):
    build, (handle, data) = cuda_build(HANDLES), handle_and_bytes(cls)
    binder = Binder(s, build.signature("k"), build)
    for name in (parameter.name for parameter in build.signature("k").parameters):
        if name in PLACES[cls]:
            assert binder.bytes_for(name, handle) == data
        else:
            with pytest.raises(gpu.ArgumentError, match=rf"kernel 'k'.* {name}\)"):
                binder.bytes_for(name, handle)


@pytest.mark.parametrize("symbol", ["k", "_Z1ky14CUtensorMap_sti"])
@pytest.mark.parametrize("cls", [driver.CUtexObject, driver.CUdeviceptr, driver.CUtensorMap])
def test_handles_for_a_loaded_binary(s, symbol, cls):
    loaded, (handle, data) = Binder(s, loaded_signature(symbol, [8, 128, 4])), handle_and_bytes(cls)
    place = int(cls is driver.CUtensorMap)
    assert loaded.bytes_for(place, handle) == data
    for other in {0, 1, 2} - {place}:
        with pytest.raises(gpu.ArgumentError, match=f"a {cls.__name__} goes only"):
            loaded.bytes_for(other, handle)


@pytest.mark.parametrize("is_loaded", [False, True])
def test_cuda_kernels_receive_handles(cuda_s, is_loaded):
    program = cuda_s.program(HANDLES)
    echo = (cuda_s.load(program.binary()) if is_loaded else program)["echo"]
    out, x = cuda_s.zeros(4, np.uint64), cuda_s.full(1, 42, np.int32)
    tensor_map, _ = handle_and_bytes(driver.CUtensorMap)
    with x.native() as address:
        echo(out, driver.CUtexObject(7), address, tensor_map, ctypes.c_int(3), grid=1, block=1)
        assert out.download().tolist() == [7, 42, 15, 3]


def test_advice_for_a_typed_scalar_is_given_only_where_it_works(s):
    build = cuda_build("__global__ void k(unsigned char u, unsigned n, size_t z) {}")
    binder, letter = Binder(s, build.signature("k"), build), ctypes.c_char(b"\xe9")
    for bad, message in (
        (letter, r"pass ord\(x\.value\)$"),
        (driver.cuuint32_t(3), r"pass int\(x\)$"),
        (ctypes.c_void_p(), "pass 0$"),
        (ctypes.c_float(1.5), "not a whole number$"),
        (ctypes.c_int(-1), "holds 0 to 255$"),
    ):
        with pytest.raises(gpu.ArgumentError, match=message):
            binder.bytes_for("u", bad)
    assert binder.bytes_for("u", ord(letter.value)) == b"\xe9"
    assert binder.bytes_for("n", driver.cuuint32_t(2**31)) == struct.pack("I", 2**31)
    assert binder.bytes_for("z", driver.cuuint64_t(2**63)) == struct.pack("Q", 2**63)


def test_an_address_for_a_pointer_is_told_of_wrap_pointer(s):
    for address in (ctypes.c_void_p(256), driver.CUdeviceptr(256)):
        with pytest.raises(gpu.ArgumentError, match=r"s\.wrap_pointer\(\)"):
            s.kernel(SCALARS)(address, 0, 0, 0, 0, threads=1)


def test_lists_of_tensors(s):
    row = torch.tensor([1.5, -2], dtype=torch.bfloat16, requires_grad=True)
    x = s.upload([row, row])
    assert x.dtype == gpu.bf16 and x.download().tolist() == [[1.5, -2]] * 2
    assert s.upload([[row * 2]], np.int32).download().tolist() == [[[3, -4]]]
