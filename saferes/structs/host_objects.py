"""How the fields of the user's own objects are read, and which struct such an object stands for."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from saferes.structs import kinds
from saferes.structs.kinds import StructSpec
from saferes.structs.pytorch import is_tensor
from saferes.structs.values import BadValueError, expected

BY_ATTRIBUTE, BY_KEY, BY_POSITION = range(3)

_NO_RECORDS = (
    type(None),
    numbers.Number,
    np.generic,
    np.ndarray,
    Sequence,
    type,
    kinds.DeviceArray,
    kinds.UploadedStruct,
)


def is_record(value: object) -> bool:
    """Whether it may have fields with names."""
    if hasattr(value, "_fields"):
        return True
    return not isinstance(value, _NO_RECORDS) and not is_tensor(value)


def access_for(spec: StructSpec, value: Any) -> int:
    """How to read the fields of `spec` from `value`."""
    other = kinds.spec_of(type(value))
    if other is not None:
        # One with more fields, such as a subclass, would lose them.
        if other is spec or other.fields.keys() == spec.fields.keys():
            return BY_ATTRIBUTE
        if other.name == spec.name:
            raise BadValueError(
                f"got an instance of another class named {spec.name}. "
                "If it was defined again, define again the structs that refer to it."
            )
    elif isinstance(value, Mapping) or (isinstance(value, np.void) and value.dtype.names):
        return BY_KEY
    elif is_record(value) and not isinstance(value, type):
        return BY_ATTRIBUTE
    elif takes_positions(spec) and isinstance(value, tuple | list | np.ndarray):
        if getattr(value, "ndim", 1) == 1 and len(value) == len(spec.fields):
            return BY_POSITION
        raise expected(f"{spec.name}, or {len(spec.fields)} numbers", value)
    raise expected(spec.name, value)


def takes_positions(spec: StructSpec) -> bool:
    """A struct such as `Vec3`."""
    plain = all(isinstance(each.kind, kinds.Number) for each in spec.fields.values())
    return plain and not spec.overlapping


def has_field(value: Any, name: str) -> bool:
    return name in value if isinstance(value, Mapping) else hasattr(value, name)


def missing(value: object, name: str, error: Exception, may_count: bool) -> BadValueError:
    if kinds.spec_of(type(value)):
        return BadValueError("the field has no value.")
    if isinstance(error, AttributeError) and error.name not in (name, None):
        return BadValueError(f"reading it failed: {error}.")
    advice = " If that is a length or a tag, name it in lengths= or tags=." * may_count
    what = "attribute" if isinstance(error, AttributeError) else "key"
    return BadValueError(f"this {type(value).__name__} has no {what} {name!r}.{advice}")


def position_among(specs: tuple[StructSpec, ...], value: object) -> int:
    """Which of `specs` an object is: by its class, the name of its class, or else its fields."""
    own = kinds.spec_of(type(value))
    if own in specs:
        return specs.index(own)
    names = [spec.name for spec in specs]
    if type(value).__name__ in names:
        return names.index(type(value).__name__)
    fitting = {
        position: {field.name for field in spec.given_fields}
        for position, spec in enumerate(specs)
        if is_record(value) and all(has_field(value, field.name) for field in spec.given_fields)
    }
    every = set().union(*fitting.values())
    best = [position for position, fields in fitting.items() if fields == every]
    if len(best) == 1 and own is None:
        return best[0]
    if len(fitting) > 1 and own is None:
        raise BadValueError(
            f"this {type(value).__name__} has the fields of "
            f"{' and of '.join(names[position] for position in fitting)}. "
            "Give its class the name of one, or use that struct class."
        )
    raise expected(" or ".join(names), value)
