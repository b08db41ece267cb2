"""CUDA graphs.

Unless the user asks for a capture, they are built node by node. Stream capture would break
whenever another thread synchronised.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from cuda.bindings import driver

from saferes.backends.cuda.api import CudaApi
from saferes.backends.cuda.images import copy_parameters
from saferes.backends.cuda.launch import CudaLaunch
from saferes.backends.images import ImageCopy
from saferes.backends.owned import Owned
from saferes.backends.steps import Copy, Fill, Launch, Replay, Step
from saferes.native.raw_memory import address_of


class CudaReplay(Replay):
    """Updates name its nodes, so the graph stays as long as its executable."""

    def __init__(self, api: CudaApi) -> None:
        super().__init__([])
        self.graph: Owned | None = None
        self.handle = 0  # Of the executable.
        self._api = api
        self._executable: Owned | None = None
        self._kernels: dict[Launch, list[tuple[Any, Any]]] = {}  # Nodes, with their parameters.

    def build(self, steps: list[Step]) -> None:
        self.steps = steps
        self.graph = self._api.create("cuGraphCreate", "cuGraphDestroy", 0)
        previous: list[Any] = []
        for step in steps:
            previous = [self._add(step, (self.graph.slot[0][1], previous, len(previous)))]
        self.instantiate()

    def instantiate(self) -> None:
        assert self.graph is not None
        graph = self.graph.slot[0][1]
        self._executable = self._api.create("cuGraphInstantiate", "cuGraphExecDestroy", graph, 0)
        self.handle = int(self._executable.slot[0][1])

    def _add(self, step: Step, position: tuple[Any, ...]) -> Any:
        api = self._api
        if isinstance(step, Copy | ImageCopy):
            packed = copy_parameters(step.target, step.source)
            params = driver.CUDA_MEMCPY3D(address_of(packed))
            return api.call("cuGraphAddMemcpyNode", *position, params, api.context)
        if isinstance(step, Fill):
            return api.call("cuGraphAddMemsetNode", *position, _fill_node(step), api.context)
        assert isinstance(step, CudaLaunch)
        params = _kernel_node(step)
        node = api.call("cuGraphAddKernelNode", *position, params)
        for name, value in _node_attributes(step):
            api.call("cuGraphKernelNodeSetAttribute", node, name, value)
        self.note(step, node, params)
        return node

    def note(self, launch: Any, node: Any, params: Any = None) -> None:
        params = _kernel_node(launch) if params is None else params
        self._kernels.setdefault(launch, []).append((node, params))

    def run(self, queue: Any) -> None:
        queue.launch_graph(self.handle, self.label)

    def weight(self) -> int:
        return 1

    def update(self, launch: Launch) -> None:
        for node, params in self._kernels[launch]:
            self._api.call("cuGraphExecKernelNodeSetParams", self.handle, node, params)

    def close(self) -> None:
        for owned in (self._executable, self.graph):
            if owned is not None:
                self._api.objects.free(owned)


def _node_attributes(launch: CudaLaunch) -> Iterator[tuple[Any, Any]]:
    names = driver.CUlaunchAttributeID
    if launch.is_cooperative:
        value = driver.CUkernelNodeAttrValue()
        value.cooperative = 1
        yield names.CU_LAUNCH_ATTRIBUTE_COOPERATIVE, value
    if launch.cluster is not None:
        value = driver.CUkernelNodeAttrValue()
        value.clusterDim.x, value.clusterDim.y, value.clusterDim.z = launch.cluster
        yield names.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, value


def _kernel_node(launch: CudaLaunch) -> Any:
    sizes = launch.sizes()
    params = driver.CUDA_KERNEL_NODE_PARAMS()
    params.func = launch.function
    params.gridDimX, params.gridDimY, params.gridDimZ = sizes[:3]
    params.blockDimX, params.blockDimY, params.blockDimZ, params.sharedMemBytes = sizes[3:]
    params.kernelParams = launch.arguments.pointers.address
    return params


def _fill_node(step: Fill) -> Any:
    params = driver.CUDA_MEMSET_NODE_PARAMS()
    params.dst, params.value = step.target.address, int.from_bytes(step.pattern, "little")
    params.elementSize = len(step.pattern)
    params.width, params.height = step.target.nbytes // len(step.pattern), 1
    return params
