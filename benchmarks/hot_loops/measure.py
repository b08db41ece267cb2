"""Races the contenders of each row on one device."""

import functools
import pkgutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from benchmarks import harness
from benchmarks.hot_loops.rows import TABLES, Peer, Row
from benchmarks.hot_loops.work import Contender
from saferes import gpu

OURS = "saferes"
# By name, since a module may import a library that is not installed.
CONTENDERS = {
    OURS: "hot_loops.ours:Saferes",
    "pyopencl": "hot_loops.in_pyopencl:PyOpenCL",
    "CuPy": "hot_loops.in_cupy:CuPy",
    "cuda.bindings": "hot_loops.cuda_driver:Bindings",
    "cuda.core": "hot_loops.cuda_peers:CudaCore",
    "PyTorch": "hot_loops.cuda_peers:PyTorch",
    "RMM": "hot_loops.cuda_peers:Rmm",
}
SLOW_TO_IMPORT = ("cuda.core", "PyTorch", "RMM")


@dataclass
class Result:
    device: str
    table: str
    work: str
    title: str
    peer: str
    saferes_us: float | None
    peer_us: float | None
    ratio: float | None
    target: float | None
    turns: int
    problem: str | None
    failed: bool

    @property
    def met(self) -> bool | None:
        return self.ratio <= self.target if self.ratio and self.target else None


def measure(
    device: gpu.Device,
    rows: Sequence[Row],
    effort: harness.Effort,
    transfer_bytes: int,
    versions: dict[str, str],
    without: Collection[str] = (),
    contenders: Mapping[str, str] = CONTENDERS,
) -> Iterator[Result]:
    """A result for each peer of each row, table by table. It notes the libraries in `versions`."""
    with ExitStack() as libraries:

        @functools.cache
        def contender(name: str) -> Contender:
            kind = pkgutil.resolve_name(f"benchmarks.{contenders[name]}")
            opened = kind(device, libraries, transfer_bytes)
            versions[name] = opened.version
            return opened

        def prepare(
            name: str, work: str, stack: ExitStack
        ) -> tuple[harness.Loop, Callable[[], object]]:
            return getattr(contender(name), work)(stack), contender(name).drain

        for row in sorted(rows, key=lambda row: TABLES.index(row.table(device.backend))):
            peers = [peer for peer in row.peers(device.backend) if peer.contender not in without]
            entrants = {
                peer.label: functools.partial(prepare, peer.contender, peer.work or row.work)
                for peer in [Peer(OURS, OURS), *peers]
            }
            outcomes = harness.race(entrants, row.count, effort)
            row = row._replace(title=row.title.format(size=f"{transfer_bytes / 2**20:g} MiB"))
            for peer in peers:
                yield _result(device, row, peer, outcomes[OURS], outcomes[peer.label])


def _result(
    device: gpu.Device, row: Row, peer: Peer, ours: harness.Outcome, theirs: harness.Outcome
) -> Result:
    ours_us, peer_us = (o.median and o.median * 1e6 / row.per_step for o in (ours, theirs))
    return Result(
        device=str(device),
        table=row.table(device.backend),
        work=row.work,
        title=row.title,
        peer=peer.label,
        saferes_us=ours_us,
        peer_us=peer_us,
        ratio=ours_us and peer_us and ours_us / peer_us,
        target=peer.target,
        turns=len(ours.samples),
        problem=f"{OURS} {ours.problem}" if ours.failed else ours.problem or theirs.problem,
        failed=ours.failed or theirs.failed,
    )
