"""Sources that ask for unbounded work get an error that names the limit."""

import json
import subprocess
import sys

import numpy as np
import pytest

from saferes import gpu
from saferes.backends.opencl import device_macros
from tests.support.programs import environment_for

if sys.platform != "linux":
    pytest.skip("these run only under caps that Linux enforces", allow_module_level=True)

from tests.source.bombs import BOMBS, FOR_A_DRIVER, kernel

FIELDS = "LayoutError: T20 has more than the limit of 100,000 fields"


def capped(function, folder, device=None):
    result = subprocess.run(
        [sys.executable, "-m", "tests.source.bombs", function],
        cwd=folder,
        env=environment_for(device),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout), result.stderr


def not_stopped(told, bombs):
    return {
        name: told[name][:300]
        for name, (limit, _) in bombs.items()
        if not (told[name].startswith("ArgumentError") and f"limit of {limit}" in told[name])
    }


def test_on_a_device(s, tmp_path):
    told, _ = capped("on_a_device", tmp_path, s.device)
    assert not not_stopped(told, BOMBS | FOR_A_DRIVER if s.backend == "opencl" else BOMBS)
    for use in ("launch", "struct", "dtype"):
        assert told[use].startswith(FIELDS)


def test_translated_for_cuda(tmp_path):
    told, _ = capped("translated", tmp_path)
    assert not not_stopped(told, BOMBS)
    assert told["struct"].startswith(FIELDS)


def test_the_structs_command(s, tmp_path):
    status, said = capped("command", tmp_path, s.device)
    assert status == 1
    assert "types.cl:3: macros expand to more than the limit of 32 MiB" in said


def test_questions_for_the_compiler(opencl, monkeypatch):
    monkeypatch.setattr(device_macros, "MAX_QUESTIONS", 1)
    source = "#ifdef _A\n#endif\n#ifdef _A\n#endif\n#ifdef _B\n#endif\n" + kernel()
    with pytest.raises(gpu.ArgumentError, match=r"limit of 1 macros.*such as _B.*#undef"):
        opencl(source)
    assert opencl(f"#undef _B\n{source}").names() == ["k"]


def test_a_condition_that_only_the_compiler_can_read(opencl):
    source = f"#if '\\x41' == 65\n{kernel()}#else\n#include <gone.h>\n#endif"
    assert opencl(source).names() == ["k"]


def test_long_arrays_are_compared_by_their_period(s):
    pairs = s.kernel("""
        typedef struct { char a, b; } Pair;
        typedef struct { Pair pairs[4000000]; int last; } All;
        __kernel void k(__global All *all) { all->last = 7; }
    """)
    data = s.zeros(1, np.dtype([("bytes", "i1", 8_000_000), ("last", "i4")]))
    pairs(data, threads=1)
    assert data.download()["last"].tolist() == [7]
    for wrong, named in (
        ([("bytes", "i2", 4_000_000), ("last", "i4")], r"bytes\[0\] is int16"),
        ([("bytes", "i1", 8_000_004)], r"bytes\[8000000\] is int8 .* All.last is int32"),
    ):
        with pytest.raises(gpu.LayoutError, match=named):
            pairs(s.zeros(1, np.dtype(wrong)), threads=1)
