"""The parameters of a kernel that are images or samplers."""

from __future__ import annotations

import re

from saferes.backends.opencl.api import POCL
from saferes.backends.opencl.program import ArgumentInfo
from saferes.errors import UnsupportedError
from saferes.source.outline import DeclaredParameter
from saferes.source.signature import Parameter
from saferes.structs.ctype import Opaque

_TAKEN = re.compile(r"\b(?:image[123]d|sampler)_t$")
_REFUSED = re.compile(r"\b(?:image\dd\w*|sampler|queue|clk_event)_t\b|\bpipe\b")
_WRITING = re.compile(r"\b(?:__)?(write_only|read_write)\b")


def object_parameter(
    about: str, name: str, told: ArgumentInfo | None, read: DeclaredParameter | None, platform: str
) -> Parameter | None:
    """None if it is neither. It refuses OpenCL's other objects."""
    written = told.type_name if told else ""
    spelling, meant = (read.spelling, read.type.ctype) if read else (written, None)
    plain = _TAKEN.search(written)
    match = plain or _TAKEN.search(getattr(meant, "name", ""))
    if match is None:
        if _REFUSED.search(f"{spelling} {meant}"):
            raise UnsupportedError(
                f"{about} is of type {spelling}. saferes.gpu passes buffers, numbers, structs, "
                "samplers, and image1d_t, image2d_t and image3d_t; for others use saferes.cl."
            )
        return None
    if told and not plain and platform == POCL:
        raise UnsupportedError(
            f"{about} has its type from a typedef, and PoCL gives such a kernel wrong pixels; "
            f"write {match[0]} itself, or use a macro"
        )
    if match[0] == "sampler_t":
        return Parameter(name, match[0], "sampler", Opaque(match[0]))
    writing = _WRITING.search(spelling)
    access = (told and told.access) or (writing[1] if writing else "read_only")
    return Parameter(
        name, f"__{access} {match[0]}", "image", Opaque(match[0]), access == "read_only"
    )
