"""`program.log`."""

import re

from saferes.backends.cuda import nvcc, nvrtc

CLEAN = "__kernel void clean(__global int *x) { int unused; x[0] = 1; }"
DOUBTFUL = "__kernel void doubtful(__global int *x) {\nx[0] == 2;\n}"
WARNING = r"<source 2>:2: warning.*\n +2 \| x\[0\] == 2;"


def test_warnings_name_the_users_lines(s):
    for _ in range(2):  # The second comes from a cache.
        assert re.search(WARNING, s.program([CLEAN, DOUBTFUL]).log)


def test_no_warnings_and_no_source_give_an_empty_log(s):
    made = s.program(CLEAN, cuda="__global__ void k() {}")
    assert (made.log, s.load(made.binary()).log) == ("", "")


def test_translated_opencl_c_has_warnings(cuda_build):
    assert re.match(WARNING, cuda_build([CLEAN, DOUBTFUL]).log())
    assert cuda_build(CLEAN).log() == cuda_build(DOUBTFUL, options=["-w"]).log() == ""


def test_the_cache_keeps_cudas_warnings(cuda_build, cuda_compiler, monkeypatch):
    sources = ["__global__ void a(uint *x) {}", "__global__ void b(int *x) {\nx[0] == 2;\n}"]
    log = cuda_build(sources, cuda_compiler).log()
    assert re.fullmatch(WARNING, log)
    monkeypatch.delattr(nvrtc, "run")
    monkeypatch.delattr(nvcc.Nvcc, "compile")
    assert cuda_build(sources, cuda_compiler).log() == log
