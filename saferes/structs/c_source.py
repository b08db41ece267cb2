"""Writes layouts as C declarations, and the macros that follow their pointers."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from saferes.errors import LayoutError
from saferes.structs.ctype import (
    Array,
    CType,
    Dialect,
    Opaque,
    Pointer,
    Scalar,
    Struct,
    Target,
    alignment_of,
    contains_pointers,
    definition_order,
    round_up,
    without_arrays,
)
from saferes.structs.layout import scalar_of
from saferes.structs.lengths import end_of
from saferes.structs.names import is_free_constant, require_c_name
from saferes.structs.small_floats import SHORT_FLOATS

_REAL_MACROS = """\
#ifndef SR_PTR
#define SR_PTR(field) (field)
#define SR_SET(field, pointer) ((void)((field) = (pointer)))
#endif
"""

# An offset counts from the second byte of its own field. Nothing can start there, so 0 is free to
# mean null even in a struct whose first field points to itself. Since an offset is right only
# where it lies, it is const and read through a __global address: copies do not compile.
_OFFSET_MACROS = """\
#ifndef SR_PTR
#define SR_OFFSETS 1
__global void *sr_follow(__global const long *at) {
    return *at ? (__global char *)at + 1 + *at : (__global char *)0;
}
void sr_aim(__global const long *at, __global const void *to) {
    *(__global long *)at = to ? (__global const char *)to - (__global const char *)at - 1 : 0;
}
#define SR_PTR(field) ((__typeof__((field).sr_type))sr_follow(&(field).sr_offset))
#define SR_SET(field, pointer) sr_aim(&(field).sr_offset, (pointer))
#endif
"""

LANE_NAMES = {"i1": "char", "u1": "uchar", "i2": "short", "u2": "ushort", "i4": "int", "u4": "uint"}
LANE_NAMES |= {"i8": "long", "u8": "ulong", "f4": "float", "f8": "double"}
_OPENCL_NAMES = LANE_NAMES | {
    "b1": "bool",
    "u1": "unsigned char",
    "u2": "unsigned short",
    "u4": "unsigned int",
    "u8": "unsigned long",
}
_CUDA_NAMES = _OPENCL_NAMES | {"i1": "signed char", "i8": "long long", "u8": "unsigned long long"}
# OpenCL C has no such fields. In a union, their bits cannot be mistaken for their value.
_OPENCL_BITS = "#ifndef SR_BITS\n#define SR_BITS 1\n{}#endif\n".format(
    "".join(
        f"typedef union {each.opencl} {{ unsigned {'short' if '16' in name else 'char'} bits; }} "
        f"{each.opencl};\n"
        for name, each in SHORT_FLOATS.items()
    )
)


def write_declarations(roots: Iterable[Struct], target: Target, *, portable: bool = False) -> str:
    """`portable` text suits any OpenCL device, since the macros that are in force choose."""
    real, with_offsets = _Writer(Target("opencl")), _Writer(Target("opencl", real_pointers=False))
    writer = _Writer(target)
    definitions: dict[str, str] = {}
    structs = definition_order(roots)
    for struct in structs:
        _require_declarable(struct, target.dialect)
        text = writer.definition(struct)
        if portable and contains_pointers(struct):
            text = f"#ifndef SR_OFFSETS\n{real.definition(struct)}"
            text += f"#else\n{with_offsets.definition(struct)}#endif\n"
        if definitions.setdefault(struct.name, text) != text:
            raise LayoutError(f"Two different structs are named {struct.name}. Rename one.")
    typedefs = (f"typedef {_keyword(each)} {each.name} {each.name};\n" for each in structs)
    names = _enumerations(structs, target.dialect) + "".join(dict.fromkeys(typedefs))
    macros = _REAL_MACROS if target.real_pointers else _OFFSET_MACROS
    return "".join(sorted(writer.needs)) + macros + names + "".join(definitions.values())


def _keyword(struct: Struct) -> str:
    return "union" if struct.is_union else "struct"


def _enumerations(structs: list[Struct], dialect: Dialect) -> str:
    """Each constant is declared as `Kind_NAME`, and as `NAME` where that is likely to be free."""
    ends = (end_of(member.type) for struct in structs for member in struct.members)
    enums = dict.fromkeys(end.enum for end in ends if isinstance(end, Scalar) and end.enum)
    types = Counter([*{struct.name for struct in structs}, *(enum.name for enum in enums)])
    uses = types + Counter(name for enum in enums for name, _ in enum.constants)
    uses.update(f"{enum.name}_{name}" for enum in enums for name, _ in enum.constants)
    text = ""
    for enum in enums:
        require_c_name(enum.name, "enum")
        if types[enum.name] > 1:
            raise LayoutError(f"Two different types are named {enum.name}. Rename one.")
        lines = []
        for name, value in enum.constants:
            require_c_name(f"{enum.name}_{name}", f"{enum.name}.{name}")
            number = f"{value}{'u' * (value >= 2**31)}" if value > -(2**31) else f"{value + 1} - 1"
            lines.append(f"    {enum.name}_{name} = {number},\n")
            if uses[name] == 1 and is_free_constant(name):
                bare = f"    {name} = {number},\n"
                # With nvcc, the host's headers come first, and their macros are past listing.
                lines.append(f"#ifndef {name}\n{bare}#endif\n" if dialect == "cuda" else bare)
        text += f"typedef int {enum.name};\n"
        if lines:
            text += "enum {\n" + "".join(lines) + "};\n"
    return text


def with_opencl_floats(declarations: str) -> str:
    """CUDA's declarations for a source in OpenCL C, with that one's short floats and vectors."""
    declarations = re.sub(r"\b(u?long)long(?=\d)", r"\1", declarations)
    text = declarations = declarations.replace(" s0, s1, s2, s3,", " x, y, z, w,")
    for each in SHORT_FLOATS.values():
        text = text.replace(f"#include <{each.header}>\n", "")
        text = re.sub(rf"\b{each.cuda}\b", each.opencl, text)
    return text if text == declarations else _OPENCL_BITS + text


class _Writer:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.space = "__global " if target.dialect == "opencl" else ""
        self.names = _CUDA_NAMES if target.dialect == "cuda" else _OPENCL_NAMES
        self.needs: set[str] = set()  # Text that must come before what was written.

    def definition(self, struct: Struct) -> str:
        lines = [f"    {self._declare(each.type, each.name)};\n" for each in struct.members]
        return f"{_keyword(struct)} {struct.name} {{\n{''.join(lines)}}};\n"

    def _declare(self, ctype: CType, name: str, space: str = "") -> str:
        """`space` is the address space of the thing declared, if a pointer leads to it."""
        match ctype:
            case Array():
                inner = f"({name})" if name.startswith("*") else name
                return self._declare(ctype.item, f"{inner}[{ctype.count}]", space)
            case Pointer() if self.target.real_pointers:
                return self._declare(ctype.target, f"*{space}{name}", self.space)
            case Pointer():
                typed = self._declare(ctype.target, "*sr_type", self.space)
                return f"{space}union {{ const long sr_offset; {typed}; }} {name}"
            case Struct():
                return f"{space}{_keyword(ctype)} {ctype.name} {name}"
            case Scalar():
                return f"{space}{self._scalar(ctype, behind_pointer=bool(space))} {name}"
        return f"{space}void {name}"

    def _scalar(self, scalar: Scalar, behind_pointer: bool) -> str:
        code = scalar.dtype.str[1:]
        if scalar.role == "text":
            return "char"
        if scalar.dtype.name in SHORT_FLOATS:
            return self._short_float(scalar, behind_pointer)
        if scalar.lanes > 1:
            return self._vector(scalar, code)
        if code == "b1" and self.target.dialect == "opencl" and not behind_pointer:
            return "unsigned char"  # OpenCL refuses a struct with a bool as a kernel argument.
        return self.names[code]

    def _vector(self, scalar: Scalar, code: str) -> str:
        lane, lanes = LANE_NAMES[code], scalar.lanes
        if self.target.dialect == "opencl":
            return f"{lane}{lanes}"
        if lanes <= 4:
            return f"{lane.replace('long', 'longlong')}{lanes}"
        name, members = f"{lane}{lanes}", ", ".join(f"s{index:x}" for index in range(lanes))
        self.needs.add(  # CUDA has no such vectors.
            f"#ifndef SR_{name}\n#define SR_{name} 1\n"
            f"struct alignas({alignment_of(scalar, 'cuda')}) {name} "
            f"{{ {self.names[code]} {members}; }};\n#endif\n"
        )
        return name

    def _short_float(self, scalar: Scalar, behind_pointer: bool) -> str:
        names = SHORT_FLOATS[scalar.dtype.name]
        if self.target.dialect == "cuda":
            self.needs.add(f"#include <{names.header}>\n")
            return names.cuda
        if behind_pointer and scalar.dtype.name == "float16":
            return "half"  # Every device has `vload_half`.
        self.needs.add(_OPENCL_BITS)
        return names.opencl


def _require_declarable(struct: Struct, dialect: Dialect) -> None:
    """A ctypes struct may have any names, unions or packing."""
    require_c_name(struct.name, "struct")
    end, widest, is_plain = 0, 1, True
    for member in struct.members:
        require_c_name(member.name, f"{struct.name}.{member.name}")
        held = end_of(member.type)
        if (
            isinstance(held, Scalar)
            and held.size != scalar_of(held.dtype, held.lanes, dialect).size
        ):
            raise LayoutError(
                f"{struct.name}.{member.name} is a 3-vector of the size that another language "
                "gives it. Take the class from this program with program.struct(), and leave it "
                "out of structs=."
            )
        alignment = alignment_of(member.type, dialect)
        is_union = isinstance(without_arrays(member.type), Opaque)
        offset = 0 if struct.is_union else round_up(end, alignment)
        is_plain &= member.offset == offset and not is_union
        end, widest = max(end, member.offset + member.type.size), max(widest, alignment)
    if not is_plain or struct.size != round_up(end, widest) or struct.alignment > widest:
        raise LayoutError(
            f"{struct.name} is packed, over-aligned or holds a union. "
            "Declare it in the source, where its layout is checked against the compiler's."
        )
