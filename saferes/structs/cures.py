"""Advice for an array of the wrong dtype or shape, whether it is an argument or a field."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from saferes.structs.small_floats import kind_of, python_name

_COMPLEX_OF = {"float32": "complex64", "float64": "complex128"}


def instead_of_converting(given: np.dtype[Any], name: str) -> str:
    """For data that would lose something, or fail, in a conversion to the dtype `name`."""
    if given.names:
        return f"give one of its fields, as in array[{given.names[0]!r}]"
    if given.kind == "U":
        return "give the text as bytes, as in text.encode()"
    if kind_of(given) in "SV":
        return f"for the same bytes, use view({python_name(name)})"
    if given.kind != "c" or name.startswith("complex"):
        return ""
    if name not in _COMPLEX_OF:
        return f"convert its .real or its .imag to {python_name(name)}"
    pairs = _COMPLEX_OF[name]
    first = "" if given.name == pairs else f"convert it to np.{pairs} and "
    return f"for the real and imaginary parts in turn, {first}use {view_as(name)}"


def view_as(name: str) -> str:
    return f"view(np.{name}), or view(torch.{name}) on a tensor"


def for_rows(shape: tuple[int, ...], width: int, lanes: int) -> str:
    """For a shape that does not end in `width`, the room that a vector of `lanes` takes."""
    if lanes < width:
        return f"pad each {lanes}-vector with one more number, to the shape (n, {width})"
    reshape = f"use reshape(-1, {width})"
    if len(shape) > 1:
        return f"pad the rows, or if the vectors lie end to end, {reshape}"
    return (
        f"pad it to a multiple of {width}, and {reshape}" if math.prod(shape) % width else reshape
    )
