import functools
import importlib.util
import json
import shutil
import subprocess
import sys
import textwrap

import pytest

from saferes.lifetime.owner import owner
from tests.support.programs import environment_for, without_drivers_notes

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "chrome"])), None)
_AVAILABLE = {
    "browser": BROWSER and importlib.util.find_spec("playwright"),
    "dask": importlib.util.find_spec("distributed"),
}


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(tool): deselected without a browser, or without Dask")


def pytest_collection_modifyitems(config, items):
    missing = [i for i in items if any(not _AVAILABLE[m.args[0]] for m in i.iter_markers("needs"))]
    config.hook.pytest_deselected(items=missing)
    items[:] = [item for item in items if item not in missing]


@pytest.fixture(autouse=True)
def _no_warning_of_unwatched_libraries(monkeypatch):
    """The suite itself uses them all. test_observe.py covers the warning."""
    monkeypatch.setattr("saferes.leaks.observing.warn_if_blind", lambda *_: None)


@pytest.fixture
def root():
    with owner() as root:
        yield root


@functools.cache
def _quick_platform():
    """For programs that let pyopencl choose. Oclgrind is a simulator, and takes minutes."""
    import pyopencl

    names = [platform.name for platform in pyopencl.get_platforms()]
    return str(min(range(len(names)), key=lambda index: names[index] == "Oclgrind"))


class Folder:
    """A folder to write programs in and run them from."""

    def __init__(self, path):
        self.path = path

    def write(self, name, source):
        file = self.path / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(textwrap.dedent(source).lstrip("\n"))
        return name

    def python(self, *words, status=0, device=None, **environment):
        environment = {"PYTEST_ADDOPTS": "", "PYOPENCL_CTX": _quick_platform(), **environment}
        result = subprocess.run(
            [sys.executable, *map(str, words)],
            cwd=self.path,
            env={**environment_for(device), **environment},
            capture_output=True,
            text=True,
            timeout=120,
        )
        result.stderr = without_drivers_notes(result.stderr)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def run(self, *words, **options):
        return self.python("-m", "saferes", "run", *words, **options)

    def report(self, source, *words, **options):
        """The JSON report on `source`, with what it printed under "stdout" and "stderr"."""
        result = self.run("--json", "out.json", *words, self.write("main.py", source), **options)
        report = json.loads((self.path / "out.json").read_text())
        return {**report, "stdout": result.stdout, "stderr": result.stderr}


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)
