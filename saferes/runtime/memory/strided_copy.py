"""The kernel that copies between any two strided layouts, in one launch.

Drivers copy only rectangles, slowly if the rows are short, and never backwards or transposed.
A device without a compiler gets one of its driver's copies for each run of bytes instead.
"""

from __future__ import annotations

import math
import struct
from functools import lru_cache, partial
from typing import NamedTuple

from saferes.backends.protocol import Function
from saferes.backends.steps import Copy, Launch, Span, Step
from saferes.errors import UnsupportedError
from saferes.runtime.host.strides import Strides
from saferes.runtime.memory.code import CodeRecord
from saferes.runtime.memory.region import Region
from saferes.runtime.memory.state import SessionState
from saferes.runtime.ordering.operation import Operation
from saferes.source.signature import Request
from saferes.structs.ctype import round_up

# A row is the first axis, in words. Four loads go before their stores, to hide their latency.
_SOURCE = """
typedef struct { long length, to, from; } Axis;
typedef struct { long word, is_shifted, rows, rows_each; Axis axes[AXES]; } Layout;

#define AT(type, row, k) (*(__global type *)(row + (i + k * width) * x.row))
#define PLAIN(type, k) AT(type, from, k)
#define SHIFTED(type, k) (AT(type, from, k) >> bits | (&AT(type, from, k))[1] << 1 << (63 - bits))
#define COPY_ROW(type, LOAD) { \\
    for (; i + 3 * width < x.length; i += 4 * width) { \\
        type a = LOAD(type, 0), b = LOAD(type, 1), c = LOAD(type, 2), d = LOAD(type, 3); \\
        AT(type, to, 0) = a, AT(type, to, 1) = b, AT(type, to, 2) = c, AT(type, to, 3) = d; \\
    } \\
    for (; i < x.length; i += width) AT(type, to, 0) = LOAD(type, 0); \\
}

// Each aligned word of the target is made of two of the source. The ends go byte by byte, and
// are long enough that no load leaves the row.
void copy_shifted(__global char *to, __global char *from, long bytes, long i, long width) {
    long head = 8 + (-(size_t)to & 7), skew = (size_t)(from + head) & 7, bits = 8 * skew;
    Axis x = {(bytes - head) / 8 - 1, 8, 8};
    for (long end = i; end < bytes - 8 * x.length; end += width) {
        long at = end < head ? end : end + 8 * x.length;
        to[at] = from[at];
    }
    to += head, from += head - skew;
    COPY_ROW(ulong, SHIFTED)
}

__kernel void saferes_strided_copy(
    __global char *target, long to_first, __global char *source, long from_first, Layout layout
) {
    long row = get_global_id(1) * layout.rows_each, width = get_global_size(0);
    Axis x = layout.axes[0];
    for (long end = min(layout.rows, row + layout.rows_each); row < end; row++) {
        __global char *to = target + to_first, *from = source + from_first;
        long rest = row, i = get_global_id(0);
        #pragma unroll
        for (int axis = 1; axis < AXES; axis++) {
            Axis y = layout.axes[axis];
            long above = rest < y.length ? 0 : rest / y.length, at = rest - above * y.length;
            to += at * y.to, from += at * y.from, rest = above;
        }
        if (layout.is_shifted) copy_shifted(to, from, x.length * layout.word, i, width);
        else if (layout.word == 16) COPY_ROW(uint4, PLAIN)
        else if (layout.word == 8) COPY_ROW(uint2, PLAIN)
        else if (layout.word == 4) COPY_ROW(uint, PLAIN)
        else if (layout.word == 2) COPY_ROW(ushort, PLAIN)
        else COPY_ROW(uchar, PLAIN)
    }
}
"""
_WIDEST_WORD = 16
_SHORTEST_SHIFTED = 128
_AXES_AT_A_TIME = 4  # The kernel is compiled once for each multiple that a session needs.
_GPU_BLOCK = 256
_MAX_BLOCKS_DOWN = 65535
MAX_RUNS = 1 << 14  # Each is a command that the driver holds until it has run.


class _CopyPlan(NamedTuple):
    axes: int
    layout: bytes
    threads: tuple[int, int]
    block: tuple[int, int]


class _CopyKernel(CodeRecord):
    """It goes with the backend, since whatever is released before that may still copy."""

    function: Function

    def __init__(self, state: SessionState, axes: int) -> None:
        super().__init__(state)
        request = Request(_SOURCE, "opencl", "<strided copy>", options=(f"-DAXES={axes}",))
        self.build(partial(state.backend.compile, request), state.root, None)
        self.with_compiler(self._find_function)

    def _find_function(self) -> None:
        self.require_live()
        assert self.module is not None
        self.function = self.module.function("saferes_strided_copy")

    def dispose(self) -> None:
        if not hasattr(self, "function"):
            super().dispose()


def add_strided_copy(
    operation: Operation,
    shape: tuple[int, ...],
    target: Region,
    to: Strides,
    source: Region,
    origin: Strides,
) -> None:
    """Copy the elements of `shape`, by these strides. It may compile, so no lock is held."""
    state, device = target.state, target.state.backend.device
    if not device.has_compiler:
        operation.steps += _copies_of_runs(shape, target, to, source, origin)
        return
    starts = target.address | source.address | target.memory.backing | source.memory.backing
    misalignment = starts % _WIDEST_WORD
    # Mesa's llvmpipe silently ends a work-item's loops after 65,535 rounds. A GPU's plan has few.
    cores = 0 if device.kind == "gpu" or "llvmpipe" in device.name else max(1, device.compute_units)
    plan = _plan(shape, to, origin, target.element.itemsize, misalignment, cores, device.max_block)
    kernel = state.copy_kernels.get(plan.axes)
    if kernel is None:
        kernel = state.copy_kernels.setdefault(plan.axes, _CopyKernel(state, plan.axes))
    launch = kernel.function.new_launch()
    _set_start(launch, 0, target)
    _set_start(launch, 2, source)
    launch.set_bytes(4, plan.layout)
    launch.threads.axes = launch.block.axes = 2
    launch.threads.z = launch.block.z = 1
    launch.threads.x, launch.threads.y = plan.threads
    launch.block.x, launch.block.y = plan.block
    launch.shape_grid(False, None)
    operation.steps.append(launch)
    operation.code = kernel.globals


def _copies_of_runs(
    shape: tuple[int, ...], target: Region, to: Strides, source: Region, origin: Strides
) -> list[Step]:
    (run, _, _), *outer = _merged(shape, to, origin, target.element.itemsize)
    if (count := math.prod([axis[0] for axis in outer])) > MAX_RUNS:
        raise UnsupportedError(
            f"this view is {count:,} separate runs of bytes. {target.state.backend.device} has no "
            f"compiler for the kernel that moves such views, and takes {MAX_RUNS:,} runs at most. "
            "Go by a NumPy array, with the view's download() and upload(), or load a kernel for it."
        )
    places = [(target.address, source.address)]
    for length, to_step, from_step in outer:
        places = [(t + i * to_step, f + i * from_step) for i in range(length) for t, f in places]
    return [Copy(Span(target.memory, t, run), Span(source.memory, f, run)) for t, f in places]


def _set_start(launch: Launch, index: int, region: Region) -> None:
    """As the whole allocation and an offset, since a buffer object cannot start just anywhere."""
    memory = region.memory
    launch.set_place(index, memory, memory.address, memory.nbytes)
    launch.set_bytes(index + 1, (region.address - memory.address).to_bytes(8, "little"))


@lru_cache(maxsize=256)
def _plan(
    shape: tuple[int, ...],
    to: Strides,
    origin: Strides,
    itemsize: int,
    misalignment: int,
    cores: int,
    max_block: int,
) -> _CopyPlan:
    """`cores` is 0 for a GPU."""
    (run, _, _), *outer = _merged(shape, to, origin, itemsize)
    word = math.gcd(_WIDEST_WORD, misalignment, run, *[n for axis in outer for n in axis[1:]])
    axes = outer if run == word and outer else [(run // word, word, word), *outer]
    is_shifted = word < 8 and run >= _SHORTEST_SHIFTED
    length, rows = run // 8 if is_shifted else axes[0][0], math.prod([axis[0] for axis in axes[1:]])
    if cores:  # Each work-item takes whole rows.
        block, across, most_down = (1, 1), 1, cores
    else:
        room, across = min(_GPU_BLOCK, max_block), _how_many(length, 4)
        width = min(room, 1 << (across - 1).bit_length())
        block, most_down = (width, room // width), _MAX_BLOCKS_DOWN * (room // width)
    rows_each = _how_many(rows, most_down)
    down = _how_many(rows, rows_each)
    threads = round_up(across, block[0]), round_up(down, block[1])
    axes += [(1, 0, 0)] * (-len(axes) % _AXES_AT_A_TIME)
    numbers = [word, is_shifted, rows, rows_each, *[n for axis in axes for n in axis]]
    return _CopyPlan(len(axes), struct.pack(f"<{len(numbers)}q", *numbers), threads, block)


def _merged(
    shape: tuple[int, ...], to: Strides, origin: Strides, itemsize: int
) -> list[tuple[int, int, int]]:
    """The fewest axes that say the same, in the target's order. The first is a run of bytes."""
    axes = [(itemsize, 1, 1)]
    for axis in sorted(zip(shape, to, origin, strict=True), key=lambda axis: abs(axis[1])):
        length, to_step, from_step = axes[-1]
        if axis[1:] == (length * to_step, length * from_step):
            axes[-1] = (length * axis[0], to_step, from_step)
        elif axis[0] > 1:
            axes.append(axis)
    return axes


def _how_many(total: int, each: int) -> int:
    return -(-total // each)
