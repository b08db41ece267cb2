"""Numbers, characters and strings of OpenCL C, spelled so that C++ reads them alike."""

from __future__ import annotations

import re

from saferes.source.tokens import Token
from saferes.source.translation.names import LONG

_INTEGER = re.compile(r"(0x[\da-f]{1,99}|0b[01]{1,99}|0[0-7]{0,99}|[1-9]\d{0,99})([ul]{0,3})", re.I)
_READ_OTHERWISE = re.compile(r"\?\?[=/'()!<>-]|\\[eE]")
_CONVERSION = re.compile(r"%%|(%[-+ #.*\d]*)(v|hh|F|ll?(?=[diouxX])|)")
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


def printf_format(token: Token) -> str:
    def spell(conversion: re.Match[str]) -> str:
        if conversion[2] == "v":
            raise token.error("printf() of vectors is not translated")
        if conversion[2] in ("hh", "F"):  # CUDA's lacks them, and then misreads the other values.
            raise token.error(f"printf() with %{conversion[2]} is not translated")
        return conversion[1] + _LONG_LETTERS if conversion[2] else conversion[0]

    return _CONVERSION.sub(spell, token.text)
