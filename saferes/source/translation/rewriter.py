"""Rewrites a preprocessed OpenCL C program as C++: its statements, functions and kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence, Set

from saferes.source.outline import DeclaredFunction, DeclaredParameter, Outline
from saferes.source.tokens import Token, closing
from saferes.source.translation.attributes import Attributes
from saferes.source.translation.definitions import DefinitionRewriter
from saferes.source.translation.draft import CppText
from saferes.source.translation.expressions import SIZES
from saferes.source.translation.names import Names, NameScope, in_cpp
from saferes.structs.ctype import Opaque

_COMPONENTS = {f"{s}{n}": name for s in "sS" for n, name in enumerate("xyzw")}
_NEED_SIZES = ("get_global_id", "get_global_offset", "get_global_size", "get_work_dim")


class Rewriter(DefinitionRewriter):
    """`types` and `members` are those of the structs that are declared ahead of the source."""

    def __init__(
        self, tokens: Sequence[Token], outline: Outline, types: Set[str], members: Set[str]
    ) -> None:
        draft = CppText(tokens)
        sized = {*_NEED_SIZES, *outline.reaching(_NEED_SIZES)} - outline.kernels.keys()
        super().__init__(draft, Names(types), sized)
        draft.new = [_pragma(w) if w.startswith("#pragma") else in_cpp(w) for w in draft.new]
        while draft.peek():
            draft.begin_item()
            self._item_declares = True
            if not draft.take(";") and (parameters := self._declaration({})):
                self._block(parameters)
        components = _COMPONENTS.keys() - self._member_names - members
        for index in self._selected:
            if draft.new[index] in components:
                draft.new[index] = _COMPONENTS[draft.new[index]]
        _require_distinct_overloads(tokens, outline)
        for function in outline.functions:
            if function.is_kernel:
                self._kernel(function)

    def text(self, emptied: Sequence[DeclaredFunction] = ()) -> str:
        """`emptied` are left with nothing between their braces."""
        return self._draft.text({index for function in emptied for index in function.body[1:-1]})

    def _block(self, scope: NameScope) -> None:
        draft = self._draft
        draft.expect("{")
        with self._names.inside(scope):
            while not draft.take("}"):
                draft.begin_item()
                self._item_declares = self._at_declaration()
                self._statement()

    def _at_declaration(self) -> bool:
        word, after = self._draft.peek(), self._draft.peek(1)
        if word in ("return", "goto", "case", "do", "else", "sizeof") or word.strip("_") == "asm":
            return False
        has_unknown_type = word.isidentifier() and after.isidentifier()
        return self._starts_type(0) or has_unknown_type or word == "_Static_assert"

    def _statement(self) -> None:
        """What ends in another statement is a turn of the loop: `else if` may go on for long."""
        draft = self._draft
        while True:
            attributes = self._attributes()
            if draft.take("if"):
                self._condition()
                self._statement()
                if not draft.take("else"):
                    return
            elif draft.take("while") or draft.take("switch"):
                self._condition()
            elif draft.take("case"):
                draft.wrap(self._expression().start, "saferes_case{(long long)(", ")}")
                draft.expect(":")
            elif draft.peek(1) == ":" and draft.peek().isidentifier():
                draft.advance()
                draft.advance()
            else:
                self._last_statement(attributes)
                return

    def _last_statement(self, attributes: Attributes) -> None:
        draft = self._draft
        if draft.peek() == "{":
            self._block(NameScope())
        elif draft.take("for"):
            draft.expect("(")
            with self._names.inside(NameScope()):
                self._last_statement({})
                self._expression_until(";")
                self._expression_until(")")
                self._statement()
        elif draft.take("do"):
            self._statement()
            draft.expect("while")
            self._expression_until(";")
        elif draft.peek().strip("_") == "asm":
            self._assembly()
        elif self._at_declaration():
            self._declaration(attributes)
        elif draft.peek() != "}":  # A label may end a block.
            if draft.take("goto"):
                draft.advance()
            draft.take("return")
            self._expression_until(";")

    def _condition(self) -> None:
        self._draft.expect("(")
        self._expression_until(")")

    def _expression_until(self, end: str) -> None:
        if self._draft.peek() != end:
            self._expression()
        self._draft.expect(end)

    def _assembly(self) -> None:
        """NVIDIA's OpenCL takes PTX as CUDA does. Each operand is in parentheses."""
        draft = self._draft
        while not draft.take("("):
            draft.advance()
        while not draft.take(")"):
            if draft.peek() == "(":
                self._condition()
            else:
                draft.advance()
        draft.expect(";")

    def _kernel(self, kernel: DeclaredFunction) -> None:
        draft = self._draft
        end = closing(draft.tokens, kernel.opening)
        draft.before[end] += f"{', ' if kernel.arguments else ''}const saferes_sizes {SIZES}"
        if kernel.required_block:
            bounds = f"__launch_bounds__({math.prod(kernel.required_block)}) "
            draft.before[kernel.opening - 1] += bounds
        if not kernel.body:
            return
        start = f" if (saferes_surplus({SIZES})) return;"
        for argument in kernel.arguments:
            if argument.name_at is not None and argument.parameter().kind == "local":
                name, offset = draft.new[argument.name_at], f"saferes_offset_{argument.name}"
                draft.new[argument.name_at] = offset
                start += (
                    f" auto {name} = (decltype({offset}))(saferes_local_memory + (ulong){offset});"
                )
        draft.after[kernel.body.start] += start


def _pragma(text: str) -> str:
    kind = text.replace("(", " ").split()[1:2]
    if kind == ["nounroll"]:
        return "#pragma unroll 1"
    return text if kind in (["unroll"], ["pack"]) else ""


def _require_distinct_overloads(tokens: Sequence[Token], outline: Outline) -> None:
    """C++ would choose between them by `const` and `void`, since it has no address spaces."""
    earlier: dict[tuple[str, int], list[DeclaredFunction]] = {}
    for function in (each for each in outline.functions if each.body):
        rivals = earlier.setdefault((function.name, len(function.arguments)), [])
        for rival in rivals:
            pairs = list(zip(rival.arguments, function.arguments, strict=True))
            alike = all(_take_the_same(*pair) for pair in pairs)
            if alike and any(_space(one) != _space(other) for one, other in pairs):
                raise tokens[function.start].error(
                    f"overloads of {function.name}() that differ in address spaces "
                    "are not translated"
                )
        rivals.append(function)


def _space(parameter: DeclaredParameter) -> str:
    return (parameter.type.inner.space or "private") if parameter.type.inner else ""


def _take_the_same(first: DeclaredParameter, second: DeclaredParameter) -> bool:
    """Whether one argument could suit both, address spaces apart."""
    one, other = first.type.inner, second.type.inner
    if not (one and other):
        return one is other
    return one.ctype == other.ctype or Opaque("void") in (one.ctype, other.ctype)
