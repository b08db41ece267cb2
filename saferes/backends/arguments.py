"""How a parameter's value is written, and the compiler of the generated launch functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import CodeType
from typing import Any

from saferes.source.signature import Parameter
from saferes.structs.ctype import Scalar

_NUMBER_FORMATS = {
    **{"b1": "?", "i1": "b", "u1": "B", "i2": "h", "u2": "H", "i4": "i", "u4": "I"},
    **{"i8": "q", "u8": "Q", "f2": "e", "f4": "f", "f8": "d"},
}


def number_format(parameter: Parameter) -> str | None:
    """The `struct` code of a parameter that takes one number. Other values travel as bytes."""
    ctype = parameter.type
    if parameter.kind == "value" and isinstance(ctype, Scalar) and ctype.lanes == 1:
        return _NUMBER_FORMATS.get(f"{ctype.dtype.kind}{ctype.dtype.itemsize}")
    return None


@functools.lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    return compile(source, "<saferes launch>", "exec")


def generate(source: str, name: str, namespace: dict[str, Any]) -> Callable[..., Any]:
    """The function `name` of `source`, which never contains the user's text."""
    exec(_compiled(source), namespace)
    function: Callable[..., Any] = namespace.pop(name)
    # The interpreter specialises code for its globals, so each function needs its own copy.
    function.__code__ = function.__code__.replace()
    return function


def generate_fire(count: int, body: str, namespace: dict[str, Any]) -> Callable[..., None]:
    values = ", ".join(f"v{i}" for i in range(count))
    return generate(f"def fire({values}):{body}", "fire", namespace)
