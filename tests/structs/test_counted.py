"""`gpu.counted_by` on the less usual kinds of field."""

import numpy as np
import pytest
from numpy.typing import NDArray

from saferes import gpu
from tests.structs.samples import floats
from tests.structs.support import HostBlock


@gpu.struct
class Leaf:
    x: gpu.i32


@pytest.mark.parametrize(
    ("hint", "marker"),
    [
        (Leaf | None, gpu.counted_by("n")),
        (list[Leaf | None], gpu.inline(2, counted_by="n")),
    ],
)
def test_a_pointer_to_one_struct_has_no_count(hint, marker):
    declared = {"__annotations__": {"n": gpu.i32, "leaves": hint}, "leaves": marker}
    with pytest.raises(gpu.LayoutError, match=r"Twig\.leaves points to one struct.* a list"):
        gpu.struct(type("Twig", (), declared))


def test_a_list_of_structs_has_one():
    @gpu.struct
    class Twig:
        n: gpu.i32
        leaves: list[Leaf] | None = gpu.counted_by("n")

    assert HostBlock(Twig(n=1, leaves=[Leaf(x=7)])).download().leaves[0].x == 7


def test_none_stands_for_any_length():
    @gpu.struct
    class Free:
        data: NDArray[np.float32] | None = gpu.counted_by(None)

    assert HostBlock(Free(data=floats(1, 2))).download().data.tolist() == [1, 2]


def test_the_lengths_of_rows_may_be_bytes():
    @gpu.struct
    class Ragged:
        n: gpu.i32
        lengths: bytes
        rows: list[NDArray[np.float32]] | None = gpu.counted_by("n", "lengths")

    rows = [floats(1), floats(2, 3)]
    assert HostBlock(Ragged(n=2, lengths=b"\1\2", rows=rows)).download().rows[1].tolist() == [2, 3]
    with pytest.raises(gpu.ArgumentError, match=r"rows\[1\]: it has 2 elements, and lengths is 3"):
        HostBlock(Ragged(n=2, lengths=b"\1\3", rows=rows))
