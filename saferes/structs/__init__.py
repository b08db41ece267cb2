"""Struct layout, C declarations, packing and unpacking. Nothing here needs a device."""

from saferes.structs.api import (
    as_dtype,
    as_records,
    declarations,
    declare,
    dtype,
    holds_structs,
    is_struct_list,
    is_struct_type,
    layout_of,
    pack,
    pack_by_value,
    struct_type_for,
    structured_array,
    value_packer,
)
from saferes.structs.definition import StructInstance, struct, union
from saferes.structs.dtypes import struct_of_dtype
from saferes.structs.image import Packed, Setting, StructImage
from saferes.structs.kinds import DeviceArray
from saferes.structs.lengths import Lengths
from saferes.structs.markers import counted_by, inline, length_of, row_lengths_of, tag_of

__all__ = [
    "DeviceArray",
    "Lengths",
    "Packed",
    "Setting",
    "StructImage",
    "StructInstance",
    "as_dtype",
    "as_records",
    "counted_by",
    "declarations",
    "declare",
    "dtype",
    "holds_structs",
    "inline",
    "is_struct_list",
    "is_struct_type",
    "layout_of",
    "length_of",
    "pack",
    "pack_by_value",
    "row_lengths_of",
    "struct",
    "struct_of_dtype",
    "struct_type_for",
    "structured_array",
    "tag_of",
    "union",
    "value_packer",
]
