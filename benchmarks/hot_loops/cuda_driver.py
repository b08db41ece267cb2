"""The work straight on CUDA's driver: through cuda.bindings, and from a C loop."""

import ctypes
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import cuda.bindings
import numpy as np
from cuda.bindings import driver, nvrtc

from benchmarks.harness import Unavailable
from benchmarks.hot_loops import work
from benchmarks.hot_loops.work import NBYTES, THREADS

NON_BLOCKING = 1
# It is handed the driver's entry point, so it needs neither CUDA's headers nor its libraries.
C_LOOP = """
int repeat(int (*launch)(void *, void *), void *graph, void *stream, int count) {
    int status = 0;
    while (count-- && !status) status = launch(graph, stream);
    return status;
}
"""


def checked(result):
    if result[0]:
        raise RuntimeError(result[0].name)
    return result[-1]


def compile_cubin(major, minor):
    program = checked(nvrtc.nvrtcCreateProgram(work.CUDA_SOURCE.encode(), b"advance.cu", 0, [], []))
    try:
        checked(nvrtc.nvrtcCompileProgram(program, 1, [f"-arch=sm_{major}{minor}".encode()]))
        cubin = bytearray(checked(nvrtc.nvrtcGetCUBINSize(program)))
        checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def compile_c_loop():
    compiler = shlex.split(os.environ.get("CC", ""))
    compiler = compiler or [name for name in ("cc", "gcc", "clang") if shutil.which(name)][:1]
    if not compiler:
        raise Unavailable("no C compiler")
    with tempfile.TemporaryDirectory() as folder:
        library = str(Path(folder, "loop.so"))
        command = [*compiler, "-O2", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
        subprocess.run(command, input=C_LOOP, text=True, check=True)
        repeat = ctypes.CDLL(library).repeat
    repeat.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int]
    return repeat


class Packed:
    """The parameter array of one launch, made once."""

    def __init__(self, *buffers):
        self.values = [*(ctypes.c_void_p(int(b)) for b in buffers), ctypes.c_float(work.FACTOR)]
        self.pointers = (ctypes.c_void_p * len(self.values))(*map(ctypes.addressof, self.values))

    @property
    def address(self):
        return ctypes.addressof(self.pointers)


class Bindings(work.Contender):
    def open(self, device, stack):
        self.version = cuda.bindings.__version__
        handle = checked(driver.cuDeviceGet(device.handle))
        context = checked(driver.cuDevicePrimaryCtxRetain(handle))
        stack.callback(driver.cuDevicePrimaryCtxRelease, handle)
        checked(driver.cuCtxSetCurrent(context))
        attributes = driver.CUdevice_attribute
        major, minor = (
            checked(driver.cuDeviceGetAttribute(attribute, handle))
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        module = checked(driver.cuModuleLoadData(compile_cubin(major, minor)))
        stack.callback(driver.cuModuleUnload, module)
        self.kernel = checked(driver.cuModuleGetFunction(module, b"advance"))
        self.stream = checked(driver.cuStreamCreate(NON_BLOCKING))
        stack.callback(driver.cuStreamDestroy, self.stream)

    def drain(self):
        checked(driver.cuStreamSynchronize(self.stream))

    def zeros(self, stack, nbytes):
        buffer = checked(driver.cuMemAlloc(nbytes))
        stack.callback(driver.cuMemFree, buffer)
        checked(driver.cuMemsetD8Async(buffer, 0, nbytes, self.stream))
        return buffer

    def to_device(self, stack, host):
        buffer = self.zeros(stack, host.nbytes)
        self.write(buffer, host)
        return buffer

    def write(self, buffer, host):
        checked(driver.cuMemcpyHtoDAsync(buffer, host.ctypes.data, host.nbytes, self.stream))

    def read(self, buffer, host):
        checked(driver.cuMemcpyDtoHAsync(host.ctypes.data, buffer, host.nbytes, self.stream))

    def to_host(self, buffer, like):
        host = np.empty_like(like)
        self.read(buffer, host)
        self.drain()
        return host

    def chain(self, stack, length):
        """The parameters of launches that each read the one before, and a reader of their total."""
        total, buffers = self.to_device(stack, work.NO_TOTAL), [self.to_device(stack, work.X)]
        buffers += [self.zeros(stack, NBYTES) for _ in range(length)]
        packed = [Packed(buffers[i + 1], buffers[i], total) for i in range(length)]
        return packed, lambda: self.to_host(total, work.NO_TOTAL)

    def launch_packed(self, packed, count):
        launch, kernel, stream = driver.cuLaunchKernel, self.kernel, self.stream
        address = packed.address
        for _ in range(count):
            result = launch(kernel, 1, 1, 1, THREADS, 1, 1, 0, stream, address, 0)
        checked(result)

    def launch(self, stack):
        (packed,), total = self.chain(stack, 1)
        return work.launches(lambda count: self.launch_packed(packed, count), total, 1)

    def graph(self, stack):
        chain, total = self.chain(stack, 3)
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        checked(driver.cuStreamBeginCapture(self.stream, mode))
        try:
            for packed in chain:
                self.launch_packed(packed, 1)
        finally:
            graph = checked(driver.cuStreamEndCapture(self.stream))
        stack.callback(driver.cuGraphDestroy, graph)
        executable = checked(driver.cuGraphInstantiate(graph, 0))
        stack.callback(driver.cuGraphExecDestroy, executable)
        return executable, total

    def replay(self, stack):
        (graph, total), launch, stream = self.graph(stack), driver.cuGraphLaunch, self.stream

        def run(count):
            for _ in range(count):
                result = launch(graph, stream)
            checked(result)

        return work.launches(run, total, 3)

    def replay_from_c(self, stack):
        repeat, (graph, total) = compile_c_loop(), self.graph(stack)
        launch = ctypes.cast(ctypes.CDLL("libcuda.so.1").cuGraphLaunch, ctypes.c_void_p)

        def run(count):
            checked([driver.CUresult(repeat(launch, int(graph), int(self.stream), count))])

        return work.launches(run, total, 3)

    def pinned(self, stack, content):
        like = self.payload
        address = int(checked(driver.cuMemHostAlloc(like.nbytes, 0)))
        stack.callback(driver.cuMemFreeHost, address)
        host = np.frombuffer((ctypes.c_char * like.nbytes).from_address(address), like.dtype)
        host[:] = content
        return host

    def pinned_upload(self, stack):
        host, buffer = self.pinned(stack, self.payload), self.zeros(stack, self.transfer_bytes)
        return self.transfers(lambda: self.write(buffer, host), lambda: self.to_host(buffer, host))

    def pinned_download(self, stack):
        host, buffer = self.pinned(stack, 0), self.to_device(stack, self.payload)
        return self.transfers(lambda: self.read(buffer, host), lambda: host)
