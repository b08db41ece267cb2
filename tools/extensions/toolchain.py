"""Whether this machine can build extensions, and with which C compiler."""

import functools
import os
import shlex
import sys
import sysconfig
import tempfile
from pathlib import Path

from tools.bootstrap.system import succeeds

_INCLUDE = Path(sysconfig.get_path("include"))


def _works(command: list[str]) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "probe.c")
        source.write_text("#include <stdlib.h>\nint probe;\n")
        return succeeds(*command, "-shared", "-o", source.with_suffix(".so"), source, quiet=True)


@functools.cache
def find_compiler() -> str | None:
    """$CC if it is set; else the compiler that built Python, or any other that works."""
    chosen = os.environ.get("CC")
    names = [chosen] if chosen else [sysconfig.get_config_var("CC"), "cc", "gcc", "clang"]
    # A compiler may need CFLAGS to work, but wrong CFLAGS must fail the build, not skip it.
    for name in filter(None, names):
        for flags in ("", os.environ.get("CFLAGS", "")):
            if _works(shlex.split(f"{name} {flags}")):
                return name
    return None


def why_interpreted() -> str | None:
    """None where the extensions are to be built."""
    if os.environ.get("SAFERES_PURE") == "1":
        return "SAFERES_PURE=1 is set"
    if sys.platform == "win32":  # setuptools would use MSVC, whichever compiler was found.
        return "there is no compiled build for Windows"
    if find_compiler() is None:
        chosen = os.environ.get("CC")
        return f"CC={chosen} is no working C compiler" if chosen else "there is no C compiler"
    if not (_INCLUDE / "Python.h").exists():
        return f"there is no Python.h in {_INCLUDE} (Debian has it in python3-dev)"
    return None


def compiler_environment() -> dict[str, str]:
    """The variables that setuptools builds with. The user's flags come last, so they win."""
    flags = [sysconfig.get_config_var("CFLAGS"), "-O2 -g0", os.environ.get("CFLAGS")]
    others = [name for name in ("CPPFLAGS", "LDFLAGS", "LDSHARED") if name in os.environ]
    return {
        "CC": find_compiler() or "",
        "CFLAGS": " ".join(filter(None, flags)),
        **{name: os.environ[name] for name in others},
    }
