"""The work of each row, which every contender does on the same data."""

from dataclasses import dataclass

import numpy as np

from benchmarks.harness import Loop

SAMPLE = """
extern "C" __global__ void sample(cudaTextureObject_t image, float *out, float x) {
    out[threadIdx.x] = tex2D<float>(image, x + threadIdx.x, 0.5f);
}"""
SAMPLES = 32


@dataclass(frozen=True)
class Row:
    title: str
    work: str  # The name of the contenders' method.
    side: int
    target: float | None
    peer: str = "raw"
    index: object = None
    dtype: str = "f4"


def rows(side):
    middle, inner = slice(side // 8, -side // 8), slice(1, -1)
    large, column = f"{side}²", np.s_[:, 3]
    return [
        Row(f"Upload a {large} image", "upload", side, 1.1),
        Row(f"Download a {large} image", "download", side, 1.1),
        Row(f"Copy the middle of {large} floats", "copy", side, 1.1, index=(middle, middle)),
        Row(f"Copy all but the edge of {large} floats", "copy", side, 1.1, index=(inner, inner)),
        Row(f"The same, of {large} bytes", "copy", side, 1.1, index=(inner, inner), dtype="u1"),
        Row(f"Download a column of {large} floats", "gather", side, 1.25, "CuPy", column),
        Row("Download every second float", "gather", side, 1.25, "CuPy", np.s_[:, ::2]),
        Row("Launch with a texture", "launch", SAMPLES, 1.0, "CuPy"),
        Row("Upload a 256² image", "upload", 256, None),
        Row("Download a 256² image", "download", 256, None),
        Row(f"Copy a column of {large} floats", "copy", side, None, "CuPy", column),
    ]


def data_for(row):
    return np.random.default_rng(0).integers(1, 250, (row.side, row.side)).astype(row.dtype)


def repeated(step, result, expected):
    def run(count):
        for _ in range(count):
            step()

    return Loop(run, result, lambda _: expected)


def only(data, index):
    """What a copy of that part leaves in zeros."""
    kept = np.zeros_like(data)
    kept[index] = data[index]
    return kept


def corner_and_sizes(data, index):
    """As drivers take a rectangle: x first, and in bytes."""
    down, across = (range(*part.indices(len(data))) for part in index)
    return (across.start * data.itemsize, down.start), (len(across) * data.itemsize, len(down))
