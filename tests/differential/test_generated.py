import pytest

from saferes import gpu
from saferes.backends.cuda.compiler import CudaBuild
from saferes.source.signature import Request
from tests.differential.batch import Batch

MISREAD_AT_O3 = [1135, 1302, 1311, 1329]  # They read 8-byte values that are aligned to 2.


def assertions(batch, told):
    """Statements that compile only if each type and layout is as `told`."""
    claims = [f"TYPE(({e})) == {told[n, 0, 0]}" for n, e in enumerate(batch.expressions)]
    claims += [f"{e} == {told[n, 1, 0]}" for n, e in enumerate(batch.layouts)]
    return [f'_Static_assert({claim}, "as on OpenCL");' for claim in claims]


@pytest.mark.parametrize("seed", range(3))
def test_types_and_layouts_are_opencls(reference, seed):
    """NVRTC tells these without a GPU."""
    batch = Batch(seed)
    told = batch.run(reference)
    assert CudaBuild(Request(batch.source(assertions(batch, told)), "opencl"), 90).names() == [
        "run"
    ]


def test_a_wrong_type_would_be_noticed(reference):
    batch = Batch(0, count=10)
    told = batch.run(reference)
    told[-1, 0] += 1
    with pytest.raises(gpu.CompileError, match="as on OpenCL"):
        CudaBuild(Request(batch.source(assertions(batch, told)), "opencl"), 90)


@pytest.mark.parametrize("seed", [*range(8), *MISREAD_AT_O3])
def test_values_are_opencls(cuda_s, reference, seed):
    batch = Batch(seed)
    differing = batch.differing(batch.run(reference), batch.run(cuda_s))
    assert [batch.expressions[n] for n in differing] == []
