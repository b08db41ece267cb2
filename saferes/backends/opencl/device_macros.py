"""Which macros a device's compiler defines, for source whose `#if`s depend on that."""

from __future__ import annotations

import re

from saferes.backends.opencl.program import NativeProgram
from saferes.errors import ArgumentError
from saferes.source.budget import MAX_QUESTIONS
from saferes.source.preprocessor import INQUIRIES

_RESERVED = re.compile(
    r"_\w+(?:\(.*\))?|\(.*\)|(?:cl|cles|CL|CLK|FP|POCL|NV|AMD|HUGE)_\w+|NULL|NAN|INFINITY"
)
_SURELY_NOT = re.compile(r"\w+_(?:H|HPP|CL|CLH|INCLUDED)_*|__CUDA\w+|__NVCC__|__HIP\w+")
_QUESTION = """
#define saferes_join(a, b) a##b
#define saferes_named(value) saferes_join(is_, value)
#ifdef {name}
__kernel void saferes_named({name})(int unused) {{}}
#else
__kernel void undefined(int unused) {{}}
#endif
"""
_INQUIRY = """
#if {name}
__kernel void yes(int unused) {{}}
#else
__kernel void no(int unused) {{}}
#endif
"""
_answers: dict[tuple[int, str, str], str | None] = {}


class DeviceMacros:
    """For one program."""

    def __init__(self, context: int, device: int, flags: str) -> None:
        self._context = context
        self._device = device
        self._flags = flags
        self._asked: set[str] = set()

    def value(self, name: str) -> str | None:
        """Of a macro or a condition, or None. A new question costs one tiny compile."""
        if not _RESERVED.fullmatch(name) or _SURELY_NOT.fullmatch(name):
            return None
        self._asked.add(name)
        if len(self._asked) > MAX_QUESTIONS:
            raise ArgumentError(
                f"the source's #ifs test more than the limit of {MAX_QUESTIONS} macros that may be "
                f"the compiler's own, such as {name[:100]}. #define or #undef yours first."
            )
        key = (self._device, self._flags, name)
        if key not in _answers:
            program = NativeProgram(self._context, self._device)
            try:
                _answers[key] = _ask(program, self._flags, name)
            finally:
                program.close()
        return _answers[key]


def _ask(program: NativeProgram, flags: str, name: str) -> str | None:
    if name in program.extensions() or name in ("NULL", "NAN", "INFINITY", *INQUIRIES):
        return "1"
    if "(" in name:
        refused = program.compile(_INQUIRY.format(name=name), flags) is not None
        return None if refused or program.kernel_names() != ["yes"] else "1"
    if program.compile(_QUESTION.format(name=name), flags) is not None:
        return "1"  # It is defined, as something that cannot be part of a name.
    [answer] = program.kernel_names()
    value = answer.removeprefix("is_")
    return None if answer == "undefined" else value if value[:1].isdigit() else "0"
