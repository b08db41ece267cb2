"""Splits C and C++ text into tokens that remember where they came from."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from saferes.errors import CompileError

_COMMENT = r"//[^\n]*|/\*.*?(?:\*/|\Z)"
# One that is never closed runs as far as it can, as in compilers. So no text is searched twice.
_QUOTED = r""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?"""
_RAW = r"""\b(?:u8|[LuU])?R"(?P<fence>\w{0,16})\(.*?(?:\)(?P=fence)"|\Z)"""  # C++ only.
_NUMBER = r"\.?\d(?:[eEpP][+-]|'\w|[\w.])*+"
_TOKEN, _CPP_TOKEN = (
    re.compile(
        rf"(?P<gap>(?:[^\S\n]+|{_COMMENT})*+)"
        rf"(?P<text>{quoted}|{_NUMBER}|[\w$]+|<<=|>>=|\.\.\.|->|\+\+|--|<<|>>|&&|\|\||##|::"
        r"|[-+*/%&|^<>=!]=|.)",
        re.DOTALL,
    )
    for quoted in (_QUOTED, f"{_RAW}|{_QUOTED}")
)
_NOT_CODE = re.compile(rf"{_COMMENT}|{_RAW}|{_QUOTED}|(?P<number>\b\d\w*+'\w[\w']*)", re.DOTALL)
_SPLICE = re.compile(r"\\[ \t]*\n")
_SPLICED_LINE = re.compile(r"^(?:[^\n]*\\[ \t]*\n)+[^\n]*", re.MULTILINE)
_CONTROLS = dict.fromkeys(range(32), " ")

OPENING = {"(": ")", "[": "]", "{": "}"}
CLOSING = frozenset(OPENING.values())


class Token(NamedTuple):
    text: str
    file: str
    line: int
    spaced: bool = True  # Whether white space came before it.
    painted: bool = False  # It names a macro that it came out of, so it is never expanded.

    def saying(self, text: str) -> Token:
        """Other text in this token's place."""
        return new_token((text, self.file, self.line, self.spaced, False))

    def error(self, problem: str) -> CompileError:
        log = f"{self.file}:{self.line}: error: {problem}"
        return CompileError(log, log)


# From all five fields. Twice as fast as `Token(...)`, which is most of the time of an expansion.
new_token: Callable[[tuple[str, str, int, bool, bool]], Token] = partial(tuple.__new__, Token)


class LogicalLine(NamedTuple):
    """A logical line, which comments and backslashes may stretch over several."""

    first: int
    last: int
    tokens: list[Token]


def lines(text: str, file: str, cpp: bool = False) -> Iterator[LogicalLine]:
    """The logical lines that hold any tokens."""
    tokens: list[Token] = []
    first = line = 1
    for match in (_CPP_TOKEN if cpp else _TOKEN).finditer(_join_spliced(text) + "\n"):
        gap, word = match.group("gap", "text")
        line += gap.count("\n")
        if word == "\n":
            if tokens:
                yield LogicalLine(first, line, tokens)
                tokens = []
            first = line = line + 1
        else:
            tokens.append(new_token((word, file, line, bool(gap) or not tokens, False)))
            line += word.count("\n")
    if tokens:
        yield LogicalLine(first, line, tokens)


def tokenize(text: str) -> list[Token]:
    return [token for line in lines(text, "") for token in line.tokens]


def is_one_token(text: str) -> bool:
    match = _TOKEN.match(text)
    return match is not None and match.span("text") == (0, len(text))


def code_only(text: str) -> str:
    """The text without its comments and literals. Quick, and keeps line numbers."""
    return _NOT_CODE.sub(
        lambda match: match["number"] or " " + "\n" * match[0].count("\n"), _join_spliced(text)
    )


def spell(tokens: Sequence[Token]) -> str:
    return "".join(" " + token.text if token.spaced else token.text for token in tokens).strip()


def quote(text: str) -> str:
    """A C string literal."""
    return '"' + text.translate(_CONTROLS).replace("\\", "\\\\").replace('"', '\\"') + '"'


def line_directive(line: int, file: str) -> str:
    return f"#line {line} {quote(file)}\n"


def joined(*sources: tuple[str, str]) -> str:
    """One text from pairs of a file's name and its text, each with its own line numbers."""
    return "".join(f"{line_directive(1, file)}{text}\n" for file, text in sources)


def closing(tokens: Sequence[Token], start: int) -> int:
    """The index of the bracket that closes the one at `start`."""
    depth = 0
    for index in range(start, len(tokens)):
        text = tokens[index].text
        depth += (text in OPENING) - (text in CLOSING)
        if depth == 0:
            return index
    raise tokens[start].error(f"this '{tokens[start].text}' is never closed")


def outermost(tokens: Sequence[Token], start: int) -> Iterator[int]:
    """Indexes from `start` on, leaving out what is inside brackets and their closing halves."""
    index = start
    while index < len(tokens):
        yield index
        index = (closing(tokens, index) if tokens[index].text in OPENING else index) + 1


def _join_spliced(text: str) -> str:
    """Undo backslash-newlines, and keep the numbers of later lines."""
    if not _SPLICE.search(text):
        return text
    return _SPLICED_LINE.sub(lambda m: _SPLICE.sub("", m[0]) + "\n" * m[0].count("\n"), text)
