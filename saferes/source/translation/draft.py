"""A cursor over the tokens of OpenCL C, and the C++ that takes the place of each."""

from __future__ import annotations

from collections.abc import Sequence, Set

from saferes.errors import CompileError
from saferes.source.tokens import Token, line_directive


class CppText:
    """The cursor passes over pragmas. Positions are indexes of tokens."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        self.tokens = tokens
        self.new = [token.text for token in tokens]
        self.before = [""] * len(tokens)
        self.after = [""] * len(tokens)
        self.last = -1  # The token that was read last.
        self._hoisted: dict[int, str] = {}
        self._item = 0
        self._code = [i for i, word in enumerate(self.new) if not word.startswith("#pragma")]
        self._words = [self.new[index] for index in self._code]
        self._read = 0

    @property
    def at(self) -> int:
        """The next token, or at the end the last one."""
        return self._code[min(self._read, len(self._code) - 1)]

    def peek(self, ahead: int = 0) -> str:
        position = self._read + ahead
        return self._words[position] if position < len(self._words) else ""

    def advance(self) -> int:
        if not self.peek():
            raise self.error("the source ends too early")
        self.last = self.at
        self._read += 1
        return self.last

    def take(self, word: str) -> bool:
        found = self.peek() == word
        if found:
            self.advance()
        return found

    def expect(self, word: str) -> None:
        if not self.take(word):
            raise self.error(f'expected a "{word}"')

    def error(self, problem: str) -> CompileError:
        return self.tokens[self.at].error(problem)

    def wrap(self, start: int, opening: str, closing: str) -> None:
        """Put text around what was read from `start` on."""
        self.before[start] = opening + self.before[start]
        self.after[self.last] += closing

    def spelled(self, start: int, stop: int | None = None) -> str:
        """The C++ of what was read from `start` on."""
        parts = (self.before[i] + self.new[i] + self.after[i] for i in self._span(start, stop))
        return " ".join(parts)

    def cut(self, start: int, stop: int | None = None) -> str:
        """Take that C++ out."""
        text = self.spelled(start, stop)
        for index in self._span(start, stop):
            self.before[index] = self.new[index] = self.after[index] = ""
        return text

    def _span(self, start: int, stop: int | None) -> list[int]:
        indexes = range(start, self.last + 1 if stop is None else stop)
        return [index for index in indexes if not self.new[index].startswith("#")]

    def begin_item(self) -> None:
        """A declaration or a statement that is directly in a block, or in the file, starts here."""
        self._item = self.last + 1

    def hoist(self, declaration: str) -> None:
        """Put it in front of the present item."""
        self._hoisted[self._item] = self._hoisted.get(self._item, "") + declaration

    def text(self, left_out: Set[int] = frozenset()) -> str:
        """Each token stays on its own file and line."""
        parts: list[str] = []
        file, line = "", 0
        for index, token in enumerate(self.tokens):
            new = self.new[index]
            if index in left_out and not new.startswith("#pragma pack"):
                continue
            if token.file != file or not 0 <= token.line - line < 8:
                parts.append("\n" + line_directive(token.line, token.file))
            else:
                parts.append("\n" * (token.line - line))
            file, line = token.file, token.line
            if index in self._hoisted and index not in left_out:
                parts.append(self._hoisted[index])
            if new.startswith("#"):
                parts.append(f"\n{new}")
                file = ""
            else:
                parts.append(f" {self.before[index]}{new}{self.after[index]}")
        return "".join(parts)
