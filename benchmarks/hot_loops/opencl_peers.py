"""The work in pyopencl."""

import functools

import numpy as np
import pyopencl as cl
import pyopencl.array
import pyopencl.tools

from benchmarks.hot_loops import work
from benchmarks.hot_loops.work import FACTOR, LENGTH, NBYTES, PER_FRAME, THREADS

SIZE = (THREADS,)
READ_WRITE = cl.mem_flags.READ_WRITE


class PyOpenCL(work.Contender):
    def open(self, device, stack):
        self.version = cl.VERSION_TEXT
        self.context = cl.Context([cl.Device.from_int_ptr(device.handle)])
        self.queue = cl.CommandQueue(self.context)
        self.kernel = cl.Kernel(cl.Program(self.context, work.OPENCL_SOURCE).build(), "advance")
        self.kernel.set_scalar_arg_dtypes([None, None, None, np.float32])
        self.drain = self.queue.finish

    def to_device(self, host):
        buffer = cl.Buffer(self.context, READ_WRITE, host.nbytes)
        cl.enqueue_copy(self.queue, buffer, host)
        return buffer

    def to_host(self, buffer, like):
        host = np.empty_like(like)
        cl.enqueue_copy(self.queue, host, buffer)
        return host

    def operands(self):
        return self.kernel, self.queue, self.to_device(work.X), self.to_device(work.NO_TOTAL)

    def launches(self, run, total, chained):
        return work.launches(run, lambda: self.to_host(total, work.NO_TOTAL), chained)

    def plain(self):
        return functools.partial(cl.Buffer, self.context, READ_WRITE)

    def pool(self):
        return cl.tools.MemoryPool(cl.tools.ImmediateAllocator(self.queue))

    def launch(self, stack):
        kernel, queue, x, total = self.operands()
        y = self.plain()(NBYTES)

        def run(count):
            for _ in range(count):
                kernel(queue, SIZE, SIZE, y, x, total, FACTOR)

        return self.launches(run, total, 1)

    def empty(self, stack):
        queue, pool, empty = self.queue, self.pool(), cl.array.empty

        def run(count):
            for _ in range(count):
                for _ in PER_FRAME:
                    y = empty(queue, LENGTH, np.float32, allocator=pool)
            return y.nbytes

        return work.allocations(run)

    def round(self, stack, allocate=None):
        kernel, queue, x, total = self.operands()
        allocate = allocate or self.plain()

        def run(count):
            for _ in range(count):
                a, b, c = allocate(NBYTES), allocate(NBYTES), allocate(NBYTES)
                kernel(queue, SIZE, SIZE, a, x, total, FACTOR)
                kernel(queue, SIZE, SIZE, b, a, total, FACTOR)
                kernel(queue, SIZE, SIZE, c, b, total, FACTOR)
                del a, b, c

        return self.launches(run, total, 3)

    def pooled_round(self, stack):
        return self.round(stack, self.pool().allocate)

    def one_off(self, stack, allocate=None):
        kernel, queue, x, total = self.operands()
        allocate = allocate or self.plain()

        def run(count):
            for _ in range(count):
                y = allocate(NBYTES)
                kernel(queue, SIZE, SIZE, y, x, total, FACTOR)
                del y

        return self.launches(run, total, 1)

    def pooled_one_off(self, stack):
        return self.one_off(stack, self.pool().allocate)

    def pinned(self, stack, content):
        """Mapping a buffer that the driver allocated is how OpenCL gives page-locked memory."""
        like, access = self.payload, cl.map_flags.READ | cl.map_flags.WRITE
        buffer = cl.Buffer(self.context, READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, like.nbytes)
        host, _ = cl.enqueue_map_buffer(self.queue, buffer, access, 0, like.shape, like.dtype)
        stack.callback(lambda: host.base.release(self.queue).wait())
        host[:] = content
        return host

    def upload_from(self, host):
        queue, buffer = self.queue, self.plain()(host.nbytes)
        cl.enqueue_fill_buffer(queue, buffer, np.int32(0), 0, host.nbytes)
        return self.transfers(
            lambda: cl.enqueue_copy(queue, buffer, host), lambda: self.to_host(buffer, host)
        )

    def download_into(self, host):
        queue, buffer = self.queue, self.to_device(self.payload)
        return self.transfers(lambda: cl.enqueue_copy(queue, host, buffer), lambda: host)

    def upload(self, stack):
        return self.upload_from(self.payload)

    def download(self, stack):
        return self.download_into(np.zeros_like(self.payload))

    def pinned_upload(self, stack):
        return self.upload_from(self.pinned(stack, self.payload))

    def pinned_download(self, stack):
        return self.download_into(self.pinned(stack, 0))
