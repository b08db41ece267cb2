"""Which modules are compiled, and everything that each one's extension depends on."""

import hashlib
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from tools.extensions.cimports import files_read_for
from tools.extensions.errors import BuildError
from tools.extensions.toolchain import compiler_environment

PACKAGE = Path("saferes")
LINUX_ONLY = PACKAGE / "native" / "observers"
COMPILE_SCRIPT = Path(__file__).with_name("compile_one.py")


@dataclass(frozen=True)
class Module:
    source: Path

    @property
    def name(self) -> str:
        return ".".join(self.source.with_suffix("").parts)

    @property
    def extension(self) -> Path:
        return self.source.with_suffix(sysconfig.get_config_var("EXT_SUFFIX"))

    def fingerprint(self) -> str:
        """A hash of contents: git, tar and backups all give changed files old mtimes."""
        # An interpreted run needs no Cython.
        from Cython import __version__ as cython_version

        files = [*files_read_for(self.source, PACKAGE), COMPILE_SCRIPT]
        tools = [sys.version, sys.base_prefix, cython_version, compiler_environment()]
        contents = sorted((file.name, file.read_bytes()) for file in files)
        return hashlib.sha256(repr([self.extension, tools, contents]).encode()).hexdigest()[:16]


def _source_of(declarations: Path) -> Path:
    for suffix in (".pyx", ".py"):
        if (source := declarations.with_suffix(suffix)).exists():
            return source
    raise BuildError(f"{declarations} has no .py or .pyx beside it; remove or rename it too.")


def find_modules() -> list[Module]:
    """One for each .pxd. An __init__.pxd only lets others cimport from its package."""
    declarations = sorted(PACKAGE.rglob("*.pxd"))
    if sys.platform != "linux":
        declarations = [file for file in declarations if file.parent != LINUX_ONLY]
    return [Module(_source_of(file)) for file in declarations if file.stem != "__init__"]
