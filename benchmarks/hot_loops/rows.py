"""What is compared with what, and the ratio that saferes aims to stay under."""

from collections.abc import Sequence
from typing import NamedTuple

# The targets of calls that have none of their own: beyond these, a call has fallen off a cliff.
CUPY_BOUND, PYOPENCL_BOUND = 1.0, 1.3
TABLES = "Everyday work", "Other ordinary calls", "Large copies", "Other libraries' arrays"
EVERYDAY, OTHER, LARGE, FOREIGN = TABLES


class Peer(NamedTuple):
    label: str
    contender: str
    target: float | None = None
    work: str | None = None  # If it is not the row's.


class Row(NamedTuple):
    """`work` names a method of the contenders. CuPy or pyopencl is the first peer."""

    work: str
    title: str
    cuda: float | None = None  # With a target of its own, the row is everyday work there.
    opencl: float | None = None
    like: str | None = None  # The work of peers to which this row's twist makes no difference.
    others: Sequence[Peer] = ()
    per_step: int = 1  # How many times a step does what the title says.
    count: int = 2000  # The most steps between two drains.
    large: bool = False
    bare: bool = False  # pyopencl's pool gives bytes with no shape or type, so it sets no target.

    def table(self, backend: str) -> str:
        return LARGE if self.large else EVERYDAY if getattr(self, backend) else OTHER

    def peers(self, backend: str) -> list[Peer]:
        if backend == "cuda":
            first = Peer("CuPy", "CuPy", self.cuda or CUPY_BOUND, self.like)
        elif self.bare:
            first = Peer("pyopencl's pool, bare bytes", "pyopencl", None, self.like)
        else:
            first = Peer("pyopencl", "pyopencl", self.opencl or PYOPENCL_BOUND, self.like)
        others = [p for p in self.others if (p.contender == "pyopencl") == (backend == "opencl")]
        return others if self.large else [first, *others]


def _large(work: str, title: str, *peers: Peer) -> Row:
    peers = (*peers, Peer("pyopencl", "pyopencl", 1.15))
    return Row(work, f"{{size}} {title}", others=peers, count=1, large=True)


_PREPACKED = Peer("`cuda.bindings`, prepacked", "cuda.bindings")
_PINNED = Peer("`cuda.bindings`", "cuda.bindings", 1.05)
_TORCH_COPY = Peer("PyTorch's `copy_`", "PyTorch")
_PLAIN = "pyopencl, no pool"

ROWS = [
    Row(
        "launch",
        "Plain launch, 4 arguments",
        cuda=0.8,
        opencl=1.0,
        others=[
            Peer("A C loop", "cuda.bindings", 1.3, "launch_from_c"),
            _PREPACKED,
            Peer("`cuda.core`", "cuda.core", 1.2),
        ],
    ),
    Row("sized", "Launch, another size each call", cuda=0.8),
    Row("wide", "Launch, 16 arguments", cuda=0.8),
    Row("null", "Launch with `None`", cuda=0.8),
    Row("numpy_struct", "Launch, a NumPy struct by value", cuda=0.8, like="struct"),
    Row("struct", "Launch, a `@gpu.struct` by value", cuda=0.8),
    Row("views", "Launch with 2 fresh views", cuda=0.8, opencl=1.3),
    Row("launch_beside", "Launch beside a second stream", cuda=0.8, opencl=1.0, like="launch"),
    Row("two_streams", "Launch, two streams in turn", cuda=0.8, per_step=2),
    Row("frame", "A frame of 3 temporaries", cuda=0.35, bare=True),
    Row(
        "round",
        "That frame with 3 launches: a round",
        cuda=0.6,
        opencl=1.1,
        others=[Peer(_PLAIN, "pyopencl", 0.8, "plain_round")],
    ),
    Row("round_beside", "A round beside a second stream", cuda=0.6, like="round"),
    Row(
        "replay",
        "A round replayed, to the peer's eager one",
        cuda=0.15,
        opencl=1.0,
        like="round",
        others=[
            Peer("A graph from a C loop", "cuda.bindings", 1.3, "replay_from_c"),
            Peer("A graph from `cuda.bindings`", "cuda.bindings"),
        ],
    ),
    Row(
        "empty",
        "`s.empty`, dropped",
        cuda=0.5,
        bare=True,
        others=[Peer("`torch.empty`", "PyTorch"), Peer("RMM's pool", "RMM")],
    ),
    Row("round_trip", "Upload 1 KiB, launch, download", cuda=0.8),
    Row("fill", "Fill 1 KiB, another value each call", cuda=0.8),
    Row("device_copy", "Device copy, 1 KiB", cuda=1.0),
    Row("event", "An event", cuda=1.0),
    Row("numpy_scalar", "Launch with a NumPy scalar", like="launch"),
    Row("plane", "Launch, 2-D `threads=` and `block=`"),
    Row("grid", "Launch with `grid=` and `block=`", like="launch"),
    Row("vector", "Launch, a vector by value"),
    Row("local", "Launch with `gpu.local`"),
    Row("param", "Launch with a `param`", like="launch"),
    Row("struct_pointer", "Launch, an uploaded struct by pointer"),
    Row("buffer_field", "Launch, a struct with a `Buffer` field", like="struct_pointer"),
    Row("launch_event", "Launch, then an event"),
    Row("launch_wait", "Launch, then wait"),
    Row("hand_over", "Launch, handed over between two streams", per_step=2),
    Row("rounds_on_streams", "A round with `stream=`, two in turn", per_step=2),
    Row("child_scope", "A scope of 3 temporaries", like="frame", bare=True),
    Row("empty_shaped", "`s.empty`, a tuple shape"),
    Row("empty_sized", "`s.empty`, another size each call", bare=True),
    Row("zeros", "`s.zeros`, 1 KiB"),
    Row(
        "small_upload",
        "`s.upload`, 1 KiB",
        others=[Peer(_PLAIN, "pyopencl", None, "plain_small_upload")],
    ),
    Row(
        "one_off",
        "`s.empty`, launch, release",
        others=[Peer(_PLAIN, "pyopencl", None, "plain_one_off")],
    ),
    Row("one_off_beside", "`s.empty`, launch, release beside a stream", like="one_off"),
    _large(
        "upload",
        "upload, pageable",
        Peer("`cupy.asarray`", "CuPy", 1.0, "upload_as_new"),
        Peer("CuPy's `set`", "CuPy", 1.0),
        _TORCH_COPY,
    ),
    _large("download", "download, pageable", Peer("CuPy's `get`", "CuPy", 1.0), _TORCH_COPY),
    _large("pinned_upload", "upload, pinned", _PINNED),
    _large("pinned_download", "download, pinned", _PINNED),
]
