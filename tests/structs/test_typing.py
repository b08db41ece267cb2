"""What a type checker makes of structs. An ignore that is not needed fails the check."""

import subprocess
import sys

from tests.support.programs import ROOT

PROGRAM = """
import ctypes
from typing import Annotated, assert_type

import numpy as np
from numpy.typing import NDArray

from saferes import gpu


@gpu.struct
class Grid:
    n: gpu.i32 = gpu.length_of("cells")
    cells: NDArray[np.float32]
    finer: "Grid | None" = None
    level: gpu.u8 = 0
    scale: gpu.f32 = 1
    origin: gpu.float3 = (0, 0, 0)
    matrix: NDArray[np.float32] = gpu.inline(4, 4)
    shared: gpu.Buffer[np.float32] | None = None


@gpu.struct
class Box:
    side: gpu.f32


@gpu.struct
class Scene:
    boxes: Annotated[NDArray[np.void], Box]
    points: Annotated[gpu.Buffer[np.float32], gpu.float4]


class Legacy(ctypes.Structure):
    _fields_ = (("n", ctypes.c_int),)


def use(s: gpu.Scope, a: NDArray[np.float32], wide: NDArray[np.float64]) -> None:
    grid = Grid(cells=a, level=3, scale=0.5, origin=(1, 2.5, 3), shared=s.upload(a))
    assert_type(grid.n, int)
    assert_type(s.upload(grid), gpu.DeviceStruct[Grid])
    assert_type(s.upload(grid).download().finer, Grid | None)
    assert_type(s.upload([grid]), gpu.DeviceStruct[list[Grid]])
    assert_type(s.upload([grid]).download()[0].cells, NDArray[np.float32])
    assert_type(s.upload(Legacy(), lengths={}).download(), Legacy)
    assert_type(s.upload(a), gpu.Buffer[np.float32])
    s.upload(grid).buffer("cells").fill(0)
    assert_type(len(s.upload([grid])), int)
    Scene(boxes=np.zeros(4, gpu.dtype(Box, backend=s.backend)), points=s.upload(a))
    s.empty(4, gpu.f32)
    s.zeros(4, gpu.dtype(Grid, backend=s.backend))

    Grid()  # type: ignore[call-arg]
    Grid(a)  # type: ignore
    Grid(cells=a, n=3)  # type: ignore[call-arg]
    Grid(cells=wide)  # type: ignore[arg-type]
    Grid(cells=a, level=0.5)  # type: ignore[arg-type]
    Grid(cells=a, finer=a)  # type: ignore[arg-type]
    doubles = s.upload(wide)
    Grid(cells=a, shared=doubles)  # type: ignore[arg-type]
    s.upload(grid).download().cell  # type: ignore[attr-defined]
"""


def test_mypy_understands_structs(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(PROGRAM)
    options = ["--strict", "--follow-imports=silent", f"--cache-dir={tmp_path / 'cache'}"]
    result = subprocess.run(
        [sys.executable, "-m", "mypy", *options, program], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
