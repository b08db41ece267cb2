"""Where reports go, without disturbing the program's own files and descriptors."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path

from saferes.leaks.observers.wrapping import preceded_by

_STDERR = 2
_OUT_OF_THE_WAY = 200


def replace_file(path: Path, text: str) -> None:
    """A file is replaced whole, so that neither a reader nor a kill finds half a report."""
    data = text.encode("utf-8", "backslashreplace")
    if path.is_symlink() or (path.exists() and not path.is_file()):  # Such as /dev/stdout.
        path.write_bytes(data)
        return
    draft = path.with_name(f".saferes-{os.getpid()}")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    except OSError:  # The folder may be read-only, or the file a mount.
        with contextlib.suppress(OSError):
            draft.unlink()
        path.write_bytes(data)


def _identity(descriptor: int) -> tuple[int, int] | None:
    try:
        about = os.fstat(descriptor)
    except OSError:
        return None
    return about.st_dev, about.st_ino


class FirstStderr:
    """The standard error that the program started with, and never a file that took its number.

    A copy is made only when the program is about to close or redirect its own.
    """

    def __init__(self) -> None:
        self._identity = _identity(_STDERR)
        self._encoding = getattr(sys.stderr, "encoding", None) or "utf-8"
        self._process = os.getpid()
        self._descriptors = [_STDERR]
        os.close = preceded_by(os.close, self._before_close)
        os.dup2 = preceded_by(os.dup2, lambda fd, fd2, inheritable=True: self._before_close(fd2))

    def _before_close(self, fd: int = -1) -> None:
        if fd == _STDERR and os.getpid() == self._process and self._intact() == [_STDERR]:
            with contextlib.suppress(OSError):
                self._descriptors = [_STDERR, _copy(_STDERR)]

    def _intact(self) -> list[int]:
        return [
            fd for fd in self._descriptors if self._identity and _identity(fd) == self._identity
        ]

    def forget_in_child(self) -> None:
        """A daemon must not keep its parent's pipe open."""
        for descriptor in set(self._intact()) - {_STDERR}:
            os.close(descriptor)

    def write(self, text: str) -> None:
        for descriptor in self._intact()[:1]:
            with contextlib.suppress(OSError), open(descriptor, "wb", closefd=False) as stream:
                stream.write(text.encode(self._encoding, "backslashreplace"))


def _copy(descriptor: int) -> int:
    if sys.platform == "win32":
        return os.dup(descriptor)
    import fcntl

    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _OUT_OF_THE_WAY)
