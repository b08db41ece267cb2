"""The base of the resources that belong to a session."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from saferes.errors import ArgumentError
from saferes.lifetime import sites
from saferes.lifetime.record import Record, Tree
from saferes.lifetime.resource import Resource
from saferes.native.holder import Holder

if TYPE_CHECKING:
    from saferes.runtime.scopes.session import Session

R = TypeVar("R", bound=Holder)


class SessionResource(Holder, Resource):
    _record: Record

    def __init__(self, *arguments: object, **options: object) -> None:
        raise ArgumentError(
            f"gpu.{type(self).__name__} is for annotations; a scope's methods make "
            "resources, such as s.upload(), s.empty(), s.stream() and s.arena()"
        )

    @property
    def session(self) -> Session:
        state: Any = self._record.tree
        session: Session = state.session
        return session


def new_handle(cls: type[R], record: Record, drops: bool) -> R:
    """The half that users hold. If it `drops`, the record is released once it has gone."""
    handle = cls.__new__(cls)
    handle._record = record
    if drops:
        record.release_when_dropped(handle)
    return handle


def record_of(handle: Any) -> Any:
    """`handle._record`, read in C unless `handle` is a proxy."""
    if isinstance(handle, Holder):
        holder = handle
        return holder._record
    return handle._record


def require_in(record: Record, state: Tree) -> None:
    if record.ended is not None:
        raise record.released_error()
    if record.tree is not state:
        raise ArgumentError(
            f"{record.describe()}, made at {sites.show(record.made)}, belongs to another "
            "session; make it in this one. copy_from() brings the data of a buffer or an image over"
        )
