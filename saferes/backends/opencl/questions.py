"""Asks a device's compiler about a program where saferes cannot read it. Each costs a compile.

A kernel's `reqd_work_group_size` is the one way to get a number out with no launch.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from saferes.backends.opencl.program import NativeProgram
from saferes.source.scalars import built_in_type
from saferes.source.translation.names import ELEMENTS
from saferes.structs.ctype import Scalar

_BITS, _KERNELS = 3, 4  # Per axis and per value: small enough blocks for any device.
_RANGE = 2 ** (3 * _BITS * _KERNELS)
_NUMBER_TYPES = [
    element + lanes for lanes in ("", "2", "3", "4", "8", "16") for element in ELEMENTS
]


@dataclass(frozen=True)
class Questions:
    """About what is declared at the end of `text`."""

    context: int
    device: int
    text: str
    flags: str

    def values(self, expressions: Sequence[str]) -> dict[str, int]:
        """Of integer constant expressions. Empty if the compiler refuses any."""
        program = NativeProgram(self.context, self.device)
        try:
            probes = "".join(map(_probe, range(len(expressions)), expressions))
            if program.compile(f"{self.text}\n{probes}", self.flags) is not None:
                return {}
            return {asked: _answer(program, index) for index, asked in enumerate(expressions)}
        finally:
            program.close()

    def objection(self, assertions: str) -> str | None:
        """The compiler's log, if it refuses them."""
        program = NativeProgram(self.context, self.device)
        try:
            return program.compile(self.text + assertions, self.flags)
        finally:
            program.close()

    def number_type(self, spelling: str) -> Scalar | None:
        """The scalar or vector type that `spelling` stands for, if it is one."""
        names = [name for name in _NUMBER_TYPES if "double" not in name or "double" in self.text]
        asked = " + ".join(
            f"{place} * __builtin_types_compatible_p({spelling}, {name})"
            for place, name in enumerate(names, 1)
        )
        place = self.values([asked]).get(asked)
        return built_in_type(names[place - 1], "opencl") if place else None


def _probe(index: int, expression: str) -> str:
    name = f"saferes_value_{index}"
    text = f"enum {{ {name} = ({expression}) }};\n"
    for part in range(_KERNELS):
        shifts = (_BITS * (3 * part + axis) for axis in range(3))
        sizes = ", ".join(f"1 + (int)((long){name} >> {by} & {2**_BITS - 1})" for by in shifts)
        text += f"__kernel __attribute__((reqd_work_group_size({sizes})))\n"
        text += f"void {name}_{part}(int saferes_unused) {{}}\n"
    return text


def _answer(program: NativeProgram, index: int) -> int:
    sizes = [
        size
        for part in range(_KERNELS)
        for size in program.describe(f"saferes_value_{index}_{part}").required_block or ()
    ]
    value = sum((size - 1) << (_BITS * place) for place, size in enumerate(sizes))
    return value - _RANGE if value >= _RANGE // 2 else value
