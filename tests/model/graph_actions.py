"""Recording, params and replay."""

import numpy as np

from saferes import gpu
from tests.model.buffer_actions import ARRAYS, download
from tests.model.driver import Recording, Refused, action
from tests.model.ownership import SCOPES
from tests.model.scope_actions import Interruption


@action(recordable=True, makes="param")
def make_param(d):
    scope = d.pick(*SCOPES, where=lambda scope: not scope.recording)
    value = d.random.getrandbits(32)
    handle = d.call("param", lambda: scope.handle.param(np.uint32, value), scope)
    d.world.add("param", handle, scope, value=value)


@action(recordable=True)
def set_param(d, among=None):
    param, value = d.pick("param", where=among), d.random.getrandbits(32)
    d.call("set value", lambda: setattr(param.handle, "value", value), param)
    param.value = value


def _try_to_wait(d):
    buffer = d.pick(*ARRAYS)
    waits = (buffer.handle.download, d.session.synchronize, d.session.event)
    d.call("a wait", d.choose(waits), buffer, refusals=[gpu.UnsupportedError])


@action(weight=2, makes="graph")
def record(d):
    world, scope, raising = d.world, d.pick_scope(), d.chance(0.1)
    recording = Recording()
    # The graph exists while its function runs, and keeps what that has used so far.
    graphs = []

    def function():
        graphs.append(world.add("graph", None, scope, refers=recording.needs, recorded=recording))
        d.recording = recording
        try:
            d.act_a_few_times(6)
            if d.chance(0.1):
                d.act(_try_to_wait)
        finally:
            d.recording = None
        if raising:
            raise Interruption

    try:
        handle = d.call("graph", lambda: scope.handle.graph(function), scope)
    except (Interruption, Refused) as error:
        assert not hasattr(error, "__notes__")
        for graph in graphs:
            world.release(graph)
            world.drop(graph)
            world.created["graph"] -= 1
    else:
        assert not raising
        graphs[0].handle = handle


@action(weight=4, recordable=True)
def replay(d):
    graph = d.pick("graph")
    effects = graph.recorded.effects

    def run_all():
        for effect in effects:
            effect()

    needs = graph.refers
    held = {thing.kind for thing in needs if thing.live and thing.handle is not None}
    if "param" in held and d.chance(0.5):
        set_param(d, among=needs.__contains__)
    d.work("replay", graph.handle, run_all, [graph, *needs], d.pick_placement())
    if d.recording:
        d.recording.scratch_bytes += graph.recorded.scratch_bytes
    elif held & {"buffer", "image"} and d.chance(0.4):
        download(d, among=needs.__contains__)
