"""Scopes and stream capture."""

import pytest
from cuda.bindings import driver

from saferes.lifetime.ledger import stats
from saferes.lifetime.owner import owner
from tests.cuda_dropin.rig import ok

GLOBAL = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL


@pytest.fixture
def stream(cuda):
    return ok(cuda.driver.cuStreamCreate(1))


def test_a_captured_graph_is_owned(cuda, stream):
    with owner() as scope:
        ok(cuda.driver.cuStreamBeginCapture(stream, GLOBAL))
        ok(cuda.runtime.cudaStreamEndCapture(stream))
        assert scope.stats().live == {"graph": 1}
    assert cuda.frees == ["cuGraphDestroy"]


def test_capturing_into_a_graph_does_not_take_it_over(cuda, stream):
    graph = ok(cuda.raw.cuGraphCreate(0))
    with owner():
        ok(cuda.driver.cuStreamBeginCaptureToGraph(stream, graph, [], None, 0, GLOBAL))
        assert int(ok(cuda.driver.cuStreamEndCapture(stream))) == int(graph)
    assert cuda.frees == []
    ok(cuda.raw.cuGraphDestroy(graph))


def test_a_graphs_own_memory_is_left_to_the_graph(cuda, stream):
    ok(cuda.driver.cuMemFree(ok(cuda.driver.cuMemAlloc(64))))
    with owner() as scope:
        ok(cuda.driver.cuStreamBeginCapture(stream, GLOBAL))
        pointer = ok(cuda.driver.cuMemAllocAsync(64, stream))
        ok(cuda.driver.cuMemsetD8Async(pointer, 0, 64, stream))
        executable = ok(
            cuda.driver.cuGraphInstantiate(ok(cuda.driver.cuStreamEndCapture(stream)), 0)
        )
        assert scope.stats().live == {"graph": 2}
        ok(cuda.driver.cuGraphLaunch(executable, stream))
        ok(cuda.driver.cuMemFreeAsync(pointer, stream))
        ok(cuda.driver.cuStreamSynchronize(stream))


def test_an_exception_during_capture_frees_everything(cuda):
    with pytest.raises(ZeroDivisionError) as caught, owner():
        stream = ok(cuda.driver.cuStreamCreate(1))
        ok(cuda.driver.cuMemAlloc(64))
        ok(cuda.driver.cuStreamBeginCapture(stream, GLOBAL))
        raise ZeroDivisionError
    assert not hasattr(caught.value, "__notes__")
    assert cuda.frees == ["cuGraphDestroy", "cuMemFree", "cuStreamDestroy"]


def test_a_scope_that_ends_during_capture_frees_after_it(cuda, stream):
    pending = stats().pending_bytes
    with owner():
        ok(cuda.driver.cuMemAlloc(64))
        ok(cuda.driver.cuStreamBeginCapture(stream, GLOBAL))
    assert (cuda.frees, stats().pending_bytes) == ([], pending + 64)
    ok(cuda.driver.cuStreamEndCapture(stream))
    assert (cuda.frees, stats().pending_bytes) == (["cuMemFree"], pending)


def test_a_child_graph_that_moved_goes_with_its_parent(cuda):
    with owner():
        parent, child = ok(cuda.driver.cuGraphCreate(0)), ok(cuda.driver.cuGraphCreate(0))
        node = driver.CUgraphNodeParams()
        node.type = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_GRAPH
        node.graph.graph = child
        node.graph.ownership = driver.CUgraphChildGraphNodeOwnership(1)
        edges = [None] * (driver.CUDA_VERSION >= 13000)
        ok(cuda.driver.cuGraphAddNode(parent, [], *edges, 0, node))
    assert cuda.frees == ["cuGraphDestroy"]
