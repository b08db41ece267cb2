"""Kernel arguments that a graph reads again at each replay."""

from __future__ import annotations

from typing import Any, Generic

import numpy as np
from typing_extensions import TypeVar

from saferes.errors import ArgumentError
from saferes.lifetime.record import Record, attach
from saferes.runtime import hostdata
from saferes.runtime.context import Context
from saferes.runtime.member import Member

T = TypeVar("T", bound=np.generic, default=Any)


class ParamRecord(Record):
    kind = "param"

    def __init__(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        self.dtype = dtype
        self.shape = shape

    def detail(self) -> str:
        return str(self.dtype)

    def checked(self, value: Any) -> Any:
        array = hostdata.as_array(value, self.dtype)
        if array.shape != self.shape:
            raise ArgumentError(f"{self.describe()} holds one value, not shape {array.shape}")
        own = array.copy()
        own.flags.writeable = False
        return own[()]


class Param(Member, Generic[T]):
    """A scalar argument. A graph takes its `value` at each replay, and a launch at once."""

    _record: ParamRecord
    _value: Any  # Immutable, so that a graph sees a change by identity.

    @property
    def value(self) -> T:
        self._record.require_live()
        value: T = self._value
        return value

    @value.setter
    def value(self, value: T | complex) -> None:
        self._record.require_live()
        self._value = self._record.checked(value)


def new_param(
    context: Context, dtype: Any, value: Any, owner: Record, name: str | None
) -> Param[Any]:
    context.tidy()
    record = ParamRecord(*hostdata.element_type(dtype, context.target))
    checked = record.checked(value)
    attach(record, owner, name)
    param: Param[Any] = Param(record, drops=True)
    param._value = checked
    return param
