"""Buffers over memory that someone else owns."""

from __future__ import annotations

import math
from typing import Any

from saferes.backends.protocol import NULL, Foreign
from saferes.errors import ArgumentError
from saferes.lifetime.record import Record, attach
from saferes.lifetime.release import abandon
from saferes.runtime.buffer import Buffer
from saferes.runtime.context import FULLY_ALIGNED, Context, Spec
from saferes.runtime.region import Borrowed, enable_fast_path


def wrap(context: Context, array: object, owner: Record, name: str | None) -> Buffer[Any]:
    context.tidy()
    owner.require_live()
    with context.lock:
        context.require_open()
    foreign = context.backend.wrap(array)  # It runs the other library's code, so no lock is held.
    return _borrow(context, foreign, array, owner, name)


def wrap_pointer(
    spec: Spec, address: Any, producer: object, owner: Record, name: str | None
) -> Buffer[Any]:
    context = spec.context
    context.tidy()
    whole = hasattr(address, "__int__") and not isinstance(address, bool | float)
    if not whole or not (0 if spec.nbytes else -1) < int(address) < 1 << 64:
        raise ArgumentError(f"wrap_pointer() needs the address of device memory, not {address!r}")
    with context.lock:
        owner.require_live()
        span, peer = NULL, None
        if spec.nbytes:
            span, peer = context.backend.wrap_pointer(int(address), spec.nbytes)
    return _borrow(
        context, Foreign(span, spec.shape, spec.dtype, False, peer), producer, owner, name
    )


def _borrow(
    context: Context, foreign: Foreign, producer: object, owner: Record, name: str | None
) -> Buffer[Any]:
    span, shape, dtype, read_only, peer = foreign
    record = Borrowed()
    record.tree, record.producer, record.peer, record.read_only = context, producer, peer, read_only
    record.place(span.memory, span.address)
    try:
        if not dtype.isnative or dtype.hasobject or span.address % dtype.alignment:
            raise ArgumentError(f"borrowed {dtype} must be aligned, and in native byte order")
        record.spec = Spec(context, shape, dtype, math.gcd(span.address, FULLY_ALIGNED))
        attach(record, owner, name)
    except BaseException as error:
        abandon(record, error)
        record.dispose()
        raise
    enable_fast_path(record, record.spec.token)
    return Buffer(record, drops=True)
