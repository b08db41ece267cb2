"""The functions of an OpenCL C program: their parameters, and what each one calls."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from saferes.errors import CompileError
from saferes.source.declarators import KERNEL_WORDS, SPACES, Oracle, Specifiers, Type, TypeReader
from saferes.source.declared import names_in
from saferes.source.signature import Parameter
from saferes.source.tokens import Token, closing, outermost, spell
from saferes.source.type_names import type_names
from saferes.structs.ctype import Array, Pointer

# Names whose meaning depends on the size of the work-group.
NEEDS_BLOCK = re.compile(
    r"(?:__)?local|barrier|(?:async_)?work_group_(?:barrier|(?:strided_)?copy|all|any|broadcast"
    r"|(?:reduce|scan)_\w+)|sub_group_(?:barrier|all|any|broadcast|(?:reduce|scan|shuffle)\w*)"
    r"|get_(?:local_(?:id|size|linear_id)|group_id|num_groups|enqueued_local_size|\w*sub_group\w*)"
)
_IMAGE_CALL = re.compile(r"(?:(?:read|write)_image(f|h|i|ui)|get_image_\w+)\(")


@dataclass(frozen=True)
class DeclaredParameter:
    """A parameter of a function, as declared."""

    name_at: int | None
    name: str
    spelling: str
    type: Type
    specifiers: Specifiers

    def parameter(self) -> Parameter:
        held = self.type.inner
        if held is None:
            return Parameter(self.name, self.spelling, "value", self.type.ctype)
        while isinstance(held.ctype, Array) and held.inner:  # Rows are checked as their elements.
            held = held.inner
        kind: Literal["local", "pointer"] = "local" if held.space == "local" else "pointer"
        read_only = held.const or held.space == "constant"
        return Parameter(self.name, self.spelling, kind, held.ctype, read_only)


@dataclass(frozen=True)
class DeclaredFunction:
    """The numbers are indexes of tokens."""

    name: str
    is_kernel: bool
    start: int
    opening: int  # The parenthesis before the parameters.
    body: range  # From brace to brace. Empty for a prototype.
    arguments: tuple[DeclaredParameter, ...]
    required_block: tuple[int, int, int] | None


class Outline:
    """Passes over what it cannot read, since the compiler is the judge of that."""

    def __init__(self, tokens: Sequence[Token], oracle: Oracle = lambda _: None) -> None:
        self.types = TypeReader(tokens, oracle)
        self.functions: list[DeclaredFunction] = []
        self.problems: list[CompileError] = []  # Why a declaration with a body was passed over.
        self._unread: list[Sequence[Token]] = []  # The others that were passed over.
        self._tokens = tokens
        self._users: dict[str, set[str]] = {}
        while (start := self.types.at) < len(tokens):
            try:
                if not (self.types.pragma() or self.types.take(";")):
                    self._declaration()
            except CompileError as error:
                self._skip(start, error.with_traceback(None))
        self.kernels = {f.name: f for f in self.functions if f.is_kernel and f.body}
        self._grouped = self.reaching(filter(NEEDS_BLOCK.fullmatch, self._users))

    def type_names(self) -> list[str]:
        """Those that could not be read too, so that they are refused and not overlooked."""
        unread = (name for tokens in self._unread for name in type_names(spell(tokens)))
        return list(dict.fromkeys([*names_in(self.types.declared), *unread]))

    def needs_block(self, kernel: str) -> bool:
        return kernel in self._grouped

    def takes_floats(self, kernel: str, image: str) -> bool | None:
        """Whether that image is read or written as floats. None if it is both, or is passed on."""
        answers, tokens = set(), self._tokens
        for index in self.kernels[kernel].body:
            if tokens[index].text == image:
                call = _IMAGE_CALL.fullmatch(tokens[index - 2].text + tokens[index - 1].text)
                if call is None:
                    return None
                answers |= {call[1] in "fh"} if call[1] else set()
        return answers.pop() if len(answers) == 1 else None

    def reaching(self, names: Iterable[str]) -> set[str]:
        """The functions and typedefs that use any of `names`, directly or through others."""
        reached: set[str] = set()
        waiting = list(names)
        while waiting:
            new = self._users.get(waiting.pop(), set()) - reached
            reached |= new
            waiting += new
        return reached

    def _mention(self, name: str, start: int, end: int) -> None:
        """Only calls and types count: a variable may share its name with some other function."""
        for token, after in pairwise(self._tokens[start:end]):
            word = token.text
            if word != name and (
                after.text == "(" or word in SPACES or word in self.types.typedefs
            ):
                self._users.setdefault(word, set()).add(name)

    def _declaration(self) -> None:
        reader, start = self.types, self.types.at
        common = reader.specifiers()
        while True:
            index, declared = reader.declarator(common.type)
            name = "" if index is None else self._tokens[index].text
            if name and reader.peek() == "(":
                if self._function(name, start, common).body:
                    return
            elif name and "typedef" in common.words:
                attributes = common.attributes | reader.attributes()
                reader.define(name, reader.attributed(declared, attributes))
                if declared.space == "local" or isinstance(declared.ctype, Pointer | Array):
                    self._mention(name, start, reader.at)
            reader.attributes()
            if reader.take("="):
                reader.until(",", ";")
            if not reader.take(","):
                reader.expect(";")
                return

    def _function(self, name: str, start: int, common: Specifiers) -> DeclaredFunction:
        reader, opening = self.types, self.types.at
        end = closing(self._tokens, opening)
        reader.at += 2 if reader.peek(1) == "void" and reader.peek(2) == ")" else 1
        arguments = []
        while reader.at < end:
            arguments.append(self._argument())
            if reader.at < end:
                reader.expect(",")
        reader.expect(")")
        sizes = (common.attributes | reader.attributes()).get("reqd_work_group_size")
        body = range(0)
        if reader.peek() == "{":
            body = range(reader.at, closing(self._tokens, reader.at) + 1)
            reader.at = body.stop
            self._mention(name, start, body.stop)
        is_kernel = bool(common.words & KERNEL_WORDS)
        block = self._sizes(sizes) if sizes else None
        self.functions.append(
            DeclaredFunction(name, is_kernel, start, opening, body, tuple(arguments), block)
        )
        return self.functions[-1]

    def _argument(self) -> DeclaredParameter:
        reader, start = self.types, self.types.at
        specifiers = reader.specifiers()
        index, declared = reader.declarator(specifiers.type)
        words = [self._tokens[i] for i in range(start, reader.at) if i != index]
        reader.attributes()
        name = "" if index is None else self._tokens[index].text
        return DeclaredParameter(index, name, spell(words), declared, specifiers)

    def _sizes(self, tokens: list[Token]) -> tuple[int, int, int]:
        commas = [index for index in outermost(tokens, 0) if tokens[index].text == ","]
        if len(commas) != 2:
            raise tokens[0].error("reqd_work_group_size takes three sizes")
        first, second = commas
        value = self.types.constant
        return value(tokens[:first]), value(tokens[first + 1 : second]), value(tokens[second + 1 :])

    def _skip(self, start: int, error: CompileError) -> None:
        """Go on after the declaration at `start`. A function's calls are still noted."""
        tokens, name = self._tokens, ""
        for index in outermost(tokens, start):
            word, before = tokens[index].text, tokens[index - 1].text
            if word == "(" and not name and not before.startswith("__attribute"):
                name = before
            if word == ";":
                self.types.at = index + 1
                self._unread.append(tokens[start : index + 1])
                return
            if word == "{" and before == ")" and name:
                self.types.at = closing(tokens, index) + 1
                self._mention(name, start, self.types.at)
                self.problems.append(error)
                return
        self.types.at = len(tokens)
