"""Images and strided views. Their cells have their shape, and buffers' actions take them too."""

import functools
import math
import operator

import numpy as np

from saferes import gpu
from tests.model import kernels
from tests.model.buffer_actions import DATA, copy_between, download, kernel_named, setter
from tests.model.driver import NothingToActOn, action, host_data
from tests.model.ownership import UNKNOWN, unknown_cells
from tests.witness import features

# With their channels. Their sizes are those of buffers, so that copies find a match.
_FORMATS = [*[((8, 8), 1)] * 4, ((32, 2), 1), ((32,), 1), ((4, 8, 8), 1), ((4, 4, 4), 4)]
_FORMATS += [((90, 100), 1)]


@action(weight=2, recordable=True, makes="image")
def make_image(d, like=None):
    shape, channels = (like.shape, like.channels) if like else d.choose(_FORMATS)
    scope, placement, count = d.pick_scope(), d.pick_placement(), math.prod(shape)
    values = d.cells(count) if d.chance(0.1 if d.recording else 0.8) else None
    source = shape if values is None else host_data(values, shape, np.uint32)
    image = d.allocate(
        "image",
        f"image({shape}, channels={channels}) {placement}",
        scope,
        lambda: scope.handle.image(source, np.uint32, channels=channels, **placement.keywords()),
        (4 * count, 4 * count),
        *placement.uses,
        refusals=[values is not None and d.refusal_while_recording()],
        cells=unknown_cells(count).reshape(shape),
        shape=shape,
        dtype=np.uint32,
        channels=channels,
    )
    if values is not None:
        source.fill(0)
        d.queued(setter(image.cells, values), [image], placement)
    elif scope.recording:  # The graph keeps its block, and what an earlier replay left is gone.
        d.recording.scratch_bytes += image.nbytes
        d.recording.effects.append(setter(image.cells, UNKNOWN))
    return image


def _some_of(d, length, steps):
    """Half of an axis or all of it, so that two parts often match."""
    step = d.choose(steps)
    if abs(step) > 1 or d.chance(0.3):
        return slice(None, None, step)
    start = d.choose((0, length // 4, length // 2))
    return slice(start, start + (length + 1) // 2)


def _cut(d, base):
    is_image = base.root.kind == "image"
    if not is_image and d.chance(0.2):
        return _part(d, base, "T", lambda whole: whole.T)
    axes = base.shape[: -1 if is_image and base.root.channels > 1 else None]
    index = [_some_of(d, length, (1,) if is_image else (1, -1, 2, -2)) for length in axes]
    if len(axes) > 1 and min(axes) and d.chance(0.3):
        index[d.random.randrange(len(axes))] = d.random.randrange(min(axes))
    return _part(d, base, f"part {index}", lambda whole: whole[tuple(index)])


def _part(d, base, text, take):
    handle = d.call(text, lambda: take(base.handle), base)
    cells = take(base.cells.reshape(base.shape))
    assert (handle.shape, handle.dtype) == (cells.shape, base.dtype)
    assert base.root.kind == "image" or handle.contiguous == cells.flags.c_contiguous
    more = {"cells": cells, "shape": cells.shape, "dtype": base.dtype}
    return d.world.add("part", handle, None, base=base, **more)


@action(weight=3, recordable=True)
def cut(d):
    _cut(d, d.pick("image") if d.chance(0.3) else d.pick(*DATA))


@action(weight=2, recordable=True)
def copy_within(d):
    """Two parts of one whole, which overlap as a rule."""
    whole = d.pick(*DATA)
    indexes = [np.s_[1:], np.s_[:-1]]
    if whole.root.kind != "image" and d.chance(0.5):
        indexes = [np.s_[::-1], np.s_[:]]
    d.random.shuffle(indexes)
    copy_between(d, *(_part(d, whole, f"part {i}", operator.itemgetter(i)) for i in indexes))
    if not d.recording:
        download(d, among=lambda thing: thing is whole)


def _is_flat_picture(image):
    return (len(image.shape), image.channels) == (2, 1) and image.cells.size <= kernels.MAX_THREADS


@action(weight=2, recordable=True)
def scale_image(d):
    if d.image_program is None:
        d.image_program = d.world.add("program", features.image_program(d.session), d.world.session)
    x, y = d.pick("image", where=_is_flat_picture), d.pick("image", where=_is_flat_picture)
    if x is y or x.shape != y.shape:
        y = make_image(d, like=x)
    kernel, a = kernel_named(d, "scale_image", d.image_program), d.random.getrandbits(32)
    d.work(
        "scale_image",
        functools.partial(features.scale_image, kernel.handle, x.handle, y.handle, a),
        lambda: kernels.scale(x.cells.reshape(-1), y.cells.reshape(-1), a, x.cells.size),
        [kernel, x, y],
        d.pick_placement(),
    )


@action(recordable=True)
def pass_for_a_pointer(d):
    """It is refused, and changes nothing."""
    thing, kernel = d.pick("image", "part"), kernel_named(d, "scale").handle
    if thing.root.kind != "image" and thing.cells.flags.c_contiguous:
        raise NothingToActOn
    launch = functools.partial(kernel, thing.handle, thing.handle, 1, 0, threads=2)
    d.call("for a pointer", launch, thing, refusals=[gpu.ArgumentError])
