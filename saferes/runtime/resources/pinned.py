"""Page-locked host memory."""

from __future__ import annotations

import math
from typing import Any, Generic

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypeVar

from saferes.errors import ArgumentError
from saferes.runtime.host.arrays import array_for
from saferes.runtime.memory import exports
from saferes.runtime.memory.region import Region
from saferes.runtime.resources.base import SessionResource

T = TypeVar("T", bound=np.generic, default=Any)


class Shaped(SessionResource):
    """What buffers on the device and on the host have in common."""

    _record: Region

    @property
    def shape(self) -> tuple[int, ...]:
        return self._record.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self._record.span_bytes

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._record.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentError(f"{self._record.describe()} has no axes, and so no len()")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True


class HostBuffer(Shaped, Generic[T]):
    """Host memory that the device copies from and to at full speed, and in the background."""

    @property
    def dtype(self) -> np.dtype[T]:
        return self._record.element.dtype

    @property
    def array(self) -> NDArray[T]:
        """A NumPy view, once the pending copies have finished. It stays valid after release."""
        region, state = self._record, self._record.state
        region.require_live()
        state.refuse_while_recording("a wait")
        state.refuse_reentry()
        with state.lock:
            copies = region.usage.uses() if region.usage is not None else []
        for stream, tick in copies:
            state.wait(stream, tick)
        return exports.array_over(region, True, self.dtype)

    @array.setter
    def array(self, host: Any) -> None:
        """`pinned.array += 1` ends with an assignment too."""
        target, data = self.array, array_for(host, self.dtype)
        self._record.require_match("the data", data.shape, data.dtype)
        target[...] = data.reshape(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.array, dtype) if copy else np.asarray(self.array, dtype)
