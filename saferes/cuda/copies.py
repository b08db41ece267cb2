"""The memory that each copy and fill touches, read from its arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

# How an operand is given: a `CUdeviceptr`, a `void *` (an address or a Python buffer), an array.
DEVICE, POINTER, ARRAY = "device", "pointer", "array"
TO, FROM = "destination", "source"

Operand = tuple[str, str, Any, int]  # Role, form, value, and bytes from the value to the last used.
Operands = Callable[..., Iterable[Operand]]

_HOST_TYPE, _ARRAY_TYPE = 1, 3  # Of CUmemorytype.
_POINTER_OPERAND = 1  # Of CUmemcpy3DOperandType.


def _reach(
    size: tuple[Any, Any, Any], pitch: Any, rows: Any = 0, at: tuple[int, int, int] = (0, 0, 0)
) -> int:
    """The bytes up to the end of a box that lies `at` a place in rows of `pitch` bytes."""
    width, height, depth = map(int, size)
    if min(width, height, depth) <= 0:
        return 0
    x, y, z = at
    return ((z + depth - 1) * int(rows) + y + height - 1) * int(pitch) + x + width


def _linear(to: str, source: str, source_at: int = 1, count_at: int = 2) -> Operands:
    def operands(*args: Any) -> Iterable[Operand]:
        count = int(args[count_at])
        return (TO, to, args[0], count), (FROM, source, args[source_at], count)

    return operands


def _fill(form: str, element: int) -> Operands:
    return lambda to, value, count, *_: [(TO, form, to, int(count) * element)]


def _fill_2d(form: str, element: int) -> Operands:
    return lambda to, pitch, value, width, height, *_: [
        (TO, form, to, _reach((int(width) * element, height, 1), pitch))
    ]


def _fill_3d(to: Any, value: Any, extent: Any, *_: Any) -> Iterable[Operand]:
    return [(TO, POINTER, to.ptr, _reach(_sides(extent), to.pitch, to.ysize))]


def _rectangle(*sides: tuple[str, int], width_at: int) -> Operands:
    """Each side is a form and a position. A pointer's pitch follows it."""

    def operands(*args: Any) -> Iterator[Operand]:
        size = (args[width_at], args[width_at + 1], 1)
        for role, (form, index) in zip((TO, FROM), sides, strict=True):
            yield role, form, args[index], _reach(size, args[index + 1] if form == POINTER else 0)

    return operands


def _sides(extent: Any) -> tuple[int, int, int]:
    return extent.width, extent.height, extent.depth


def _driver_box(copy: Any, *_: Any) -> Iterator[Operand]:
    """For CUDA_MEMCPY2D, CUDA_MEMCPY3D and CUDA_MEMCPY3D_PEER."""
    size = (copy.WidthInBytes, copy.Height, getattr(copy, "Depth", 1))
    for role, side in ((TO, "dst"), (FROM, "src")):
        x, y, z, pitch, rows, memory = (
            getattr(copy, side + field, 0)
            for field in ("XInBytes", "Y", "Z", "Pitch", "Height", "MemoryType")
        )
        field = {_HOST_TYPE: "Host", _ARRAY_TYPE: "Array"}.get(int(memory), "Device")
        form = ARRAY if field == "Array" else DEVICE
        yield role, form, getattr(copy, side + field), _reach(size, pitch, rows, (x, y, z))


def _runtime_box(copy: Any, *_: Any) -> Iterator[Operand]:
    """With an array the width counts elements, so taking it for bytes errs on the safe side."""
    for role, array, pitched, at in (
        (TO, copy.dstArray, copy.dstPtr, copy.dstPos),
        (FROM, copy.srcArray, copy.srcPtr, copy.srcPos),
    ):
        reach = _reach(_sides(copy.extent), pitched.pitch, pitched.ysize, (at.x, at.y, at.z))
        yield (role, ARRAY, array, reach) if int(array) else (role, DEVICE, pitched.ptr, reach)


def _batch(form: str) -> Operands:
    def operands(targets: Any, sources: Any, sizes: Any, count: Any, *_: Any) -> Iterator[Operand]:
        for index in range(count):
            yield f"{TO} {index}", form, targets[index], int(sizes[index])
            yield f"{FROM} {index}", form, sources[index], int(sizes[index])

    return operands


def _batched_box(copy: Any, *_: Any) -> Iterator[Operand]:
    width, height, _depth = size = _sides(copy.extent)
    for role, side in ((TO, copy.dst), (FROM, copy.src)):
        if side.type == _POINTER_OPERAND:
            place = side.op.ptr
            reach = _reach(size, place.rowLength or width, place.layerHeight or height)
            yield role, DEVICE, place.ptr, reach
        else:
            yield role, ARRAY, side.op.array.array, _reach(size, 0)


def _batched_boxes(count: Any, copies: Any, *_: Any) -> Iterator[Operand]:
    for index in range(count):
        yield from _batched_box(copies[index])


_OPERANDS: dict[str, Operands] = {
    "cuMemcpy cuMemcpyDtoD cuMemcpyWithAttributes": _linear(DEVICE, DEVICE),
    "cuMemcpyHtoD": _linear(DEVICE, POINTER),
    "cuMemcpyDtoH": _linear(POINTER, DEVICE),
    "cuMemcpyPeer": _linear(DEVICE, DEVICE, 2, 4),
    "cuMemcpyDtoA": _linear(ARRAY, DEVICE, 2, 3),
    "cuMemcpyHtoA": _linear(ARRAY, POINTER, 2, 3),
    "cuMemcpyAtoD": _linear(DEVICE, ARRAY, 1, 3),
    "cuMemcpyAtoH": _linear(POINTER, ARRAY, 1, 3),
    "cuMemcpyAtoA": _linear(ARRAY, ARRAY, 2, 4),
    "cuMemcpy2D cuMemcpy2DUnaligned cuMemcpy3D cuMemcpy3DPeer": _driver_box,
    "cuMemcpyBatch": _batch(DEVICE),
    "cuMemcpy3DBatch cudaMemcpy3DBatch": _batched_boxes,
    "cuMemcpy3DWithAttributes cudaMemcpy3DWithAttributes": _batched_box,
    **{f"cuMemsetD{bits}": _fill(DEVICE, bits // 8) for bits in (8, 16, 32)},
    **{f"cuMemsetD2D{bits}": _fill_2d(DEVICE, bits // 8) for bits in (8, 16, 32)},
    "cudaMemcpy cudaMemcpyWithAttributes": _linear(POINTER, POINTER),
    "cudaMemcpyPeer": _linear(POINTER, POINTER, 2, 4),
    "cudaMemcpyToArray": _linear(ARRAY, POINTER, 3, 4),
    "cudaMemcpyFromArray": _linear(POINTER, ARRAY, 1, 4),
    "cudaMemcpyArrayToArray": _linear(ARRAY, ARRAY, 3, 6),
    "cudaMemcpy2D": _rectangle((POINTER, 0), (POINTER, 2), width_at=4),
    "cudaMemcpy2DToArray": _rectangle((ARRAY, 0), (POINTER, 3), width_at=5),
    "cudaMemcpy2DFromArray": _rectangle((POINTER, 0), (ARRAY, 2), width_at=5),
    "cudaMemcpy2DArrayToArray": _rectangle((ARRAY, 0), (ARRAY, 3), width_at=6),
    "cudaMemcpy3D cudaMemcpy3DPeer": _runtime_box,
    "cudaMemcpyBatch": _batch(POINTER),
    "cudaMemset": _fill(POINTER, 1),
    "cudaMemset2D": _fill_2d(POINTER, 1),
    "cudaMemset3D": _fill_3d,
}
# An asynchronous form takes the same arguments, and then a stream.
COPIES = {
    name + suffix: operands
    for names, operands in _OPERANDS.items()
    for name in names.split()
    for suffix in ("", "Async")
}
