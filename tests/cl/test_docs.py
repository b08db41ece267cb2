"""The programs of the migration page run."""

import re

import numpy as np

from tests.support.programs import ROOT


def test_each_program_doubles_its_array(context, monkeypatch):
    page = (ROOT / "docs/migrating-pyopencl.md").read_text()
    start, *programs = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    for module in "pyopencl", "saferes.cl":
        monkeypatch.setattr(f"{module}.create_some_context", lambda interactive: context)
    namespace = {}
    assert len(programs) == 3
    for program in programs:
        exec(start + "y[:] = 0\n" + program, namespace)
        np.testing.assert_array_equal(namespace["y"], namespace["x"] * 2)
