"""Structs that hold arrays and other structs, and structs that point to buffers."""

import functools

import numpy as np

from saferes import gpu
from tests.model import kernels
from tests.model.buffer_actions import ARRAYS, launch, pick_argument
from tests.model.driver import NothingToActOn, action, assert_holds, host_data
from tests.model.kernels import Chain, Link

_OVERHEAD = 1024  # The most that fields and padding may add to one node's array.


def _is_chain(struct):
    return not struct.refers


def _upload(d, value, least, *uses, refusals=(), **more):
    scope, placement = d.pick_scope(), d.pick_placement()
    struct = d.allocate(
        "struct",
        f"upload({type(value).__name__}) {placement}",
        scope,
        lambda: scope.handle.upload(value, **placement.keywords()),
        (least, least + 3 * _OVERHEAD),
        *uses,
        *placement.uses,
        refusals=refusals,
        **more,
    )
    d.queued(lambda: None, [struct], placement)


@action(makes="struct")
def upload_chain(d):
    nodes = [d.cells(d.choose((2, 32, 64, 256))) for _ in range(d.random.randint(1, 3))]
    arrays, chain = [host_data(cells, -1, np.uint32) for cells in nodes], None
    for array in reversed(arrays):
        chain = Chain(cells=array, rest=chain)
    _upload(d, chain, sum(array.nbytes for array in arrays), nodes=nodes)
    for array in arrays:
        array.fill(0)  # PoCL would forgive a pointer to the host.


@action()
def upload_link(d):
    target = d.pick(*ARRAYS)
    refusals = [
        not d.device.real_pointers and gpu.UnsupportedError,
        target.dtype is not np.uint32 and gpu.ArgumentError,
    ]
    _upload(d, Link(target=target.handle), 8, target, refusals=refusals, refers=[target])


@action()
def download_chain(d):
    struct, placement = d.pick("struct", where=_is_chain), d.pick_placement()
    d.before_waiting()
    chain = d.work("download", struct.handle.download, lambda: None, [struct], placement)
    for cells in struct.nodes:
        assert chain.n == len(cells)
        assert_holds(chain.cells, cells)
        chain = chain.rest
    assert chain is None


@action()
def view_field(d):
    struct = d.pick("struct", where=_is_chain)
    depth = d.random.randrange(len(struct.nodes))
    path, cells = "rest." * depth + "cells", struct.nodes[depth]
    d.before_waiting()
    handle = d.call(f"buffer({path!r})", lambda: struct.handle.buffer(path), struct)
    assert handle.shape == cells.shape
    more = {"cells": cells, "shape": cells.shape, "dtype": np.uint32, "offset": None}
    d.world.add("view", handle, None, base=struct, **more)


@action(weight=2, recordable=True)
def walk(d):
    struct = d.pick("struct", where=_is_chain)
    y = pick_argument(d, [cells[:] for cells in struct.nodes])
    launch(
        d, "walk", [struct, y], functools.partial(kernels.walk, struct.nodes, y.cells), len(y.cells)
    )


@action(weight=2, recordable=True)
def poke(d):
    if not d.device.real_pointers:
        raise NothingToActOn
    if not d.recording and all(map(_is_chain, d.world.of_kind("struct"))):
        upload_link(d)
    link = d.pick("struct", where=lambda struct: struct.refers)
    [target] = link.refers
    x = pick_argument(d, [target.cells])
    compute = functools.partial(kernels.scale, x.cells, target.cells)
    launch(d, "poke", [link, x], compute, min(len(x.cells), len(target.cells)), [target])
