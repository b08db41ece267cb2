"""A CPU OpenCL runtime, for a machine where no device can compile a kernel."""

import shutil
import subprocess
from pathlib import Path

from tools.bootstrap.environment import PYTHON, ROOT, VENV, pip
from tools.bootstrap.system import SetupError, apt_install, say, succeeds

_CONDA_PREFIX = VENV / "pocl"
# PoCL links a kernel at its first launch, so a device that compiles may still run nothing.
_LAUNCH = """
from saferes import gpu

with gpu.session() as s:
    x = s.zeros(1, "int32")
    s.kernel("__kernel void probe(__global int *x) { x[0] = 7; }")(x, threads=1)
    assert x.download()[0] == 7, "a kernel did not run"
"""
_RATTLER = """
import asyncio, os, sys, rattler

async def install(prefix, *packages):
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=machine)
    await rattler.install(records, prefix, show_progress=False)

asyncio.run(install(*sys.argv[1:]))
os._exit(0)  # Its threads can crash an interpreter that shuts down.
"""


def _why_no_device() -> str | None:
    for check in (["-m", "saferes", "devices"], ["-c", _LAUNCH]):
        result = subprocess.run([PYTHON, *check], capture_output=True, cwd=ROOT)
        if result.returncode:
            return (result.stdout + result.stderr).decode(errors="replace").strip()
    return None


def _from_debian() -> bool:
    return apt_install("pocl-opencl-icd") and _why_no_device() is None


def create_conda_prefix(prefix: Path, *packages: str) -> bool:
    shutil.rmtree(prefix, ignore_errors=True)
    options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    for client in ("micromamba", "mamba", "conda"):
        if succeeds(client, "create", *options, "--prefix", prefix, *packages):
            return True
    return pip("install", "py-rattler") and succeeds(PYTHON, "-c", _RATTLER, prefix, *packages)


def create_pocl_prefix(prefix: Path, package: str = "pocl-cpu") -> bool:
    return create_conda_prefix(prefix, package, *([] if shutil.which("ld") else ["binutils"]))


def _from_conda_forge() -> bool:
    # The loader in pyopencl's wheel also reads the .icd files that lie beside it.
    loader = next(VENV.glob("lib/*/site-packages/pyopencl/.libs"), None)
    if loader is None or not create_pocl_prefix(_CONDA_PREFIX):
        return False
    entry = loader / "conda-forge-pocl.icd"
    entry.write_text(f"{_CONDA_PREFIX / 'lib' / 'libpocl.so'}\n")
    if _why_no_device() is None:
        return True
    entry.unlink()
    shutil.rmtree(_CONDA_PREFIX)
    return False


def _from_pypi() -> bool:
    """The last resort: it lists a device everywhere, but cannot compile for recent processors."""
    if not pip("install", "pocl-binary-distribution"):
        return False
    if _why_no_device() is None:
        return True
    pip("uninstall", "--yes", "pocl-binary-distribution")
    return False


ROUTES = {"Debian": _from_debian, "conda-forge": _from_conda_forge, "PyPI": _from_pypi}


def ensure_device() -> None:
    reason = _why_no_device()
    if reason is None:
        return
    say(f"No device can compile and run a kernel:\n{reason}")
    for source, install in ROUTES.items():
        say(f"Trying PoCL, an OpenCL runtime for the CPU, from {source}.")
        if install():
            say(f"PoCL from {source} works.")
            return
    raise SetupError(
        f"no PoCL from {', '.join(ROUTES)} works here. Install your GPU's driver or your system's "
        "PoCL package; `.venv/bin/python -m saferes devices` says what is missing"
    )
