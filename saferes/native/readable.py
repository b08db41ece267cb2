"""Asks the system whether memory can be read, where there is no /proc to say."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterable


def first_unreadable(addresses: Iterable[int]) -> int | None:
    """The system refuses to copy such a byte into a pipe, where reading it would crash."""
    out, into = os.pipe()
    try:
        for address in addresses:
            try:
                os.write(into, (ctypes.c_char * 1).from_address(address))
            except OSError:
                return address
            os.read(out, 1)
        return None
    finally:
        os.close(out)
        os.close(into)
