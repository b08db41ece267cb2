"""Evaluates C's integer constant expressions, for `#if`, array sizes and enumerators."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence

from saferes.source.tokens import Token


def _divide(a: int, b: int) -> int:
    # By zero gives 0, since it may be on the side of `&&` or `?:` that does not count.
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_LEVELS: tuple[dict[str, Callable[[int, int], int]], ...] = (
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
    {"<<": lambda a, b: a << (b & 63), ">>": lambda a, b: a >> (b & 63)},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _divide, "%": lambda a, b: a - b * _divide(a, b)},
)
_BINARY = {
    sign: (rank, apply) for rank, level in enumerate(_LEVELS) for sign, apply in level.items()
}
_UNARY: dict[str, Callable[[int], int]] = {
    "-": operator.neg,
    "+": operator.pos,
    "~": operator.invert,
    "!": operator.not_,
}
_TRUTH_VALUED = frozenset({"||", "&&", "==", "!=", "<", ">", "<=", ">="})
_INTEGER = re.compile(r"(0[xX][\da-fA-F]+|0[bB][01]+|0[0-7]*|[1-9]\d{0,19})([uUlL]*)")
_ESCAPES = {"n": 10, "t": 9, "r": 13, "0": 0, "\\": 92, "'": 39, '"': 34}

_Value = tuple[int, bool]  # The number, and whether its type is unsigned.


def evaluate(tokens: Sequence[Token], where: Token) -> int:
    """The value in 64-bit arithmetic. The caller has replaced every name by a number."""
    rest = [token.text for token in reversed(tokens)]
    try:
        value, _ = _conditional(rest)
        if not rest:
            return value
    except (IndexError, ValueError):
        pass
    raise where.error("this is not an integer constant expression")


def _conditional(rest: list[str]) -> _Value:
    condition = _binary(rest, 0)
    if rest[-1:] != ["?"]:
        return condition
    rest.pop()
    yes = _conditional(rest)
    _expect(rest, ":")
    no = _conditional(rest)
    return _wrapped((yes if condition[0] else no)[0], yes[1] or no[1])


def _binary(rest: list[str], lowest: int) -> _Value:
    left, unsigned = _unary(rest)
    while rest and rest[-1] in _BINARY and _BINARY[rest[-1]][0] >= lowest:
        sign = rest.pop()
        rank, apply = _BINARY[sign]
        right, right_unsigned = _binary(rest, rank + 1)
        unsigned |= right_unsigned and sign not in ("<<", ">>")
        result = apply(_wrapped(left, unsigned)[0], _wrapped(right, unsigned)[0])
        left, unsigned = _wrapped(result, unsigned and sign not in _TRUTH_VALUED)
    return left, unsigned


def _unary(rest: list[str]) -> _Value:
    word = rest.pop()
    if word in _UNARY:
        value, unsigned = _unary(rest)
        return _wrapped(_UNARY[word](value), unsigned and word != "!")
    if word == "(":
        inner = _conditional(rest)
        _expect(rest, ")")
        return inner
    if match := _INTEGER.fullmatch(word):
        digits = match[1]
        value = int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
        return _wrapped(value, "u" in match[2].lower() or value >= 2**63)
    if match := re.fullmatch(r"'(?:([^\\])|\\([ntr0\\'\"]))'", word):
        return (ord(match[1]) if match[1] else _ESCAPES[match[2]]), False
    raise ValueError(word)


def _wrapped(value: int, unsigned: bool) -> _Value:
    return (value % 2**64 if unsigned else (value + 2**63) % 2**64 - 2**63), unsigned


def _expect(rest: list[str], word: str) -> None:
    if rest.pop() != word:
        raise ValueError(word)
