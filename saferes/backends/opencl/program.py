"""One cl_program as a plain handle, so that no traceback can keep it or its context alive."""

from __future__ import annotations

import ctypes
import itertools
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any, NamedTuple

from saferes.backends.opencl.api import check, function, status_name
from saferes.errors import DeviceError
from saferes.lifetime.record import call_once

_DEVICE_EXTENSIONS = 0x1030
_DEVICES, _BINARY_SIZES, _BINARIES = 0x1163, 0x1165, 0x1166
_KERNEL_COUNT, _KERNEL_NAMES = 0x1167, 0x1168
_BUILD_LOG = 0x1183
_NUM_ARGS = 0x1191
_ADDRESS, _ACCESS, _TYPE_NAME, _QUALIFIERS, _NAME = range(0x1196, 0x119B)
_COMPILE_SIZE, _LOCAL_BYTES = 0x11B1, 0x11B2
_SPACES = {0x119B: "global", 0x119C: "local", 0x119D: "constant", 0x119E: "private"}
_ACCESSES = {0x11A0: "read_only", 0x11A1: "write_only", 0x11A2: "read_write"}
_NO_ARG_INFO = -19
REFUSALS = (-11, -42, -43, -3)  # For the source, the binary, the options, or want of a compiler.


class ArgumentInfo(NamedTuple):
    name: str
    type_name: str  # As written, so perhaps a typedef's name.
    space: str
    const: bool
    access: str  # Of an image.


class KernelInfo(NamedTuple):
    arguments: list[ArgumentInfo | None]  # None where the driver has kept no record.
    required_block: tuple[int, int, int] | None
    local_bytes: int


class NativeProgram:
    def __init__(self, context: int, device: int) -> None:
        self._context = context
        self._device = device
        self._slot: list[int] = []
        self._probe: list[int] = []  # The kernel that `describe` asks, where `close` can find it.

    @property
    def handle(self) -> int:
        return self._slot[0]

    def compile(self, text: str, options: str) -> str | None:
        """Become the program of `text`. Returns the compiler's log if it refuses."""
        self.close()
        data = text.encode(errors="replace")
        source = byref(c_char_p(data)), byref(c_size_t(len(data)))
        _create(self._slot, "clCreateProgramWithSource", self._context, 1, *source)
        return self._build(options)

    def load(self, binary: bytes, options: str) -> str | None:
        """Become the program of `binary`. Returns the driver's reason if it refuses."""
        image = byref(c_void_p(self._device)), byref(c_size_t(len(binary))), byref(c_char_p(binary))
        try:
            _create(self._slot, "clCreateProgramWithBinary", self._context, 1, *image, None)
        except DeviceError as error:
            if error.code not in REFUSALS:
                raise
            return status_name(error.code)
        return self._build(options)

    def _build(self, options: str) -> str | None:
        devices = byref(c_void_p(self._device))
        code = function("clBuildProgram")(self.handle, 1, devices, options.encode(), None, None)
        if code not in REFUSALS:
            check("clBuildProgram", code)
            return None
        log = self.log()
        return log if log and code == REFUSALS[0] else f"{log}\n{status_name(code)}".strip()

    def log(self) -> str:
        return _text("clGetProgramBuildInfo", self.handle, self._device, _BUILD_LOG).strip()

    def kernel_names(self) -> list[str]:
        if not _number("clGetProgramInfo", self.handle, _KERNEL_COUNT):
            return []  # NVIDIA's driver crashes when asked for no names.
        names = _text("clGetProgramInfo", self.handle, _KERNEL_NAMES)
        return [name for name in names.split(";") if name]

    def describe(self, name: str) -> KernelInfo:
        slot = self._probe
        _release(slot, "clReleaseKernel")
        try:
            _create(slot, "clCreateKernel", self.handle, name.encode())
            kernel = slot[0]
            count = _number("clGetKernelInfo", kernel, _NUM_ARGS)
            x, y, z = _sizes("clGetKernelWorkGroupInfo", kernel, self._device, _COMPILE_SIZE)
            return KernelInfo(
                [_argument(kernel, index) for index in range(count)],
                (x, y, z) if x else None,
                _number("clGetKernelWorkGroupInfo", kernel, self._device, _LOCAL_BYTES),
            )
        finally:
            _release(slot, "clReleaseKernel")

    def binary(self) -> bytes:
        sizes = _sizes("clGetProgramInfo", self.handle, _BINARY_SIZES)
        images = [ctypes.create_string_buffer(size) for size in sizes]
        table = (c_void_p * len(images))(*map(ctypes.addressof, images))
        ask = function("clGetProgramInfo")
        check("clGetProgramInfo", ask(self.handle, _BINARIES, ctypes.sizeof(table), table, None))
        return images[_sizes("clGetProgramInfo", self.handle, _DEVICES).index(self._device)].raw

    def extensions(self) -> list[str]:
        return _text("clGetDeviceInfo", self._device, _DEVICE_EXTENSIONS).split()

    def close(self) -> None:
        _release(self._probe, "clReleaseKernel")
        _release(self._slot, "clReleaseProgram")


def _create(slot: list[int], name: str, *arguments: Any) -> None:
    status = c_int()
    # Made and stored within one C call, so that Ctrl-C cannot come between.
    slot.extend(filter(None, itertools.starmap(function(name), [(*arguments, byref(status))])))
    check(name, status.value)


def _release(slot: list[int], name: str) -> None:
    held = slot[:]
    if held and any(codes := call_once(function(name), slot)):
        slot += held
        check(name, codes[0])


def _query(name: str, *subject: int) -> bytes:
    size = c_size_t()
    check(name, function(name)(*subject, 0, None, byref(size)))
    answer = ctypes.create_string_buffer(size.value)
    if size.value:
        check(name, function(name)(*subject, size.value, answer, None))
    return answer.raw


def _text(name: str, *subject: int) -> str:
    return _query(name, *subject).partition(b"\0")[0].decode(errors="replace")


def _number(name: str, *subject: int) -> int:
    return int.from_bytes(_query(name, *subject), "little")


def _sizes(name: str, *subject: int) -> list[int]:
    return list(memoryview(_query(name, *subject)).cast("P"))


def _argument(kernel: int, index: int) -> ArgumentInfo | None:
    about = "clGetKernelArgInfo", kernel, index
    try:
        return ArgumentInfo(
            _text(*about, _NAME),
            _text(*about, _TYPE_NAME),
            _SPACES.get(_number(*about, _ADDRESS), "private"),
            bool(_number(*about, _QUALIFIERS) & 1),
            _ACCESSES.get(_number(*about, _ACCESS), ""),
        )
    except DeviceError as error:
        if error.code != _NO_ARG_INFO:
            raise
        return None
