"""Checking the sizes of a launch."""

from __future__ import annotations

from typing import Any

from saferes.backends.protocol import Function
from saferes.backends.steps import Extent, Launch
from saferes.errors import ArgumentError
from saferes.lifetime.owner import whole_number
from saferes.native.zeroed import Zeroed
from saferes.runtime.host.elements import whole_numbers

_MAX_THREADS = 1 << 48
_TOO_MANY = _MAX_THREADS + 1  # Stands for any larger size, so that C's numbers hold it.


class SizeRules(Zeroed):
    """What one kernel allows."""

    def __init__(self, function: Function) -> None:
        signature = function.signature
        self._name = signature.name
        self._exact_threads = signature.exact_threads
        self._needs_block = signature.needs_block
        self._required_block = signature.required_block
        self._max_threads = function.max_threads
        self._max_block = Extent()
        self._read(self._max_block, "block", function.max_block[:3], 1)
        self._max_shared = function.max_shared

    def apply(self, launch: Launch, threads: Any, grid: Any, block: Any, shared: Any) -> None:
        if (threads is None) == (grid is None):
            raise self._refusal("give either threads=, or grid= with block=")
        launch.shared = 0 if type(shared) is int and not shared else self.shared_bytes(shared)
        extent = launch.threads
        if grid is None:
            self._read(extent, "threads", threads, 0)
        else:
            self._read(extent, "grid", grid, 0)
        if block is None and self._required_block is not None:
            block = self._required_block
            while len(block) > extent.axes and block[-1] == 1:
                block = block[:-1]
        if block is not None:
            self._apply_block(extent, launch.block, block, grid is not None)
        elif grid is not None:
            raise self._refusal("grid= counts blocks, so it needs block=")
        elif self._needs_block:
            raise self._refusal("it uses barriers, local memory or groups, so it needs block=")
        else:
            launch.block.axes = 0
        if _volume(extent) > _MAX_THREADS:
            raise self._refusal(f"over {_MAX_THREADS:,} threads are more than any device can run")

    def apply_offset(self, launch: Launch, given: Any) -> None:
        offset = launch.offset
        if given is None:
            offset.axes = offset.x = offset.y = offset.z = 0
            return
        if not self._exact_threads:
            raise self._refusal(
                "offset= is for OpenCL C; give a CUDA C++ kernel a parameter for it"
            )
        self._read(offset, "offset", given, 0)
        offset.y, offset.z = offset.y if offset.axes > 1 else 0, offset.z if offset.axes > 2 else 0
        is_far = offset.x > _MAX_THREADS or max(offset.y, offset.z) >= 1 << 31
        if is_far or offset.axes > launch.threads.axes:
            raise self._refusal(
                f"offset={given!r} must have no more axes than the launch, and be at most 2**48 "
                "along x and below 2**31 along y and z"
            )

    def cluster(self, given: Any) -> tuple[int, ...]:
        extent = Extent()
        self._read(extent, "cluster", given, 1)
        return extent.x, extent.y, extent.z

    def block_threads(self, block: Any) -> int:
        extent, threads = Extent(), Extent()
        threads.axes = 1
        self._apply_block(threads, extent, block, True)
        return extent.x * extent.y * extent.z

    def _read(self, extent: Extent, role: str, value: Any, least: int) -> None:
        sizes = None if type(value) is int else whole_numbers(value) or ()
        axes = 1 if sizes is None else len(sizes)
        if 1 <= axes <= 3:
            extent.axes, extent.x = axes, _clamped(value if sizes is None else sizes[0])
            extent.y = _clamped(sizes[1]) if sizes is not None and axes > 1 else 1
            extent.z = _clamped(sizes[2]) if sizes is not None and axes > 2 else 1
            if min(extent.x, extent.y, extent.z) >= least:
                return
        raise self._refusal(
            f"{role}= takes one to three whole numbers of at least {least}, x first, not {value!r}"
        )

    def _apply_block(self, extent: Extent, block: Extent, given: Any, counts_blocks: bool) -> None:
        self._read(block, "block", given, 1)
        extent.axes = block.axes = max(extent.axes, block.axes)
        required, most = self._required_block, self._max_block
        if required is not None and (block.x, block.y, block.z) != required:
            raise self._refusal(f"its source requires block={required}, not {block.sizes()}")
        too_long = block.x > most.x or block.y > most.y or block.z > most.z
        if too_long or _volume(block) > self._max_threads:
            raise self._refusal(
                f"block={whole_numbers(given)} is too large: on this device it can have "
                f"{self._max_threads} threads, and at most {most.sizes()} along the axes"
            )
        if counts_blocks:
            extent.x, extent.y, extent.z = (
                extent.x * block.x,
                extent.y * block.y,
                extent.z * block.z,
            )
        elif self._exact_threads and (
            extent.x % block.x or extent.y % block.y or extent.z % block.z
        ):
            raise self._refusal(
                f"block={block.sizes()} does not divide threads={extent.sizes()}; round threads "
                "up, and have the kernel skip the surplus"
            )

    def shared_bytes(self, shared: Any) -> int:
        try:
            nbytes = whole_number("shared=", shared)
        except ArgumentError as error:
            raise self._refusal(str(error)) from None
        if nbytes and self._exact_threads:
            raise self._refusal("shared= is for CUDA C++; pass gpu.local() for a __local parameter")
        self.require_room(nbytes)
        return nbytes

    def require_room(self, nbytes: int) -> None:
        if nbytes > self._max_shared:
            raise ArgumentError(
                f"a block cannot have {nbytes:,} bytes of shared (local) memory; this device "
                f"leaves kernel {self._name!r} {self._max_shared:,}"
            )

    def _refusal(self, reason: str) -> ArgumentError:
        return ArgumentError(f"kernel {self._name!r}: {reason}")


def _clamped(size: Any) -> int:
    return -1 if size < 0 else _TOO_MANY if size > _TOO_MANY else size


def _volume(extent: Extent) -> float:
    return float(extent.x) * extent.y * extent.z
