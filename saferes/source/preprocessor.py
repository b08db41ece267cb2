"""A C preprocessor for OpenCL C, whose compilers do not show their own one's output."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from saferes.errors import CompileError
from saferes.source.budget import (
    MAX_BRACKETS,
    MAX_INCLUDE_DEPTH,
    MAX_OPERATORS,
    Budget,
    over_limit,
    too_deep,
)
from saferes.source.dialect import read_file
from saferes.source.expressions import evaluate
from saferes.source.includes import find_header, is_header_name
from saferes.source.macros import Macros
from saferes.source.predefined import standard_macros
from saferes.source.tokens import (
    CLOSING,
    OPENING,
    LogicalLine,
    Token,
    closing,
    line_directive,
    lines,
    spell,
    tokenize,
)

_INCLUDES = ("include", "include_next", "import")
# In steps of the budget, of which a plain token takes one.
_DIRECTIVE_TOKEN, _SEARCH = 10, 200

_KEYWORDS = {
    f"__{word}{end}": word
    for word in ("const", "volatile", "signed", "inline", "restrict")
    for end in ("", "__")
}
INQUIRIES = frozenset(
    f"__has_{what}" for what in ("attribute", "builtin", "extension", "feature", "warning")
)

# Gives the value of a macro that the compiler defines, or None. It is also asked
# `__has_builtin(name)` and `(condition)`, and gives None where they do not hold.
Predefined = Callable[[str], str | None]


@dataclass
class _Branch:
    opened: Token
    active: bool
    settled: bool  # No later arm can be taken.


class Preprocessor:
    """`tokens` gathers the output. A pragma stays in it as one token that starts with `#`.

    A compiler goes on after a mistake, and may accept what is one here. So this goes on too, and
    what follows a mistake is held to the limits of `budget.py` like the rest.
    """

    def __init__(self, folders: Sequence[str], predefined: Predefined) -> None:
        self.tokens: list[Token] = []
        self._budget = Budget()
        self.macros = Macros(self._budget, self._report)
        self._folders = folders
        self._predefined = predefined
        self._undefined: set[str] = set()
        self._once: set[str] = set()
        self._mistake: CompileError | None = None
        self._brackets = 0
        self._real_path = cache(os.path.realpath)
        self._found: dict[tuple[str, str, bool], str | None] = {}
        self._texts: dict[str, str] = {}  # Of the headers so far, by real path.
        self._repeated: dict[str, list[LogicalLine]] = {}
        self.macros.defined.update(standard_macros())

    def feed(self, text: str, file: str) -> str:
        """Process `text`, and return it with the user's headers pasted in.

        A compiler that is given that needs no search path, and its cache sees a changed header.
        The first mistake is raised at the end, and more text can be fed after it.
        """
        try:
            pasted = self._file(text, lines(text, file), file, 0, False)
        except RecursionError:
            problem = "headers are nested too deeply for Python's recursion limit"
            raise over_limit(Token("", file, 1), problem) from None
        mistake, self._mistake = self._mistake, None
        if mistake:
            raise mistake
        return pasted

    def _report(self, mistake: CompileError) -> None:
        self._mistake = self._mistake or mistake

    def _file(
        self, text: str, logical: Iterable[LogicalLine], file: str, depth: int, again: bool
    ) -> str:
        pasted = text.split("\n")
        branches: list[_Branch] = []
        waiting: list[Token] = []
        shown, shift = file, 0  # As `#line` has them.
        for first, last, tokens in logical:
            active = not branches or branches[-1].active
            is_code, moved = tokens[0].text != "#", shift or shown != file
            if again:
                is_obeyed = not is_code and (active or spell(tokens[1:2]) == "elif")
                each = _DIRECTIVE_TOKEN if moved or is_obeyed else active
                self._budget.steps(tokens[0], 2 + each * len(tokens))
            if moved:
                tokens = [token._replace(file=shown, line=token.line + shift) for token in tokens]
            if is_code:
                waiting += tokens if active else ()
                continue
            if len(tokens) == 1:
                continue
            word, rest = tokens[1], tokens[2:]
            try:
                if self._branch(word, rest, branches, file) or not active:
                    continue
                waiting = self._emit(waiting)
                if word.text == "line" or word.text.isdigit():
                    place = self.macros.expand(rest if word.text == "line" else tokens[1:])
                    shift = evaluate(place[:1], word) - last - 1
                    shown = place[1].text[1:-1] if place[1:] else shown
                    continue
                if word.text in _INCLUDES:
                    inserted = self._include(word, rest, file, depth)
                elif word.text == "pragma" and spell(rest) == "once":
                    self._once.add(self._real_path(file))
                    inserted = ""
                else:
                    self._directive(word, rest)
                    continue
                self._budget.expansion(word, 0, len(shown))
                resume = line_directive(last + 1 + shift, shown).rstrip()
                pasted[first - 1 : last] = [""] * (last - first) + [f"{inserted}\n{resume}"]
            except CompileError as mistake:
                self._report(mistake)
        if branches:
            self._report(branches[-1].opened.error("this #if has no #endif"))
        self._emit(waiting)
        return "\n".join(pasted)

    def _emit(self, tokens: list[Token]) -> list[Token]:
        """Returns those of a last macro call that has not ended yet."""
        unfinished: list[Token] = []
        expanded = iter(self.macros.expand(tokens, unfinished) if tokens else ())
        for token in expanded:
            text = token.text
            if text == "_Pragma":
                _, literal, _ = (next(expanded, token).text for _ in range(3))
                self._budget.steps(token, _DIRECTIVE_TOKEN * len(literal))
                self._pragma(token, tokenize(re.sub(r'\\(["\\])', r"\1", literal[1:-1])))
                continue
            if text in OPENING:
                self._brackets += 1
                if self._brackets > MAX_BRACKETS:
                    raise too_deep(token, MAX_BRACKETS)
            elif text in CLOSING and self._brackets:
                self._brackets -= 1
            self.tokens.append(token.saying(_KEYWORDS[text]) if text in _KEYWORDS else token)
        return unfinished

    def _pragma(self, where: Token, words: Sequence[Token]) -> None:
        self.tokens.append(where.saying(f"#pragma {spell(self.macros.expand(words))}"))

    def _directive(self, word: Token, rest: list[Token]) -> None:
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
            raise _not_understood(word)

    def _include(self, word: Token, rest: list[Token], file: str, depth: int) -> str:
        if word.text != "include":
            self._report(_not_understood(word))
        named = rest if is_header_name(rest) else self.macros.expand(rest)
        path = self._find(word, named, file)
        if path is None:
            raise word.error(f"cannot find the header {spell(named)}; add to include_dirs=")
        real = self._real_path(path)
        if real in self._once or (word.text == "import" and real in self._texts):
            return ""
        if depth >= MAX_INCLUDE_DEPTH:
            raise over_limit(
                word,
                f"headers are nested deeper than the limit of {MAX_INCLUDE_DEPTH} levels. "
                "If one includes itself, give it '#pragma once'.",
            )
        again = real in self._texts
        text = self._texts[real] = self._texts[real] if again else read_file(path)
        self._budget.header(word, len(text))
        if again and path not in self._repeated:
            self._repeated[path] = list(lines(text, path))
        logical = self._repeated[path] if again else lines(text, path)
        return line_directive(1, path) + self._file(text, logical, path, depth + 1, again)

    def _find(self, word: Token, named: list[Token], file: str) -> str | None:
        key = spell(named), file, word.text == "include_next"
        if key not in self._found:
            self._budget.steps(word, _SEARCH)
            folders = self._folders
            if word.text == "include_next":
                folders = [folder for folder in folders if not file.startswith(folder + os.sep)]
                file = "<next>"
            self._found[key] = find_header(named, file, folders)
        return self._found[key]

    def _branch(self, word: Token, rest: list[Token], branches: list[_Branch], file: str) -> bool:
        """Obey the directive if it is a conditional one."""
        if word.text in ("if", "ifdef", "ifndef"):
            branches.append(_Branch(word, False, bool(branches) and not branches[-1].active))
        elif word.text not in ("elif", "elifdef", "elifndef", "else", "endif"):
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
        if word.text.endswith("def"):
            return self._is_defined(spell(rest[:1])) != word.text.endswith("ndef")
        expanded = self._answer(self.macros.expand(self._answer(rest, file), in_if=True), file)
        self._budget.steps(word, _DIRECTIVE_TOKEN * max(len(expanded) - len(rest), 0))
        numbers: list[Token] = []
        for token in expanded:
            if not token.text.isidentifier():
                numbers.append(token)
            else:
                value = self._built_in(token.text)
                numbers += tokenize(value) if value else [token.saying("0")]
        try:
            return evaluate(numbers, word) != 0
        except CompileError as mistake:
            if len(expanded) > MAX_OPERATORS:  # Nothing says how deep it is.
                raise too_deep(word, MAX_OPERATORS) from None
            self._report(mistake)
            return self._predefined(f"({spell(expanded)})") is not None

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
                    holds = self._find(token, operand, file) is not None
                token = token.saying(str(int(holds)))
            answered.append(token)
        return answered

    def _is_defined(self, name: str) -> bool:
        return name in self.macros.defined or self._built_in(name) is not None

    def _built_in(self, name: str) -> str | None:
        return None if name in self._undefined else self._predefined(name)


def _not_understood(word: Token) -> CompileError:
    return word.error(f"cannot understand this #{word.text}")
