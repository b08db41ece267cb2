"""PyTorch, CuPy and pyopencl.array behind one face, so that one test serves all three."""

import contextlib

import numpy as np

from saferes import gpu
from tests.support import devices

COPY = """
__kernel void copy(__global const float *x, __global float *y, float plus) {
    y[get_global_id(0)] = x[get_global_id(0)] + plus;
}"""


class Arrays:
    def open(self, device, borrow=None):
        self.s = gpu.session(device, borrow=borrow)
        self.copy = self.s.kernel(COPY)
        # Loading a kernel may wait for the device, so all are loaded before any stall.
        x = self.array([0])
        self.copy(x, x, 0.0, threads=1)
        self.add(x, 1)
        self.host(x)


class CudaArrays(Arrays):
    def raw(self, stream):
        return devices.unwatched_driver().CUstream(stream.__cuda_stream__()[1])

    def is_done(self, stream):
        return not devices.unwatched_driver().cuStreamQuery(self.raw(stream))[0]

    def add(self, array, number):
        array += number

    def host(self, array):
        return array.tolist()


class TorchArrays(CudaArrays):
    def __init__(self, device):
        import torch

        self.torch = torch
        self.open(device)

    def array(self, data, dtype="f4"):
        return self.torch.from_numpy(np.array(data, dtype)).cuda()

    def stream(self):
        return self.torch.cuda.Stream()

    @contextlib.contextmanager
    def on(self, stream, *arrays):
        with self.torch.cuda.stream(stream):
            yield

    def finish(self, stream):
        stream.synchronize()

    @contextlib.contextmanager
    def capture(self):
        graph, replays = self.torch.cuda.CUDAGraph(), []
        with self.torch.cuda.graph(graph):
            yield replays
        replays.append(graph.replay)


class CuPyArrays(CudaArrays):
    def __init__(self, device):
        import cupy

        self.cupy = cupy
        self.open(device)

    def array(self, data, dtype="f4"):
        array = self.cupy.asarray(np.array(data, dtype))
        self.cupy.cuda.get_current_stream().synchronize()
        return array

    def stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)

    @contextlib.contextmanager
    def on(self, stream, *arrays):
        with stream:
            yield

    def finish(self, stream):
        stream.synchronize()

    @contextlib.contextmanager
    def capture(self):
        replays = []
        with self.stream() as stream:
            stream.begin_capture(self.cupy.cuda.runtime.streamCaptureModeGlobal)
            try:
                yield replays
            finally:
                graph = stream.end_capture()
        replays.append(graph.launch)


class OpenCLArrays(Arrays):
    def __init__(self, device):
        import pyopencl as cl
        import pyopencl.array

        self.cl = cl
        context = devices.shared_context(device)
        self.context = context or cl.Context([cl.Device.from_int_ptr(device.handle)])
        self.queue = self.stream()
        self.open(device, self.context)

    def array(self, data, dtype="f4"):
        return self.cl.array.to_device(self.queue, np.array(data, dtype))

    def stream(self):
        return self.cl.CommandQueue(self.context)

    @contextlib.contextmanager
    def on(self, stream, *arrays):
        for array in arrays:
            array.queue = stream
        yield

    def raw(self, stream):
        return stream

    def is_done(self, stream):
        marker = self.cl.enqueue_marker(stream)
        stream.flush()
        return any(not marker.command_execution_status for _ in range(20000))

    def finish(self, stream):
        stream.finish()

    def add(self, array, number):
        array += np.float32(number)

    def host(self, array):
        return array.get().tolist()
