"""Windows, under Wine: conda-forge's Python, Windows wheels and Intel's OpenCL runtime."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

from tools.bootstrap.environment import ROOT
from tools.bootstrap.system import SetupError, apt_install, say, succeeds
from tools.run_tests import CORE

_HOME = ROOT / "build" / "platforms" / "wine"
_PYTHON = _HOME / "python"
_PACKAGES = _PYTHON / "Lib" / "site-packages"
_RUNTIME = _PACKAGES / "Library" / "bin"
_SAFERES = _PYTHON / "Scripts" / "saferes.exe"
_WITNESS = _HOME / "witness.dll"
_VERSION = "3.11"  # Later ones call functions that Wine 8 lacks.
_COMPILER = "x86_64-w64-mingw32-gcc"
# NumPy 2 calls functions that the C runtime of Wine 8 lacks. Pytest needs colorama on Windows.
_TOOLS = """numpy<2 intel-opencl-rt pip setuptools
    pytest pytest-timeout pytest-xdist colorama hypothesis
    filelock fsspec jinja2 networkx sympy"""  # The last line is for PyTorch.
_TORCH = "torch==2.13.0"
_C_RUNTIME = ("ucrtbase.dll", "api-ms-win-*")  # Wine needs its own.
_TESTS = [
    "tests/leaks/test_any_system.py",
    "tests/source/test_any_system.py",
    "tests/structs/test_ctypes.py",
    *CORE,
]
# Under Wine 8, PyTorch itself crashes as it raises NotImplementedError.
_CRASHES_WINE = "tests/runtime/test_foreign_values.py::test_bad_tensors_and_dtypes"
_LEAK_IN_A_CHILD = """
import multiprocessing
from saferes import gpu

def work():
    with gpu.session() as s:
        kept = [s.zeros(1000, "float32") for _ in range(500)]

if __name__ == "__main__":
    child = multiprocessing.Process(target=work)
    child.start()
    child.join()
"""


def _on_windows(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


def _wine(*command: object, cwd: Path = ROOT) -> int:
    environment = os.environ | {
        "WINEPREFIX": str(_HOME / "prefix"),
        "WINEDEBUG": "-all",
        # Wine's own OpenCL would lead to Linux's drivers. The rest would wait for a click.
        "WINEDLLOVERRIDES": "opencl=n;mscoree=;mshtml=;winedbg.exe=",
        "WINEPATH": ";".join(map(_on_windows, [_RUNTIME, _PYTHON / "Library" / "bin"])),
        "KMP_AFFINITY": "disabled",  # Or PyTorch's OpenMP calls a function that Wine 8 lacks.
        "SAFERES_TEST_WITNESS": _on_windows(_WITNESS),
    }
    words = [_on_windows(word) if isinstance(word, Path) else str(word) for word in command]
    # Python cannot use a Linux file as a standard stream under Wine, so it gets pipes.
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["wine", *words], cwd=cwd, env=environment, **streams) as process:
        process.stdin.close()
        while output := process.stdout.read1():
            sys.stdout.buffer.write(output)
            sys.stdout.buffer.flush()
    return process.returncode


def _python(*arguments: object) -> int:
    return _wine(_PYTHON / "python.exe", *arguments)


def _requirements() -> list[str]:
    """pip would evaluate their markers for this machine."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    listed = map(Requirement, project["dependencies"] + project["optional-dependencies"]["cuda"])
    windows = {"sys_platform": "win32", "platform_system": "Windows"}
    wanted = (each for each in listed if not each.marker or each.marker.evaluate(windows))
    return [*_TOOLS.split(), *(f"{each.name}{each.specifier}" for each in wanted)]


def _install_python() -> None:
    requirements, stamp = _requirements(), _PYTHON / "installed"
    contents = " ".join([_VERSION, _TORCH, *requirements])
    if stamp.exists() and stamp.read_text() == contents:
        return
    say(f"Installing Python {_VERSION} for Windows in {_PYTHON}.")
    shutil.rmtree(_PYTHON, ignore_errors=True)
    create = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    create += ["--platform", "win-64", "--prefix", _PYTHON, f"python={_VERSION}"]
    if not succeeds("micromamba", *create):
        raise SetupError("could not get Python for Windows; that needs micromamba on PATH")
    # micromamba puts pip where Linux has it, and Windows cannot tell that `lib` from `Lib`.
    shutil.rmtree(_PYTHON / "lib", ignore_errors=True)
    for file in [file for pattern in _C_RUNTIME for file in _PYTHON.rglob(pattern)]:
        file.unlink()
    install = ["install", "--quiet", "--disable-pip-version-check", "--only-binary=:all:"]
    install += ["--platform=win_amd64", f"--python-version={_VERSION}", "--target", _PACKAGES]
    for wanted in (requirements, ["--no-deps", _TORCH]):  # It would ask for Linux's CUDA.
        if not succeeds(sys.executable, "-m", "pip", *install, *wanted):
            raise SetupError("pip could not install the wheels for Windows; its messages are above")
    stamp.write_text(contents)


def _register(key: str, library: Path) -> None:
    """The loader ignores its variables for an administrator, which Wine's user is."""
    entry = ["/v", library, "/t", "REG_DWORD", "/d", 0, "/f"]
    if _wine("reg", "add", rf"HKLM\SOFTWARE\Khronos\OpenCL\{key}", *entry):
        raise SetupError(f"could not add {library.name} to Wine's registry")


def _set_up() -> None:
    present = shutil.which("wine") and shutil.which(_COMPILER)
    if not present and not apt_install("wine", "wine64", "gcc-mingw-w64-x86-64-posix"):
        raise SetupError(f"install Wine and {_COMPILER}, and try again")
    _install_python()
    layer = ROOT / "tests" / "witness" / "layer.c"
    if not succeeds(_COMPILER, "-O1", "-shared", "-static", "-pthread", "-o", _WITNESS, layer):
        raise SetupError("could not build the tests' OpenCL layer for Windows")
    if _wine("winecfg", "-v", "win10"):
        raise SetupError("Wine does not start")
    _register("Vendors", _RUNTIME / "intelocl64.dll")
    _register("Layers", _WITNESS)


def _install_saferes() -> int:
    options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--force-reinstall"]
    return _python("-m", "pip", "install", *options, "--no-warn-script-location", ".")


def _demo() -> int:
    """As `make demo`. Windows limits a command's length, so the files are fewer."""
    words = "buffer", "kernel", "release", "scope", "session"
    return _python("examples/search.py", *words, "--in", *sorted(ROOT.glob("docs/*.md")))


def _find_a_leak() -> int:
    with tempfile.TemporaryDirectory(prefix="a folder ") as name:
        folder = Path(name)
        (folder / "leak.py").write_text(_LEAK_IN_A_CHILD)
        reports = ["--json", "report.json", "--html", "report.html"]
        if status := _wine(_SAFERES, "run", *reports, "leak.py", cwd=folder):
            return status
        lines = json.loads((folder / "report.json").read_bytes())["lines"]
        found = any(line["growth"] and line["line"] == 7 for line in lines)
        return 0 if found and b"leak.py:7" in (folder / "report.html").read_bytes() else 1


def run(pytest_arguments: list[str]) -> int:
    """Set up what is missing, and give the status of the first step that fails, or 0."""
    _set_up()
    chosen = [f"--override-ini=testpaths={' '.join(_TESTS)}", f"--deselect={_CRASHES_WINE}"]
    steps = {
        "pip install .": _install_saferes,
        "saferes devices": lambda: _wine(_SAFERES, "devices"),
        "the demo": _demo,
        "saferes run": _find_a_leak,
        "the core's tests": lambda: _python("-m", "pytest", *chosen, *pytest_arguments),
    }
    for name, step in steps.items():
        say(f"Under Wine: {name}")
        if status := step():
            say(f"Under Wine, this failed: {name}")
            return status
    return 0
