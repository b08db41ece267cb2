"""Rewrites expressions, so that C++ gives each the type and the value that it has in OpenCL C.

Only their structure is read here. The helpers in `prelude.py` let the compiler work out the types.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Set
from contextlib import contextmanager
from typing import NamedTuple

from saferes.source.expressions import TRUTH_VALUED
from saferes.source.translation.builtins import UNSUPPORTED
from saferes.source.translation.draft import CppText
from saferes.source.translation.literals import (
    is_literal,
    literal,
    printf_format,
    require_printable,
)
from saferes.source.translation.names import BUILT_IN, Names, Role

SIZES = "saferes_global_size"  # A hidden first argument of the functions that need the launch's.

_ASSIGNMENTS = frozenset("= += -= *= /= %= &= |= ^= <<= >>=".split())  # noqa: SIM905
_LEVELS = (",", "? " + " ".join(_ASSIGNMENTS), "||", "&&", "|", "^", "&", "== !=", "< > <= >=")
_PRECEDENCE = {
    sign: level
    for level, signs in enumerate((*_LEVELS, "<< >>", "+ -", "* / %"))
    for sign in signs.split()
}
_FROM_THE_RIGHT = _PRECEDENCE["="]
_POSTFIX = frozenset({"(", "[", ".", "->", "++", "--"})
_MEASURES = frozenset({"sizeof", "_Alignof", "__alignof", "__alignof__"})
_MOST_PRINTED = 32  # CUDA prints later conversions as they are written.


class Subexpression(NamedTuple):
    """What was read from `start` up to the cursor."""

    start: int
    promoted: bool = False  # Whether its type is known to be no narrower than `int`.
    truth: bool = False  # Whether it is still a `bool` in C++, and an `int` in C.
    temporary: bool = False  # Whether it is a compound literal, or a member of one.
    name: str = ""


class ExpressionRewriter(ABC):
    """`sized` are the functions that take `SIZES`."""

    def __init__(self, draft: CppText, names: Names, sized: Set[str]) -> None:
        self._draft = draft
        self._names = names
        self._sized = sized
        self._selected: list[int] = []  # The names after `.` and `->`.
        self._unaligned: set[str] = set()  # Members that may lie at any address.
        self._only_typed = False
        self._prints = any(token.text == "printf" for token in draft.tokens)

    @abstractmethod
    def _starts_type(self, ahead: int) -> bool: ...

    @abstractmethod
    def _type_name(self) -> Role: ...

    def _expression(self, commas: bool = True) -> Subexpression:
        """Operators wait on a list, since generated sources nest deeper than Python recurses."""
        draft = self._draft
        waiting: list[tuple[int, str, int]] = []
        while True:
            operand = self._unary()
            sign = draft.peek()
            level = _PRECEDENCE.get(sign, -1) if commas or sign != "," else -1
            while waiting and waiting[-1][0] >= level + (level == _FROM_THE_RIGHT):
                _, earlier, start = waiting.pop()
                operand = self._operation(start, earlier, operand)
            if level < 0:
                return self._as_int(operand)
            if sign in _ASSIGNMENTS and sign != "=" and self._may_be_unaligned(operand):
                draft.wrap(operand.start, "saferes_unaligned(&(", "))")
            draft.advance()
            if sign == "?":
                self._promote(self._expression())
                draft.expect(":")
            waiting.append((level, sign, operand.start))

    def _operation(self, start: int, sign: str, right: Subexpression) -> Subexpression:
        draft = self._draft
        if sign == "?":
            self._promote(right)
        elif sign == "," or sign in _ASSIGNMENTS:
            self._as_int(right)
        if sign == "," and self._only_typed:
            draft.wrap(right.start, "(", ", saferes_decay{})")
        if sign in ("<<", ">>", "<<=", ">>="):
            count = draft.new[right.start] if right.start == draft.last else ""
            if not (count.isdecimal() and len(count) < 3 and int(count) < 32):
                draft.wrap(right.start, "saferes_count(", ")")
        promoted = sign != "," and sign not in _ASSIGNMENTS
        return Subexpression(start, promoted, truth=sign in TRUTH_VALUED)

    def _as_int(self, operand: Subexpression) -> Subexpression:
        if operand.truth:
            self._draft.wrap(operand.start, "(+(", "))")
        return operand._replace(truth=False)

    def _promote(self, branch: Subexpression) -> None:
        """A comma and not a call, since a branch of `?:` may be void."""
        if not self._as_int(branch).promoted:
            self._draft.wrap(branch.start, "(", ", saferes_promote{})")

    def _may_be_unaligned(self, place: Subexpression) -> bool:
        """Our operators take a reference, which would forget that."""
        tokens, depth = self._draft.tokens[place.start : self._draft.last + 1], 0
        for sign, name in itertools.pairwise(token.text for token in tokens):
            depth += (sign == "[") - (sign == "]")
            if not depth and sign in (".", "->") and name in self._unaligned:
                return True
        return False

    @contextmanager
    def _for_its_type(self) -> Iterator[None]:
        outer, self._only_typed = self._only_typed, True
        yield
        self._only_typed = outer

    def _unary(self) -> Subexpression:
        draft = self._draft
        start, word = draft.at, draft.peek()
        if word in ("+", "-", "~", "!", "*", "&", "++", "--"):
            draft.advance()
            self._unary()
            return self._as_int(Subexpression(start, promoted=word in "+-~!", truth=word == "!"))
        if word in _MEASURES:
            draft.advance()
            with self._for_its_type():
                self._cast(measured=True) if self._at_cast() else self._unary()
            return Subexpression(start, promoted=True)
        return self._cast() if self._at_cast() else self._postfix(self._primary())

    def _at_cast(self) -> bool:
        return self._draft.peek() == "(" and self._at_type(1)

    def _at_type(self, ahead: int = 0) -> bool:
        """NVRTC takes `float(x)` for a cast, and has the best words for an unknown type."""
        word, second, third = (self._draft.peek(ahead + step) for step in range(3))
        if self._starts_type(ahead):
            return second != "(" or third == "*" or word.strip("_") in ("typeof", "attribute")
        is_unknown = word.isidentifier() and not self._names.meaning(word)
        is_cast = (second, third) == ("*", ")") or (second == ")" and third[:1].isalnum())
        return ahead > 0 and is_unknown and is_cast

    def _cast(self, measured: bool = False) -> Subexpression:
        """What starts with a type in parentheses. That is all, if it is `measured`."""
        draft = self._draft
        start = draft.advance()
        role = self._type_name()
        draft.expect(")")
        end = draft.last
        if draft.peek() == "{":
            draft.new[start], draft.new[end] = "(saferes_type<", ">"
            self._initializer()
            draft.after[draft.last] += ")"
            return self._postfix(Subexpression(start, temporary=True))
        if measured:
            return Subexpression(start)
        if role in (Role.VECTOR, Role.TYPEOF) and draft.peek() == "(" and not self._at_cast():
            inside = Subexpression(draft.advance())
            if self._arguments() > 1:  # In C++ it would be the cast of a comma expression.
                draft.new[start], draft.new[end] = "saferes_literal<", ">"
            elif draft.peek() not in _POSTFIX:  # A literal spreads true as 1, a cast as -1.
                self._promote(inside)
            if role is Role.VECTOR and draft.peek() in (".", "->", "["):  # Compilers differ here.
                raise draft.error("put this vector literal in parentheses")
            self._postfix(inside)
        else:
            self._unary()
        return Subexpression(start)

    def _primary(self) -> Subexpression:
        draft = self._draft
        start, word = draft.at, draft.peek()
        if draft.take("("):
            inner = self._expression()
            draft.expect(")")
            return inner._replace(start=start)
        if is_literal(word):
            while draft.last < start or (word[0] == '"' and draft.peek().startswith('"')):
                index = draft.advance()
                draft.new[index] = literal(draft.tokens[index])
            if word[0] == '"' and self._prints:  # Any string may become its format.
                require_printable(draft.tokens[start : draft.last + 1])
            return Subexpression(start, promoted=word[0] != '"')
        if not word.replace("$", "_").isidentifier():
            raise draft.error("expected an expression")
        meaning = self._names.use(draft.tokens[draft.advance()])
        if meaning and meaning.spelling:
            draft.new[start] = meaning.spelling
        if not meaning and draft.peek() == "(":
            if word in UNSUPPORTED:
                raise draft.error(f"{word}() is not translated")
            if self._names.tag(word):  # In C++ the struct would hide the function.
                draft.new[start] = f"{BUILT_IN}::{word}"
        return Subexpression(start, name=word)

    def _postfix(self, operand: Subexpression) -> Subexpression:
        draft = self._draft
        start, temporary = operand.start, operand.temporary
        while (word := draft.peek()) in _POSTFIX:
            opening = draft.advance()
            if word == "(":
                self._call(operand, opening)
            elif word == "[":
                self._expression()
                draft.expect("]")
            elif word in (".", "->"):
                self._selected.append(draft.advance())
            temporary &= word in (".", "[")
            operand = Subexpression(start, temporary=temporary and word == ".")
        if operand.temporary:
            draft.wrap(start, "saferes_temporary(", ")")
        return operand

    def _call(self, callee: Subexpression, opening: int) -> None:
        draft = self._draft
        count = self._arguments()
        if callee.name in self._sized:
            draft.after[opening] += SIZES + "," * bool(count)
        elif callee.name == "printf" and not self._names.meaning("printf"):
            if count > 1 + _MOST_PRINTED:
                raise draft.error(f"printf() of over {_MOST_PRINTED} values is not translated")
            index = opening + 1
            while draft.tokens[index].text.startswith('"'):
                draft.new[index] = printf_format(draft.tokens[index])
                index += 1
            draft.wrap(callee.start, "saferes_printed(", ")")

    def _arguments(self) -> int:
        """Up to the closing parenthesis. Returns how many there are."""
        draft, count = self._draft, 0
        while not draft.take(")"):
            if count:
                draft.expect(",")
            if self._at_type():  # As the compiler's own functions take.
                self._type_name()
            else:
                self._expression(commas=False)
            count += 1
        return count

    def _initializer(self) -> None:
        draft = self._draft
        if not draft.take("{"):
            self._expression(commas=False)
            return
        while not draft.take("}"):
            while draft.peek() in (".", "["):
                if draft.tokens[draft.advance()].text == ".":
                    draft.advance()
                else:
                    self._expression()
                    draft.expect("]")
                draft.take("=")
            self._initializer()
            if draft.peek() != "}":
                draft.expect(",")
