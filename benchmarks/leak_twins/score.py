"""Run both twins of a program under `saferes run`, and compare the reports with its marker."""

import functools
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

PROGRAMS = {path.stem: path for path in sorted(Path(__file__).with_name("programs").glob("*.py"))}
MARKER = re.compile(r"# leaks, held by (\w+)")
SECONDS = 300
ENVIRONMENT = {"PYOPENCL_CTX": "0", **os.environ}

# Code that fails without a device. The libraries that are not named here use OpenCL.
CUDA_PROBES = {
    "torch": "import torch; assert torch.cuda.is_available()",
    "cupy": "import cupy; assert cupy.cuda.runtime.getDeviceCount()",
    "numba": "from numba import cuda; assert cuda.is_available()",
}
OPENCL_PROBE = "import pyopencl; pyopencl.create_some_context(interactive=False)"
# What a word in the name of a program needs.
MODULES = {"pyfai": "pyFAI", "notebook": "IPython"}


@functools.cache
def succeeds(code: str) -> bool:
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, env=ENVIRONMENT)
    return done.returncode == 0


def absent(name: str) -> str:
    """Why a program cannot run here, or nothing if it can."""
    library, *words = name.split("_")
    for module in [MODULES.get(library, library), *(MODULES[w] for w in words if w in MODULES)]:
        if importlib.util.find_spec(module) is None:
            return f"{module} is not installed"
    if library in CUDA_PROBES:
        return "" if succeeds(CUDA_PROBES[library]) else f"{library} finds no NVIDIA GPU"
    return "" if succeeds(OPENCL_PROBE) else "no OpenCL device"


@dataclass
class Run:
    stderr: str
    failure: str = ""
    leaked: bool | None = None
    accused: list[dict] = field(default_factory=list)


def run(program: Path, flags: list[str], arguments: list[str]) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "report.json")
        command = [sys.executable, "-m", "saferes", "run", *flags, "--json", str(output)]
        with subprocess.Popen(
            [*command, str(program), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            env=ENVIRONMENT,
            process_group=0,  # So that a run that hangs can be ended with its workers.
        ) as process:
            try:
                stdout, stderr = process.communicate(timeout=SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                return Run(process.communicate()[1], f"not done after {SECONDS} s")
        # Every program prints a result. One that crashed leaks nothing, and must not score.
        if not stdout or "Traceback (most recent call last)" in stdout + stderr:
            return Run(stdout + stderr, f"it failed, with status {process.returncode}")
        try:
            report = json.loads(output.read_text())
            accused = [entry for entry in report["lines"] if entry["leak"]]
            return Run(stderr, leaked=report["leaked"], accused=accused)
        except (OSError, ValueError):
            return Run(stderr, "no report")
        except KeyError as error:
            return Run(stderr, f"no {error} in the report")


@dataclass
class Score:
    runs: dict[str, Run]
    found: bool
    cleared: bool
    line: bool
    holder: bool
    others: int

    def misses(self) -> Iterator[tuple[str, Run]]:
        if not (self.found and self.line and self.holder) or self.others:
            yield "leaking", self.runs["leaking"]
        if not self.cleared:
            yield "clean", self.runs["clean"]


def score(program: Path, flags: list[str]) -> Score:
    (marker,) = MARKER.finditer(program.read_text())
    leaking, clean = run(program, flags, ["leak"]), run(program, flags, [])
    marked = [entry for entry in leaking.accused if marker[0] in (entry["source"] or "")]
    holders = [entry["held_by"] for entry in marked if entry["held_by"]]
    return Score(
        {"leaking": leaking, "clean": clean},
        found=leaking.leaked is True,
        cleared=clean.leaked is False,
        line=bool(marked),
        holder=any(marker[1] in f"{held['path']} {held['detail']}" for held in holders),
        others=len({(e["file"], e["line"]) for e in leaking.accused if e not in marked}),
    )
