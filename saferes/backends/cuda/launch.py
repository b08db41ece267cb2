"""Queueing a kernel on CUDA. The driver reads the sizes and the arguments from our memory."""

from __future__ import annotations

import struct
from typing import Any

from saferes.backends.cuda.queue import CudaCalls
from saferes.backends.steps import Launch, Queue
from saferes.errors import ArgumentError
from saferes.native.raw_memory import Words, bytes_at
from saferes.source.signature import Signature

_MAX_GRID_X = 2**31 - 1
_MAX_GRID_YZ = 65535
_USUAL_BLOCK = 256
_SIZES = struct.Struct("=7I")
_COOPERATIVE, _CLUSTER_DIMENSION = 2, 4
_ATTRIBUTE_WORDS = 9


class CudaLaunch(Launch):
    is_cooperative: bool
    cluster: tuple[int, ...] | None
    _attributes: Words | None
    _checked: object  # The sizes that `limits` last accepted.

    def __init__(self, calls: CudaCalls, function: int, signature: Signature, limits: Any) -> None:
        """`limits` is the kernel's `CudaFunction`."""
        super().__init__(signature)
        self._calls = calls
        self.function = function
        self._limits = limits
        self._has_own_cluster = limits.cluster is not None
        self._usual_block = min(_USUAL_BLOCK, limits.max_threads)
        self.config = Words(7)  # CUlaunchConfig. Grid, block and shared take half a word each.
        # OpenCL C has one more parameter: the prelude's `saferes_sizes`.
        self._range = Words(4)
        self.arguments.pointers.set(self.count, self._range.address)

    def set_local(self, index: int, nbytes: int) -> None:
        """Local memory is cut from the dynamic shared memory."""
        self.arguments.set_word(index, self.local_bytes)
        Launch.set_local(self, index, nbytes)

    def shape_grid(self, cooperative: bool, cluster: tuple[int, ...] | None) -> None:
        self._configure()
        if cooperative or cluster is not None or self._has_own_cluster or self.config.get(6):
            self._group_blocks(cooperative, cluster)

    def _group_blocks(self, cooperative: bool, cluster: tuple[int, ...] | None) -> None:
        sizes = self.sizes()
        asked = (sizes, cooperative, cluster)
        if asked == self._checked:
            return
        self._limits.require_fit(sizes[:3], sizes[3:6], sizes[6], cooperative, cluster)
        self._attributes = attributes = Words(2 * _ATTRIBUTE_WORDS)
        count = 0
        if cluster is not None:
            attributes.set(0, _CLUSTER_DIMENSION)
            attributes.set(1, cluster[0] | cluster[1] << 32)
            attributes.set(2, cluster[2])
            count = 1
        if cooperative:
            attributes.set(count * _ATTRIBUTE_WORDS, _COOPERATIVE)
            attributes.set(count * _ATTRIBUTE_WORDS + 1, 1)
            count += 1
        self.config.set(5, attributes.address)
        self.config.set(6, count)
        self.is_cooperative, self.cluster, self._checked = cooperative, cluster, asked

    def sizes(self) -> tuple[int, ...]:
        """Of the grid, the block, and the shared memory."""
        return _SIZES.unpack(bytes_at(self.config.address, _SIZES.size))

    def _configure(self) -> None:
        x, y, z = self.threads.x, self.threads.y, self.threads.z
        if self.block.axes:
            bx, by, bz = self.block.x, self.block.y, self.block.z
        elif y == 1 and z == 1:
            bx, by, bz = min(x, self._usual_block), 1, 1
        else:
            room = self._usual_block
            narrow = min(x, 32, room)
            by = min(y, room // narrow)
            bz = min(z, 64, room // (narrow * by))
            bx = min(x, max(narrow, room // (by * bz) // 32 * 32))
        gx, gy, gz = (x + bx - 1) // bx, (y + by - 1) // by, (z + bz - 1) // bz
        if gx > _MAX_GRID_X or gy > _MAX_GRID_YZ or gz > _MAX_GRID_YZ:
            raise ArgumentError(
                f"kernel {self.name!r}: {x * y * z:,} threads make a grid of {gx, gy, gz} blocks, "
                f"and CUDA allows {_MAX_GRID_X, _MAX_GRID_YZ, _MAX_GRID_YZ}; "
                "put the long axis first"
            )
        self.config.set(0, gx | gy << 32)
        self.config.set(1, gz | bx << 32)
        self.config.set(2, by | bz << 32)
        self.config.set(3, self.local_bytes or self.shared)
        self._range.set(0, x)
        first_x, first_y, first_z = self.offset.x, self.offset.y, self.offset.z
        self._range.set(1, y | first_y << 32)
        self._range.set(2, z | first_z << 32)
        self._range.set(3, self.threads.axes | first_x << 8)

    def run(self, queue: Queue) -> None:
        calls = self._calls
        self.config.set(4, queue.handle)
        queue.log.note(self.name)
        pointers = self.arguments.pointers.address
        calls.call(calls.launch, self.config.address, self.function, pointers, 0)
