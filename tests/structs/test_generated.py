"""Generated types and graphs: on the host, under NVRTC, and walked by a kernel."""

import numpy as np
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from saferes import structs
from tests.structs.generated import MAX_NODES, Family, Type, families
from tests.structs.support import CUDA, HostBlock, assert_same_graph, kernels_for_cuda

# Arrays of structs that hold arrays, and rows of such: too rare among so few draws.
_leaves = Type("list", Type("struct", 0), counted=True)
STRUCT_ARRAYS = Family(
    [
        [Type("number", "float3"), Type("array", "f64", counted=True), Type("link", 1, True)],
        [_leaves, Type("list", _leaves, counted=True), Type("list", Type("link", 0, True))],
    ]
)
seeds = st.integers(0, 2**32)
seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


@settings(seeded, max_examples=80)
@given(family=families(), seed=seeds)
def test_a_round_trip_keeps_values_and_sharing(target, family, seed):
    root, _ = family.graph(seed)
    assert_same_graph(HostBlock(root, target).download(), root)


@settings(seeded, max_examples=10, phases=[Phase.explicit, Phase.generate])
@example(family=STRUCT_ARRAYS, seed=0)
@given(family=families(), seed=seeds)
def test_a_kernel_reads_what_python_reads(s, family, seed):
    with s.scope() as inner:
        walk = inner.kernel(family.kernel(), structs=family.classes)
        queue, out = inner.empty(MAX_NODES, np.int64), inner.empty(1, np.uint64)
        for variant in range(4):
            root, arrays = family.graph(seed + variant)
            expected = family.checksum(root)
            on_device = inner.upload(root)
            for array in arrays:  # PoCL would happily follow a pointer to the host.
                array.view(np.uint8)[...] = 1
            walk(on_device, queue, out, threads=1)
            assert int(out.download()[0]) == expected
            assert_same_graph(on_device.download(), family.graph(seed + variant)[0])


@settings(seeded, max_examples=10, phases=[Phase.generate])
@given(family=families())
def test_nvrtc_agrees_with_the_cuda_layout(family):
    source = "__global__ void unused() {}\n"
    for cls in family.classes:
        layout = structs.layout_of(cls, CUDA)
        source += f"static_assert(sizeof({layout.name}) == {layout.size});\n"
        for member in layout.members:
            offset = f"__INTADDR__(&(({layout.name} *)0)->{member.name})"
            source += f"static_assert({offset} == {member.offset});\n"
    assert kernels_for_cuda(source, family.classes, "cuda") == ["unused"]
    assert kernels_for_cuda(family.kernel(), family.classes) == ["walk"]
