"""Bounds on what preprocessing may make of a source, far above real use."""

from __future__ import annotations

from saferes.errors import ArgumentError
from saferes.source.dialect import MAX_SOURCE_BYTES
from saferes.source.tokens import Token

MAX_EXPANDED_TOKENS = 1_000_000
MAX_EXPANDED_BYTES = 32 * 2**20
MAX_STEPS = 3_000_000
MAX_QUESTIONS = 500
MAX_INCLUDE_DEPTH = 200  # As clang has it.
MAX_BRACKETS = 2_000  # Clang takes 256. Reading them takes a time that grows with their square.
MAX_OPERATORS = 10_000  # That wait for an operand, in a constant expression.

_USE_CODE = "Use loops or functions in place of macros, and pass large tables as buffers."


def over_limit(where: Token, problem: str) -> ArgumentError:
    """It is no `CompileError`, after which a device's compiler would be given the source."""
    return ArgumentError(f"{where.file}:{where.line}: {problem}")


def too_deep(where: Token, most: int) -> ArgumentError:
    return over_limit(
        where,
        f"brackets or operators are nested deeper than the limit of {most:,} levels. "
        "Split the expression into several.",
    )


class Budget:
    """One for a program, with all its sources and options. Pay first, and then do the work."""

    def __init__(self) -> None:
        self._tokens = self._bytes = self._steps = self._header_bytes = 0

    def expansion(self, where: Token, tokens: int, size: int) -> None:
        """For what a macro gives, also where another macro then replaces it."""
        self._tokens += tokens
        self._bytes += size
        if self._tokens > MAX_EXPANDED_TOKENS:
            most = f"{MAX_EXPANDED_TOKENS:,} tokens"
        elif self._bytes > MAX_EXPANDED_BYTES:
            most = f"{MAX_EXPANDED_BYTES // 2**20} MiB"
        else:
            return
        raise over_limit(where, f"macros expand to more than the limit of {most}. {_USE_CODE}")

    def steps(self, where: Token, count: int) -> None:
        """For reading tokens again, which may give nothing."""
        self._steps += count
        if self._steps > MAX_STEPS:
            raise over_limit(
                where,
                f"macros and repeated headers take more than the limit of {MAX_STEPS:,} steps. "
                f"Give headers '#pragma once'. {_USE_CODE}",
            )

    def header(self, where: Token, size: int) -> None:
        self._header_bytes += size + 1024  # Each inclusion costs something, however small the file.
        if self._header_bytes > MAX_SOURCE_BYTES:
            raise over_limit(
                where,
                "the included headers are larger than the limit of "
                f"{MAX_SOURCE_BYTES // 2**20} MiB in all. Give them '#pragma once'.",
            )
