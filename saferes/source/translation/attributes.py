"""Attributes. NVRTC ignores those that it does not know, so each one is judged here."""

from __future__ import annotations

from saferes.source.tokens import closing
from saferes.source.translation.expressions import ExpressionRewriter

ATTRIBUTE_WORDS = frozenset({"__attribute", "__attribute__", "_Alignas"})
_KEPT = frozenset({"aligned", "packed", "noinline"})
_HINTS = frozenset(
    {"reqd_work_group_size", "work_group_size_hint", "vec_type_hint", "opencl_unroll_hint"}
    | {"always_inline", "overloadable", "unused", "const", "pure", "nosvm", "convergent"}
    | {"max_constant_size"}
)
_WIDEST = "16"  # What `aligned` means without a number.

Attributes = dict[range, str]  # The names of those that are kept, by the tokens of each.


class AttributeRewriter(ExpressionRewriter):
    def _attributes(self) -> Attributes:
        draft = self._draft
        found: Attributes = {}
        while draft.peek() in ATTRIBUTE_WORDS:
            is_standard = draft.peek() == "_Alignas"
            start, known = draft.advance(), len(found)
            draft.expect("(")
            if is_standard:
                draft.new[start] = "alignas"
                self._arguments()
                continue
            draft.expect("(")
            while not draft.take(")"):
                if not draft.take(","):
                    found |= self._attribute()
            draft.expect(")")
            if len(found) == known:
                draft.cut(start)
        return found

    def _attribute(self) -> Attributes:
        draft = self._draft
        name = draft.peek().strip("_")
        if name not in _HINTS and name not in _KEPT:
            raise draft.error(f"the attribute {name} is not translated")
        start = draft.advance()
        if name in _HINTS:
            end = closing(draft.tokens, draft.at) if draft.peek() == "(" else start
            while draft.last < end:
                draft.advance()
            draft.cut(start)
            return {}
        if draft.take("("):
            self._arguments()
        return {range(start, draft.last + 1): name}

    def _take_alignments(self, attributes: Attributes) -> list[str]:
        """Take out each `aligned`, and give its number."""
        numbers = []
        for tokens in (tokens for tokens, name in attributes.items() if name == "aligned"):
            self._draft.cut(tokens.start, tokens.start + 1)
            numbers.append(self._draft.cut(tokens.start, tokens.stop).strip() or _WIDEST)
        return numbers
