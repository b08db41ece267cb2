"""Evaluates C's integer constant expressions, for `#if`, array sizes and enumerators."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence

from saferes.source.budget import MAX_OPERATORS, too_deep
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
# The ranks below and above those of `_BINARY`: of `(` and `?`, of `:`, and of `_UNARY`.
_OPEN, _CHOICE, _PREFIX = -2, -1, len(_LEVELS)
TRUTH_VALUED = frozenset({"||", "&&", "==", "!=", "<", ">", "<=", ">="})
_INTEGER = re.compile(r"(0[xX][\da-fA-F]+|0[bB][01]+|0[0-7]*|[1-9]\d{0,19})([uUlL]*)")
_ESCAPES = {"n": 10, "t": 9, "r": 13, "0": 0, "\\": 92, "'": 39, '"': 34}

_Value = tuple[int, bool]  # The number, and whether its type is unsigned.


def evaluate(tokens: Sequence[Token], where: Token) -> int:
    """The value in 64-bit arithmetic. The caller has replaced every name by a number."""
    try:
        return _value([token.text for token in tokens], where)
    except (IndexError, KeyError, SyntaxError):
        raise where.error("this is not an integer constant expression") from None


def _value(words: list[str], where: Token) -> int:
    values: list[_Value] = []
    waiting = [(_OPEN, "(")]  # Operators that lack their last operand, each after its rank.

    def apply_down_to(lowest: int) -> None:
        while waiting[-1][0] >= lowest:
            _apply(*waiting.pop(), values)

    wants_operand = True
    for word in words:
        if wants_operand:
            if word == "(" or word in _UNARY:
                waiting.append((_OPEN if word == "(" else _PREFIX, word))
            else:
                values.append(_literal(word))
                wants_operand = False
        elif word in (")", ":"):
            apply_down_to(_CHOICE)
            if waiting.pop()[1] + word not in ("()", "?:") or not waiting:
                raise SyntaxError(word)
            if wants_operand := word == ":":
                waiting.append((_CHOICE, word))
        else:
            rank = _OPEN if word == "?" else _BINARY[word][0]
            apply_down_to(max(rank, 0))
            waiting.append((rank, word))
            wants_operand = True
        if len(waiting) > MAX_OPERATORS:
            raise too_deep(where, MAX_OPERATORS)
    apply_down_to(_CHOICE)
    if wants_operand or len(waiting) > 1:
        raise SyntaxError
    return values[0][0]


def _apply(rank: int, sign: str, values: list[_Value]) -> None:
    """Replace the last of `values` by what the operator makes of them."""
    right, unsigned = values.pop()
    if rank == _PREFIX:
        values.append(_wrapped(_UNARY[sign](right), unsigned and sign != "!"))
        return
    left, left_unsigned = values.pop()
    unsigned = left_unsigned or (unsigned and sign not in ("<<", ">>"))
    if rank == _CHOICE:
        result = left if values.pop()[0] else right
    else:
        result = _BINARY[sign][1](_wrapped(left, unsigned)[0], _wrapped(right, unsigned)[0])
    values.append(_wrapped(result, unsigned and sign not in TRUTH_VALUED))


def _literal(word: str) -> _Value:
    if match := _INTEGER.fullmatch(word):
        digits = match[1]
        value = int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
        return _wrapped(value, "u" in match[2].lower() or value >= 2**63)
    if match := re.fullmatch(r"'(?:([^\\])|\\([ntr0\\'\"]))'", word):
        return (ord(match[1]) if match[1] else _ESCAPES[match[2]]), False
    raise SyntaxError(word)


def _wrapped(value: int, unsigned: bool) -> _Value:
    return (value % 2**64 if unsigned else (value + 2**63) % 2**64 - 2**63), unsigned
