"""Page-locked host memory."""

from __future__ import annotations

from typing import Any, Generic

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypeVar

from saferes.errors import ArgumentError
from saferes.runtime import export, hostdata
from saferes.runtime.member import Member
from saferes.runtime.region import Allocation, Region
from saferes.runtime.usage import Ticks

T = TypeVar("T", bound=np.generic, default=Any)


class Shaped(Member):
    """What buffers on the device and on the host have in common."""

    _record: Region

    @property
    def shape(self) -> tuple[int, ...]:
        return self._record.spec.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self._record.spec.nbytes

    @property
    def size(self) -> int:
        """The number of elements."""
        return self.nbytes // self._record.spec.dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentError(f"{self._record.describe()} has no axes, and so no len()")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True


class PinnedRecord(Allocation):
    kind = "pinned"

    def __init__(self) -> None:
        super().__init__()
        self.copies: Ticks = {}


class HostBuffer(Shaped, Generic[T]):
    """Host memory that the device copies from and to at full speed, and in the background."""

    _record: PinnedRecord

    @property
    def dtype(self) -> np.dtype[T]:
        return self._record.spec.dtype

    @property
    def array(self) -> NDArray[T]:
        """A NumPy view, once the pending copies have finished. It stays valid after release."""
        record = self._record
        record.require_live()
        record.tree.refuse_while_recording("a wait")
        for lane, tick in list(record.copies.items()):
            record.tree.wait(lane, tick)
        return export.array_over(record, on_host=True)

    @array.setter
    def array(self, host: Any) -> None:
        """`pinned.array += 1` ends with an assignment too."""
        target, host = self.array, hostdata.listed(host)
        data = hostdata.as_array(host, self.dtype if hostdata.is_untyped(host) else None)
        hostdata.require_match("the data", data.shape, data.dtype, self, self._record.describe())
        target[...] = data.reshape(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.array, dtype) if copy else np.asarray(self.array, dtype)
