"""Tensor maps, clusters and the targets of one architecture, with both compilers."""

import pytest

from saferes import gpu

TENSOR_MAP = """
#include <cuda.h>
static_assert(CUDA_VERSION >= 12000 && alignof(CUtensorMap) >= 64, "");
__global__ void k(const __grid_constant__ CUtensorMap map, int *size) { *size = sizeof(map); }
"""
CLUSTER = """
#include <cooperative_groups.h>
namespace cg = cooperative_groups;
__global__ void __cluster_dims__(2, 1, 1) k(int *x) {
    asm volatile("wgmma.fence.sync.aligned;");
    cg::this_cluster().sync();
    cg::this_grid().sync();
    x[blockIdx.x] = cg::this_cluster().block_rank();
}
"""


@pytest.mark.parametrize("first", ["", "#include <cuda/barrier>"], ids=["alone", "with-barrier"])
def test_a_tensor_map_is_128_bytes_by_value(program, cuda_compiler, first):
    given = program(first + TENSOR_MAP, cuda_compiler).signature("k").parameters[0]
    assert (given.kind, given.type.name, given.type.size) == ("value", "CUtensorMap_st", 128)


def test_a_source_may_define_the_tensor_map_itself(program):
    own = "#include <cuda.h>\nstruct alignas(64) CUtensorMap { char bytes[128]; };"
    assert program(own + TENSOR_MAP).signature("k").parameters[0].type.name == "CUtensorMap"


def test_clusters_and_instructions_of_one_architecture(program, cuda_compiler):
    build = program(CLUSTER, cuda_compiler, options=["-arch=sm_90a"])
    assert [parameter.name for parameter in build.signature("k").parameters] == ["x"]
    assert not build.variables
    assert program([CLUSTER, "__device__ int n;"], cuda_compiler, options="-arch sm_90a").variables
    with pytest.raises(gpu.CompileError, match="wgmma"):
        program(CLUSTER, cuda_compiler)


@pytest.mark.parametrize("option", ["-arch=hopper", "-arch", "-rdc=yes"])
def test_bad_values(program, option):
    with pytest.raises(gpu.ArgumentError, match=f"the option {option.partition('=')[0]} "):
        program(CLUSTER, options=[option])
