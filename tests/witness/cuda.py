"""Counts calls at `cuda.bindings.driver`, and asks the driver what it holds."""

import contextlib
import ctypes
import functools
import re
import threading
from collections import Counter

from tests.support.devices import checked
from tests.witness.base import Counts, Witness

LAUNCH_OUT_OF_RESOURCES = 701
_INVALID_VALUE = 1

# For each kind, the calls that make one and the calls that free one.
_PAIRS = {
    "context": ("DevicePrimaryCtxRetain CtxCreate", "DevicePrimaryCtxRelease CtxDestroy"),
    "stream": ("StreamCreate StreamCreateWithPriority", "StreamDestroy"),
    "event": ("EventCreate", "EventDestroy"),
    "memory": (
        "MemAlloc MemAllocAsync MemAllocFromPoolAsync MemAllocManaged MemAllocPitch",
        "MemFree MemFreeAsync",
    ),
    "pinned": ("MemHostAlloc MemAllocHost", "MemFreeHost"),
    "registered": ("MemHostRegister", "MemHostUnregister"),
    "module": ("ModuleLoad ModuleLoadData ModuleLoadDataEx ModuleLoadFatBinary", "ModuleUnload"),
    "library": ("LibraryLoadData LibraryLoadFromFile", "LibraryUnload"),
    "graph": ("GraphCreate GraphClone StreamEndCapture", "GraphDestroy"),
    "graph_exec": ("GraphInstantiate GraphInstantiateWithParams", "GraphExecDestroy"),
    "pool": ("MemPoolCreate", "MemPoolDestroy"),
    "array": ("ArrayCreate Array3DCreate", "ArrayDestroy"),
    "texture": ("TexObjectCreate", "TexObjectDestroy"),
    "surface": ("SurfObjectCreate", "SurfObjectDestroy"),
}
_MAKES = {f"cu{name}": kind for kind, (names, _) in _PAIRS.items() for name in names.split()}
_FREES = {f"cu{name}": kind for kind, (_, names) in _PAIRS.items() for name in names.split()}
_NAMED_BY_ARGUMENT = ("cuDevicePrimaryCtxRetain", "cuMemHostRegister")
_UNWATCHED = ("cuGetErrorName", "cuGetErrorString")
_NEVER_RELAYED = ("cuCtxGetCurrent", "cuCtxSetCurrent", "cuThreadExchangeStreamCaptureMode")
_Relay = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_size_t] * 6)
_relays = []  # A session may outlive the block.


def _driver():
    from cuda.bindings import driver

    return driver


def _result_length(function):
    """The bindings give a status and then the values that their docstrings list."""
    section = function.__doc__.partition("Returns\n")[2].partition("\n\n")[0].splitlines()
    if not section:
        return 1
    indent = len(section[0]) - len(section[0].lstrip())
    return max(1, sum(not line[indent:].startswith(" ") for line in section[1:] if line.strip()))


class CudaWitness(Witness):
    def __init__(self, by_address):
        self._by_address = by_address

    def start(self):
        self._lock = threading.RLock()
        self._references, self._sizes, self._freed = Counter(), {}, set()
        self._created, self._double_frees, self._calls = Counter(), Counter(), Counter()
        self._countdown, self._failed = 0, None
        self._originals = {
            name: function
            for name, function in vars(_driver()).items()
            if re.match("cu[A-Z]", name) and name not in _UNWATCHED
        }
        for name, function in self._originals.items():
            wrapper = functools.partial(self._call, name, function)
            wrapper.__name__, wrapper.__doc__ = name, function.__doc__
            setattr(_driver(), name, wrapper)

    def stop(self):
        for name, function in self._originals.items():
            setattr(_driver(), name, function)

    def count(self):
        with self._lock:
            held = [key for key, count in self._references.items() if count]
            return Counts(
                Counter(kind for kind, _ in held),
                sum(self._sizes[key] for key in held),
                self._created.copy(),
                self._double_frees.copy(),
                self._calls.copy(),
                self._failed,
            )

    def fail(self, n, *, only=None, code=LAUNCH_OUT_OF_RESOURCES, sticky=False):
        """Fail the `n`th call from now; 0 cancels the plan."""
        assert only is None or only in self._originals, only
        self._only, self._code, self._sticky = only, code, sticky
        self._countdown = n
        if n:
            self._failed = None

    def _planned_error(self, name):
        with self._lock:
            self._calls[name] += 1
            if self._countdown and self._only in (None, name):
                self._countdown -= 1
                if not self._countdown:
                    self._countdown = int(self._sticky)
                    self._failed = self._failed or name
                    return self._code
        return 0

    def _call(self, name, function, *args, **kwargs):
        if self._final is not None:  # Someone kept the wrapper past the block.
            return function(*args, **kwargs)
        first = next(iter((*args, *kwargs.values())), None)
        error = self._planned_error(name)
        if not error and name in _FREES and not self._drop((_FREES[name], int(first))):
            error = _INVALID_VALUE
        if not error:
            result = function(*args, **kwargs)
            if name == "cuGetProcAddress" and self._by_address and not result[0]:
                return (result[0], self._relay(first.decode(), int(result[1])), *result[2:])
            if name in _MAKES and not result[0]:
                handle = first if name in _NAMED_BY_ARGUMENT else result[1]
                size = int(first) if _MAKES[name] in ("memory", "pinned") else 0
                self._add((_MAKES[name], int(handle)), size)
            return result
        if name == "cuCtxPopCurrent":  # Or the context would stay current for later tests.
            function(*args, **kwargs)
        elif name == "cuStreamEndCapture":  # It ends the capture even when it fails.
            status, graph = function(*args, **kwargs)
            if not status:
                self._originals["cuGraphDestroy"](graph)
        return (_driver().CUresult(error), *[None] * (_result_length(function) - 1))

    def _relay(self, name, address):
        """The address of a function that counts, and may fail, in place of the driver's."""
        if name in _NEVER_RELAYED:
            return address
        real = _Relay(address)

        def relay(*words):
            return (self._final is None and self._planned_error(name)) or real(*words)

        _relays.append(_Relay(relay))
        return ctypes.cast(_relays[-1], ctypes.c_void_p).value

    def _add(self, key, size):
        with self._lock:
            self._references[key] += 1
            self._created[key[0]] += 1
            self._sizes[key] = size
            self._freed.discard(key)

    def _drop(self, key):
        """False for a double free. What was made before the block may be freed once."""
        with self._lock:
            if self._references[key] > 1:
                self._references[key] -= 1
            elif key in self._freed:
                self._double_frees[key[0]] += 1
                return False
            elif self._references.pop(key, 0) or key[0] != "context":
                self._sizes.pop(key, None)
                self._freed.add(key)
        return True


def primary_context_active(ordinal=0):
    """Always true in a test that has a device fixture, so ask in a subprocess."""
    driver = _driver()
    checked(driver.cuInit(0))
    return bool(checked(driver.cuDevicePrimaryCtxGetState(checked(driver.cuDeviceGet(ordinal))))[1])


@contextlib.contextmanager
def _primary_context(ordinal):
    driver = _driver()
    device = checked(driver.cuDeviceGet(ordinal))
    checked(driver.cuCtxPushCurrent(checked(driver.cuDevicePrimaryCtxRetain(device))))
    try:
        yield device
    finally:
        checked(driver.cuCtxPopCurrent())
        checked(driver.cuDevicePrimaryCtxRelease(device))


def is_allocated(address, ordinal=0):
    """Whether `address` lies in device or pinned memory. A pool may keep freed memory mapped."""
    driver = _driver()
    with _primary_context(ordinal):
        attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        return not driver.cuPointerGetAttribute(attribute, int(address))[0]


def pool_used_bytes(ordinal=0):
    """The bytes in use in the device's default pool, once all queued work has finished."""
    driver = _driver()
    with _primary_context(ordinal) as device:
        checked(driver.cuCtxSynchronize())
        pool = checked(driver.cuDeviceGetDefaultMemPool(device))
        attribute = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT
        return int(checked(driver.cuMemPoolGetAttribute(pool, attribute)))
