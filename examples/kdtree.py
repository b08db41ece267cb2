"""Nearest neighbours through a k-d tree, built in Python and uploaded with one call.

    python examples/kdtree.py points.npy [--queries queries.npy] [--out nearest.npy]

A file holds one point a row, in any number of dimensions. Without a file, the points are random.
The answers are checked against brute force.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from saferes import gpu

LEAF_SIZE = 32
LARGEST_COORDINATE = 1e150  # Its square must fit a double.
BRUTE_FORCE_BUDGET = 200_000_000  # Coordinates compared; past it, a sample of queries is checked.


@gpu.struct
class Node:
    """An inner node has `low` and `high`. A leaf has points, and their rows in the file."""

    axis: gpu.i32 = 0
    split: gpu.f64 = 0.0
    low: Node | None = None
    high: Node | None = None
    count: gpu.i32 = gpu.length_of("rows")
    rows: NDArray[np.int64] | None = None
    points: NDArray[np.float64] | None = None


SOURCE = """
__kernel void nearest(__global const Node *root, __global const double *queries, int dims,
                      __global long *found) {
    __global const double *query = queries + get_global_id(0) * dims;
    __global const Node *later[48];  // The far sides passed on the way down,
    double gaps[48];                 // and the squared distance to each.
    double best = INFINITY;
    int depth = 1;
    later[0] = root;
    gaps[0] = 0;
    while (depth--) {
        if (gaps[depth] >= best) continue;
        __global const Node *node = later[depth];
        while (!node->count) {
            double gap = query[node->axis] - node->split;
            later[depth] = gap < 0 ? SR_PTR(node->high) : SR_PTR(node->low);
            gaps[depth++] = gap * gap;
            node = gap < 0 ? SR_PTR(node->low) : SR_PTR(node->high);
        }
        for (int i = 0; i < node->count; i++) {
            double distance = 0;
            for (int d = 0; d < dims; d++) {
                double step = SR_PTR(node->points)[i * dims + d] - query[d];
                distance += step * step;
            }
            if (distance < best) {
                best = distance;
                found[get_global_id(0)] = SR_PTR(node->rows)[i];
            }
        }
    }
}"""


class InputError(Exception):
    """A file that holds no usable points."""


def read_points(path: Path) -> NDArray[np.float64]:
    try:
        with path.open("rb") as file:
            if file.read(6) != np.lib.format.MAGIC_PREFIX:
                raise InputError(f"{path} is not a .npy file. Write one with numpy.save().")
        # Mapped, so that a damaged header cannot ask for more memory than the file has.
        array = np.load(path, mmap_mode="r", allow_pickle=False)
        if array.dtype.names:  # Columns such as x, y and z.
            array = structured_to_unstructured(array)
    except InputError:
        raise
    except Exception as error:  # NumPy raises half a dozen types for a damaged header.
        raise InputError(f"cannot read {path}: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{path} holds {array.dtype}, not real numbers.")
    if array.ndim not in (1, 2) or not array.size:
        raise InputError(f"{path} has the shape {array.shape}; it needs one point a row.")
    points = np.array(array, np.float64, order="C").reshape(len(array), -1)
    usable = (np.abs(points) <= LARGEST_COORDINATE).all(axis=1)
    if not usable.all():
        row = int(usable.argmin())
        raise InputError(f"{path}: row {row} is {points[row]}. Drop rows with NaN or huge values.")
    return points


def build(points: NDArray[np.float64], rows: NDArray[np.int64]) -> Node:
    own = points[rows]
    if len(rows) <= LEAF_SIZE:
        return Node(rows=rows, points=own.ravel())
    axis, half = int(np.ptp(own, axis=0).argmax()), len(rows) // 2
    order = own[:, axis].argpartition(half)
    return Node(
        axis=axis,
        split=float(own[order[half], axis]),
        low=build(points, rows[order[:half]]),
        high=build(points, rows[order[half:]]),
    )


def search(
    s: gpu.Scope, points: NDArray[np.float64], queries: NDArray[np.float64]
) -> NDArray[np.int64]:
    """For each query, the row of the nearest point."""
    nearest = s.kernel(SOURCE, structs=[Node])
    tree = s.upload(build(points, np.arange(len(points), dtype=np.int64)))
    found = s.empty(len(queries), np.int64)
    nearest(tree, s.upload(queries), points.shape[1], found, threads=len(queries))
    return found.download()


def count_wrong(
    points: NDArray[np.float64], queries: NDArray[np.float64], found: NDArray[np.int64]
) -> int:
    """Distances are compared, not rows: two points may be equally near."""
    wrong = 0
    for query, row in zip(queries, found, strict=True):
        distances = np.square(points - query).sum(axis=1)
        wrong += bool(distances[row] > distances.min() * (1 + 1e-12))
    return wrong


def inputs(arguments: argparse.Namespace) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    rng = np.random.default_rng(0)
    points = read_points(arguments.points) if arguments.points else rng.random((20_000, 3))
    if not arguments.queries:
        return points, rng.uniform(points.min(axis=0), points.max(axis=0), (1000, points.shape[1]))
    queries = read_points(arguments.queries)
    if queries.shape[1] != points.shape[1]:
        raise InputError(
            f"the queries have {queries.shape[1]} coordinates each, and the points "
            f"{points.shape[1]}. Give both one point a row."
        )
    return points, queries


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("points", nargs="?", type=Path, help="a .npy file (default: random)")
    parser.add_argument("--queries", type=Path, help="a .npy file (default: 1,000 random points)")
    parser.add_argument("--out", type=Path, help="save the row of each query's nearest point")
    parser.add_argument("--device", help="part of a device's name")
    parser.add_argument("--backend", choices=["cuda", "opencl"])
    arguments = parser.parse_args(argv)
    try:
        points, queries = inputs(arguments)
        with gpu.session(arguments.device, backend=arguments.backend) as s:
            print(f"{len(points):,} points in {points.shape[1]} dimensions, on {s.device.name}")
            found = search(s, points, queries)
        if arguments.out:
            np.save(arguments.out, found)
    except (InputError, OSError, gpu.Error) as error:
        print(f"kdtree: {error}", file=sys.stderr)
        return 2
    mean = np.linalg.norm(points[found] - queries, axis=1).mean()
    print(f"{len(queries):,} queries; mean distance to the nearest point {mean:.6g}")
    sample = slice(None, None, 1 + len(queries) * points.size // BRUTE_FORCE_BUDGET)
    checked, wrong = len(found[sample]), count_wrong(points, queries[sample], found[sample])
    print(f"{checked - wrong:,} of {checked:,} checked agree with brute force")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
