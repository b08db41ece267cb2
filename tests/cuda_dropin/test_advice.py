"""The advice in each error works. endings.py makes new objects after a reset."""

import re
import tomllib

import numpy as np
import pytest

from saferes.cuda import native
from saferes.errors import ArgumentError, ReleasedError
from saferes.lifetime.owner import owner
from tests.cuda_dropin.rig import ROOT, ok


def test_a_copy_fits_with_the_arrays_nbytes(cuda):
    values, result = np.arange(16, dtype=np.float32), np.zeros(16, np.float32)
    pointer = ok(cuda.driver.cuMemAlloc(values.nbytes))
    for host in values, np.zeros(16, np.float64):  # Too long for the array, then for the device.
        with pytest.raises(ArgumentError, match=r"\.nbytes"):
            cuda.driver.cuMemcpyHtoD(pointer, host, 16 * 8)
    ok(cuda.driver.cuMemcpyHtoD(pointer, values, values.nbytes))
    ok(cuda.driver.cuMemcpyDtoH(result, pointer, result.nbytes))
    np.testing.assert_array_equal(result, values)


def test_what_is_made_before_a_scope_outlives_it(cuda):
    earlier = ok(cuda.driver.cuMemAlloc(64))
    with owner():
        lost = ok(cuda.driver.cuMemAlloc(64))
    with pytest.raises(ReleasedError, match=r"make it before that scope's `with` block\.$"):
        cuda.driver.cuMemcpyHtoD(lost, bytes(64), 64)
    ok(cuda.driver.cuMemcpyHtoD(earlier, bytes(64), 64))


def test_the_extras_that_are_named_bring_the_bindings(monkeypatch):
    def absent(name):
        raise ModuleNotFoundError(name="cuda")

    with monkeypatch.context() as patch, pytest.raises(ModuleNotFoundError) as caught:
        patch.setattr(native.importlib, "import_module", absent)
        native.load("driver")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    named = re.findall(r"saferes\[(\w+)\]", str(caught.value))
    assert len(named) == 2
    for extra in named:
        assert any("cuda-bindings" in need for need in project["optional-dependencies"][extra])
