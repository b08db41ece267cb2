"""Imports point down: between the packages, and between the folders of `runtime/`."""

import ast
import graphlib
import re

import pytest

from tests.support.programs import ROOT

PACKAGES = "errors switches native lifetime structs source backends runtime cl cuda leaks".split()  # noqa: SIM905
DROP_INS = {"cl", "cuda"}
FOLDERS = ["host", "ordering", "memory", "resources", "launch", "scopes"]
# The way back in each allowed circle: scope, arena and session; kernel and program; `.session`.
WAYS_BACK = {
    ("scopes.scope", "scopes.arena"),
    ("scopes.scope", "scopes.session"),
    ("launch.kernel", "launch.program"),
    ("resources.base", "scopes.session"),
}


def imported_by(path):
    """Dotted names, from anywhere in the file: also from functions and for annotations."""
    text = path.read_text()
    if path.suffix != ".py":
        text = "\n".join(re.findall(r"^from [\w.]+ c?import [\w, ]+$", text, re.M))
    for node in ast.walk(ast.parse(text.replace(" cimport ", " import "))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def sources_in(folder):
    return [path for path in folder.rglob("*") if path.suffix in (".py", ".pxd", ".pyx")]


def imports_in_runtime():
    """Pairs such as ("launch.kernel", "launch.launcher")."""
    runtime = ROOT / "saferes" / "runtime"
    return {
        (".".join(path.relative_to(runtime).with_suffix("").parts), ".".join(name.split(".")[2:4]))
        for path in sources_in(runtime)
        for name in imported_by(path)
        if name.startswith("saferes.runtime.")
    }


@pytest.mark.parametrize("package", [name for name in PACKAGES[2:] if name not in DROP_INS])
def test_a_package_imports_none_above_it(package):
    allowed = {*PACKAGES[: PACKAGES.index(package) + 1], "__version__"}
    for path in sources_in(ROOT / "saferes" / package):
        names = [name.split(".") for name in imported_by(path)]
        ours = {name[1] for name in names if name[0] == "saferes"}
        assert ours <= allowed, path
        binds = {name[0] for name in names} & {"pyopencl", "cuda"} or ours & DROP_INS
        assert package == "backends" or path.parent.name == "observers" or not binds, path


def test_runtime_has_only_its_folders():
    found = {path.stem for path in (ROOT / "saferes" / "runtime").iterdir()}
    assert found - {"__init__", "__pycache__"} == set(FOLDERS)


def test_a_folder_of_runtime_imports_none_above_it():
    def height(module):
        return FOLDERS.index(module.partition(".")[0])

    upwards = {(user, used) for user, used in imports_in_runtime() if height(used) > height(user)}
    assert upwards == {("resources.base", "scopes.session")}


def test_runtime_has_no_other_circles():
    imports, order = imports_in_runtime(), graphlib.TopologicalSorter()
    assert imports >= WAYS_BACK
    for user, used in imports - WAYS_BACK:
        order.add(user, used)
    order.prepare()
