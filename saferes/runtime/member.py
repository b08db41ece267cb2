"""The base of the resources that belong to a session."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from saferes.errors import ArgumentError
from saferes.lifetime import sites
from saferes.lifetime.record import Record
from saferes.lifetime.resource import Resource

if TYPE_CHECKING:
    from saferes.runtime.context import Context
    from saferes.runtime.session import Session


class Member(Resource):
    _parent: object = None  # A view keeps its buffer alive, and a kernel its program.

    def __init__(self, record: Any = None, drops: bool = False) -> None:
        if not isinstance(record, Record):
            raise ArgumentError(
                f"gpu.{type(self).__name__} is for annotations; a scope's methods make "
                "resources, such as s.upload(), s.empty(), s.stream() and s.arena()"
            )
        self._record = record
        if drops:
            record.release_when_dropped(self)

    @property
    def session(self) -> Session:
        context: Any = self._record.tree
        session: Session = context.session
        return session

    def _require_in(self, context: Context) -> None:
        record = self._record
        record.require_live()
        if record.tree is not context:
            raise ArgumentError(
                f"{record.describe()}, made at {sites.show(record.made)}, belongs to another "
                "session; make it in this one, and move data with download() and upload()"
            )
