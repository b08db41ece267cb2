"""NVRTC needs no GPU, so this holds wherever the suite runs."""

import pytest

from examples import heat, pipeline, rotate, search, split_stencil
from tests.source.conftest import Compiler


@pytest.mark.parametrize(
    ("source", "structs", "kernels"),
    [
        ("#define SPAN 256\n#define OVERLAP 3\n" + search.SOURCE, [search.State], {"count"}),
        (heat.SOURCE, [], {"heat", "diffuse"}),
        (pipeline.SOURCE, [], {"fir"}),
        (split_stencil.SOURCE, [], {"diffuse"}),
    ],
    ids=["search", "heat", "pipeline", "split_stencil"],
)
def test_the_source_is_within_the_portable_subset(source, structs, kernels):
    assert set(Compiler()(source, declared=structs).names()) == kernels


def test_the_twin_of_the_kernel_with_an_image_builds():
    assert set(Compiler()(rotate.CUDA_SOURCE, "cuda").names()) == {"resample"}
