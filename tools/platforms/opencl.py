"""OpenCL drivers that run on a CPU. Each has a folder of its own, where only its tests look."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tools.bootstrap.environment import ROOT, pip
from tools.bootstrap.runtimes import create_conda_prefix, create_pocl_prefix
from tools.bootstrap.system import SetupError, apt_install, apt_unpack, say

_HOME = ROOT / "build" / "platforms"


@dataclass(frozen=True)
class Driver:
    label: str  # Of its device, in tests/support/devices.py.
    install: Callable[[Path], bool]
    library: str  # A pattern for its path in the folder.
    settings: dict[str, str] = field(default_factory=dict)  # {folder} is filled in.


def _install_rusticl(folder: Path) -> bool:
    """Installed as a whole, the package would add two platforms to every program here."""
    if not apt_unpack("mesa-opencl-icd", folder):
        return False
    query = ["dpkg-deb", "--field", next(folder.glob("*.deb")), "Depends"]
    needs = subprocess.check_output(query, text=True).split(",")
    # pyopencl brings its own loader.
    return apt_install(*(need.split()[0] for need in needs if "libopencl" not in need))


def _install_fpga_emulator(folder: Path) -> bool:
    names = ("intel-opencl-fpga-emu-rt", "intel-opencl-rt", "intel-cmplr-lib-rt")
    wanted = [f"{name}==2025.0.*" for name in names]  # The emulator's last release.
    return pip("install", "--ignore-installed", "--prefix", folder, *wanted)


DRIVERS = {
    "intel": Driver(
        "intel-cpu",
        lambda folder: create_conda_prefix(folder, "intel-opencl-rt"),
        "lib/**/libintelocl.so",
        # NumPy would load the system's first, which may be too old for the driver.
        {"LD_PRELOAD": "{folder}/lib/libstdc++.so.6"},
    ),
    "pocl7": Driver(
        "pocl", lambda folder: create_pocl_prefix(folder, "pocl-cpu=7"), "lib/libpocl.so"
    ),
    "rusticl": Driver(
        "rusticl",
        _install_rusticl,
        "usr/lib/*/libRusticlOpenCL.so.1",
        {"LP_CL": "1", "RUSTICL_ENABLE": "llvmpipe"},
    ),
    "fpga": Driver(
        "fpga-emulator",
        _install_fpga_emulator,
        "lib/libintelocl_emu.so",
        {"CL_CONFIG_CPU_TARGET_ARCH": "core-avx2"},  # It does not know recent processors.
    ),
}


def environment_of(name: str) -> dict[str, str]:
    """Variables under which the loader opens this driver alone. The first call installs it."""
    driver, folder = DRIVERS[name], _HOME / name
    entry = folder / "only-vendor" / f"{name}.icd"
    if not entry.exists():
        say(f"Installing {name} in {folder}.")
        shutil.rmtree(folder, ignore_errors=True)
        library = next(folder.glob(driver.library), None) if driver.install(folder) else None
        if library is None:
            raise SetupError(f"could not install {name}; the messages are above")
        entry.parent.mkdir()
        entry.write_text(f"{library}\n")
    settings = {key: value.format(folder=folder) for key, value in driver.settings.items()}
    return {"OCL_ICD_VENDORS": str(entry.parent), **settings}


def run(name: str, pytest_arguments: list[str]) -> int:
    # In a worker, so that a driver that crashes or hangs fails one test and does not end the run.
    options = ["--numprocesses=1", "--max-worker-restart=50", "--timeout-method=thread"]
    options += ["--only-on", DRIVERS[name].label]
    command = [sys.executable, "-m", "pytest", *options, *pytest_arguments]
    return subprocess.run(command, env=os.environ | environment_of(name), cwd=ROOT).returncode
