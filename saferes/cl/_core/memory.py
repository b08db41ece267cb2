"""Buffers, images and pipes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypedDict, TypeVar, Unpack

import pyopencl

from saferes.backends.forking import before_using_a_driver
from saferes.cl._core import fences, holds, ledgers
from saferes.cl._core.owned import MemoryRecord, ResourceMethods, adopt, checks_use, own
from saferes.cl._core.standin import StandIn

P = ParamSpec("P")
T = TypeVar("T")

_get_info: Any = pyopencl.MemoryObjectHolder.get_info
_SIZE, _CONTEXT = pyopencl.mem_info.SIZE, pyopencl.mem_info.CONTEXT
_handle_of: Any = vars(pyopencl.MemoryObjectHolder)["int_ptr"].fget
_hostbuf_of: Any = vars(pyopencl.MemoryObject)["hostbuf"].fget


def allocate(make: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """`make(...)`, after giving back what can be. Released memory may be all that is in the way."""
    before_using_a_driver()
    ledgers.catch_up()
    try:
        return make(*args, **kwargs)
    except (pyopencl.MemoryError, pyopencl.RuntimeError):
        if not any(hold.nbytes for hold in list(holds.holds.values())):
            raise
    holds.drain(lambda hold: hold.nbytes > 0)
    return make(*args, **kwargs)


def record_for(value: Any, kind: str, parent: Any = None) -> MemoryRecord:
    """The record of a new memory object, which takes its memory from `parent` if that is given."""
    size = _get_info(value, _SIZE)
    record = MemoryRecord(kind, size if parent is None else 0)
    record.host, ledgers.handles[record] = _hostbuf_of(value), _handle_of(value)
    if parent is not None:
        record.label = f"a view of {size:,} bytes"
        value._sr_parent = parent  # The driver keeps the parent's memory, so it must stay counted.
        if hasattr(parent, "_record") and record.host is None:
            record.host = parent._record.host
    if record.host is not None:
        record.context = _get_info(value, _CONTEXT).int_ptr
        fences.fenced.add(record)
    return record


def adopt_memory(value: Any, parent: Any = None) -> Any:
    cls, kind = (Image, "image") if isinstance(value, pyopencl.Image) else (Buffer, "buffer")
    return adopt(value, cls, record_for(value, kind, parent))


class _MemoryMethods(ResourceMethods):
    @staticmethod
    def from_int_ptr(int_ptr_value: int, retain: bool = True) -> Any:
        value = ledgers.from_handle(pyopencl.MemoryObject.from_int_ptr, int_ptr_value, retain)
        if type(value) not in (pyopencl.Buffer, pyopencl.Image):
            return value
        return adopt_memory(value)


class MemoryObject(pyopencl.MemoryObject, metaclass=StandIn):
    from_int_ptr = staticmethod(_MemoryMethods.from_int_ptr)


class _BufferOptions(TypedDict, total=False):
    properties: Sequence[Any] | None  # Older versions of pyopencl lack it.


@checks_use
class Buffer(_MemoryMethods, pyopencl.Buffer, metaclass=StandIn):
    def __init__(
        self,
        context: pyopencl.Context,
        flags: int,
        size: int = 0,
        hostbuf: Any = None,
        **options: Unpack[_BufferOptions],
    ) -> None:
        allocate(pyopencl.Buffer.__init__, self, context, flags, size, hostbuf, **options)
        own(self, record_for(self, "buffer"))

    def get_sub_region(self, origin: int, size: int, flags: int = 0) -> Buffer:
        return self._view(pyopencl.Buffer.get_sub_region, origin, size, flags)

    def __getitem__(self, region: slice, /) -> Buffer:
        return self._view(pyopencl.Buffer.__getitem__, region)

    def _view(self, make: Callable[..., pyopencl.Buffer], *args: object) -> Buffer:
        ledgers.catch_up()
        view: Buffer = adopt_memory(self._record.pinned(make, self, *args), parent=self)
        return view


# The classes of ours that are one plain run of bytes.
BUFFER_TYPES: set[type] = {Buffer}


@checks_use
class Image(_MemoryMethods, pyopencl.Image, metaclass=StandIn):
    def __init__(
        self,
        context: pyopencl.Context,
        flags: int,
        format: pyopencl.ImageFormat,
        shape: tuple[int, ...] | None = None,
        pitches: tuple[int, ...] | None = None,
        hostbuf: Any = None,
        is_array: bool = False,
        buffer: pyopencl.Buffer | None = None,
        **options: Any,
    ) -> None:
        args: Any = context, flags, format, shape, pitches, hostbuf, is_array, buffer
        parent = _buffer_behind(*args)
        allocate(pyopencl.Image.__init__, self, *args, **options)
        own(self, record_for(self, "image", parent))


def _buffer_behind(*args: Any, buffer: Any = None, **_: Any) -> Any:
    buffer = args[7] if len(args) > 7 else buffer
    if hasattr(buffer, "_record"):
        buffer._record.require_live()
    return buffer


def _image_maker(make: Callable[P, pyopencl.Image]) -> Callable[P, Image]:
    @functools.wraps(make)
    def make_image(*args: P.args, **kwargs: P.kwargs) -> Image:
        parent = _buffer_behind(*args, **kwargs)
        image: Image = adopt_memory(allocate(make, *args, **kwargs), parent)
        return image

    return make_image


create_image = _image_maker(pyopencl.create_image)
image_from_array = _image_maker(pyopencl.image_from_array)


def owned_class(original: type, kind: str) -> Any:
    """The drop-in's form of a memory class that needs nothing of its own."""

    def initialize(self: Any, *args: Any, **kwargs: Any) -> None:
        allocate(original.__init__, self, *args, **kwargs)  # type: ignore[misc]
        own(self, record_for(self, kind))

    namespace = {"__init__": initialize, "__module__": __name__}
    return checks_use(StandIn(original.__name__, (_MemoryMethods, original), namespace))
