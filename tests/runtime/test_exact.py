"""exact=True, and what a fault says."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from saferes import gpu
from saferes.backends.suspects import suspects_in
from tests.support import devices
from tests.support.programs import environment_for, run

PEEK = """
__kernel void peek(__global const float *x, __global float *y, int at) {
    y[0] = x[at];
}"""
# It reads the last element, or the one after, of a buffer, of a frame's and of a graph's.
OVERREAD = f"""
import sys
from saferes import gpu

where, beyond = sys.argv[1], int(sys.argv[2])
with gpu.session(exact=True, debug=where == "debug") as s, s.arena(1 << 20) as arena:
    peek, y = s.kernel({PEEK!r}), s.zeros(1, "f4")

    def work():
        with arena.frame() as frame:
            scope = frame if where in ("frame", "graph") else s
            x, neighbour = scope.zeros(1000, "f4"), scope.zeros(1000, "f4")
            peek(x, y, 999 + beyond, threads=1)

    s.graph(work)() if where == "graph" else work()
"""
PLACES = ["buffer", "frame", "graph", "debug"]


RACE = """
from saferes import gpu

with gpu.session() as s:
    s.kernel('''__kernel void race(__global int *x) {
        __local int t[64];
        t[get_local_id(0)] = 1;
        x[get_local_id(0)] = t[63 - get_local_id(0)];
    }''')(s.zeros(64, "i4"), threads=64, block=64)
"""


def checker_output(device, *arguments, program=OVERREAD, tool="memcheck"):
    checker = ["compute-sanitizer", "--tool", tool] if device.backend == "cuda" else []
    command = [*checker, sys.executable, "-c", program, *arguments]
    environment = environment_for(device) | (
        {"OCLGRIND_DATA_RACES": "1"} if program is RACE else {}
    )
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    return result.stdout + result.stderr


def pytest_generate_tests(metafunc):
    if "checked_device" in metafunc.fixturenames:
        has_sanitizer = shutil.which("compute-sanitizer") and os.uname().release != "4.4.0"
        labels = ["oclgrind", "cuda"] if has_sanitizer else ["oclgrind"]
        chosen = [d for d in devices.present() if devices.label(d) in labels]
        metafunc.parametrize("checked_device", chosen, ids=map(devices.label, chosen))


@pytest.mark.parametrize("where", PLACES)
def test_a_checker_sees_a_read_past_the_end_and_its_line(checked_device, where):
    output = checker_output(checked_device, where, "1")
    assert re.search("Invalid (__global__ )?read of size 4", output), output
    assert re.search(r"At line 3 .*\s+// y\[0\] = x\[at\];|<source>:3\b", output), output


def test_a_checker_sees_a_race(checked_device):
    output = checker_output(checked_device, program=RACE, tool="racecheck")
    assert re.search("data race|Race reported", output), output


def test_a_checker_finds_nothing_in_a_right_program(checked_device):
    output = checker_output(checked_device, "frame", "0")
    assert output in ("", "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n")


def test_exact_memory_is_counted_limited_and_given_back(device, monkeypatch):
    monkeypatch.setenv("SAFERES_EXACT", "1")
    with gpu.session(device, memory_limit=5000) as s:
        arena = s.arena(4096, limit=4096)
        for _ in range(3):
            with arena.frame() as frame:
                x = frame.full(1001, 7, np.uint16)
                assert arena.used == 2048
                with pytest.raises(gpu.OutOfMemoryError, match="arena's limit"):
                    frame.empty(3000, np.uint8)
                with s.empty(5000 - x.nbytes, np.uint8), pytest.raises(gpu.OutOfMemoryError):
                    frame.empty(1000, np.uint8)
                assert (x.download() == 7).all()
        s.synchronize()
        assert (arena.used, arena.peak, s._state.device_memory.reserved) == (0, 2048, 0)


def test_only_unfinished_kernels_are_suspects(s, stall):
    program = s.program("__kernel void early() {} __kernel void held() {} __kernel void late() {}")
    early, held, late, other = program["early"], program["held"], program["late"], s.stream()
    context = s._state.default.queue.log.context
    for kernel in early, held, late:
        kernel(threads=1)
    graph = s.graph(lambda: held(threads=1), name="step")
    s.synchronize()
    assert "early" not in suspects_in(context)
    with stall(other):
        graph(stream=other)
        for _ in range(20):
            late(threads=1)
        assert "held" in suspects_in(context) and "late" in suspects_in(context)
        s.default_stream.synchronize()
        assert "held" in suspects_in(context) and "late" not in suspects_in(context)


@pytest.mark.parametrize("launch", ["bad(x, threads=1)", "s.graph(lambda: bad(x, threads=1))()"])
def test_a_fault_names_the_guilty_kernel(cuda_device, launch):
    result = run(
        f"""
        from saferes import gpu
        source = "".join(f"__global__ void k{{n}}(float *x) {{{{}}}}" for n in range(20))
        source += "__global__ void bad(float *x) {{ __nanosleep(1000000); x[1ll << 40] = 1; }}"
        with gpu.session() as s, gpu.session() as bystander:
            program, x, y = s.program(source), s.zeros(1, "f4"), bystander.zeros(1, "f4")
            bad, (done, *later) = program["bad"], (program[f"k{{n}}"] for n in range(20))
            done(x, threads=1)
            s.synchronize()
            try:
                {launch}
                for kernel in later:
                    kernel(x, threads=1)
                while True:
                    y.download()
            except gpu.DeviceError as error:
                print(error, flush=True)
                import os
                os._exit(0)
        """,
        device=cuda_device,
    )
    assert re.search(r"\bbad\b", result.stdout) and "k0" not in result.stdout
