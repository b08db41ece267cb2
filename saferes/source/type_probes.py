"""CUDA C++ that makes the compiler record a type which is asked for by name, and its alignment.

Every name in it is prefixed, since the user's macros still apply.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from saferes.source.debug_types import TypeFacts, declared_parameters, resolved
from saferes.source.dwarf import DwarfRecord
from saferes.source.probes import NEED, part
from saferes.source.tokens import line_directive

ROOT = "(*saferes_holder->saferes_root)"  # An expression of the type that was asked for.

_HELPERS = """
template <class saferes_T, bool = __is_enum(saferes_T)>
struct saferes_stored { typedef char saferes_as; };
template <class saferes_T>
struct saferes_stored<saferes_T, true> { typedef __underlying_type(saferes_T) saferes_as; };
template <class saferes_T, int saferes_N> struct saferes_facts {
  saferes_T *saferes_type;
  char (*saferes_alignment)[saferes_N > alignof(saferes_T) ? saferes_N : alignof(saferes_T)];
  typename saferes_stored<saferes_T>::saferes_as saferes_integer;
};
struct saferes_nothing { char *saferes_type; };
template <int saferes_N, class saferes_T, int = sizeof(saferes_T)>
__device__ saferes_facts<saferes_T, saferes_N> saferes_about(const volatile saferes_T &);
"""
_NAMED = """\
{opening} using saferes_type_{root} = {name}; {closing}
struct saferes_holder_{root} {{ {scope}saferes_type_{root} *saferes_root; }};
extern "C" __global__ void saferes_root_{root}(saferes_holder_{root} saferes_holder) {{}}
"""
# A private member or an undefined struct on the way chooses the second overload.
_QUESTION = """\
template <class saferes_T> __device__ auto saferes_path_{number}(saferes_T *saferes_holder, int)
    -> decltype(saferes_about<{alignment}>({path}));
__device__ saferes_nothing saferes_path_{number}(void *, long);
extern "C" __global__ void saferes_answer_{number}(
    decltype(saferes_path_{number}((saferes_holder_{root} *)0, 0)) saferes_told) {{
  saferes_need(saferes_told.saferes_type, 0);
}}
"""


class TypeQuestion(NamedTuple):
    root: int  # The number of the name that `path` starts from.
    path: str


def type_probe(
    names: Mapping[int, str], questions: Sequence[TypeQuestion], namespace: str = ""
) -> str:
    """`namespace`, such as "a::b::", is where the names are looked up."""
    spaces = namespace.split("::")[:-1]
    opening, closing = "".join(f"namespace {space} {{" for space in spaces), "}" * len(spaces)
    parts = [f"\n\n{line_directive(1, '<saferes>')}{NEED}{_HELPERS}"]
    for root, name in names.items():
        parts.append(part(root))
        parts.append(
            _NAMED.format(root=root, name=name, opening=opening, closing=closing, scope=namespace)
        )
    for number, (root, path) in enumerate(questions):
        # A typedef may align what a pointer leads to. A member's own alignment is not its type's.
        alignment = f"__alignof__{path}" if path.endswith(")") else "1"
        parts.append(part(root))
        parts.append(_QUESTION.format(number=number, root=root, path=path, alignment=alignment))
    return "".join(parts)


def root_record(functions: Mapping[str, DwarfRecord], root: int) -> DwarfRecord | None:
    """The type that was named. None is `void`."""
    [holder] = _told(functions[f"saferes_root_{root}"])
    return holder.type


def answers(functions: Mapping[str, DwarfRecord], count: int) -> dict[DwarfRecord, TypeFacts]:
    facts = {}
    for number in range(count):
        subject, *others = _told(functions[f"saferes_answer_{number}"])
        if others and (record := resolved(subject.type)):
            alignment, integer = others
            assert alignment.type
            facts[record] = TypeFacts(alignment.type.children[0].count, integer)
    return facts


def _told(kernel: DwarfRecord) -> list[DwarfRecord]:
    """The types of the members of its one parameter."""
    struct = resolved(declared_parameters(kernel)[0].type)
    assert struct
    return [held for member in struct.children if (held := resolved(member.type))]
