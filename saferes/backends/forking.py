"""Refusing a process that was forked after a driver had started, where it would hang or fail."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
from pathlib import Path

from saferes.errors import UnsupportedError
from saferes.lifetime.record import FORK_ADVICE

_has_used_a_driver = False
_parent_used_a_driver = False
_parents_mappings = b""  # They show whether other code in the parent has started OpenCL.


def before_using_a_driver() -> None:
    global _has_used_a_driver
    if not _has_used_a_driver:
        if is_forked_after_use():
            raise UnsupportedError(
                f"this process was forked after its parent used a GPU. {FORK_ADVICE}"
            )
        _has_used_a_driver = True


def is_forked_after_use() -> bool:
    return _parent_used_a_driver or _shows_an_opencl_driver(_parents_mappings)


@functools.cache
def _shows_an_opencl_driver(mappings: bytes) -> bool:
    """OpenCL's loader opens the drivers at its first call. They share an entry point's name."""
    rows = [line.split(maxsplit=5) for line in mappings.splitlines()]
    paths = {os.fsdecode(row[5]) for row in rows if len(row) == 6 and b"x" in row[1]}
    if not paths:
        return False
    # Oclgrind survives a fork, and so does PoCL until its devices are listed.
    if any("libpocl-devices" in path for path in paths):
        return True
    paths = {path for path in paths if "libpocl" not in path and "oclgrind" not in path}
    loaders = {path for path in paths if "libOpenCL" in path or "pyopencl/_cl." in path}
    return bool({*map(_entry_point, paths)} - {None, *map(_entry_point, [None, *loaders])})


def _entry_point(library: str | None) -> int | None:
    try:
        function = ctypes.CDLL(library, os.RTLD_NOLOAD | os.RTLD_LAZY).clGetExtensionFunctionAddress
    except (OSError, AttributeError):
        return None
    return ctypes.cast(function, ctypes.c_void_p).value


def _note_what_the_parent_used() -> None:
    global _has_used_a_driver, _parent_used_a_driver, _parents_mappings
    _parent_used_a_driver |= _has_used_a_driver
    _has_used_a_driver = False
    if "pyopencl" in sys.modules:
        with contextlib.suppress(OSError):  # Only Linux has the file.
            _parents_mappings = Path("/proc/self/maps").read_bytes()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_what_the_parent_used)
