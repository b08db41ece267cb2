"""The driver functions that the C observers follow, as rows of `Call` in references.h."""

from __future__ import annotations

from typing import NamedTuple

KINDS = (
    *("buffer", "pinned", "image", "svm", "array", "texture", "surface", "sampler", "event"),
    *("stream", "queue", "context", "program", "kernel", "module", "graph", "pool"),
)
CREATES, RETAINS, RELEASES, ENQUEUES, MAPS, CREATES_KERNELS, RELEASES_LIST = range(1, 8)
_NONE, _ASK_FOR_SIZE = -1, -2
_SAME_HANDLES = {"image": "buffer", "pinned": "buffer"}


class DriverCall(NamedTuple):
    """The last three are the numbers of arguments."""

    action: int
    kind: str
    handle: int = 0
    size: int = _NONE
    rows: int = _NONE

    def fields(self) -> tuple[int, ...]:
        space = KINDS.index(_SAME_HANDLES.get(self.kind, self.kind))
        return self.action, KINDS.index(self.kind), space, self.kind == "buffer", *self[2:]


def _makes(kind: str, *slots: int, size: int = _NONE) -> dict[int, DriverCall]:
    return dict.fromkeys(slots, DriverCall(CREATES, kind, _NONE, size))


def _counts(kind: str, retain: int) -> dict[int, DriverCall]:
    return {retain: DriverCall(RETAINS, kind), retain + 1: DriverCall(RELEASES, kind)}


# The slots of the functions that queue a command, by the number of their event argument.
_ENQUEUES = {
    1: (62,),
    3: (105, 106),
    4: (60, 132),
    6: (104,),
    7: (103, 129, 130, 131, 139),
    5: (58,),
    8: (48, 49, 50, 53, 54, 55, 59, 102),
    9: (61,),
    10: (51, 52),
    12: (88,),
    13: (86, 87),
}
# By slot in `cl_icd_dispatch`.
OPENCL = {
    **_makes("context", 4, 5),
    **_counts("context", 6),
    **_makes("queue", 9, 123),
    **_counts("queue", 10),
    **_makes("buffer", 14, size=2),
    **_makes("buffer", 146, size=3),
    **_makes("buffer", 82, 124),  # Sub-buffers and pipes.
    **_makes("image", 15, 16, 96, 147, size=_ASK_FOR_SIZE),
    **_counts("buffer", 17),
    **_makes("svm", 126, size=2),
    127: DriverCall(RELEASES, "svm", 1),
    128: DriverCall(RELEASES_LIST, "svm", 7),
    **_makes("sampler", 22, 133),
    **_counts("sampler", 23),
    **_makes("program", 26, 27, 97, 99, 138),
    **_counts("program", 28),
    **_makes("kernel", 34, 137),
    35: DriverCall(CREATES_KERNELS, "kernel"),
    **_counts("kernel", 36),
    **_makes("event", 84),
    **_counts("event", 43),
    56: DriverCall(MAPS, "event", 8),
    57: DriverCall(MAPS, "event", 10),
    **{
        slot: DriverCall(ENQUEUES, "event", argument)
        for argument, slots in _ENQUEUES.items()
        for slot in slots
    },
}

_CUDA = {
    "MemAlloc MemAllocManaged MemAllocAsync MemAllocFromPoolAsync MemCreate": DriverCall(
        CREATES, "buffer", size=1
    ),
    "MemAllocPitch": DriverCall(CREATES, "buffer", size=2, rows=3),
    "MemAllocHost MemHostAlloc": DriverCall(CREATES, "pinned", size=1),
    "MemFree MemFreeAsync MemFreeHost MemRelease": DriverCall(RELEASES, "buffer"),
}
for _kind, _creators, _destroyers in [
    ("array", "ArrayCreate Array3DCreate", "ArrayDestroy"),
    ("array", "MipmappedArrayCreate", "MipmappedArrayDestroy"),
    ("texture", "TexObjectCreate", "TexObjectDestroy"),
    ("surface", "SurfObjectCreate", "SurfObjectDestroy"),
    ("event", "EventCreate", "EventDestroy"),
    ("stream", "StreamCreate StreamCreateWithPriority", "StreamDestroy"),
    ("module", "ModuleLoad ModuleLoadData ModuleLoadDataEx ModuleLoadFatBinary", "ModuleUnload"),
    ("graph", "GraphCreate GraphClone", "GraphDestroy"),
    ("graph", "GraphInstantiateWithFlags GraphInstantiateWithParams", "GraphExecDestroy"),
    ("context", "CtxCreate", "CtxDestroy"),
    ("pool", "MemPoolCreate", "MemPoolDestroy"),
]:
    _CUDA[_creators] = DriverCall(CREATES, _kind)
    _CUDA[_destroyers] = DriverCall(RELEASES, _kind)
# By name, without a suffix such as `_v2`.
CUDA = {f"cu{name}": call for names, call in _CUDA.items() for name in names.split()}
