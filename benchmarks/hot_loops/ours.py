"""The work in saferes, with every check and the ledger on."""

import numpy as np

import saferes
from benchmarks.hot_loops import work
from benchmarks.hot_loops.work import FACTOR, LENGTH, PER_FRAME, THREADS
from saferes import gpu


class Saferes(work.Contender):
    def open(self, device, stack):
        self.version = getattr(saferes, "__version__", "")
        self.s = stack.enter_context(gpu.session(device))
        self.kernel = self.s.kernel(work.OPENCL_SOURCE, cuda=work.CUDA_SOURCE)
        self.drain = self.s.synchronize

    def scope(self, stack):
        stack.callback(self.s.trim)
        return stack.enter_context(self.s.scope())

    def operands(self, stack):
        s = self.scope(stack)
        return s, self.kernel, s.upload(work.X), s.upload(work.NO_TOTAL)

    def launch(self, stack):
        s, kernel, x, total = self.operands(stack)
        y = s.empty(LENGTH, np.float32)

        def run(count):
            for _ in range(count):
                kernel(y, x, total, FACTOR, threads=THREADS, block=THREADS)

        return work.launches(run, total.download, 1)

    def empty(self, stack):
        arena = self.scope(stack).arena()

        def run(count):
            for _ in range(count):
                with arena.frame() as f:
                    for _ in PER_FRAME:
                        y = f.empty(LENGTH, np.float32)
            return y.nbytes

        return work.allocations(run)

    def round(self, stack):
        return self.round_from(*self.operands(stack))

    def round_from(self, s, kernel, x, total):
        arena = s.arena()

        def run(count):
            for _ in range(count):
                with arena.frame() as f:
                    a = f.empty(LENGTH, np.float32)
                    b = f.empty(LENGTH, np.float32)
                    c = f.empty(LENGTH, np.float32)
                    kernel(a, x, total, FACTOR, threads=THREADS, block=THREADS)
                    kernel(b, a, total, FACTOR, threads=THREADS, block=THREADS)
                    kernel(c, b, total, FACTOR, threads=THREADS, block=THREADS)

        return work.launches(run, total.download, 3)

    def replay(self, stack):
        s, kernel, x, total = self.operands(stack)
        eager = self.round_from(s, kernel, x, total)
        graph = s.graph(lambda: eager.run(1))

        def run(count):
            for _ in range(count):
                graph()

        return work.launches(run, total.download, 3)

    def one_off(self, stack):
        s, kernel, x, total = self.operands(stack)

        def run(count):
            for _ in range(count):
                y = s.empty(LENGTH, np.float32)
                kernel(y, x, total, FACTOR, threads=THREADS, block=THREADS)
                y.release()

        return work.launches(run, total.download, 1)

    def upload(self, stack):
        host = self.payload
        buffer = self.scope(stack).zeros(len(host), host.dtype)
        return self.transfers(lambda: buffer.upload(host), buffer.download)

    def download(self, stack):
        buffer, host = self.scope(stack).upload(self.payload), np.zeros_like(self.payload)
        return self.transfers(lambda: buffer.download(host), lambda: host)

    def pinned_upload(self, stack):
        s, data = self.scope(stack), self.payload
        buffer, host = s.zeros(len(data), data.dtype), s.pinned(len(data), data.dtype)
        host.array[:] = data
        return self.transfers(lambda: buffer.upload(host), buffer.download)

    def pinned_download(self, stack):
        s, data = self.scope(stack), self.payload
        buffer, host = s.upload(data), s.pinned(len(data), data.dtype)
        host.array[:] = 0
        return self.transfers(lambda: buffer.download(host), lambda: host.array)
