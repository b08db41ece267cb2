"""A C preprocessor for OpenCL C, whose compilers do not show their own one's output."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from saferes.errors import ArgumentError
from saferes.source.dialect import MAX_SOURCE_BYTES, read_file
from saferes.source.expressions import evaluate
from saferes.source.includes import find_header, is_header_name
from saferes.source.macros import Macros
from saferes.source.predefined import standard_macros
from saferes.source.tokens import Token, closing, line_directive, lines, spell, tokenize

_MAX_INCLUDE_DEPTH = 100

_KEYWORDS = {
    f"__{word}{end}": word
    for word in ("const", "volatile", "signed", "inline", "restrict")
    for end in ("", "__")
}
INQUIRIES = frozenset(
    f"__has_{what}" for what in ("attribute", "builtin", "extension", "feature", "warning")
)

# Gives the value of a macro that the compiler defines, or of `__has_builtin(name)`, or None.
Predefined = Callable[[str], str | None]


@dataclass
class _Branch:
    opened: Token
    active: bool
    settled: bool  # No later arm can be taken.


class Preprocessor:
    """`tokens` gathers the output. A pragma stays in it as one token that starts with `#`."""

    def __init__(self, folders: Sequence[str], predefined: Predefined) -> None:
        self.tokens: list[Token] = []
        self.macros = Macros()
        self._folders = folders
        self._predefined = predefined
        self._undefined: set[str] = set()
        self._once: set[str] = set()
        self._size = 0
        self.macros.defined.update(standard_macros())

    def feed(self, text: str, file: str, depth: int = 0) -> str:
        """Process `text`, and return it with the user's headers pasted in.

        A compiler that is given that needs no search path, and its cache sees a changed header.
        """
        pasted = text.split("\n")
        branches: list[_Branch] = []
        waiting: list[Token] = []
        shown, shift = file, 0  # As `#line` has them.
        for first, last, tokens in lines(text, file):
            if shift or shown != file:
                tokens = [token._replace(file=shown, line=token.line + shift) for token in tokens]
            active = not branches or branches[-1].active
            if tokens[0].text != "#":
                waiting += tokens if active else ()
                continue
            if len(tokens) == 1 or self._branch(tokens[1], tokens[2:], branches, file):
                continue
            if not active:
                continue
            self._emit(waiting)
            waiting = []
            word, rest = tokens[1], tokens[2:]
            if word.text == "line" or word.text.isdigit():
                place = self.macros.expand(rest if word.text == "line" else tokens[1:])
                shift = evaluate(place[:1], word) - last - 1
                shown = place[1].text[1:-1] if place[1:] else shown
            elif (inserted := self._directive(word, rest, file, depth)) is not None:
                resume = line_directive(last + 1 + shift, shown).rstrip()
                pasted[first - 1 : last] = [""] * (last - first) + [f"{inserted}\n{resume}"]
        if branches:
            raise branches[-1].opened.error("this #if has no #endif")
        self._emit(waiting)
        return "\n".join(pasted)

    def _emit(self, tokens: list[Token]) -> None:
        expanded = iter(self.macros.expand(tokens))
        for token in expanded:
            if token.text == "_Pragma":
                _, literal, _ = (next(expanded, token).text for _ in range(3))
                self._pragma(token, tokenize(re.sub(r'\\(["\\])', r"\1", literal[1:-1])))
            elif token.text in _KEYWORDS:
                self.tokens.append(token.saying(_KEYWORDS[token.text]))
            else:
                self.tokens.append(token)

    def _pragma(self, where: Token, words: Sequence[Token]) -> None:
        self.tokens.append(where.saying(f"#pragma {spell(self.macros.expand(words))}"))

    def _directive(self, word: Token, rest: list[Token], file: str, depth: int) -> str | None:
        """Obey a directive. Returns the text that takes its place, if any does."""
        if word.text == "include":
            return self._include(word, rest, file, depth)
        if word.text == "pragma" and spell(rest) == "once":
            self._once.add(os.path.realpath(file))
            return ""
        if word.text == "pragma":
            self._pragma(word, rest)
        elif word.text == "define" and rest:
            self.macros.define(rest)
        elif word.text == "undef" and rest:
            self.macros.defined.pop(rest[0].text, None)
            self._undefined.add(rest[0].text)
        elif word.text == "error":
            raise word.error(f"#error {spell(rest)}")
        elif word.text not in ("warning", "ident"):
            raise word.error(f"cannot understand this #{word.text}")
        return None

    def _include(self, word: Token, rest: list[Token], file: str, depth: int) -> str:
        named = rest if is_header_name(rest) else self.macros.expand(rest)
        path = find_header(named, file, self._folders)
        if path is None:
            raise word.error(f"cannot find the header {spell(named)}; add to include_dirs=")
        if os.path.realpath(path) in self._once:
            return ""
        if depth >= _MAX_INCLUDE_DEPTH:
            raise word.error(f"headers are nested over {_MAX_INCLUDE_DEPTH} deep")
        text = read_file(path)
        self._size += len(text) + 1024  # Each inclusion costs something, however small the file.
        if self._size > MAX_SOURCE_BYTES:
            raise ArgumentError(
                f"{word.file}:{word.line}: the included headers are larger than the limit of "
                f"{MAX_SOURCE_BYTES // 2**20} MiB in all. Give them '#pragma once'."
            )
        return line_directive(1, path) + self.feed(text, path, depth + 1)

    def _branch(self, word: Token, rest: list[Token], branches: list[_Branch], file: str) -> bool:
        """Obey the directive if it is a conditional one."""
        if word.text in ("if", "ifdef", "ifndef"):
            branches.append(_Branch(word, False, bool(branches) and not branches[-1].active))
        elif word.text not in ("elif", "else", "endif"):
            return False
        elif not branches:
            raise word.error(f"this #{word.text} has no #if")
        if word.text == "endif":
            branches.pop()
            return True
        branch = branches[-1]
        branch.active = not branch.settled and self._holds(word, rest, file)
        branch.settled |= branch.active
        return True

    def _holds(self, word: Token, rest: list[Token], file: str) -> bool:
        if word.text == "else":
            return True
        if word.text in ("ifdef", "ifndef"):
            return self._is_defined(spell(rest[:1])) == (word.text == "ifdef")
        expanded = self._answer(self.macros.expand(self._answer(rest, file)), file)
        numbers: list[Token] = []
        for token in expanded:
            named = token.text.isidentifier()
            numbers += tokenize(self._built_in(token.text) or "0") if named else [token]
        return evaluate(numbers, word) != 0

    def _answer(self, tokens: list[Token], file: str) -> list[Token]:
        """Replace each `defined` and `__has_…`, with its operand, by 0 or 1."""
        answered: list[Token] = []
        index = 0
        while index < len(tokens):
            token = tokens[index]
            index += 1
            asks = token.text in INQUIRIES and token.text not in self.macros.defined
            if (asks or token.text in ("defined", "__has_include")) and index < len(tokens):
                end = closing(tokens, index)
                operand = tokens[index + 1 : end] or [tokens[index]]
                index = end + 1
                if token.text == "defined":
                    holds = self._is_defined(spell(operand))
                elif asks:
                    holds = self._predefined(f"{token.text}({spell(operand)})") is not None
                else:
                    holds = find_header(operand, file, self._folders) is not None
                token = token.saying(str(int(holds)))
            answered.append(token)
        return answered

    def _is_defined(self, name: str) -> bool:
        return name in self.macros.defined or self._built_in(name) is not None

    def _built_in(self, name: str) -> str | None:
        return None if name in self._undefined else self._predefined(name)
