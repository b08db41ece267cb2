"""C macro definition and expansion."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from saferes.errors import CompileError
from saferes.source.budget import Budget
from saferes.source.tokens import Token, closing, is_one_token, new_token, quote, spell

_COMPUTED = frozenset({"__LINE__", "__FILE__", "__COUNTER__"})
_JOINING = 5  # The steps of the budget that a `#` or a `##` takes.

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
    def variants(self) -> list[Macro]:
        """If it uses `__VA_OPT__`: what it is without variable arguments, and with them."""
        words = [token.text for token in self.body]
        if not self.variadic or "__VA_OPT__" not in words[:-1] or "#" in words or "##" in words:
            return []  # Beside `#` or `##` it has rules of its own, and is left for a compiler.
        without: list[Token] = []
        full: list[Token] = []
        index = 0
        while index < len(words):
            if words[index] == "__VA_OPT__" and index + 1 < len(words):
                start, index = index + 2, closing(self.body, index + 1)
                full += self.body[start:index]
            else:
                without.append(self.body[index])
                full.append(self.body[index])
            index += 1
        return [replace(self, body=body) for body in (without, full)]

    @cached_property
    def is_plain(self) -> bool:
        """Whether the body is used as it stands."""
        return self.parameters is None and len(self.items) == len(self.body)

    @cached_property
    def uses(self) -> Counter[tuple[int, bool]]:
        """How often each argument is used, expanded and not."""
        return Counter((i.argument, i.expanded) for i in self.items if i.argument is not None)

    @cached_property
    def own_cost(self) -> tuple[int, int]:
        """The tokens and bytes of an expansion, without arguments. An empty one counts too."""
        own = [item.token for item in self.items if item.argument is None]
        return len(own) + 1, _size(own)

    @cached_property
    def steps(self) -> int:
        return sum(1 + _JOINING * (item.quoted + item.pasted) for item in self.items)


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

    def expand(
        self, tokens: Sequence[Token], unfinished: list[Token] | None = None, in_if: bool = False
    ) -> list[Token]:
        """What a macro gives takes the file and line of its use.

        A last call whose arguments do not end is added to `unfinished`.
        `in_if`, a macro may give `defined`, whose operand then stays as it is.
        """
        waiting: list[_Expansion] = []  # In place of recursion, since calls nest to any depth.
        running = self._scan(tokens, [] if unfinished is None else unfinished, in_if)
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
                running, result = self._scan(argument, [], False), None

    def _scan(self, tokens: Sequence[Token], unfinished: list[Token], in_if: bool) -> _Expansion:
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
                if in_if and name == "defined" and rest:
                    operand = -2 if rest[-1].text == "(" and len(rest) > 1 else -1
                    rest[operand] = _painted(rest[operand])
                continue
            if name in is_open:
                done.append(_painted(token))
                continue
            macro = defined[name]
            if macro.is_plain:
                result = macro.body
                self._budget.expansion(token, *macro.own_cost)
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
                for each in result[:0:-1]:
                    is_there = each[2] == line and each[1] is file
                    rest.append(each if is_there else new_token((each[0], file, line, *each[3:])))
                rest.append(new_token((result[0].text, file, line, spaced, result[0].painted)))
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
            found[-1].append(_painted(token) if text in is_open else token)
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
        ready: dict[int, list[Token]] = {}
        if macro.variants:
            variable = ready[len(arguments) - 1] = yield arguments[-1]
            macro = macro.variants[bool(variable)]
        self._budget.steps(use, macro.steps)
        tokens, size = macro.own_cost
        for (index, expanded), uses in macro.uses.items():
            piece = arguments[index]
            if expanded:
                if index not in ready:
                    ready[index] = (yield piece) if self._has_macros(piece) else piece
                piece = ready[index]
            # Reading an argument was paid for in steps, so only what it grows by counts here.
            tokens += max(uses * len(piece) - len(arguments[index]), 0)
            size += uses * _size(piece)
        self._budget.expansion(use, tokens, size)
        result: list[Token] = []
        can_paste = False
        for token, place, quoted, pasted, expanded in macro.items:
            if place is None:
                piece = [token]
            elif quoted:
                piece = [token.saying(quote(spell(arguments[place])))]
            else:
                piece = ready[place] if expanded else arguments[place]
                if piece and piece[0].spaced != token.spaced:
                    text, file, line, _, painted = piece[0]
                    piece = [new_token((text, file, line, token.spaced, painted)), *piece[1:]]
            pasting = pasted and can_paste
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
                text = result[-1].text + piece[0].text
                joins = is_one_token(text)
                self._budget.expansion(use, -joins, len(text))  # Two tokens may become one.
                if joins:
                    result[-1], piece = result[-1].saying(text), piece[1:]
            result += piece
        return result

    def _has_macros(self, tokens: list[Token]) -> bool:
        for token in tokens:  # noqa: SIM110 (a generator takes twice as long)
            if token.text in self.defined or token.text in _COMPUTED:
                return True
        return False


def _painted(token: Token) -> Token:
    return new_token((token.text, token.file, token.line, token.spaced, True))


def _size(tokens: Sequence[Token]) -> int:
    return sum([len(token.text) for token in tokens])
