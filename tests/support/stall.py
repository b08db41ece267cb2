"""Holding a stream, so that tests of work in flight are exact and not timed."""

import contextlib
import ctypes
import itertools
import threading

from tests.support.devices import checked, unwatched_driver

# Spins until *flag is set or `limit` nanoseconds have passed. The limit is the kernel's own, so it
# holds even when no Python thread can run.
LATCH_PTX = b"""
.version 7.0
.target sm_75
.address_size 64
.visible .entry latch(.param .u64 flag, .param .u64 limit) {
    .reg .pred %done;
    .reg .u32 %value;
    .reg .u64 %address, %end, %now;
    ld.param.u64 %address, [flag];
    ld.param.u64 %end, [limit];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %end, %now;
SPIN:
    ld.volatile.u32 %value, [%address];
    mov.u64 %now, %globaltimer;
    setp.ne.u32 %done, %value, 0;
    setp.ge.or.u64 %done, %now, %end, %done;
    @!%done bra SPIN;
    ret;
}
\0"""
_FLAGS = 1024
_next_flag = itertools.count()
# By context id. Made once and kept, because loading and freeing wait for the device.
_cuda_latches = {}


def _hold_cuda(stream, seconds):
    driver = unwatched_driver()
    context = checked(driver.cuStreamGetCtx(stream))
    checked(driver.cuCtxPushCurrent(context))
    try:
        key = int(checked(driver.cuCtxGetId(context)))
        if key not in _cuda_latches:
            module = checked(driver.cuModuleLoadData(LATCH_PTX))
            kernel = checked(driver.cuModuleGetFunction(module, b"latch"))
            flags = checked(driver.cuMemHostAlloc(4 * _FLAGS, driver.CU_MEMHOSTALLOC_DEVICEMAP))
            _cuda_latches[key] = kernel, int(flags)
        kernel, flags = _cuda_latches[key]
        address = flags + 4 * (next(_next_flag) % _FLAGS)
        flag = ctypes.c_uint32.from_address(address)
        flag.value = 0
        arguments = (address, int((seconds + 1) * 1e9)), (ctypes.c_void_p, ctypes.c_ulonglong)
        checked(driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, 0))
    finally:
        checked(driver.cuCtxPopCurrent())
    return lambda: setattr(flag, "value", 1)


def _hold_opencl(queue):
    import pyopencl as cl

    gate = cl.UserEvent(queue.context)
    cl.enqueue_barrier(queue, wait_for=[gate])
    return lambda: gate.set_status(cl.command_execution_status.COMPLETE)


class Latch:
    """Lets a stalled stream go, once, from any thread."""

    def __init__(self, let_go):
        self._let_go = let_go
        self._lock = threading.Lock()
        self._timers = []
        self.timed_out = False

    @property
    def is_open(self):
        return self._let_go is None

    def open(self, *, timed_out=False):
        with self._lock:
            let_go, self._let_go = self._let_go, None
            if let_go is not None:
                self.timed_out = timed_out
                let_go()

    def open_after(self, seconds, *, timed_out=False):
        timer = threading.Timer(seconds, self.open, kwargs={"timed_out": timed_out})
        self._timers.append(timer)
        timer.start()

    def close_down(self):
        self.open()
        for timer in self._timers:
            timer.cancel()
            timer.join()


@contextlib.contextmanager
def stall(stream, seconds=5):
    """Hold the work queued on `stream` from now until the block ends.

    `stream` is a saferes stream, a `pyopencl.CommandQueue` or a `CUstream`. A wait for it inside
    the block fails the test after `seconds`. To test a wait, call `open_after(0.1)` on the `Latch`
    that this gives, and check `is_open` once the wait is over.
    """
    with stream.native() if hasattr(stream, "native") else contextlib.nullcontext(stream) as raw:
        latch = Latch(_hold_opencl(raw) if hasattr(raw, "finish") else _hold_cuda(raw, seconds))
    del raw
    try:
        latch.open_after(seconds, timed_out=True)
        yield latch
    finally:
        latch.close_down()
    assert not latch.timed_out, f"the stream was stalled for {seconds} s: something waited for it"
