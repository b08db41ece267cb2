"""OpenCL calls through the loader that pyopencl uses.

pyopencl cannot release most of its objects on demand, makes an event for every command, and waits
in the destructors of some. Plain handles have none of these problems, and cost less.
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import sys
from collections.abc import Iterator
from ctypes import c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache, partial
from pathlib import Path
from typing import Any

import pyopencl

from saferes.backends.owned import Owned, Registry
from saferes.backends.suspects import suspects_in
from saferes.errors import DeviceError
from saferes.lifetime.record import call_once
from saferes.native.driver_function import DriverFunction


def _loader() -> ctypes.CDLL:
    extension = Path(pyopencl._cl.__file__)
    if sys.platform != "win32":
        return ctypes.CDLL(str(extension))  # A search for a symbol goes on into what it links.
    # A wheel brings its own loader. Otherwise the name gives the one that pyopencl has loaded.
    bundled = extension.parent.with_name("pyopencl.libs").glob("opencl*.dll")
    return ctypes.CDLL(str(next(bundled, "OpenCL.dll")))


_library = _loader()

# The result, then the arguments: pointer, size_t, cl_uint, 64-bit flags; i is a status.
_TYPES: dict[str, Any] = {
    "p": c_void_p,
    "z": c_size_t,
    "u": c_uint,
    "q": c_uint64,
    "i": c_int,
    "-": None,
}
_PROTOTYPES = {
    "clCreateContext": "p pupppp",
    "clCreateCommandQueue": "p ppqp",
    "clCreateBuffer": "p pqzpp",
    "clCreateSubBuffer": "p pqupp",
    "clCreateImage": "p pqpppp",
    "clCreateSampler": "p puuup",
    "clGetSupportedImageFormats": "i pquupp",
    "clCreateProgramWithSource": "p puppp",
    "clCreateProgramWithBinary": "p puppppp",
    "clBuildProgram": "i pupppp",
    "clCreateKernel": "p ppp",
    "clSVMAlloc": "p pqzu",
    "clSVMFree": "- pp",
    "clEnqueueMapBuffer": "p ppuqzzuppp",
    "clEnqueueUnmapMemObject": "i pppupp",
    "clEnqueueWriteBuffer": "i ppuzzpupp",
    "clEnqueueReadBuffer": "i ppuzzpupp",
    "clEnqueueCopyBuffer": "i pppzzzupp",
    "clEnqueueFillBuffer": "i pppzzzupp",
    "clEnqueueWriteImage": "i ppuppzzpupp",
    "clEnqueueReadImage": "i ppuppzzpupp",
    "clEnqueueCopyImage": "i ppppppupp",
    "clEnqueueCopyImageToBuffer": "i pppppzupp",
    "clEnqueueCopyBufferToImage": "i pppzppupp",
    "clEnqueueSVMMemcpy": "i puppzupp",
    "clEnqueueSVMMemFill": "i pppzzupp",
    "clEnqueueMarkerWithWaitList": "i pupp",
    "clEnqueueBarrierWithWaitList": "i pupp",
    "clEnqueueNDRangeKernel": "i ppupppupp",
    "clSetKernelArg": "i puzp",
    "clSetKernelArgSVMPointer": "i pup",
    "clSetKernelExecInfo": "i puzp",
    "clGetDeviceInfo": "i puzpp",
    "clGetProgramInfo": "i puzpp",
    "clGetProgramBuildInfo": "i ppuzpp",
    "clGetKernelInfo": "i puzpp",
    "clGetKernelArgInfo": "i puuzpp",
    "clGetMemObjectInfo": "i puzpp",
    "clGetEventInfo": "i puzpp",
    "clGetEventProfilingInfo": "i puzpp",
    "clGetKernelWorkGroupInfo": "i ppuzpp",
}
POCL, OCLGRIND = "Portable Computing Language", "Oclgrind"
NO_ROOM = (-4, -5, -6, -61)


def _prototype(name: str) -> list[str]:
    """Calls that are not listed above take one handle and give a status."""
    return _PROTOTYPES.get(name, "i p").split()


@cache
def function(name: str) -> Any:
    result, arguments = _prototype(name)
    entry = _library[name]
    entry.restype, entry.argtypes = _TYPES[result], [_TYPES[code] for code in arguments]
    return entry


@cache
def direct(name: str, brief: bool = False) -> DriverFunction:
    """For the calls that loops make, whose arguments are all plain numbers."""
    entry = getattr(_library, name, 0)  # An OpenCL 1.2 loader lacks some, and needs none.
    address = ctypes.cast(entry, c_void_p).value or 0
    return DriverFunction(name, address, len(_prototype(name)[1]), brief)


def status_name(code: int) -> str:
    names = vars(pyopencl.status_code)
    return next((f"CL_{name}" for name in names if names[name] == code), "an unknown status")


def failure(name: str, code: int, more: str = "") -> DeviceError:
    return DeviceError(f"{name} failed with {status_name(code)} ({code}){more}", name, code)


def check(name: str, code: int) -> None:
    if code:
        raise failure(name, code)


@contextlib.contextmanager
def own_errors() -> Iterator[None]:
    """A block that asks pyopencl, and whose failures are ours."""
    try:
        yield
    except pyopencl.Error as error:
        raise DeviceError(str(error), error.routine, error.code) from None


@cache
@own_errors()
def platform_of(device: int) -> str:
    name: str = pyopencl.Device.from_int_ptr(device).platform.name
    return name


class OpenCLApi:
    """Checked calls, and the objects of one backend."""

    def __init__(self) -> None:
        self.context = 0
        # PoCL searches its allocations from the oldest.
        self.objects = Registry(self._destroy, oldest_first="clSVMFree")

    def error(self, name: str, code: int) -> DeviceError:
        return failure(name, code, suspects_in(self.context))

    def call(self, name: str, *arguments: Any) -> None:
        if code := function(name)(*arguments):
            raise self.error(name, code)

    def create(self, name: str, destroy: str, *arguments: Any) -> Owned:
        """Its handle is `slot[0]`."""
        status = c_int()
        if name != "clSVMAlloc":
            arguments += (ctypes.byref(status),)
        owned = self.objects.new(destroy)
        owned.slot.extend(itertools.starmap(function(name), [arguments]))
        if not owned.slot[0]:
            self.objects.free(owned)
            raise self.error(name, status.value or NO_ROOM[0])
        return owned

    def allocate(self, name: str, destroy: str, *arguments: Any) -> Owned | None:
        try:
            return self.create(name, destroy, *arguments)
        except DeviceError as error:
            if error.code in NO_ROOM:
                return None
            raise

    def retain(self, kind: str, handle: int) -> Owned:
        owned = self.objects.new(f"clRelease{kind}")
        codes, kept = itertools.tee(map(function(f"clRetain{kind}"), [handle]))
        owned.slot.extend(itertools.compress([handle], map((0).__eq__, kept)))
        if code := next(codes):
            self.objects.free(owned)
            raise self.error(f"clRetain{kind}", code)
        return owned

    def _destroy(self, owned: Owned) -> None:
        held = owned.slot[:]
        if not any(held):
            return
        if owned.destroy == "close":
            held[0].close()
            owned.slot.clear()
        elif owned.destroy == "clSVMFree":
            call_once(partial(function("clSVMFree"), self.context), owned.slot)
        elif any(codes := call_once(function(owned.destroy), owned.slot)):
            owned.slot += held
            raise self.error(owned.destroy, codes[0])
