"""Running a short program in its own process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows has no fork")


def environment_for(device=None):
    """`gpu.session()` opens `device` there, and the checkout can be imported."""
    paths = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    if device is not None:
        environment.update(SAFERES_BACKEND=device.backend, SAFERES_DEVICE=device.name)
    return environment


def without_drivers_notes(stderr):
    """Intel's FPGA emulator prints this on a processor that is newer than itself."""
    return stderr.replace("SYCL CPU RT Warning: Unknown host CPU.\n", "")


def run(source, *options, device=None, status=0, timeout=120):
    """Run `source`, check its exit status, and give the `CompletedProcess`."""
    result = subprocess.run(
        [sys.executable, *options, "-c", textwrap.dedent(source)],
        env=environment_for(device),
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    result.stderr = without_drivers_notes(result.stderr)
    assert result.returncode == status, (
        f"status {result.returncode}\n{result.stdout}{result.stderr}"
    )
    return result
