"""The floating-point types that NumPy lacks, as `ml_dtypes` has them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from saferes.errors import UnsupportedError


class ShortFloat(NamedTuple):
    """One that can be a field."""

    public: str  # In `gpu`.
    cuda: str
    header: str

    @property
    def opencl(self) -> str:
        """The union that holds its bits."""
        return f"sr_{self.public}"


# Both go by the name of the dtype.
SHORT_FLOATS = {
    "float16": ShortFloat("f16", "__half", "cuda_fp16.h"),
    "bfloat16": ShortFloat("bf16", "__nv_bfloat16", "cuda_bf16.h"),
    "float8_e4m3fn": ShortFloat("f8e4m3", "__nv_fp8_e4m3", "cuda_fp8.h"),
    "float8_e5m2": ShortFloat("f8e5m2", "__nv_fp8_e5m2", "cuda_fp8.h"),
}
FRACTION_BITS = {  # Of all that come from ml_dtypes.
    "bfloat16": 7,
    "float8_e4m3fn": 3,
    "float8_e4m3fnuz": 3,
    "float8_e5m2": 2,
    "float8_e5m2fnuz": 2,
    "float8_e8m0fnu": 0,
}
PUBLIC_NAMES = {name: each.public for name, each in SHORT_FLOATS.items() if name in FRACTION_BITS}


def small_float(name: str) -> np.dtype[Any]:
    """The dtype that `ml_dtypes` calls `name`, such as "bfloat16"."""
    try:
        import ml_dtypes
    except ImportError:
        raise UnsupportedError(f"{name} needs another package: pip install ml-dtypes") from None
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


def is_small_float(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__name__ in FRACTION_BITS


def is_small_scalar(value: object) -> bool:
    """They are no `numbers.Real`, nor `np.floating`."""
    return isinstance(value, np.generic) and is_small_float(value.dtype)


def kind_of(dtype: np.dtype[Any]) -> str:
    """`dtype.kind`, except that every small float is "f". Most of them say "V"."""
    return "f" if is_small_float(dtype) else dtype.kind


def holds_other_floats(dtype: np.dtype[Any], name: str) -> bool:
    """Whether `dtype`, or a field of it, has floats of another type than the one called `name`."""
    if dtype.names:
        return any(holds_other_floats(dtype[field].base, name) for field in dtype.names)
    own = dtype.type.__name__
    return own != name and (dtype.kind in "fc" or "float" in own)


def python_name(name: str) -> str:
    """What to write for the dtype called `name`."""
    if name in PUBLIC_NAMES:
        return f"gpu.{PUBLIC_NAMES[name]}"
    if name == "bool":  # NumPy 1 has no `np.bool`.
        return "np.bool_"
    return f"ml_dtypes.{name}" if name in FRACTION_BITS else f"np.{name}"


def narrowed(number: float, dtype: np.dtype[Any]) -> Any:
    """The nearest scalar of a small float. Like `struct`, it raises `OverflowError`."""
    shortened = _shortened(number, math) if math.isfinite(number) else number
    result = dtype.type(shortened)
    if not math.isfinite(result) and number == number and float(result) != number:
        raise OverflowError(f"{number} does not fit {dtype}")
    return result


def converted(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """`astype` in C order, for numbers, that rounds correctly to and from small floats too."""
    if is_small_float(array.dtype):
        array = array.astype(np.float32)
    if is_small_float(dtype):
        if not np.can_cast(array.dtype, np.float32):
            array = array.astype(np.result_type(array, np.float64), copy=False)
            array = np.where(np.isfinite(array), _shortened(array, np), array)
        array = array.astype(np.float32, copy=False)
    return array.astype(dtype, order="C")


def overflowed(array: NDArray[Any], result: NDArray[Any]) -> NDArray[np.bool_]:
    """Where the floats of `result` lost `array`. A type without an infinity overflows to NaN."""
    lost: NDArray[np.bool_] = np.isinf(result) & np.isfinite(array)
    return lost | (np.isnan(result) & ~np.isnan(array)) if is_small_float(result.dtype) else lost


def _shortened(finite: Any, library: Any) -> Any:
    """The first 12 bits, and one more that says whether any followed. `library` is math or NumPy.

    `ml_dtypes` may convert through float32, and so round twice. After this, only the last counts.
    """
    fraction, exponent = library.frexp(finite)
    below, above = fraction * 4096 // 1, -(fraction * -4096 // 1)
    return library.ldexp((below + above) / 8192, exponent)
