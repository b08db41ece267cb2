"""Struct layout, C declarations, packing and unpacking. Nothing here needs a device."""

from saferes.structs.api import (
    as_dtype,
    declarations,
    declare,
    dtype,
    holds_structs,
    is_struct_type,
    layout_of,
    pack,
    structured_array,
    value_packer,
)
from saferes.structs.definition import StructInstance, inline, length_of, row_lengths_of, struct
from saferes.structs.dtypes import struct_of_dtype
from saferes.structs.image import Packed, StructImage
from saferes.structs.kinds import DeviceArray
from saferes.structs.lengths import Lengths

__all__ = [
    "DeviceArray",
    "Lengths",
    "Packed",
    "StructImage",
    "StructInstance",
    "as_dtype",
    "declarations",
    "declare",
    "dtype",
    "holds_structs",
    "inline",
    "is_struct_type",
    "layout_of",
    "length_of",
    "pack",
    "row_lengths_of",
    "struct",
    "struct_of_dtype",
    "structured_array",
    "value_packer",
]
