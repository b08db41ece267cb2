"""Whole programs, with the modules as users import them."""

import re

import numpy as np
import pytest

from saferes import gpu
from saferes.cuda import driver
from tests.cuda_dropin.rig import ROOT, ok, run_python
from tests.cuda_dropin.typical import PROGRAMS

OBSERVED = """
from cuda.bindings import driver, runtime
from saferes import gpu
gpu.observe()
with gpu.session(backend="cuda") as s:
    s.zeros(16, "float32").download()
    runtime.cudaMalloc(64)
    print(dict(gpu.stats().live)["buffer"] - s.stats().live["buffer"])
print(dict(gpu.stats().live))
"""


@pytest.mark.cuda
def test_the_manuals_programs_give_the_same_result():
    page = (ROOT / "docs" / "migrating-cuda-python.md").read_text()
    setup, before, after = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[:3]
    report = "print(y[:4], 'gpu' in dir() and dict(gpu.stats().live))\n"
    printed = run_python("-c", setup + before + report + after + report).stdout
    assert printed.splitlines() == ["[0. 2. 4. 6.] False", "[0. 2. 4. 6.] {}"]


@pytest.mark.cuda
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_typical_program_runs_as_it_does_on_the_bindings(name):
    assert run_python("-m", "tests.cuda_dropin.typical", name).stderr == ""


@pytest.mark.cuda
def test_an_observed_program_does_not_count_a_sessions_objects_twice():
    assert run_python("-c", OBSERVED).stdout.splitlines() == ["1", "{'buffer': 1}"]


@pytest.mark.cuda
def test_a_buffer_of_a_cuda_session_is_never_mistaken_for_freed_memory():
    with gpu.session(backend="cuda") as s, s.activate():
        ok(driver.cuMemFree(ok(driver.cuMemAlloc(64))))
        ok(driver.cuMemAlloc(64))
        buffer, host = s.upload(np.arange(1024, dtype=np.int32)), np.empty(1024, np.int32)
        s.synchronize()
        with buffer.native() as pointer:
            ok(driver.cuMemcpyDtoH(host, pointer, host.nbytes))
    assert host.tolist() == list(range(1024))
    assert not s.stats().live


def test_sessions_and_frames_own_too(cuda, s):
    with s.activate():
        kept = ok(cuda.runtime.cudaMalloc(64))
        with s.arena().frame() as frame:
            temporary = ok(cuda.runtime.cudaMalloc(128))
            assert frame.stats().bytes == 128
    assert (cuda.knows(kept), cuda.knows(temporary)) == (True, False)
    s.release()
    assert cuda.frees == ["cuMemFree"] * 2
