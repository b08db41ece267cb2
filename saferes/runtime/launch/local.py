"""`gpu.local`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from numpy.typing import DTypeLike

from saferes.lifetime.owner import whole_number
from saferes.structs.pytorch import TorchDType


@dataclass(frozen=True)
class Local:
    """Room in each work-group's local memory."""

    count: int
    dtype: Any


def local(count: int, dtype: DTypeLike | type | TorchDType) -> Local:
    """An argument for an OpenCL C `__local` pointer: `count` elements for each work-group."""
    return Local(whole_number("the count of gpu.local()", count, least=1), dtype)
