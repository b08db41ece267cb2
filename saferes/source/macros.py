"""C macro definition and expansion."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from saferes.errors import ArgumentError
from saferes.source.tokens import Token, closing, quote, spell, tokenize

MAX_EXPANDED_TOKENS = 1_000_000


@dataclass(frozen=True)
class Macro:
    body: Sequence[Token]
    parameters: tuple[str, ...] | None = None  # None where it takes no parentheses.
    variadic: bool = False


class Macros:
    def __init__(self) -> None:
        self.defined: dict[str, Macro] = {}
        self._budget = MAX_EXPANDED_TOKENS
        self._counter = itertools.count()

    def define(self, tokens: Sequence[Token]) -> None:
        """`tokens` is what follows `#define`."""
        if len(tokens) < 2 or tokens[1].text != "(" or tokens[1].spaced:
            self.defined[tokens[0].text] = Macro(tokens[1:])
            return
        end = closing(tokens, 1)
        listed = "".join(token.text for token in tokens[2:end])
        names = [name.removesuffix("...") or "__VA_ARGS__" for name in listed.split(",") if name]
        self.defined[tokens[0].text] = Macro(tokens[end + 1 :], tuple(names), "..." in listed)

    def expand(self, tokens: Sequence[Token]) -> list[Token]:
        """What a macro gives takes the file and line of its use."""
        done: list[Token] = []
        rest = list(reversed(tokens))
        while rest:
            token = rest.pop()
            name = token.text
            macro = self.defined.get(name)
            if name in ("__LINE__", "__FILE__"):
                done.append(token.saying(str(token.line) if "LINE" in name else quote(token.file)))
            elif name == "__COUNTER__":
                done.append(token.saying(str(next(self._counter))))
            elif macro is None or name in token.hidden:
                done.append(token)
            elif macro.parameters is None:
                rest += reversed(self._substitute(macro, {}, token, token.hidden | {name}))
            elif rest and rest[-1].text == "(":
                arguments, end = _take_arguments(macro, token, rest)
                hidden = token.hidden & end.hidden | {name}
                rest += reversed(self._substitute(macro, arguments, token, hidden))
            else:
                done.append(token)
        return done

    def _substitute(
        self, macro: Macro, arguments: dict[str, list[Token]], use: Token, hidden: frozenset[str]
    ) -> list[Token]:
        result: list[Token] = []
        words = ["", *(token.text for token in macro.body), ""]
        expanded: dict[str, list[Token]] = {}
        can_paste = False
        for before, token, after in zip(words, macro.body, words[2:], strict=False):
            if token.text == "##" or (token.text == "#" and after in arguments):
                continue
            piece = arguments.get(token.text)
            if piece is None:
                piece = [token]
            elif before == "#":
                piece = [token.saying(quote(spell(piece)))]
            elif "##" not in (before, after):
                if token.text not in expanded:
                    expanded[token.text] = self.expand(piece)
                piece = expanded[token.text]
            if piece:
                piece = [piece[0]._replace(spaced=token.spaced), *piece[1:]]
            pasting = before == "##" and can_paste
            can_paste = pasting or bool(piece)
            if pasting and result[-1].text == "," and macro.variadic and token.text in arguments:
                if not piece:
                    result.pop()  # `, ## __VA_ARGS__` drops the comma where there are none.
            elif pasting and piece:
                left = result.pop()
                piece[:1] = [left.saying(t.text) for t in tokenize(left.text + piece[0].text)]
            result += piece
        self._spend(len(result) + 1, use)
        return [
            Token(t.text, use.file, use.line, t.spaced if i else use.spaced, _union(hidden, t))
            for i, t in enumerate(result)
        ]

    def _spend(self, tokens: int, use: Token) -> None:
        self._budget -= tokens
        if self._budget < 0:
            raise ArgumentError(
                f"{use.file}:{use.line}: macros expand to more than the limit of "
                f"{MAX_EXPANDED_TOKENS:,} tokens. Use loops or functions in their place."
            )


def _union(hidden: frozenset[str], token: Token) -> frozenset[str]:
    return hidden | token.hidden if token.hidden else hidden


def _take_arguments(
    macro: Macro, use: Token, rest: list[Token]
) -> tuple[dict[str, list[Token]], Token]:
    """Pop a parenthesised list from `rest`. Gives the arguments by name, and the last token."""
    names = macro.parameters or ()
    found: list[list[Token]] = [[]]
    rest.pop()
    depth = 1
    while rest:
        token = rest.pop()
        depth += (token.text == "(") - (token.text == ")")
        if depth == 0:
            if macro.variadic and len(found) == len(names) - 1:
                found.append([])
            if len(found) != len(names) and (names or found != [[]]):
                raise use.error(f"the macro {use.text} takes {len(names)} arguments")
            return dict(zip(names, found, strict=False)), token
        if token.text == "," and depth == 1 and not (macro.variadic and len(found) == len(names)):
            found.append([])
        else:
            found[-1].append(token)
    raise use.error(f"the arguments of the macro {use.text} do not end before the next directive")
