"""C macro definition and expansion."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from saferes.errors import CompileError
from saferes.source.budget import Budget
from saferes.source.tokens import Token, closing, is_one_token, quote, spell

_COMPUTED = frozenset({"__LINE__", "__FILE__", "__COUNTER__"})
_new = tuple.__new__  # Twice as fast as `Token(...)`, which is most of the time of an expansion.

# It yields each argument that it needs expanded, and is sent the result.
_Expansion = Generator[Sequence[Token], list[Token], list[Token]]


class _Item(NamedTuple):
    """A token of a macro's body, with the operators around it."""

    token: Token
    argument: int | None
    quoted: bool  # `#` is before it.
    pasted: bool  # `##` is before it.
    expanded: bool  # It is an argument, with neither operator beside it.


@dataclass(frozen=True)
class Macro:
    body: Sequence[Token]
    parameters: tuple[str, ...] | None = None  # None where it takes no parentheses.
    variadic: bool = False

    @cached_property
    def items(self) -> list[_Item]:
        places = {name: place for place, name in enumerate(self.parameters or ())}
        words = ["", *(token.text for token in self.body), ""]
        items = []
        for before, token, after in zip(words, self.body, words[2:], strict=False):
            if token.text != "##" and not (token.text == "#" and after in places):
                is_argument = token.text in places
                quoted = is_argument and before == "#"
                expanded = is_argument and not quoted and "##" not in (before, after)
                items.append(_Item(token, places.get(token.text), quoted, before == "##", expanded))
        return items

    @cached_property
    def plain_size(self) -> int | None:
        """The body's bytes, if it is used as it stands."""
        is_plain = self.parameters is None and len(self.items) == len(self.body)
        return _size(self.body) if is_plain else None


class Macros:
    """A mistake goes to `report`, and expansion goes on as a compiler's would."""

    def __init__(self, budget: Budget, report: Callable[[CompileError], None]) -> None:
        self.defined: dict[str, Macro] = {}
        self._budget = budget
        self._report = report
        self._counter = itertools.count()
        self._open: set[str] = set()  # The macros whose results are being read.

    def define(self, tokens: Sequence[Token]) -> None:
        """`tokens` is what follows `#define`."""
        if len(tokens) < 2 or tokens[1].text != "(" or tokens[1].spaced:
            self.defined[tokens[0].text] = Macro(tokens[1:])
            return
        end = closing(tokens, 1)
        listed = "".join(token.text for token in tokens[2:end])
        names = [name.removesuffix("...") or "__VA_ARGS__" for name in listed.split(",") if name]
        self.defined[tokens[0].text] = Macro(tokens[end + 1 :], tuple(names), "..." in listed)

    def expand(self, tokens: Sequence[Token], unfinished: list[Token] | None = None) -> list[Token]:
        """What a macro gives takes the file and line of its use.

        A last call whose arguments do not end is added to `unfinished`.
        """
        waiting: list[_Expansion] = []  # In place of recursion, since calls nest to any depth.
        running = self._scan(tokens, [] if unfinished is None else unfinished)
        result: list[Token] | None = None
        while True:
            try:
                argument = next(running) if result is None else running.send(result)
            except StopIteration as end:
                done: list[Token] = end.value
                if not waiting:
                    return done
                running, result = waiting.pop(), done
            else:
                waiting.append(running)
                running, result = self._scan(argument, []), None

    def _scan(self, tokens: Sequence[Token], unfinished: list[Token]) -> _Expansion:
        defined, is_open = self.defined, self._open
        done: list[Token] = []
        rest = list(reversed(tokens))
        opened = [(0, "")]  # Each macro that is open, after the length of `rest` below its result.
        while rest:
            token = rest.pop()
            while len(rest) < opened[-1][0]:
                is_open.remove(opened.pop()[1])
            name = token.text
            if name not in defined or token.painted:
                done.append(self._computed(token) if name in _COMPUTED else token)
                continue
            if name in is_open:
                done.append(token._replace(painted=True))
                continue
            macro = defined[name]
            if (size := macro.plain_size) is not None:
                result = macro.body
                self._budget.expansion(token, len(result) + 1, size)
            elif macro.parameters is None:
                result = yield from self._substitute(macro, [], token)
            elif rest and rest[-1].text == "(":
                arguments = self._take_arguments(macro, token, rest, opened, unfinished)
                if arguments is None:
                    continue
                result = yield from self._substitute(macro, arguments, token)
            else:
                done.append(token)
                continue
            if result:
                opened.append((len(rest), name))
                is_open.add(name)
                _, file, line, spaced, _ = token
                for text, _, _, own, painted in result[:0:-1]:
                    rest.append(_new(Token, (text, file, line, own, painted)))
                rest.append(_new(Token, (result[0].text, file, line, spaced, result[0].painted)))
        is_open.difference_update(name for _, name in opened)
        return done

    def _computed(self, token: Token) -> Token:
        if token.text == "__FILE__":
            self._budget.expansion(token, 0, len(token.file))
            return token.saying(quote(token.file))
        return token.saying(str(token.line if token.text == "__LINE__" else next(self._counter)))

    def _take_arguments(
        self,
        macro: Macro,
        use: Token,
        rest: list[Token],
        opened: list[tuple[int, str]],
        unfinished: list[Token],
    ) -> list[list[Token]] | None:
        """Pop a parenthesised list from `rest`. None after a mistake."""
        wanted, is_open = len(macro.parameters or ()), self._open
        opening, length, depth = rest.pop(), len(rest), 1
        found: list[list[Token]] = [[]]
        while rest:
            token = rest.pop()
            while len(rest) < opened[-1][0]:
                is_open.remove(opened.pop()[1])
            text = token.text
            if text == "(":
                depth += 1
            elif text == ")":
                depth -= 1
                if not depth:
                    break
            elif text == "," and depth == 1 and not (macro.variadic and len(found) == wanted):
                found.append([])
                continue
            found[-1].append(token._replace(painted=True) if text in is_open else token)
        self._budget.steps(use, length - len(rest))
        if macro.variadic and len(found) == wanted - 1 and not depth:
            found.append([])
        if depth:
            listed = [token for argument in found for token in (use.saying(","), *argument)]
            unfinished += [use, opening, *listed[1:]]
            problem = f"the arguments of the macro {use.text} do not end before the next directive"
        elif len(found) != wanted and (wanted or found != [[]]):
            problem = f"the macro {use.text} takes {wanted} arguments"
        else:
            return found
        self._report(use.error(problem))
        return None

    def _substitute(self, macro: Macro, arguments: list[list[Token]], use: Token) -> _Expansion:
        pay = self._budget.expansion
        self._budget.steps(use, len(macro.items))
        result: list[Token] = []
        ready: dict[int, list[Token]] = {}
        can_paste = False
        unpaid_tokens, unpaid_bytes = 1, 0  # The body's own, of which there are only so many.
        for token, place, quoted, pasted, expanded in macro.items:
            pasting = pasted and can_paste
            if place is None:
                piece = [token]
                unpaid_tokens += not pasting
                unpaid_bytes += len(token.text)
            elif quoted:
                self._budget.steps(use, len(arguments[place]))
                pay(use, 1, 2 * _size(arguments[place]))  # Each character may need an escape.
                piece = [token.saying(quote(spell(arguments[place])))]
            else:
                piece = arguments[place]
                if expanded:
                    if place not in ready:
                        ready[place] = (yield piece) if self._has_macros(piece) else piece
                    piece = ready[place]
                if piece:
                    pay(use, len(piece) - pasting, _size(piece))
                    if piece[0].spaced != token.spaced:
                        piece = [piece[0]._replace(spaced=token.spaced), *piece[1:]]
            can_paste = pasting or bool(piece)
            if (
                pasting
                and macro.variadic
                and place == len(arguments) - 1
                and result[-1].text == ","
            ):
                if not piece:
                    result.pop()  # `, ## __VA_ARGS__` drops the comma where there are none.
                    can_paste = False
            elif pasting and piece:
                pay(use, 0, len(result[-1].text))
                if is_one_token(text := result[-1].text + piece[0].text):
                    result[-1], piece = result[-1].saying(text), piece[1:]
            result += piece
        pay(use, unpaid_tokens, unpaid_bytes)
        return result

    def _has_macros(self, tokens: list[Token]) -> bool:
        for token in tokens:  # noqa: SIM110 (a generator takes twice as long)
            if token.text in self.defined or token.text in _COMPUTED:
                return True
        return False


def _size(tokens: Sequence[Token]) -> int:
    return len(tokens[0].text) if len(tokens) == 1 else sum([len(token.text) for token in tokens])
