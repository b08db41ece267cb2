"""Checking the sizes of a launch."""

from __future__ import annotations

import math
import operator
from typing import Any

from saferes.backends.protocol import Function, Geometry
from saferes.errors import ArgumentError
from saferes.lifetime.owner import whole_number

_MAX_THREADS = 1 << 48


def _sizes(role: str, value: Any, least: int) -> tuple[int, ...]:
    if type(value) is int and value >= least:
        return (value,)
    try:
        parts = list(value) if getattr(value, "ndim", hasattr(value, "__len__")) else [value]
        sizes = tuple(operator.index(n) for n in parts if not isinstance(n, bool))
        if 1 <= len(sizes) == len(parts) <= 3 and min(sizes) >= least:
            return sizes
    except TypeError:
        pass
    raise ArgumentError(
        f"{role}= takes one to three whole numbers of at least {least}, x first, not {value!r}"
    )


def geometry_of(function: Function, threads: Any, grid: Any, block: Any, shared: Any) -> Geometry:
    try:
        return _geometry(function, threads, grid, block, shared)
    except ArgumentError as error:
        raise ArgumentError(f"kernel {function.signature.name!r}: {error}") from None


def _geometry(function: Function, threads: Any, grid: Any, block: Any, shared: Any) -> Geometry:
    signature = function.signature
    if (threads is None) == (grid is None):
        raise ArgumentError("give either threads=, or grid= with block=")
    if type(shared) is not int or shared:
        shared = _shared_bytes(function, shared)
    extent = _sizes("threads", threads, 0) if grid is None else _sizes("grid", grid, 0)
    if block is None and signature.required_block:
        block = signature.required_block
        while len(block) > len(extent) and block[-1] == 1:
            block = block[:-1]
    if block is None:
        if grid is not None:
            raise ArgumentError("grid= counts blocks, so it needs block=")
        if signature.needs_block:
            raise ArgumentError("it uses barriers, local memory or groups, so it needs block=")
    else:
        block = _sizes("block", block, 1)
        axes = max(len(block), len(extent))
        block, extent = (*block, 1, 1)[:axes], (*extent, 1, 1)[:axes]
        _require_runnable(function, block)
        if grid is not None:
            extent = tuple(map(operator.mul, extent, block))
        elif signature.exact_threads and any(map(operator.mod, extent, block)):
            raise ArgumentError(
                f"block={block} does not divide threads={extent}; round threads up, and have "
                "the kernel skip the surplus"
            )
    if math.prod(extent) > _MAX_THREADS:
        raise ArgumentError(f"{math.prod(extent):,} threads are more than any device can run")
    return Geometry(extent, block, shared)


def _require_runnable(function: Function, block: tuple[int, ...]) -> None:
    required = function.signature.required_block
    if required and (*block, 1, 1)[:3] != required:
        raise ArgumentError(f"its source requires block={required}, not {block}")
    if math.prod(block) > function.max_threads or any(map(operator.gt, block, function.max_block)):
        raise ArgumentError(
            f"block={block} is too large: on this device it can have {function.max_threads} "
            f"threads, and at most {function.max_block} along the axes"
        )


def _shared_bytes(function: Function, shared: Any) -> int:
    nbytes = whole_number("shared=", shared)
    if nbytes and function.signature.exact_threads:
        raise ArgumentError("shared= is for CUDA C++; pass gpu.local() for a __local parameter")
    require_room(function, nbytes)
    return nbytes


def require_room(function: Function, nbytes: int) -> None:
    if nbytes > function.max_shared:
        raise ArgumentError(
            f"a block cannot have {nbytes:,} bytes of shared (local) memory; this device leaves "
            f"kernel {function.signature.name!r} {function.max_shared:,}"
        )
