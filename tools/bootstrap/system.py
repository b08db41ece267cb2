"""Commands, and the machine's own packages."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


class SetupError(Exception):
    """The message says what the user can do."""


def say(message: str) -> None:
    print(f"==> {message}", flush=True)


def succeeds(*command: object, quiet: bool = False, cwd: Path | None = None) -> bool:
    output = subprocess.DEVNULL if quiet else None
    try:
        result = subprocess.run(list(map(str, command)), stdout=output, stderr=output, cwd=cwd)
    except OSError:
        return False
    return result.returncode == 0


def _as_root() -> list[str] | None:
    if os.geteuid() == 0:
        return []
    if succeeds("sudo", "-n", "true", quiet=True):
        return ["sudo", "-n"]
    if sys.stdin.isatty() and shutil.which("sudo"):
        say("Asking sudo for permission. Without it, setup stays inside .venv.")
        if succeeds("sudo", "-v"):
            return ["sudo"]
    return None


def _is_installed(package: str) -> bool:
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}", package]
    return subprocess.run(query, capture_output=True, text=True).stdout == "installed"


def apt_install(*packages: str) -> bool:
    if not shutil.which("apt-get"):
        say("This machine has no apt-get.")
        return False
    missing = [package for package in packages if not _is_installed(package)]
    if not missing:
        return True
    root = _as_root()
    if root is None:
        say(f"Installing {', '.join(missing)} needs root.")
        return False
    say(f"Installing {', '.join(missing)} with apt-get.")
    apt = [*root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    apt += ["-oDPkg::Lock::Timeout=120", "-oAcquire::Retries=3"]
    succeeds(*apt, "update")  # One dead source fails this, though the others may do.
    return succeeds(*apt, "install", "--yes", "--no-install-recommends", *missing)


def apt_unpack(package: str, folder: Path) -> bool:
    """Put the files of a Debian package in `folder`. It needs no root."""
    (folder / "lists" / "partial").mkdir(parents=True)
    apt = ["apt-get", "-qq", f"-oDir::State::Lists={folder / 'lists'}", f"-oDir::Cache={folder}"]
    succeeds(*apt, "update", quiet=True)
    succeeds(*apt, "download", package, cwd=folder)
    return any(succeeds("dpkg", "--extract", file, folder) for file in folder.glob("*.deb"))


def can_compile_c() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "probe.c")
        source.write_text("#include <pthread.h>\nint probe;\n")
        return any(
            succeeds(name, "-shared", "-o", source.with_suffix(".so"), source, quiet=True)
            for name in ("cc", "gcc", "clang")
        )
