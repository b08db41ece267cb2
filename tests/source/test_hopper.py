"""Tensor maps, clusters and the targets of one architecture, with both compilers."""

import pytest

from saferes import gpu

TENSOR_MAP = """
#include <cuda.h>
static_assert(CUDA_VERSION >= 12000 && alignof(CUtensorMap) >= 64 && sizeof(CUtexObject) == 8, "");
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
def test_a_tensor_map_is_128_bytes_by_value(cuda_build, cuda_compiler, first):
    given = cuda_build(first + TENSOR_MAP, cuda_compiler).signature("k").parameters[0]
    assert (given.kind, given.type.name, given.type.size) == ("value", "CUtensorMap_st", 128)


def test_a_source_may_define_the_tensor_map_itself(cuda_build):
    own = "#include <cuda.h>\nstruct alignas(64) CUtensorMap { char bytes[128]; };"
    assert cuda_build(own + TENSOR_MAP).signature("k").parameters[0].type.name == "CUtensorMap"


def test_clusters_and_instructions_of_one_architecture(cuda_build, cuda_compiler):
    build = cuda_build(CLUSTER, cuda_compiler, options=["-arch=sm_90a"])
    assert [parameter.name for parameter in build.signature("k").parameters] == ["x"]
    assert not build.variables
    assert cuda_build(
        [CLUSTER, "__device__ int n;"], cuda_compiler, options="-arch sm_90a"
    ).variables
    with pytest.raises(gpu.CompileError, match="wgmma"):
        cuda_build(CLUSTER, cuda_compiler)


@pytest.mark.parametrize(("target", "start"), [("sm_80", b"\x7fELF"), ("sm_75", b"//")])
def test_an_older_target_still_gives_code_that_the_gpu_can_run(cuda_build, target, start):
    build = cuda_build("__global__ void k() {}", options=[f"-arch={target}"], arch=86)
    assert build.binary.startswith(start)


@pytest.mark.parametrize("option", ["-arch=hopper", "-arch", "-rdc=yes"])
def test_bad_values(cuda_build, option):
    with pytest.raises(gpu.ArgumentError, match=f"the option {option.partition('=')[0]} "):
        cuda_build(CLUSTER, options=[option])


@pytest.mark.parametrize(
    ("own", "size"),
    [
        ("struct M { char b[64]; }; typedef M CUtensorMap;", 64),
        ("struct M { char b[64]; }; using CUtensorMap = M;", 64),
        ("typedef struct CUtensorMap_st { char b[64]; } CUtensorMap;", 64),
        ("#if CUDA_VERSION < 12000\nstruct CUtensorMap { char b[64]; };\n#endif", 128),
        ("typedef unsigned long CUdeviceptr; struct CUtexObject { int i; };", 128),
    ],
)
def test_a_sources_own_driver_types_win(cuda_build, own, size):
    build = cuda_build(f"#include <cuda.h>\n{own}\n__global__ void k(CUtensorMap map) {{}}")
    assert build.signature("k").parameters[0].type.size == size
