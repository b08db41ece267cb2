"""Device work as data, to queue now or to keep in a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from saferes.backends.protocol import Step
from saferes.lifetime.record import Record
from saferes.runtime.usage import Use

if TYPE_CHECKING:
    from saferes.runtime.guards import Guarded
    from saferes.runtime.param import Param
    from saferes.runtime.region import Region


class Variable(NamedTuple):
    """An argument that is read again at each replay."""

    step: int
    position: int
    param: Param[Any]
    convert: Callable[[Any], Any]


@dataclass(slots=True)
class Operation:
    steps: list[Step]
    reads: Sequence[Region] = ()
    writes: Sequence[Region] = ()
    needs: Sequence[Record] = ()  # They must be live too.
    variables: Sequence[Variable] = ()
    kernel: str = ""
    guarded: Sequence[Guarded] = ()


@dataclass(eq=False)
class Recording:
    operations: list[Operation] = field(default_factory=list)
    needs: dict[Record, object] = field(default_factory=dict)  # With the handles that keep them.
    reads: dict[Use, None] = field(default_factory=dict)
    writes: dict[Use, None] = field(default_factory=dict)
    on_release: list[Callable[[], None]] = field(default_factory=list)

    def need(self, record: Record) -> None:
        record.require_live()
        if record.owner is not None:  # A program's globals go with its kernel.
            self.needs[record] = record.handle()

    def add(self, operation: Operation) -> None:
        for needed in (*operation.needs, *operation.reads, *operation.writes):
            needed.require_live()
        for record in operation.needs:
            self.need(record)
        for regions, uses in ((operation.reads, self.reads), (operation.writes, self.writes)):
            for region in regions:
                block = region.root.block
                if region.root.recording is not self:
                    self.need(region)
                    uses[region] = None
                elif block is not None:  # Its frame will end, and the slab will stay.
                    self.writes[block] = None
        self.operations.append(operation)
