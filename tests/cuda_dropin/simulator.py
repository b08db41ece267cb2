"""A stand-in for the driver, behind the bindings' real signatures and types.

It reuses handles at once, and raises `Crash` where a real driver's behaviour is undefined. The
tests that use it also run on a GPU, which keeps it honest.
"""

import ctypes
import functools
import inspect
import itertools
import mmap
import re
import textwrap
import threading
from dataclasses import dataclass, field
from types import ModuleType

from cuda.bindings import driver, runtime

PRIMARY = 0x5000
INVALID_VALUE, NO_CONTEXT, NOT_READY, FAULT, DESTROYED = 1, 201, 600, 700, 709
_SLOT = 1 << 16  # No allocation is larger.

# Space: (driver type, whether it dies with its context, create calls, destroy calls)
_OPAQUE = {
    "event": ("CUevent", True, "cuEventCreate cudaEventCreate", "cuEventDestroy cudaEventDestroy"),
    "stream": (
        "CUstream",
        True,
        "cuStreamCreate cudaStreamCreate",
        "cuStreamDestroy cudaStreamDestroy",
    ),
    "array": (
        "CUarray",
        True,
        "cuArrayCreate cuArray3DCreate cudaMallocArray cudaMalloc3DArray",
        "cuArrayDestroy cudaFreeArray",
    ),
    "mipmap": (
        "CUmipmappedArray",
        True,
        "cuMipmappedArrayCreate cudaMallocMipmappedArray",
        "cuMipmappedArrayDestroy cudaFreeMipmappedArray",
    ),
    "texture": (
        "CUtexObject",
        True,
        "cuTexObjectCreate cudaCreateTextureObject",
        "cuTexObjectDestroy cudaDestroyTextureObject",
    ),
    "surface": ("CUsurfObject", True, "cuSurfObjectCreate", "cuSurfObjectDestroy"),
    "module": ("CUmodule", True, "cuModuleLoadData", "cuModuleUnload"),
    "linker": ("CUlinkState", True, "cuLinkCreate", "cuLinkDestroy"),
    "library": ("CUlibrary", False, "cuLibraryLoadData", "cuLibraryUnload cudaLibraryUnload"),
    "graph": (
        "CUgraph",
        False,
        "cuGraphCreate cuGraphClone cudaGraphCreate",
        "cuGraphDestroy cudaGraphDestroy",
    ),
    "exec": ("CUgraphExec", False, "cuGraphInstantiate", "cuGraphExecDestroy cudaGraphExecDestroy"),
    "pool": ("CUmemoryPool", False, "cuMemPoolCreate", "cuMemPoolDestroy cudaMemPoolDestroy"),
    "physical": ("CUmemGenericAllocationHandle", False, "cuMemCreate", "cuMemRelease"),
    "range": ("CUdeviceptr", False, "cuMemAddressReserve", "cuMemAddressFree"),
}


class Crash(AssertionError):
    pass


class Refusal(Exception):
    """Ends a call with a status."""


@dataclass
class Thing:
    context: int | None
    unique_id: int
    data: object = None


@dataclass
class Context:
    unique_id: int
    faulted: bool = False
    gates: list = field(default_factory=list)


def _address(pointer):
    holder = driver.CUDA_MEMCPY2D()
    holder.srcHost = pointer
    return int(holder.srcHost)


def _unknown(name):
    def body(*_):
        raise Crash(f"{name} is not known to be safe")

    return body


class Simulator:
    def __init__(self):
        self.things = {space: {} for space in (*_OPAQUE, "device", "host", "mapping", "registered")}
        self.contexts = {}
        self.retains = 0
        self.captures = {}  # Stream: the graph it records into.
        self._ids = itertools.count(1)
        self._local = threading.local()
        self._lock = threading.RLock()
        self._host = mmap.mmap(-1, 256 * _SLOT)
        self._bases = {"host": _address(self._host), "device": 0x7000_0000_0000_0000}
        calls = self._calls()
        self.driver = self._module(driver, driver.CUresult, calls)
        self.runtime = self._module(runtime, runtime.cudaError_t, calls)

    def _module(self, real, status_type, calls):
        module = ModuleType(real.__name__)
        for name, member in vars(real).items():
            if name in calls:
                setattr(module, name, self._function(member, status_type, calls[name]))
            elif inspect.isroutine(member) and re.match("cu(da)?[A-Z]", name):
                setattr(module, name, self._function(member, status_type, _unknown(name)))
            elif not name.startswith("_"):
                setattr(module, name, member)
        return module

    def _function(self, real, status_type, body):
        is_runtime = real.__name__.startswith("cuda")
        parameters = real.__code__.co_varnames[: real.__code__.co_argcount]
        returns = textwrap.dedent(
            re.split(r"Returns\s+-------", real.__doc__)[-1].partition("See Also")[0]
        )
        nothing = (None,) * len(re.findall(r"^\w+ :", returns, re.MULTILINE))

        @functools.wraps(real)
        def call(*args, **kwargs):
            if kwargs or len(args) != len(parameters):
                args = inspect.signature(real).bind(*args, **kwargs).args
            with self._lock:
                if is_runtime and self._current() in (0, PRIMARY):
                    if PRIMARY not in self.contexts or not self.retains:
                        self.cuDevicePrimaryCtxRetain(0)
                    self.cuCtxSetCurrent(PRIMARY)
                try:
                    value = body(*args)
                except Refusal as refusal:
                    return status_type(refusal.args[0]), *nothing
            if value is None:
                return (status_type(0),)
            return status_type(0), *(value if isinstance(value, tuple) else (value,))

        return call

    def _calls(self):
        calls = {name: getattr(self, name) for name in dir(self) if name.startswith("cu")}
        for space, (type_name, bound, creates, destroys) in _OPAQUE.items():
            make = functools.partial(self._opaque, space, getattr(driver, type_name), bound)
            calls |= dict.fromkeys(creates.split(), make)
            calls |= dict.fromkeys(destroys.split(), functools.partial(self._destroy, space))
        pointer = driver.CUdeviceptr
        for names, body in {
            "cuMemAlloc cuMemAllocManaged": lambda n, *_: pointer(self._allocate("device", n)),
            "cudaMalloc cudaMallocManaged": lambda n, *_: self._allocate("device", n),
            "cuMemAllocAsync cuMemAllocFromPoolAsync": lambda *a: pointer(self._pooled(*a)),
            "cudaMallocAsync": self._pooled,
            "cuMemAllocPitch": lambda w, h, _: (pointer(self._allocate("device", 512 * h)), 512),
            "cudaMallocPitch": lambda w, h: (self._allocate("device", 512 * h), 512),
            "cuMemAllocHost cuMemHostAlloc cudaMallocHost": lambda n, *_: self._allocate("host", n),
            "cuMemFree cudaFree cuMemFreeAsync cudaFreeAsync": lambda *a: self._free("device", *a),
            "cuMemFreeHost cudaFreeHost": lambda p: self._free("host", p),
            "cuMemHostRegister": lambda p, *_: self._place("registered", _address(p)),
            "cuMemHostUnregister cudaHostUnregister": lambda p: self._free("registered", p),
            "cuMemMap": lambda p, *_: self._place("mapping", int(p)),
            "cuMemcpyHtoD": lambda to, source, n: self._copy(int(to), source, n),
            "cuMemcpyDtoH cuMemcpyDtoD cudaMemcpy": self._copy,
            "cuMemcpy2D cuMemcpy3D cudaMemcpy2D cudaMemcpy3D cuMemsetD32 cuMemsetD2D16 cudaMemset "
            "cuMemsetD8Async cuMemcpyHtoA cuInit cuGraphLaunch cudaMemset3D": lambda *_: None,
            "cuCtxCreate cuCtxCreate_v4": self._create_context,
            "cudaDeviceReset cuDevicePrimaryCtxReset": lambda *_: self._end_context(PRIMARY),
            "cudaStreamBeginCapture": self.cuStreamBeginCapture,
            "cudaStreamEndCapture": self.cuStreamEndCapture,
        }.items():
            calls |= dict.fromkeys(names.split(), body)
        return calls

    def _stack(self):
        return vars(self._local).setdefault("stack", [])

    def _current(self):
        return self._stack()[-1] if self._stack() else 0

    def _context(self):
        context = self.contexts.get(self._current())
        if context is None:
            raise Refusal(DESTROYED if self._current() else NO_CONTEXT)
        if context.faulted:
            raise Refusal(FAULT)
        return context

    def _add(self, space, bound, data=None):
        if bound:
            self._context()
        base = self._bases.get(space, 0x1000_0000)
        handle = next(h for h in itertools.count(base, _SLOT) if h not in self.things[space])
        self.things[space][handle] = Thing(
            self._current() if bound else None, next(self._ids), data
        )
        return handle

    def _opaque(self, space, handle_type, bound, *_):
        return handle_type(self._add(space, bound, threading.current_thread()))

    def _destroy(self, space, handle, *_):
        thing = self.things[space].get(int(handle))
        if thing is None and space == "event":
            raise Refusal(DESTROYED)
        if thing is None:
            raise Crash(f"destroyed a dead {space}")
        if thing.context is not None and self.contexts[thing.context].faulted:
            raise Refusal(FAULT)
        if space == "linker" and thing.data.is_alive() and thing.data != threading.current_thread():
            raise Crash("left another thread's compiler with a dead link state")
        del self.things[space][int(handle)]

    def _allocate(self, space, size, bound=True):
        if size > _SLOT:
            raise Refusal(2)
        return self._add(space, bound, bytearray(size)) if size else 0

    def _pooled(self, size, *rest):
        return self._allocate("device", size, bound=False)

    def _place(self, space, address):
        self.things[space][address] = Thing(None, next(self._ids))

    def _free(self, space, pointer, *_):
        self._context()
        if _address(pointer) and self.things[space].pop(_address(pointer), None) is None:
            raise Refusal(INVALID_VALUE)

    def _find(self, address):
        for space in ("device", "host"):
            offset = (address - self._bases[space]) % _SLOT
            thing = self.things[space].get(address - offset)
            if thing is not None and offset < len(thing.data):
                return thing, offset
        raise Refusal(INVALID_VALUE)

    def _copy(self, to, source, count, *_):
        def real(pointer):
            address = _address(pointer)
            if address < self._bases["device"]:
                return address
            thing, offset = self._find(address)
            if offset + count > len(thing.data):
                raise Refusal(INVALID_VALUE)
            return _address(thing.data) + offset

        ctypes.memmove(real(to), real(source), count)

    def _create_context(self, *_):
        handle = next(h for h in itertools.count(PRIMARY + 16, 16) if h not in self.contexts)
        self.contexts[handle] = Context(next(self._ids))
        self._stack().append(handle)
        return driver.CUcontext(handle)

    def _end_context(self, handle):
        self.contexts.pop(handle, None)
        for space, things in self.things.items():
            self.things[space] = {h: t for h, t in things.items() if t.context != handle}

    def cudaMalloc3D(self, extent):
        pointer = self._allocate("device", 512 * extent.height * extent.depth)
        return runtime.make_cudaPitchedPtr(pointer, 512, extent.width, extent.height)

    def cuMemUnmap(self, start, size):
        kept = self.things["mapping"].items()
        self.things["mapping"] = {h: t for h, t in kept if not 0 <= h - int(start) < size}

    def cuMemGetAllocationGranularity(self, *_):
        return 4096

    def cuPointerGetAttribute(self, attribute, address):
        return self._find(int(address))[0].unique_id

    def cuCtxDestroy(self, handle):
        if int(handle) not in self.contexts:
            raise Crash("destroyed a dead context")
        self._end_context(int(handle))
        if self._current() == int(handle):
            self._stack().pop()

    def cuDevicePrimaryCtxRetain(self, device):
        self.retains += 1
        self.contexts.setdefault(PRIMARY, Context(next(self._ids)))
        return driver.CUcontext(PRIMARY)

    def cuDevicePrimaryCtxRelease(self, device):
        if not self.retains:
            raise Refusal(NO_CONTEXT)
        self.retains -= 1
        if not self.retains:
            self._end_context(PRIMARY)

    def cuCtxGetCurrent(self):
        return driver.CUcontext(self._current())

    def cuCtxSetCurrent(self, handle):
        self._stack()[-1:] = [int(handle)] if int(handle) else []

    def cuCtxPushCurrent(self, handle):
        if int(handle) not in self.contexts:
            raise Crash("entered a dead context")
        self._stack().append(int(handle))

    def cuCtxPopCurrent(self):
        return driver.CUcontext(self._stack().pop())

    def cuCtxGetId(self, handle):
        if handle is None and self._current() not in self.contexts:
            raise Refusal(DESTROYED if self._current() else NO_CONTEXT)
        if handle is not None and int(handle) not in self.contexts:
            raise Crash("asked about a dead context")
        return self.contexts[int(handle or self._current())].unique_id

    def cuDeviceGetCount(self):
        return 1

    def cuDevicePrimaryCtxGetState(self, device):
        return 0, PRIMARY in self.contexts

    def cuStreamWaitValue32(self, stream, address, value, flags):
        self._context().gates.append(ctypes.c_uint32.from_address(int(address)))

    def cuEventRecord(self, event, stream):
        self.things["event"][int(event)].data = list(self._context().gates)

    def cuCtxRecordEvent(self, context, event):
        self.cuCtxSynchronize()
        self.cuEventRecord(event, 0)

    def cuEventQuery(self, event):
        if not all(gate.value for gate in self.things["event"][int(event)].data):
            raise Refusal(NOT_READY)

    def cuCtxSynchronize(self):
        self._context()
        if self.captures:
            raise Crash("a wait invalidated a capture")

    def cuStreamSynchronize(self, stream):
        self._context()

    def cuModuleGetFunction(self, module, name):
        return driver.CUfunction(1 + (name == b"fault"))

    def cuLaunchKernel(self, function, *_):
        self._context().faulted = int(function) == 2

    def cuStreamBeginCapture(self, stream, mode):
        self.captures[int(stream)] = driver.CUgraph(self._add("graph", False))

    def cuStreamBeginCaptureToGraph(self, stream, graph, *_):
        self.captures[int(stream)] = driver.CUgraph(int(graph))

    def cuStreamEndCapture(self, stream):
        return self.captures.pop(int(stream))

    def cuStreamIsCapturing(self, stream):
        return driver.CUstreamCaptureStatus(int(int(stream) in self.captures))

    def cuGraphAddNode(self, *_):
        return driver.CUgraphNode(1)
