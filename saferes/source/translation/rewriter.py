"""Rewrites the tokens of preprocessed OpenCL C as C++."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence

from saferes.source.declarators import KERNEL_WORDS, SPACES
from saferes.source.outline import DeclaredFunction, Outline
from saferes.source.tokens import CLOSING, Token, closing, line_directive, outermost
from saferes.source.translation.builtins import UNSUPPORTED
from saferes.source.translation.vectors import ELEMENTS
from saferes.structs.ctype import Scalar

RENAMED = "saferes_word_"  # Goes before names that C++ reserves.

_RESERVED = frozenset(
    """alignas alignof and and_eq assert bitand bitor catch char8_t char16_t char32_t class co_await
    co_return co_yield compl concept const_cast consteval constexpr constinit decltype delete
    dynamic_cast explicit export friend mutable namespace new noexcept not not_eq nullptr operator
    or or_eq protected public reinterpret_cast requires static_assert static_cast template this
    thread_local throw try typeid typename using virtual wchar_t xor xor_eq""".split()  # noqa: SIM905
)
_SPELLINGS = {
    "restrict": "__restrict__",
    "register": "",
    "typeof": "__typeof__",
    "_Alignas": "alignas",
    "_Bool": "bool",
    "_Static_assert": "static_assert",
    **dict.fromkeys(KERNEL_WORDS, "__global__"),
}
_COMPONENTS = {f"{s}{n}": name for s in "sS" for n, name in enumerate("xyzw")}
_KEPT_ATTRIBUTES = frozenset({"aligned", "packed", "noinline"})
_HINTS = frozenset(
    {"reqd_work_group_size", "work_group_size_hint", "vec_type_hint", "opencl_unroll_hint"}
    | {"always_inline", "overloadable", "unused", "const", "pure", "nosvm", "convergent"}
    | {"max_constant_size"}
)
_FOREIGN_TYPE = re.compile(
    rf"(?:{'|'.join(ELEMENTS)})(?:8|16)|half(?:2|3|4|8|16)?|image\dd\w*_t|sampler_t|event_t"
)
_BEFORE_EXPRESSION = frozenset({"return", "else", "do", "case"})
_NEED_SIZES = ("get_global_id", "get_global_offset", "get_global_size", "get_work_dim")
_SIZES = "saferes_global_size"
_ENDS_ASSIGNMENT = CLOSING | {",", ";"}
_ENDS_SHIFT = _ENDS_ASSIGNMENT | {"<<", ">>", "<", ">", "<=", ">=", "==", "!=", "^", "|", "?", ":"}


def in_cpp(name: str) -> str:
    """What the translation calls a name of the user's."""
    return RENAMED + name if name in _RESERVED else name


class Rewriter:
    """`text()` keeps each token on its own file and line."""

    def __init__(self, tokens: Sequence[Token], outline: Outline) -> None:
        self._tokens = tokens
        self._outline = outline
        self._words = [token.text for token in tokens] + [""] * 2  # So that neighbours exist.
        self._new = self._words[:]
        self._after = [""] * len(self._words)
        self._sized = {*_NEED_SIZES, *outline.reaching(_NEED_SIZES)} - outline.kernels.keys()
        self._declared = {function.opening for function in outline.functions}
        self._own = {function.name for function in outline.functions}
        depth = 0
        for index, word in enumerate(self._words[: len(tokens)]):
            depth += (word == "(") - (word == ")")
            if self._new[index] == word:
                self._rewrite(index, word, depth > 0)
        for index, word in enumerate(self._words):
            if word in ("struct", "union", "enum"):
                self._hoist_attributes(index)
        for function in outline.functions:
            if function.is_kernel:
                self._kernel(function)

    def text(self, emptied: Sequence[DeclaredFunction] = ()) -> str:
        """`emptied` are left with nothing between their braces."""
        parts: list[str] = []
        file, line = "", 0
        left_out = {index for function in emptied for index in function.body[1:-1]}
        for index, token in enumerate(self._tokens):
            new, after = self._new[index], self._after[index]
            if index in left_out and not new.startswith("#pragma pack"):
                continue
            if token.file != file or not 0 <= token.line - line < 8:
                parts.append("\n" + line_directive(token.line, token.file))
            else:
                parts.append("\n" * (token.line - line))
            file, line = token.file, token.line
            if new.startswith("#"):
                parts.append(f"\n{new}")
                file = ""
            else:
                parts.append(f" {new}{after}")
        return "".join(parts)

    def _rewrite(self, index: int, word: str, in_parentheses: bool) -> None:
        words, new = self._words, self._new
        before = words[index - 1]
        called = words[index + 1] == "(" and word.isidentifier()
        if word in SPACES:
            new[index] = self._space(index, SPACES[word], in_parentheses)
        elif word in _SPELLINGS:
            new[index] = _SPELLINGS[word]
        elif (word, words[index + 1]) in (("signed", "char"), ("long", "long")):
            new[index] = ""  # Types of their own in C++, for which there are no overloads.
        elif word in _RESERVED:
            new[index] = in_cpp(word)
        elif word in _COMPONENTS and before in (".", "->"):
            if word not in self._outline.types.member_names:
                new[index] = _COMPONENTS[word]
        elif word in ("<<", ">>", "<<=", ">>="):
            self._shift(index)
        elif word == "(" and (before in _BEFORE_EXPRESSION or not before.isidentifier()):
            self._cast(index)
        elif word.startswith("__attribute") and called:
            self._attribute(index)
        elif word.startswith("#pragma"):
            kind = word.split()[1:2]
            kept = kind in (["unroll"], ["pack"]) or word.startswith(
                ("#pragma pack(", "#pragma unroll(")
            )
            new[index] = "#pragma unroll 1" if kind == ["nounroll"] else word if kept else ""
        elif word.startswith("'"):
            new[index] = f"(+{word})"  # It is an int in C.
        elif _FOREIGN_TYPE.fullmatch(word) and self._is_undeclared_type(index):
            raise self._tokens[index].error(f"the type {word} is not translated")
        elif called and word in UNSUPPORTED and word not in self._own:
            raise self._tokens[index].error(f"{word}() is not translated")
        elif called and word == "printf" and "v" in _conversions(words[index + 2]):
            raise self._tokens[index].error("printf() of vectors is not translated")
        if word in self._sized:
            self._pass_sizes(index)

    def _pass_sizes(self, index: int) -> None:
        words, before = self._words, self._words[index - 1]
        is_bracketed = before == "(" and words[index + 1] == ")"  # As in `(get_global_id)(0)`.
        opening = index + 1 + (is_bracketed and not words[index - 2].isidentifier())
        if words[opening] == "(":
            follows_type = before.isidentifier() and before not in {"sizeof", *_BEFORE_EXPRESSION}
            declaring = opening in self._declared or follows_type
            self._lead_with(opening, f"const saferes_sizes &{_SIZES}" if declaring else _SIZES)

    def _is_undeclared_type(self, index: int) -> bool:
        """Whether a declaration starts here. NVRTC's own words for that would blame others."""
        before, word, after = (
            self._words[index - 1 : index + 2] if index else ("", *self._words[:2])
        )
        starts = after.isidentifier() or (after == "*" and (before in SPACES or before == "const"))
        return starts and word not in self._outline.types.typedefs and before != "struct"

    def _lead_with(self, opening: int, first: str) -> None:
        if self._words[opening + 1 : opening + 3] == ["void", ")"]:
            self._new[opening + 1] = ""
        elif self._words[opening + 1] != ")":
            first += ","
        self._after[opening] += first

    def _kernel(self, kernel: DeclaredFunction) -> None:
        words, new, after = self._words, self._new, self._after
        end = closing(self._tokens, kernel.opening)
        if not kernel.arguments:
            new[kernel.opening + 1 : end] = [""] * (end - kernel.opening - 1)
        new[end] = f"{', ' if kernel.arguments else ''}const saferes_sizes {_SIZES})"
        if kernel.required_block:
            after[kernel.opening - 2] += f" __launch_bounds__({math.prod(kernel.required_block)})"
        if not kernel.body:
            return
        start = f" if (saferes_surplus({_SIZES})) return;"
        for argument in kernel.arguments:
            if argument.name_at is not None and argument.parameter().kind == "local":
                name, offset = new[argument.name_at], f"saferes_offset_{words[argument.name_at]}"
                new[argument.name_at] = offset
                start += (
                    f" auto {name} = (decltype({offset}))(saferes_local_memory + (ulong){offset});"
                )
        after[kernel.body.start] += start

    def _space(self, index: int, space: str, in_parentheses: bool) -> str:
        """Pointers need no address space in CUDA, but variables in local memory do."""
        first = index
        while first and self._words[first - 1].isidentifier():
            first -= 1
        last = index
        while self._words[last + 1].isidentifier():
            last += 1
        neighbours = self._words[first : last + 1]
        if space == "constant":
            return "" if "const" in neighbours else "const"
        if space != "local" or in_parentheses:
            return ""
        pointers = set(self._are_pointers(index))
        if pointers == {True} and self._words[first - 1] != "*":
            return ""
        if pointers == {False} and self._words[first - 1] != "*" and "typedef" not in neighbours:
            return "__shared__"
        raise self._tokens[index].error(
            "declare variables in __local memory and pointers to it in separate statements, "
            "and write __local before the type, outside any typedef"
        )

    def _are_pointers(self, index: int) -> Iterator[bool]:
        """One answer for each name in the declaration that goes on from `index`."""
        words = self._words
        pointer = initialised = False
        for at in outermost(self._tokens, index):
            word = words[at]
            if word in (",", ";") or (word == "{" and words[at - 1] == ")"):
                yield pointer
                if word != ",":
                    return
                pointer = initialised = False
            initialised |= word == "="
            pointer |= not initialised and (word == "*" or (word, words[at + 1]) == ("(", "*"))

    def _shift(self, index: int) -> None:
        end = self._operand_end(index + 1, assignment=self._words[index].endswith("="))
        count = self._words[index + 1]
        if end == index + 2 and len(count) < 3 and count.isdigit() and int(count) < 32:
            return
        self._after[index] += " saferes_count("
        self._after[end - 1] += ")"

    def _operand_end(self, start: int, assignment: bool) -> int:
        words, questions = self._words, 0
        for at in outermost(self._tokens, start):
            word, before = words[at], words[at - 1]
            if assignment:
                questions += (word == "?") - (word == ":")
                if word in _ENDS_ASSIGNMENT or questions < 0:
                    return at
            elif (
                word in _ENDS_SHIFT
                or word in ("&&", "||")
                or (
                    word == "&"
                    and (before[-1].isalnum() or before[-1] in "_')]" or before in ("++", "--"))
                )
            ):
                return at
        return len(self._tokens)

    def _cast(self, index: int) -> None:
        """A parenthesis that is not a call's may hold the type of a literal."""
        words, new = self._words, self._new
        end = closing(self._tokens, index)
        name = words[end - 1]
        if words[end + 1] == "{" and name.isidentifier():
            # `(struct Point){1, 2}` is `Point{1, 2}` in C++.
            new[index : end - 1], new[end] = [""] * (end - 1 - index), ""
        elif words[end + 1] == "(" and not (name == "*" or self._lanes(name) == 1):
            last = closing(self._tokens, end + 1)
            if self._lanes(name) and words[last + 1] in (".", "->", "["):  # Compilers differ here.
                raise self._tokens[index].error("put this vector literal in parentheses")
            values = itertools.takewhile(last.__gt__, outermost(self._tokens, end + 2))
            # `(float4)(1, 2, 3, 4)` would be a cast of a comma expression.
            if any(words[at] == "," for at in values):
                new[index], new[end] = "saferes_literal<", ">"

    def _lanes(self, name: str) -> int:
        """0 unless `name` is known as a number or a vector."""
        ctype = self._outline.types.named(name).ctype
        return ctype.lanes if isinstance(ctype, Scalar) else 0

    def _attribute(self, index: int) -> None:
        """NVRTC ignores attributes that it does not know, so each one is judged here."""
        end = closing(self._tokens, index + 1)
        dropping = kept = False
        for at in outermost(self._tokens[: end - 1], index + 3):
            name = self._words[at].strip("_")
            if name.isidentifier():
                dropping = name in _HINTS
                if not dropping and name not in _KEPT_ATTRIBUTES:
                    raise self._tokens[at].error(f"the attribute {name} is not translated")
                kept |= not dropping
            if dropping:
                stop = closing(self._tokens, at) + 1
                self._new[at:stop] = [""] * (stop - at)
        if not kept:
            self._new[index : end + 1] = [""] * (end + 1 - index)

    def _hoist_attributes(self, keyword: int) -> None:
        """NVRTC silently ignores `packed` and `aligned` after the brace that ends a type."""
        brace = self._past_attributes(keyword + 1)
        brace += self._words[brace].isidentifier()
        if self._words[brace] == "{":
            start = closing(self._tokens, brace) + 1
            for index in range(start, self._past_attributes(start)):
                self._after[keyword] += f" {self._new[index]}{self._after[index]}"
                self._new[index] = self._after[index] = ""

    def _past_attributes(self, index: int) -> int:
        while self._words[index].startswith("__attribute") and self._words[index + 1] == "(":
            index = closing(self._tokens, index + 1) + 1
        return index


def _conversions(format_string: str) -> set[str]:
    """The first letter after each `%`."""
    pieces = format_string.replace("%%", "").split("%")[1:]
    return {piece.lstrip("-+ #.0123456789")[:1] for piece in pieces}
