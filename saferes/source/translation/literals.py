"""Numbers, characters and strings of OpenCL C, spelled so that C++ reads them alike."""

from __future__ import annotations

import re
from collections.abc import Sequence

from saferes.source.tokens import Token
from saferes.source.translation.names import LONG

_INTEGER = re.compile(r"(0x[\da-f]{1,99}|0b[01]{1,99}|0[0-7]{0,99}|[1-9]\d{0,99})([ul]{0,3})", re.I)
_READ_OTHERWISE = re.compile(r"\?\?[=/'()!<>-]|\\[eE]")
_OF_A_LONG = re.compile(r"%%|(%[-+ #.*\d]*)ll?(?=[diouxX])")
_UNPRINTABLE = re.compile(r"%%|%[-+ #.*\d]*?(v(?=\d+[a-zA-Z])|hh(?=[diouxX])|\.\*(?=[a-zA-Z]))")
_LONG_LETTERS = "l" * len(LONG.split())


def is_literal(word: str) -> bool:
    return bool(re.match(r"""\.?\d|['"].""", word))


def literal(token: Token) -> str:
    word = token.text
    if word[0] not in "'\"":
        return _number(word)
    if found := _READ_OTHERWISE.search(word.replace("\\\\", "  ")):
        raise token.error(f"the sequence {found[0]} in a literal is not translated")
    return f"(+{word})" if word[0] == "'" else word  # A character is an int in C.


def _number(word: str) -> str:
    """An integer gets the suffix of its type in OpenCL, which the host's C++ may not choose."""
    match = _INTEGER.fullmatch(word)
    if not match:
        return word
    digits, suffix = match[1], match[2].lower()
    value = int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
    may_be_unsigned = "u" in suffix or digits[0] == "0"
    wide = "l" in suffix or value >= 2 ** (32 if may_be_unsigned else 31)
    unsigned = "u" in suffix or value >= 2 ** (63 if wide else 31)
    return digits + "u" * unsigned + _LONG_LETTERS * wide


def require_printable(pieces: Sequence[Token]) -> None:
    """CUDA's printf() lacks some conversions, and misreads the values that follow one."""
    text = "".join(piece.text[1:-1] for piece in pieces)
    for lacking in filter(None, _UNPRINTABLE.findall(text)):
        named = "of vectors" if lacking == "v" else f"with %{lacking}"
        raise pieces[0].error(f"printf() {named} is not translated")


def printf_format(token: Token) -> str:
    return _OF_A_LONG.sub(lambda found: found[1] + _LONG_LETTERS if found[1] else "%%", token.text)
