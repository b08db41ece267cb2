"""The drop-in modules over the simulator or a GPU, with a log of the frees that saferes makes."""

import contextlib
import ctypes
import functools
import inspect
import os
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from cuda.bindings import driver, runtime

from saferes.cuda.intercept import drop_in
from saferes.cuda.pairs import DESTROYS
from saferes.cuda.tracker import ObjectTracker
from saferes.leaks.observers.cuda_bindings import BindingsObserver
from tests.cuda_dropin.simulator import Simulator

ROOT = Path(__file__).parents[2]
TARGETS = ["simulator", pytest.param("gpu", marks=pytest.mark.cuda)]
PTX = b"""
.version 7.0
.target sm_50
.address_size 64
.visible .entry idle() { ret; }
.visible .entry fault() { trap; }
\0"""


def ok(result):
    """The value in a status tuple."""
    assert not result[0], result[0]
    return result[1] if len(result) == 2 else result[1:]


def run_python(*arguments):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, "-X", "faulthandler", *arguments],
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=50,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def observe(module, tracker):
    observer = BindingsObserver()
    observer.switch(True)
    observer.patch(module, tracker)


class Rig:
    """`driver` and `runtime` are the drop-ins. `raw` plays another library."""

    def __init__(self, target):
        bindings = SimpleNamespace(driver=driver, runtime=runtime)
        self.bindings = Simulator() if target == "simulator" else bindings
        self.raw = self.bindings.driver
        self.frees = []
        self.before_free = lambda: None
        self._own = []
        native = SimpleNamespace(**{**vars(self.bindings.runtime), **vars(self.raw)})
        for name in DESTROYS.keys() & vars(native).keys():
            setattr(native, name, self._logged(name, getattr(native, name)))
        for kind in ("Event", "Graph", "Stream"):
            setattr(native, f"cu{kind}Create", functools.partial(self._make_own, kind))
        native.cuDevicePrimaryCtxRetain = functools.partial(
            self._retain_own, self.raw.cuDevicePrimaryCtxRetain
        )
        self.tracker = ObjectTracker(native)
        self.driver = SimpleNamespace(**drop_in(self.raw, self.tracker))
        self.runtime = SimpleNamespace(**drop_in(self.bindings.runtime, self.tracker))
        ok(self.raw.cuInit(0))

    def _make_own(self, kind, flags):
        """What saferes makes for its own use stays out of the log."""
        status, handle = getattr(self.raw, f"cu{kind}Create")(flags)
        if not status:
            self._own.append((f"cu{kind}Destroy", int(handle)))
        return status, handle

    def _retain_own(self, retain, device):
        result = retain(device)
        if not result[0]:
            self._own.append(("cuDevicePrimaryCtxRelease", device))
        return result

    def _logged(self, name, free):
        def call(handle, *rest):
            if (name, int(handle)) in self._own:
                self._own.remove((name, int(handle)))
                return free(handle)
            self.before_free()
            (status,) = free(handle, *rest)
            self.frees.append(f"{name} {status.name}" if status else name)
            return (status,)

        return call

    def knows(self, pointer):
        """Whether the driver has memory at `pointer`."""
        attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_BUFFER_ID
        return not self.raw.cuPointerGetAttribute(attribute, int(pointer))[0]

    def current(self):
        return int(ok(self.raw.cuCtxGetCurrent()))

    def new_context(self, api=None):
        takes_parameters = len(inspect.signature(driver.cuCtxCreate).parameters) == 3
        return ok((api or self.driver).cuCtxCreate(*[None] * takes_parameters, 0, 0))

    def launch(self, name, stream=0):
        module = ok(self.driver.cuModuleLoadData(PTX))
        function = ok(self.driver.cuModuleGetFunction(module, name))
        ok(self.driver.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, 0, 0))

    @contextlib.contextmanager
    def primary_context(self):
        ok(self.raw.cuCtxPushCurrent(ok(self.raw.cuDevicePrimaryCtxRetain(0))))
        try:
            yield self
        finally:
            self.raw.cuCtxPopCurrent()
            self.raw.cuDevicePrimaryCtxRelease(0)

    @contextlib.contextmanager
    def gate(self):
        """Gives `close(seconds)`, which queues work that lasts so long, or to the block's end."""
        raw, timers = self.raw, []
        flag = ok(raw.cuMemAllocHost(4))
        stream, event = ok(raw.cuStreamCreate(1)), ok(raw.cuEventCreate(0))
        cell = ctypes.c_uint32.from_address(flag)
        cell.value = 0

        def close(seconds):
            timers.append(threading.Timer(seconds, setattr, (cell, "value", 1)))
            timers[-1].start()
            ok(raw.cuStreamWaitValue32(stream, flag, 1, 0))
            ok(raw.cuEventRecord(event, stream))

        try:
            yield SimpleNamespace(close=close, is_open=lambda: not raw.cuEventQuery(event)[0])
        finally:
            cell.value = 1
            for timer in timers:
                timer.cancel()
                timer.join()
            raw.cuStreamSynchronize(stream)
            raw.cuEventDestroy(event)
            raw.cuStreamDestroy(stream)
            raw.cuMemFreeHost(flag)
