"""Compiled programs, kept between runs. A fault in the cache only ever costs a compile."""

from __future__ import annotations

import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 512 * 2**20
MAX_ENTRIES = 4096

_OURS = re.compile(r"[0-9a-f]{64}\.program|saferes-\w+\.partial")  # Nothing else is deleted.
_DIGEST_BYTES = 32


def key_of(parts: Iterable[str]) -> str:
    return hashlib.sha256(repr(list(parts)).encode(errors="backslashreplace")).hexdigest()


def folder() -> Path:
    if chosen := os.environ.get("SAFERES_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(base or os.path.expanduser("~/.cache"), "saferes")


def load(key: str) -> bytes | None:
    """What was stored under `key`, unless it is gone or damaged."""
    path = folder() / f"{key}.program"
    try:
        data = path.read_bytes()
    except OSError:
        return None
    digest, payload = data[:_DIGEST_BYTES], data[_DIGEST_BYTES:]
    if digest != _digest(key, payload):
        return None
    with suppress(OSError):
        os.utime(path)  # The least recently used go first.
    return payload


def store(key: str, payload: bytes) -> None:
    """Other processes see the whole entry or none of it."""
    place = folder()
    with suppress(OSError):
        place.mkdir(0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(".partial", "saferes-", place)
        try:
            with open(descriptor, "wb") as file:
                file.write(_digest(key, payload) + payload)
            os.replace(partial, place / f"{key}.program")
        finally:
            Path(partial).unlink(missing_ok=True)
        _trim(place)


def _digest(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _trim(place: Path) -> None:
    entries = []
    for name in filter(_OURS.fullmatch, os.listdir(place)):
        with suppress(OSError):  # Another process may be trimming too.
            status = os.stat(os.path.join(place, name))
            entries.append((status.st_mtime_ns, status.st_size, name))
    total = 0
    for count, (_, size, name) in enumerate(sorted(entries, reverse=True), 1):
        total += size
        if total > MAX_BYTES or count > MAX_ENTRIES:
            (place / name).unlink(missing_ok=True)
