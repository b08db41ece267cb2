"""Typed device memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, SupportsIndex, overload

import numpy as np
from numpy.typing import DTypeLike
from typing_extensions import TypeVar

from saferes.errors import ArgumentError
from saferes.runtime.host.elements import shape_of, whole_numbers
from saferes.runtime.host.indexing import select
from saferes.runtime.host.strides import dense_strides
from saferes.runtime.memory import exports
from saferes.runtime.resources.device_data import DeviceData, view_of
from saferes.runtime.resources.event import After
from saferes.runtime.resources.stream import AnyStream
from saferes.structs import DeviceArray
from saferes.structs.pytorch import TorchDType

T = TypeVar("T", bound=np.generic, default=Any)
U = TypeVar("U", bound=np.generic)
AxisIndex = slice | SupportsIndex | EllipsisType | None


class Buffer(DeviceData[T], DeviceArray[T]):
    """An array on the device, in native byte order. Only a view can be other than contiguous."""

    _exported = False

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes, as in NumPy."""
        return self._record.byte_strides()

    @property
    def contiguous(self) -> bool:
        """Whether it is in C order without gaps, as a kernel's pointer expects."""
        return self._record.strides is None

    @property
    def _address(self) -> int:
        return self._record.address

    def copy(
        self, *, stream: AnyStream = None, after: After = None, name: str | None = None
    ) -> Buffer[T]:
        """A new, contiguous buffer of the same scope, with the same contents."""
        twin: Buffer[T] = self._copy_as(Buffer, None, stream, after, name)
        return twin

    def item(self, *, stream: AnyStream = None, after: After = None) -> Any:
        """The one element, as a Python number."""
        if self.size != 1:
            raise ArgumentError(
                f"item() needs one element, and {self._record.describe()} has {self.size:,}; "
                "index it first, or use download()"
            )
        return self.download(stream=stream, after=after).item()

    def as_array(self) -> Any:
        """The same memory as a CuPy array on CUDA, or a `pyopencl.array.Array` on OpenCL."""
        return exports.device_array(self._record)

    def __getitem__(self, index: AxisIndex | tuple[AxisIndex, ...]) -> Buffer[T]:
        """A view, as in NumPy: `b[2:6]`, `b[:, 3]`, `b[1:-1, ::2]`."""
        view: Buffer[T] = _part_of(self, index)
        return view

    def transpose(self, *axes: SupportsIndex | Sequence[SupportsIndex]) -> Buffer[T]:
        """A view with its axes in this order, or else reversed."""
        record, usual = self._record, list(range(self.ndim))
        given = whole_numbers(axes[0] if len(axes) == 1 else axes) if axes else usual[::-1]
        order = [axis + self.ndim if axis < 0 else axis for axis in given or ()]
        if sorted(order) != usual:
            raise ArgumentError(f"transpose() takes each of the axes {usual} once, not {axes}")
        shape, strides = (tuple([each[n] for n in order]) for each in (self.shape, self.strides))
        view: Buffer[T] = view_of(Buffer, self, 0, record.element, shape, strides)
        return view

    def reshape(self, *shape: Any) -> Buffer[T]:
        """A view with another shape. One length may be -1."""
        sizes, size = shape_of(shape[0] if len(shape) == 1 else shape, -1), self.size
        if sizes.count(-1) == 1 and (known := -math.prod(sizes)):
            sizes = tuple([size // known if n == -1 else n for n in sizes])
        if -1 in sizes or math.prod(sizes) != size:
            raise ArgumentError(f"{self._record.describe()} cannot have the shape {shape}")
        if not self.contiguous:
            raise self._record.not_contiguous("reshape()")
        view: Buffer[T] = view_of(Buffer, self, 0, self._record.element, sizes, None)
        return view

    @overload
    def view(self, dtype: type[U] | np.dtype[U]) -> Buffer[U]: ...
    @overload
    def view(self, dtype: DTypeLike | type | TorchDType) -> Buffer[Any]: ...
    def view(self, dtype: Any) -> Buffer[Any]:
        """A view of the same bytes as another dtype. The last axis changes, as in NumPy."""
        record = self._record
        element = record.state.elements.get(dtype)
        size, shape, strides = element.whole_size, self.shape, record.strides
        if size != self.dtype.itemsize:
            row = shape[-1] * self.dtype.itemsize if shape else 1
            if not shape or not size or row % size:
                raise ArgumentError(
                    f"the last axis of {record.describe()} is not a whole number of {element.dtype}"
                )
            if strides is not None and shape[-1] > 1 and strides[-1] != self.dtype.itemsize:
                raise record.not_contiguous("a dtype of another size")
            shape, strides = (*shape[:-1], row // size), strides and (*strides[:-1], size)
        if math.gcd(record.address, *strides or ()) % element.dtype.alignment:
            raise ArgumentError(
                f"{record.describe()} does not start where {element.dtype} is aligned"
            )
        strides = strides and strides + dense_strides(element.inner, element.itemsize)
        view: Buffer[Any] = view_of(Buffer, self, 0, element, shape + element.inner, strides)
        return view

    def __dlpack_device__(self) -> tuple[int, int]:
        return exports.require_exportable(self._record)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Every stream of the context is ordered after our work, so `stream` does not matter."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise exports.NotExportable("a buffer is exported in place; download() gives a copy")
        return exports.dlpack(self._record, max_version)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        exports.require_exportable(self._record)
        if not self._exported:
            exports.hold(self._record, self)  # Consumers keep this object, and give no other sign.
            self._exported = True
        return exports.cuda_array_interface(self._record)

    @property
    def T(self) -> Buffer[T]:  # It comes last, since it hides the type variable.
        """The transposed view."""
        return self.transpose()


def _part_of(buffer: Buffer[Any], index: Any) -> Any:
    region = buffer._record
    offset, shape, strides = select(index, region.shape, region.byte_strides(), region)
    return view_of(Buffer, buffer, offset, region.element, shape, strides)
