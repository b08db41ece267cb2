"""What is compared with what, and the ratio that saferes aims to stay under."""

import contextlib
import functools
import pkgutil
from typing import NamedTuple

from benchmarks import harness
from benchmarks.hot_loops.work import PER_FRAME

OURS = "saferes"
# By name, since a module may import a library that is not installed.
CONTENDERS = {
    OURS: "ours:Saferes",
    "pyopencl": "opencl_peers:PyOpenCL",
    "cuda.bindings": "cuda_driver:Bindings",
    "cuda.core": "cuda_peers:CudaCore",
    "CuPy": "cuda_peers:CuPy",
    "PyTorch": "cuda_peers:PyTorch",
    "RMM": "cuda_peers:Rmm",
}


class Peer(NamedTuple):
    label: str
    contender: str
    target: float | None = None
    work: str | None = None  # If it is not the row's.


class Row(NamedTuple):
    work: str
    title: str
    count: int  # The most steps between two drains.
    cuda: list[Peer]
    opencl: list[Peer]
    per_step: int = 1


ROWS = [
    Row(
        "launch",
        "Checked launch, 4 arguments",
        2000,
        cuda=[
            Peer("CuPy RawKernel", "CuPy", 1.0),
            Peer("cuda.core", "cuda.core", 1.2),
            Peer("cuda.bindings, prepacked", "cuda.bindings"),
        ],
        opencl=[Peer("pyopencl, scalar types set", "pyopencl", 1.3)],
    ),
    Row(
        "empty",
        f"frame.empty, 64 KiB, {len(PER_FRAME)} a frame",
        100,
        cuda=[
            Peer("cupy.empty", "CuPy", 0.3),
            Peer("torch.empty", "PyTorch"),
            Peer("RMM pool", "RMM"),
        ],
        opencl=[Peer("pyopencl.array.empty, pool", "pyopencl", 0.15)],
        per_step=len(PER_FRAME),
    ),
    Row(
        "round",
        "Round: 3 temporaries, 3 launches",
        600,
        cuda=[Peer("CuPy", "CuPy", 0.75)],
        opencl=[
            Peer("pyopencl, plain buffers", "pyopencl", 0.8),
            Peer("pyopencl, pool", "pyopencl", 1.2, "pooled_round"),
        ],
    ),
    Row(
        "replay",
        "That round replayed",
        2000,
        cuda=[
            Peer("CuPy, eager", "CuPy", 0.15, "round"),
            Peer("graph from a C loop", "cuda.bindings", 1.3, "replay_from_c"),
            Peer("graph from cuda.bindings", "cuda.bindings"),
        ],
        opencl=[Peer("pyopencl, pool", "pyopencl", 1.0, "pooled_round")],
    ),
    Row(
        "one_off",
        "s.empty, launch, release",
        1000,
        cuda=[Peer("CuPy", "CuPy", 1.25)],
        opencl=[
            Peer("pyopencl, plain buffer", "pyopencl", 1.5),
            Peer("pyopencl, pool", "pyopencl", None, "pooled_one_off"),
        ],
    ),
    Row(
        "upload",
        "{size} upload, pageable",
        1,
        cuda=[
            Peer("cupy.asarray", "CuPy", 1.0, "upload_as_new"),
            Peer("CuPy set", "CuPy", 1.0),
            Peer("PyTorch copy_", "PyTorch"),
        ],
        opencl=[Peer("pyopencl", "pyopencl", 1.15)],
    ),
    Row(
        "download",
        "{size} download, pageable",
        1,
        cuda=[Peer("CuPy get", "CuPy", 1.0), Peer("PyTorch copy_", "PyTorch")],
        opencl=[Peer("pyopencl", "pyopencl", 1.15)],
    ),
    *(
        Row(
            f"pinned_{direction}",
            f"{{size}} {direction}, pinned",
            1,
            cuda=[Peer("cuda.bindings, pinned", "cuda.bindings", 1.05)],
            opencl=[Peer("pyopencl, mapped", "pyopencl", 1.15)],
        )
        for direction in ("upload", "download")
    ),
]


def chosen(only, transfer_bytes):
    """The rows whose title or work holds the text `only`."""
    size = f"{transfer_bytes / 2**20:g} MiB"
    rows = [row._replace(title=row.title.format(size=size)) for row in ROWS]
    return [row for row in rows if only.lower() in f"{row.title} {row.work}".lower()]


def measure(device, rows, effort, transfer_bytes, versions):
    """Yields a result for each peer of each row, and notes the libraries in `versions`."""
    with contextlib.ExitStack() as libraries:

        @functools.cache
        def contender(name):
            kind = pkgutil.resolve_name(f"{__package__}.{CONTENDERS[name]}")
            opened = kind(device, libraries, transfer_bytes)
            versions[name] = opened.version
            return opened

        def prepare(name, work, stack):
            return getattr(contender(name), work)(stack), contender(name).drain

        for row in rows:
            peers = getattr(row, device.backend)
            entrants = {
                peer.label: functools.partial(prepare, peer.contender, peer.work or row.work)
                for peer in [Peer(OURS, OURS), *peers]
            }
            outcomes = harness.race(entrants, row.count, effort)
            for peer in peers:
                yield _result(device, row, peer, outcomes[OURS], outcomes[peer.label])


def _result(device, row, peer, ours, theirs):
    ours_us, peer_us = (o.median and o.median * 1e6 / row.per_step for o in (ours, theirs))
    ratio = ours_us and peer_us and ours_us / peer_us
    return {
        "device": str(device),
        "work": row.title,
        "peer": peer.label,
        "saferes_us": ours_us,
        "peer_us": peer_us,
        "ratio": ratio,
        "target": peer.target,
        "met": ratio <= peer.target if ratio and peer.target else None,
        "turns": len(ours.samples),
        "problem": f"{OURS} {ours.problem}" if ours.problem else theirs.problem,
        "failed": ours.failed or theirs.failed,
    }
