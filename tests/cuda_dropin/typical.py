"""Correct programs as people write them. Each runs on the bindings, then on the drop-in modules."""

import ctypes
import inspect
import sys

import numpy as np
from cuda.bindings import driver, nvrtc, runtime

import saferes.cuda
from saferes import gpu
from tests.cuda_dropin.rig import ok
from tests.cuda_dropin.samples import channels, filled

SOURCE = b"""
__device__ float bias[4];
extern "C" __global__ void twice(float *x) { x[threadIdx.x] = 2 * x[threadIdx.x] + bias[0]; }
extern "C" __global__ void sample(float *x, cudaTextureObject_t image) {
    x[threadIdx.x] = tex2D<float>(image, threadIdx.x % 16, threadIdx.x / 16);
}
"""
X = np.arange(128, dtype=np.float32)
ANY_WAY = runtime.cudaMemcpyKind.cudaMemcpyDefault


def compile_to_ptx():
    program = ok(nvrtc.nvrtcCreateProgram(SOURCE, b"typical.cu", 0, [], []))
    ok(nvrtc.nvrtcCompileProgram(program, 0, []))
    ptx = bytearray(ok(nvrtc.nvrtcGetPTXSize(program)))
    ok(nvrtc.nvrtcGetPTX(program, ptx))
    ok(nvrtc.nvrtcDestroyProgram(program))
    return np.frombuffer(ptx, np.uint8)


def launch(cu, module, name, stream, *values):
    kernel = ok(cu.cuModuleGetFunction(module, name))
    arguments = tuple(map(int, values)), (ctypes.c_void_p,) * len(values)
    ok(cu.cuLaunchKernel(kernel, 1, 1, 1, len(X), 1, 1, 0, stream, arguments, 0))


def floats_at(address):
    return np.ctypeslib.as_array((ctypes.c_float * len(X)).from_address(int(address)))


def new_context(cu):
    parameters = [None] * (len(inspect.signature(cu.cuCtxCreate).parameters) - 2)
    return ok(cu.cuCtxCreate(*parameters, 0, ok(cu.cuDeviceGet(0))))


def own_context_and_symbols(cu, rt):
    result = np.empty_like(X)
    for _ in range(2):
        context = new_context(cu)
        ok(cu.cuMemFree(ok(cu.cuMemAlloc(1 << 21))))  # The symbol may get this address.
        module = ok(cu.cuModuleLoadData(compile_to_ptx()))
        bias, size = ok(cu.cuModuleGetGlobal(module, b"bias"))
        ok(cu.cuMemcpyHtoD(bias, np.ones(4, np.float32), size))
        data, stream = ok(cu.cuMemAlloc(X.nbytes)), ok(cu.cuStreamCreate(0))
        ok(cu.cuMemcpyHtoDAsync(data, X.ctypes.data, X.nbytes, stream))
        launch(cu, module, b"twice", stream, data)
        ok(cu.cuMemcpyDtoHAsync(result.ctypes.data, data, X.nbytes, stream))
        ok(cu.cuStreamSynchronize(stream))
        assert (result == 2 * X + 1).all()
        ok(cu.cuCtxDestroy(context))  # It takes the module, the memory and the stream along.


def the_runtime_in_its_own_context(cu, rt):
    new_context(cu)
    ok(rt.cudaMemcpy(ok(rt.cudaMalloc(X.nbytes)), X, X.nbytes, ANY_WAY))
    ok(rt.cudaStreamCreate())
    ok(rt.cudaDeviceReset())


def pinned_and_managed_memory(cu, rt):
    ok(rt.cudaSetDevice(0))
    for _ in range(2):
        module = ok(cu.cuModuleLoadData(compile_to_ptx()))
        pinned = ok(rt.cudaHostAlloc(X.nbytes, rt.cudaHostAllocMapped))
        managed = ok(rt.cudaMallocManaged(X.nbytes, rt.cudaMemAttachGlobal))
        stream = ok(rt.cudaStreamCreateWithFlags(rt.cudaStreamNonBlocking))
        start, stop = ok(rt.cudaEventCreate()), ok(rt.cudaEventCreate())
        floats_at(pinned)[:] = X
        ok(rt.cudaEventRecord(start, stream))
        launch(cu, module, b"twice", stream, ok(rt.cudaHostGetDevicePointer(pinned, 0)))
        for at in (0, 64):
            half = floats_at(pinned)[at : at + 64]
            ok(rt.cudaMemcpyAsync(managed + 4 * at, half, half.nbytes, ANY_WAY, stream))
        launch(cu, module, b"twice", stream, managed)
        ok(rt.cudaEventRecord(stop, stream))
        ok(rt.cudaEventSynchronize(stop))
        assert ok(rt.cudaEventElapsedTime(start, stop)) > 0
        assert (floats_at(managed) == 4 * X).all()
        ok(rt.cudaFreeHost(pinned))
        ok(rt.cudaFree(managed))
        ok(rt.cudaEventDestroy(start))
        ok(rt.cudaStreamDestroy(stream))
        large = np.ones(1 << 24, np.float32)  # It may get the addresses just freed.
        ok(rt.cudaMemcpy(ok(rt.cudaMalloc(large.nbytes)), large, large.nbytes, ANY_WAY))
        ok(rt.cudaDeviceReset())
        ok(rt.cudaFree(0))


def pitched_copies_and_a_texture(cu, rt):
    row, result = 16 * X.itemsize, np.empty_like(X)
    for _ in range(3):
        rows, pitch = ok(rt.cudaMallocPitch(row, 8))
        image, data = ok(rt.cudaMallocArray(channels(), 16, 8, 0)), ok(rt.cudaMalloc(X.nbytes))
        ok(rt.cudaMemcpy2D(rows, pitch, X, row, row, 8, ANY_WAY))
        copy = filled(rt.cudaMemcpy3DParms(), dstArray=image, kind=ANY_WAY)
        copy.srcPtr = rt.make_cudaPitchedPtr(rows, pitch, 16, 8)
        copy.extent = rt.make_cudaExtent(16, 8, 1)
        ok(rt.cudaMemcpy3D(copy))
        resource = filled(rt.cudaResourceDesc(), resType=rt.cudaResourceType.cudaResourceTypeArray)
        resource.res.array.array = image
        texture = ok(rt.cudaCreateTextureObject(resource, rt.cudaTextureDesc(), None))
        launch(cu, ok(cu.cuModuleLoadData(compile_to_ptx())), b"sample", 0, data, texture)
        ok(rt.cudaMemcpy(result, data, X.nbytes, ANY_WAY))
        assert (result == X).all()
        ok(rt.cudaMemcpy2DFromArray(result, row, image, 0, 4, row, 4, ANY_WAY))
        assert (result[:64] == X[64:]).all()
        ok(rt.cudaDestroyTextureObject(texture))
        ok(rt.cudaFreeArray(image))
        ok(rt.cudaFree(rows))


def graphs_and_stream_ordered_memory(cu, rt):
    pinned = ok(rt.cudaMallocHost(X.nbytes))
    module = ok(cu.cuModuleLoadData(compile_to_ptx()))
    main, side = ok(rt.cudaStreamCreate()), ok(rt.cudaStreamCreate())

    def step():
        fork, join = ok(rt.cudaEventCreate()), ok(rt.cudaEventCreate())
        data = ok(rt.cudaMallocAsync(X.nbytes, main))
        ok(rt.cudaEventRecord(fork, main))
        ok(rt.cudaStreamWaitEvent(side, fork, 0))
        ok(rt.cudaMemcpyAsync(data, pinned, X.nbytes, ANY_WAY, side))
        launch(cu, module, b"twice", side, data)
        ok(rt.cudaMemcpyAsync(pinned, data, X.nbytes, ANY_WAY, side))
        ok(rt.cudaEventRecord(join, side))
        ok(rt.cudaStreamWaitEvent(main, join, 0))
        ok(rt.cudaFreeAsync(data, main))
        ok(rt.cudaEventDestroy(fork))

    for _ in range(3):
        floats_at(pinned)[:] = X
        step()
        ok(rt.cudaStreamBeginCapture(main, rt.cudaStreamCaptureMode.cudaStreamCaptureModeGlobal))
        step()
        graph = ok(rt.cudaStreamEndCapture(main))
        executable = ok(rt.cudaGraphInstantiate(graph, 0))
        for _ in range(2):
            ok(rt.cudaGraphLaunch(executable, main))
        ok(rt.cudaStreamSynchronize(main))
        assert (floats_at(pinned) == 8 * X).all()
        ok(rt.cudaGraphExecDestroy(executable))
        ok(rt.cudaGraphDestroy(graph))


def linking_in_a_green_context(cu, rt):
    ok(rt.cudaSetDevice(0))
    processors = ok(cu.cuDeviceGetDevResource(0, cu.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM))
    share = ok(cu.cuDevResourceGenerateDesc([processors], 1))
    ptx, result = compile_to_ptx(), np.empty_like(X)
    for destroyed in (True, False):
        green = ok(cu.cuGreenCtxCreate(share, 0, 1))
        ok(cu.cuCtxPushCurrent(ok(cu.cuCtxFromGreenCtx(green))))
        linker = ok(cu.cuLinkCreate(0, [], []))
        form = cu.CUjitInputType.CU_JIT_INPUT_PTX
        ok(cu.cuLinkAddData(linker, form, ptx, len(ptx), b"typical", 0, [], []))
        module = ok(cu.cuModuleLoadData(ok(cu.cuLinkComplete(linker))[0]))
        data, stream = ok(cu.cuMemAlloc(X.nbytes)), ok(cu.cuStreamCreate(0))
        ok(cu.cuMemcpyHtoDAsync(data, X, X.nbytes, stream))
        launch(cu, module, b"twice", stream, data)
        ok(cu.cuStreamSynchronize(stream))
        ok(cu.cuCtxPopCurrent())
        if destroyed:
            ok(cu.cuStreamDestroy(stream))
            ok(cu.cuGreenCtxDestroy(green))
        ok(cu.cuMemcpyDtoH(result, data, X.nbytes))
        assert (result == 2 * X).all()


PROGRAMS = {
    program.__name__: program
    for program in (
        own_context_and_symbols,
        the_runtime_in_its_own_context,
        pinned_and_managed_memory,
        pitched_copies_and_a_texture,
        graphs_and_stream_ordered_memory,
        linking_in_a_green_context,
    )
}

if __name__ == "__main__":
    program = PROGRAMS[sys.argv[1]]
    ok(driver.cuInit(0))
    program(driver, runtime)
    for _ in range(2):
        with gpu.owner() as scope:
            program(saferes.cuda.driver, saferes.cuda.runtime)
            assert scope.stats().live
        assert not gpu.stats().live
        assert not gpu.stats().pending_bytes
    program(saferes.cuda.driver, saferes.cuda.runtime)
