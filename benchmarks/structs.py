"""Deep structs against packing by hand: python -m benchmarks.structs [--device NAME] [--json FILE]

Each ratio is of medians, from contenders that take turns in one run.
"""

import argparse
import dataclasses
import gc
import importlib.util
import json
import statistics
import struct
import time
import tracemalloc
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from saferes import gpu

ROWS, ROW_LENGTH = 10_000, 16
NODES = 1_000_000
PUSHES = 500
LARGE_BYTES = 256 << 20


@gpu.struct
class Ragged:
    n: gpu.i32 = gpu.length_of("rows")
    rows: list[NDArray[np.float32]]
    lengths: NDArray[np.int32] = gpu.row_lengths_of("rows")


@gpu.struct
class Node:
    value: gpu.i32
    left: "Node | None"
    right: "Node | None"


@gpu.struct
class Volumes:
    a: NDArray[np.float32]
    b: NDArray[np.float32]
    c: NDArray[np.float32]


CHECKS = """
__kernel void last_of_rows(__global const Ragged *table, __global float *out) {
    int i = get_global_id(0);
    out[i] = SR_PTR(SR_PTR(table->rows)[i])[SR_PTR(table->lengths)[i] - 1];
}
__kernel void find(__global const Node *root, __global int *found) {
    int wanted = get_global_id(0);
    __global const Node *node = root;
    while (node && node->value != wanted)
        node = wanted < node->value ? SR_PTR(node->left) : SR_PTR(node->right);
    found[wanted] = node != 0;
}
"""


def medians(s, rounds, **contenders):
    """Seconds for each `contender(scope)`, after a round of warm-up. Freeing is not timed."""
    seconds = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            with s.scope() as scope:
                began = time.perf_counter()
                result = contender(scope)
                s.synchronize()
                seconds[name].append(time.perf_counter() - began)
                del result
            s.synchronize()
    return {name: statistics.median(each[1:]) for name, each in seconds.items()}


def peak_host_bytes(s, work):
    with s.scope() as scope:
        tracemalloc.start()
        try:
            work(scope)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


def ratio(name, numerator, denominator, target, *, at_least=False, unit="s"):
    value = numerator / denominator
    return {
        "name": name,
        "ratio": value,
        "target": f"{'>=' if at_least else '<='} {target}",
        "met": value >= target if at_least else value <= target,
        "numerator": numerator,
        "denominator": denominator,
        "unit": unit,
    }


def require(condition, what):
    if not condition:
        raise SystemExit(f"wrong result: {what}")


def rows_by_hand(scope, rows):
    ends = np.fromiter(map(len, rows), np.int32, len(rows)).cumsum()
    return scope.upload(np.concatenate(rows)), scope.upload(ends)


def row_by_row_with_bindings(scope, rows):
    from cuda.bindings import driver

    def checked(status, value=None):
        require(not status, status)
        return value

    addresses = []
    scope.adopt(addresses, lambda all_: [driver.cuMemFree(each) for each in all_], kind="rows")

    def copy(array):
        addresses.append(checked(*driver.cuMemAlloc(array.nbytes)))
        checked(*driver.cuMemcpyHtoD(addresses[-1], array.ctypes.data, array.nbytes))
        return int(addresses[-1])

    with scope.activate():
        copy(np.array([copy(row) for row in rows], np.uint64))
        checked(*driver.cuCtxSynchronize())


def row_by_row_with_cupy(scope, rows):
    import cupy

    with scope.activate():
        copies = [cupy.asarray(row) for row in rows]
        table = cupy.asarray(np.array([copy.data.ptr for copy in copies], np.uint64))
        cupy.cuda.runtime.deviceSynchronize()
    return copies, table


def ragged_rows(s, checks):
    rng = np.random.default_rng(0)
    rows = [rng.random(ROW_LENGTH, np.float32) for _ in range(ROWS)]
    last, out = np.array([row[-1] for row in rows]), s.empty(ROWS, np.float32)
    checks["last_of_rows"](s.upload(Ragged(rows=rows)), out, threads=ROWS)
    flat, ends = (part.download() for part in rows_by_hand(s, rows))
    require((out.download() == last).all() and (flat[ends - 1] == last).all(), "ragged rows")

    def ours(scope):
        return scope.upload(Ragged(rows=rows))

    took = medians(s, 100, ours=ours, hand=lambda scope: rows_by_hand(scope, rows))
    yield ratio("10,000 rows: upload / packed by hand in NumPy", took["ours"], took["hand"], 1)
    if s.backend == "cuda":
        peers = {"cuda.bindings": row_by_row_with_bindings}
        if importlib.util.find_spec("cupy"):
            peers["CuPy"] = row_by_row_with_cupy
        for name, peer in peers.items():
            took = medians(s, 5, ours=ours, peer=lambda scope, peer=peer: peer(scope, rows))
            title = f"10,000 rows: row by row with {name} / upload"
            yield ratio(title, took["peer"], took["ours"], 25, at_least=True)


def search_tree(low, high, cls=Node):
    if low == high:
        return None
    middle = (low + high) // 2
    left, right = search_tree(low, middle, cls), search_tree(middle + 1, high, cls)
    return cls(value=middle, left=left, right=right)


def tree_by_hand(root):
    """As tight as Python gets: it checks nothing, and assumes that no node is shared."""
    pack, out, nodes = struct.Struct("iqq").pack, bytearray(), [root]
    for node in nodes:
        left = right = 0
        if node.left is not None:
            left = 24 * len(nodes)
            nodes.append(node.left)
        if node.right is not None:
            right = 24 * len(nodes)
            nodes.append(node.right)
        out += pack(node.value, left, right)
    return np.frombuffer(out, np.uint8)


def binary_tree(s, checks):
    large, small = search_tree(0, NODES), search_tree(0, NODES // 10)
    large_there, small_there = s.upload(large), s.upload(small)
    found = s.empty(NODES + 1, np.int32)
    checks["find"](large_there, found, threads=NODES + 1)
    require(found.download().sum() == NODES, "the tree on the device")
    same = np.array_equal(tree_by_hand(large_there.download()), tree_by_hand(large))
    require(same, "the downloaded tree")
    gc.collect()

    work = {
        "upload": lambda scope: scope.upload(large),
        "hand": lambda scope: scope.upload(tree_by_hand(large)),
        "small upload": lambda scope: scope.upload(small),
        "download": lambda scope: large_there.download(),
        "small download": lambda scope: small_there.download(),
    }
    took = medians(s, 3, **work)
    yield ratio("1,000,000 nodes: upload / a hand-written packer", took["upload"], took["hand"], 1)
    yield ratio("1,000,000 nodes: download / upload", took["download"], took["upload"], 3)
    for way in ("upload", "download"):
        yield ratio(f"Ten times the nodes: {way} time", took[way], took[f"small {way}"], 12)

    # Tracing allocations is slow, so it gets a quarter of each tree.
    peaks = {"upload": [], "download": []}
    for tree in (large.left.left, small.left.left):
        there = s.upload(tree)
        peaks["upload"].append(peak_host_bytes(s, lambda scope, tree=tree: scope.upload(tree)))
        peaks["download"].append(peak_host_bytes(s, lambda _, there=there: there.download()))
    for way, pair in peaks.items():
        title = f"Ten times the nodes (25,000 to 250,000): {way} host memory"
        yield ratio(title, *pair, 12, unit="bytes")


@dataclasses.dataclass(eq=False)
class OwnNode:
    value: int
    left: "OwnNode | None"
    right: "OwnNode | None"


def own_objects(s, checks):
    count = NODES // 10
    own, ours = search_tree(0, count, OwnNode), search_tree(0, count)
    found = s.empty(count + 1, np.int32)
    checks["find"](s.upload(own, Node), found, threads=count + 1)
    require(found.download().sum() == count, "the tree of own objects")
    took = medians(
        s, 15, own=lambda scope: scope.upload(own, Node), ours=lambda scope: scope.upload(ours)
    )
    yield ratio("100,000 nodes: own objects / @gpu.struct", took["own"], took["ours"], 1.3)


def scattered(root, count):
    """Nodes from all over the tree, inner ones too, each as likely as any other."""
    nodes = [root]
    for node in nodes:
        nodes += filter(None, (node.left, node.right))
    return [nodes[index] for index in np.random.default_rng(0).integers(len(nodes), size=count)]


def pushes(s, checks):
    def pushing(count):
        root = search_tree(0, count)
        mirror, nodes = s.mirror(root), scattered(root, PUSHES)
        nodes[0].value += count
        mirror.push(nodes[0])
        require(np.array_equal(tree_by_hand(mirror.download()), tree_by_hand(root)), "a push")
        return lambda _: [mirror.push(node) for node in nodes]

    data = np.zeros(24, np.uint8)
    buffer = s.upload(data)
    work = {"large": pushing(100_000), "small": pushing(1_000)}
    took = medians(s, 30, plain=lambda _: [buffer.upload(data) for _ in range(PUSHES)], **work)
    title = f"{PUSHES} pushes of one node"
    yield ratio(f"{title}: among 100,000 / among 1,000", took["large"], took["small"], 1.5)
    yield ratio(f"{title}: among 100,000 / buffer.upload", took["large"], took["plain"], 4)


def large_arrays(s, checks):
    arrays = {name: np.arange(LARGE_BYTES // 4, dtype=np.float32) for name in "abc"}
    for shift, array in enumerate(arrays.values()):
        array += shift

    def ours(scope):
        return scope.upload(Volumes(**arrays))

    with s.scope() as scope:
        there, out = ours(scope), np.empty_like(arrays["a"])
        for name, array in arrays.items():
            require(np.array_equal(there.buffer(name).download(out), array), f"the array {name}")
    took = medians(s, 3, ours=ours, plain=lambda scope: list(map(scope.upload, arrays.values())))
    yield ratio("Three 256 MiB arrays: upload / plain uploads", took["ours"], took["plain"], 1.15)
    title = "Three 256 MiB arrays: host memory used / their size"
    yield ratio(title, peak_host_bytes(s, ours), 3 * LARGE_BYTES, 0.01, unit="bytes")


def amount(value, unit):
    return f"{value * 1e3:,.2f} ms" if unit == "s" else f"{value / 2**20:,.2f} MiB"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition(":")[0])
    parser.add_argument("--device", help="part of a device's name")
    parser.add_argument("--backend", choices=["cuda", "opencl"])
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    arguments = parser.parse_args()
    results = []
    with gpu.session(arguments.device, backend=arguments.backend) as s:
        report = {"device": s.device.name, "backend": s.backend, "results": results}
        print(f"{s.device.name} ({s.backend})\n")
        print("| Measure | Ratio | Target | Met | Of |\n|---|---:|---|---|---|")
        checks = s.program(CHECKS, structs=[Ragged, Node])
        for case in (ragged_rows, binary_tree, own_objects, pushes, large_arrays):
            for result in case(s, checks):
                results.append(result)
                parts = (
                    amount(result[key], result["unit"]) for key in ("numerator", "denominator")
                )
                cells = [result["name"], f"{result['ratio']:.2f}", result["target"]]
                cells += ["yes" if result["met"] else "NO", " / ".join(parts)]
                print(f"| {' | '.join(cells)} |", flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
