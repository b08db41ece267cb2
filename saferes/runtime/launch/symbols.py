"""A program's globals, which may hold structs with pointers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from saferes import structs
from saferes.backends.steps import Copy
from saferes.errors import ArgumentError, LayoutError
from saferes.lifetime.record import Record, depend
from saferes.lifetime.release import abandon
from saferes.runtime.memory.region import Globals
from saferes.runtime.ordering.operation import Operation
from saferes.runtime.resources import making
from saferes.runtime.resources.base import require_in
from saferes.runtime.resources.buffer import Buffer
from saferes.runtime.resources.device_struct import DeviceStruct
from saferes.runtime.resources.event import After, points_of
from saferes.runtime.resources.reach import reach_of
from saferes.runtime.resources.stream import AnyStream, progress_of
from saferes.source.layouts import difference
from saferes.structs.ctype import CType, without_arrays

T = TypeVar("T", bound=np.generic)


class Symbol(Buffer[T]):
    """What `program.symbol()` gives: a Buffer whose `upload` also takes structs."""

    _program: Record
    _declared: Callable[[], CType | None]  # Its type in the source, if that is known.

    def upload(
        self, host: Any, *, stream: AnyStream = None, after: After = None, wait: bool = True
    ) -> Any:
        """Copy `host` in. The program keeps what a struct points to, until the next upload."""
        state, is_there = self._record.state, isinstance(host, DeviceStruct)
        is_records = self.dtype.names is not None and not is_there
        cls = None if is_there else structs.struct_type_for(host, None)
        if cls is not None and is_records:
            is_records = structs.value_packer(cls, state.target) is not None
        if not wait or is_records or not (is_there or cls):
            return Buffer.upload(self, host, stream=stream, after=after, wait=wait)  # type: ignore[call-overload]
        self._record.require_live()
        state.refuse_while_recording("an upload")
        root: Any = state.root
        struct = host if is_there else making.upload(root, host, None, None, stream, after, None)
        try:
            self._point_to(struct, stream, after)
            if not is_there:
                depend(struct._record, self._program)
        except BaseException as error:
            if not is_there:
                abandon(struct._record, error)
            raise
        return None

    def _point_to(self, struct: DeviceStruct[Any], stream: AnyStream, after: After) -> None:
        region, image = self._record, struct._image
        state, program = region.state, region.root()
        require_in(struct._record, state)
        declared = self._declared()
        if declared is not None and (reason := difference(without_arrays(declared), image.struct)):
            raise LayoutError(
                f"{region.name!r} is not laid out as {image.struct.name} is: {reason}"
            )
        nbytes = image.struct.size * (1 if image.count is None else image.count)
        if nbytes != region.span_bytes:
            raise ArgumentError(
                f"{region.name!r} has {region.span_bytes} bytes, and {image.label} has {nbytes}"
            )
        copy = Copy(region.span(), struct._record.span().part(0, nbytes))
        operation = Operation([copy], [struct._record], [region])
        state.submit(progress_of(state, stream, None), operation, points_of(state, after))
        assert isinstance(program, Globals)
        program.structs = kept = dict(program.structs or {})
        kept.pop(region.name, None)
        if image.has_pointers:
            kept[region.name] = (struct, [struct._record, *reach_of(struct)])
        program.reach = [part for _, regions in kept.values() for part in regions]
