"""Which launch is compared with which, and the ratio that saferes aims to stay under."""

from benchmarks.hot_loops.measure import OURS
from benchmarks.hot_loops.rows import FOREIGN, Peer, Row

CONTENDERS = {
    OURS: "frameworks.ours:Saferes",
    "CuPy": "frameworks.peers:CuPy",
    "PyTorch": "frameworks.peers:PyTorch",
    "Triton": "frameworks.in_triton:Triton",
}


class ForeignRow(Row):
    """Its peers are just those in `others`."""

    def table(self, backend: str) -> str:
        return FOREIGN

    def peers(self, backend: str) -> list[Peer]:
        return list(self.others)


def _row(work: str, title: str, *peers: Peer) -> Row:
    return ForeignRow(work, title, others=peers)


def _by_address(target: float | None = None, work: str = "tensors") -> Peer:
    return Peer("CuPy, given `data_ptr()`", "CuPy", target, work)


def _on_its_own(target: float | None = None) -> Peer:
    return Peer("CuPy, on its own arrays", "CuPy", target, "cupy_arrays")


ROWS = [
    _row(
        "tensors",
        "Launch on two PyTorch tensors",
        _by_address(1.1),
        Peer("Triton", "Triton"),
        Peer("`torch.cuda._compile_kernel`", "PyTorch"),
    ),
    _row("everyday", "Other tensors each call, on a side stream", _by_address(work="everyday")),
    _row("wrapped", "`s.wrap(t)` on each call", _by_address(4.0)),
    _row("wrapped_on_stream", "`s.wrap(t, stream=…)` on each call", _by_address()),
    _row("cupy_arrays", "Launch on two CuPy arrays", _on_its_own(1.25)),
    _row("jax_array", "Launch on a JAX array and a buffer", _on_its_own()),
    _row("numba_array", "Launch on a Numba array and a buffer", _on_its_own()),
]
