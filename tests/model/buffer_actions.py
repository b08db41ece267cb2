"""Buffers, their views, and the copies and launches that use them."""

import functools
import math

import numpy as np

from saferes import gpu
from tests.model import kernels
from tests.model.driver import (
    PADDING,
    SIZES,
    NothingToActOn,
    Placement,
    action,
    assert_holds,
    host_data,
)
from tests.model.ownership import UNKNOWN, unknown_cells

ARRAYS = ("buffer", "view")  # Their cells are flat.
DATA = (*ARRAYS, "image", "part")
_SPIN = 40_000  # About a fifth of a millisecond on a GPU.


def setter(cells, values):
    """`values` is one number, or one for each cell.

    It is copied first, since NumPy misses an overlap of flat views with different steps.
    """
    shape = cells.shape if np.ndim(values) else ()
    return lambda: np.copyto(cells, np.array(values).reshape(shape))


def with_scratch(d, text, function, effect, uses, placement, refusals=()):
    """`d.work` for a copy or a fill, which may go through memory of its own."""
    target, source = uses[0], uses[-1]
    overlap = len(uses) > 1 and np.may_share_memory(target.cells, source.cells)
    is_plain = all(thing.kind not in ("image", "part") for thing in uses)
    scratch = 4 * target.cells.size * (overlap or not is_plain)
    room = scratch and (d.world.session, 0, scratch)
    result = d.work(text, function, effect, uses, placement, refusals=refusals, room=room)
    if d.recording and scratch:
        d.recording.scratch_bytes += scratch + PADDING
    return result


@action(weight=5, recordable=True, makes="buffer")
def allocate(d):
    how = d.choose(("empty", "zeros", "full", "upload"))
    new_buffer(d, d.pick_scope(), how, d.choose(SIZES), d.choose((None, None, None, "named")))


def new_buffer(d, scope, how, count, name=None):
    value = d.random.getrandbits(32)
    placement = Placement() if how == "empty" else d.pick_placement()
    values = {"empty": UNKNOWN, "zeros": 0, "full": value, "upload": d.cells(count)}[how]
    data = host_data(values, count, np.uint32) if how == "upload" else None
    arguments = {"upload": (data,), "full": (count, value)}.get(how, (count,))
    keywords = {} if how == "empty" else placement.keywords()
    buffer = d.allocate(
        "buffer",
        f"{how}({count}) {placement}",
        scope,
        lambda: getattr(scope.handle, how)(*arguments, np.uint32, name=name, **keywords),
        (4 * count, 4 * count),
        *placement.uses,
        refusals=[how == "upload" and d.refusal_while_recording()],
        cells=unknown_cells(count),
        shape=(count,),
        dtype=np.uint32,
        offset=0,
    )
    if data is not None:
        data.fill(0)  # An upload has taken its data when it returns.
    if how != "empty":
        d.queued(setter(buffer.cells, values), [buffer], placement)
    elif scope.recording:  # What an earlier replay left in it is gone.
        d.recording.effects.append(setter(buffer.cells, UNKNOWN))
    return buffer


@action(weight=2, recordable=True)
def view(d):
    base = d.pick(*ARRAYS)
    shape, dtype, start, total = base.shape, base.dtype, 0, len(base.cells)
    how = d.choose(("slice", "slice", "slice", "reshape", "view"))
    if how == "slice":
        row, count = math.prod(shape[1:]), d.choose([n for n in SIZES if n <= total])
        start = d.choose([n for n in (0, 2, 32, 64, 128) if n + count <= total])
        shape = (count // row, *shape[1:])
        method, argument = "__getitem__", slice(start // row, (start + count) // row)
    elif how == "reshape":
        method = "reshape"
        argument = shape = (total // 2, 2) if len(shape) == 1 else (total,)
    else:
        method = "view"
        argument = dtype = np.int32 if dtype is np.uint32 else np.uint32
    handle = d.call(f"{how} {argument}", lambda: getattr(base.handle, method)(argument), base)
    assert (handle.shape, handle.dtype) == (shape, dtype)
    cells = base.cells[start : start + math.prod(shape)]
    offset = None if base.offset is None else base.offset + 4 * start
    d.world.add(
        "view", handle, None, base=base, cells=cells, shape=shape, dtype=dtype, offset=offset
    )


@action(weight=2, recordable=True)
def fill(d):
    buffer, value = d.pick(*DATA), d.random.getrandbits(31)
    function = functools.partial(buffer.handle.fill, value)
    with_scratch(d, "fill", function, setter(buffer.cells, value), [buffer], d.pick_placement())


def mismatch(first, second):
    """Axes of length 1 do not count, and a flat side fits any shape of its size."""
    shapes = [tuple(n for n in thing.shape if n != 1) for thing in (first, second)]
    fits = shapes[0] == shapes[1] or min(map(len, shapes)) < 2
    is_alike = (first.cells.size, first.dtype) == (second.cells.size, second.dtype)
    return not (fits and is_alike) and gpu.ArgumentError


def pick_match(d, other):
    if d.chance(0.1):
        return d.pick(*DATA)
    return d.pick(*DATA, where=lambda thing: not mismatch(thing, other))


@action(weight=3, recordable=True)
def copy(d):
    target = d.pick(*DATA)
    copy_between(d, target, pick_match(d, target))


def copy_between(d, target, source):
    with_scratch(
        d,
        "copy_from",
        functools.partial(target.handle.copy_from, source.handle),
        setter(target.cells, source.cells),
        [target, source],
        d.pick_placement(),
        refusals=[mismatch(target, source)],
    )


@action()
def upload(d):
    buffer = d.pick(*DATA)
    values = d.cells(buffer.cells.size)
    data = host_data(values, buffer.shape, buffer.dtype)
    function = functools.partial(buffer.handle.upload, data)
    with_scratch(d, "upload", function, setter(buffer.cells, values), [buffer], d.pick_placement())
    data.fill(0)


@action(weight=3)
def download(d, among=None):
    buffer, placement = d.pick(*DATA, where=among), d.pick_placement()
    d.before_waiting()
    array = with_scratch(d, "download", buffer.handle.download, lambda: None, [buffer], placement)
    assert (array.shape, array.dtype) == (buffer.shape, buffer.dtype)
    assert_holds(array, buffer.cells)


def kernel_named(d, name, program=None):
    program = program or d.program
    handle = program.handle[name]
    for kernel in d.world.of_kind("kernel"):
        if kernel.name == name:
            if kernel.handle is None:
                kernel.handle = handle
                d.world.held.append(kernel)
            assert kernel.handle is handle
            return kernel
    return d.world.add("kernel", handle, None, base=program, name=name)


@functools.cache
def _view_alignment(device):
    if device.real_pointers:
        return 1
    import pyopencl

    return max(128, pyopencl.Device.from_int_ptr(device.handle).mem_base_addr_align // 8)


def pick_argument(d, apart_from=()):
    """Threads would race if they reached the same cell through two different views."""

    def is_fit(thing):
        placed = thing.offset is not None or d.device.real_pointers
        return placed and all(
            cells is thing.cells or not np.shares_memory(cells, thing.cells) for cells in apart_from
        )

    return d.pick(*ARRAYS, where=is_fit)


def launch(d, name, arguments, compute, threads, reached=()):
    """`compute(a, threads)` is what the kernel does to the model's cells."""
    param = d.pick("param") if d.chance(0.5 if d.recording else 0.1) else None
    a, placement = d.random.getrandbits(32), d.pick_placement()
    spin = _SPIN if d.device.kind == "gpu" and d.chance(0.2) else 0
    threads = min(threads, kernels.MAX_THREADS)
    stale = [t for t in d.world.held if t.kind == "kernel" and t.name == name and not t.live]
    kernel = stale[0] if stale and d.chance(0.1) else kernel_named(d, name)
    arrays = [thing for thing in arguments if thing.kind in ARRAYS]
    askew = any(t.offset and len(t.cells) and t.offset % _view_alignment(d.device) for t in arrays)
    if askew and (d.recording or not threads):
        raise NothingToActOn  # It is refused "at launch", and this launches nothing.
    values = [*(thing.handle for thing in arguments), param.handle if param else a, spin]
    d.work(
        f"{name}(threads={threads})",
        functools.partial(kernel.handle, *values, threads=threads, block=kernels.BLOCK),
        lambda: compute(param.value if param else a, threads),
        [kernel, *arguments, *reached, *[param] * bool(param)],
        placement,
        refusals=[
            any(thing.dtype is not np.uint32 for thing in arrays) and gpu.ArgumentError,
            askew and gpu.UnsupportedError,
        ],
    )


@action(weight=6, recordable=True)
def scale(d):
    x = pick_argument(d)
    launch_scale(d, x, pick_argument(d, [x.cells]))


def launch_scale(d, x, y):
    compute = functools.partial(kernels.scale, x.cells, y.cells)
    launch(d, "scale", [x, y], compute, min(len(x.cells), len(y.cells)))


@action(recordable=True)
def misuse(d):
    """Each is refused, and changes nothing."""
    y = d.pick(*ARRAYS)
    host = d.pick("pinned") if d.chance(0.4) else None
    kernel = kernel_named(d, "scale").handle

    def run(*arguments):
        return lambda: kernel(*arguments, threads=min(len(y.cells), 2), block=kernels.BLOCK)

    calls = {
        "too few arguments": run(y.handle, y.handle, 1),
        "a number for a pointer": run(7, y.handle, 1, 0),
        "a buffer for a number": run(y.handle, y.handle, y.handle, 0),
        "too large a number": run(y.handle, y.handle, 2**40, 0),
        "a view with a step of 0": lambda: y.handle[::0],
        "a fraction to fill with": lambda: y.handle.fill(0.5),
    }
    if host:
        calls = {"pinned memory for a pointer": run(host.handle, y.handle, 1, 0)}
    text = d.choose(list(calls))
    askew = y.offset != 0 and not d.device.real_pointers
    d.call(text, calls[text], y, refusals=[gpu.ArgumentError, askew and gpu.UnsupportedError])
