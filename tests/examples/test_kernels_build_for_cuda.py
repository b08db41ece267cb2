"""NVRTC needs no GPU, so this holds wherever the suite runs."""

import pytest

from examples import heat, pipeline, search
from tests.source.conftest import Compiler


@pytest.mark.parametrize(
    ("source", "structs", "kernels"),
    [
        ("#define SPAN 256\n#define OVERLAP 3\n" + search.SOURCE, [search.State], {"count"}),
        (heat.SOURCE, [], {"heat", "diffuse"}),
        (pipeline.SOURCE, [], {"fir"}),
    ],
    ids=["search", "heat", "pipeline"],
)
def test_the_source_is_within_the_portable_subset(source, structs, kernels):
    assert set(Compiler()(source, declared=structs).names()) == kernels
