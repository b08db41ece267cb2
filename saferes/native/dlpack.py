"""Reading a DLPack tensor, and calling an exchange table's functions."""

from __future__ import annotations

import ctypes

_Export = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
_AskStream = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int32, ctypes.c_int32, ctypes.c_void_p)
_Numbers = ctypes.POINTER(ctypes.c_int64)


def current_work_stream(function: int, device_type: int, device_id: int) -> int:
    """What the function of that name in an exchange table answers."""
    stream = ctypes.c_size_t()
    _AskStream(function)(device_type, device_id, ctypes.addressof(stream))
    return stream.value


class _TensorFields(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", _Numbers),
        ("strides", _Numbers),
        ("byte_offset", ctypes.c_uint64),
    )


class DLTensor:
    """The axes are read in the producer's memory, so only while that is held and unchanged."""

    address: int
    device_type: int
    device_id: int
    ndim: int
    dtype: int  # From the lowest byte: the code, the bits, and the lanes in two.
    has_strides: bool

    def ask(self, function: int, array: object) -> None:
        """Have `dltensor_from_py_object_no_sync` of an exchange table describe `array`."""
        fields = _TensorFields()
        _Export(function)(array, ctypes.addressof(fields))
        self._take(fields)

    def read(self, address: int) -> None:
        self._take(_TensorFields.from_address(address))

    def _take(self, fields: _TensorFields) -> None:
        self._fields = fields
        self.address = fields.data + fields.byte_offset
        self.device_type, self.device_id = fields.device_type, fields.device_id
        self.ndim, self.dtype, self.has_strides = fields.ndim, fields.dtype, bool(fields.strides)

    def length(self, axis: int) -> int:
        return int(self._fields.shape[axis])

    def stride(self, axis: int) -> int:
        """In elements."""
        return int(self._fields.strides[axis])
