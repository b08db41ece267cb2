"""The floating-point types that NumPy lacks, as `ml_dtypes` has them."""

from __future__ import annotations

from typing import Any

import numpy as np

from saferes.errors import UnsupportedError


def small_float(name: str) -> np.dtype[Any]:
    """The dtype that `ml_dtypes` calls `name`, such as "bfloat16"."""
    try:
        import ml_dtypes
    except ImportError:
        raise UnsupportedError(f"{name} needs another package: pip install ml-dtypes") from None
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype
