"""Array and Buffer fields whose elements are structs or vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Final

import numpy as np
import pytest
from numpy.typing import NDArray

from saferes import gpu, structs
from tests.structs.samples import Grid
from tests.structs.support import CUDA, HostBlock, kernels_for_cuda


@gpu.struct
class Span:
    first: gpu.u8
    weights: NDArray[np.float64] = gpu.inline(2)


@gpu.struct
class Box:
    leaf: bool
    corner: gpu.float3
    span: Span


@gpu.struct
class Scene:
    n: gpu.i32 = gpu.length_of("boxes")
    boxes: NDArray[Box]
    levels: list[Annotated[NDArray[np.void], Box]] | None = None


@gpu.struct
class Resident:
    n_boxes: gpu.i32 = gpu.length_of("boxes")
    boxes: gpu.Buffer[Box]
    n_points: gpu.i32 = gpu.length_of("points")
    points: Annotated[gpu.Buffer[np.float32], gpu.float4] | None = None


SOURCE = """
float weigh(__global const Box *box) {
    return box->leaf + box->corner.z + box->span.first + box->span.weights[1];
}
__kernel void last_box(__global Scene *scene, __global float *out) {
    out[0] = weigh(SR_PTR(scene->boxes) + scene->n - 1);
    SR_PTR(scene->boxes)[0].span.first = 99;
}
__kernel void last_resident(__global Resident *r, __global float *out) {
    out[0] = weigh(SR_PTR(r->boxes) + r->n_boxes - 1) + SR_PTR(r->points)[r->n_points - 1].w;
    SR_SET(r->points, SR_PTR(r->points) + 1);
    r->n_points -= 1;
}"""

SPAN = [("first", "u1"), ("weights", "f8", 2)]
PACKED = np.dtype([("leaf", "?"), ("corner", "f4", 3), ("span", SPAN)])
FORMS = {
    "cuda": gpu.dtype(Box, backend="cuda"),
    "opencl": gpu.dtype(Box, backend="opencl"),
    "packed": PACKED,
    "swapped": PACKED.newbyteorder(),
    "reordered": np.dtype([("span", SPAN[::-1]), ("corner", "f4", 3), ("leaf", "?")]),
}


def boxes(dtype=PACKED, count=3):
    array = np.zeros(2 * count, dtype)[::2]
    array["leaf"], array["corner"] = True, (0, 0, 20)
    array["span"]["first"], array["span"]["weights"] = np.arange(count), (0, 300)
    return array


def test_the_kernels_compile_for_cuda():
    assert len(kernels_for_cuda(SOURCE, [Scene, Resident])) == 2


def test_a_structured_array_of_any_layout_reaches_the_kernel(s):
    last_box = s.kernel(SOURCE, "last_box", structs=[Scene, Resident])
    for name, dtype in FORMS.items():
        array, out = boxes(dtype), s.empty(1, np.float32)
        scene = s.upload(Scene(boxes=array))
        array["corner"] = -1
        last_box(scene, out, threads=1)
        assert out.download()[0] == 323, name
        got = scene.download().boxes
        assert got.dtype == FORMS[s.backend] and got["span"]["first"].tolist() == [99, 1, 2]
        assert scene.buffer("boxes").download().tobytes() == got.tobytes()
        assert scene.buffer("boxes[2].span.first").download() == 2


def test_many_structured_arrays_keep_their_sharing(target):
    levels = [boxes(count=i % 4) for i in range(50)]
    got = HostBlock(Scene(boxes=levels[3], levels=levels), target).download()
    assert got.boxes is got.levels[3]
    assert [level["span"]["first"].tolist() for level in got.levels] == [
        [*range(i % 4)] for i in range(50)
    ]


def test_struct_objects_update_a_buffer_of_them(s):
    scene = s.upload(Scene(boxes=boxes()))
    new = [Box(leaf=False, corner=(1, 2, z), span=Span(first=0)) for z in (3, 4)]
    scene.buffer("boxes")[1:].upload(new)
    assert scene.download().boxes["corner"][:, 2].tolist() == [20, 3, 4]
    scene.buffer("boxes")[:2].fill(new[1])
    assert scene.download().boxes["corner"][:, 2].tolist() == [4, 4, 4]
    assert s.full(2, new[0], Box).download()["corner"].tolist() == [[1, 2, 3]] * 2
    with pytest.raises(gpu.ArgumentError, match=r"empty\(n, Span\)"):
        scene.buffer("boxes")[2:].upload([Span(first=0)])


def test_other_spellings_of_a_definition():
    @gpu.struct()
    class Spelled:
        level: Final[gpu.i32]
        spans: Sequence[Span]

    assert "int level;\n    struct Span *spans;" in gpu.declare(Spelled, backend="cuda")


def test_a_large_array_in_the_right_layout_is_not_copied():
    array = np.zeros(200_000, FORMS["cuda"])
    assert np.shares_memory(HostBlock(Scene(boxes=array)).pieces[1][1], array)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.zeros(2), "must have the fields leaf, corner, span, and has the dtype float64"),
        (boxes()[["leaf", "corner"]], "and has leaf, corner"),
        (np.zeros(2, [("leaf", "?"), ("corner", "f8", 3), ("span", SPAN)]), "'corner' .* must be"),
        (np.zeros(2, [("leaf", "?"), ("corner", "f4", 4), ("span", SPAN)]), "'corner' .* must be"),
        (np.zeros(2, [("leaf", "?"), ("corner", "f4", 3), ("span", SPAN, 2)]), "'span' .* must"),
        ([Box(leaf=True, corner=(0, 0, 0), span=Span(first=0))], r"annotate the field list\["),
    ],
)
def test_an_array_of_other_fields_is_refused(value, message):
    with pytest.raises(gpu.ArgumentError, match=rf"scene\.boxes: .*{message}"):
        structs.pack(Scene(boxes=value), CUDA)


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        ("NDArray[Grid]", r"Grid holds pointers.*list\[Grid\]"),
        ("gpu.Buffer[Grid]", "Grid holds pointers"),
        ("NDArray[Holder]", "Holder holds pointers"),
        ("NDArray[np.void]", "say which struct"),
        ("Annotated[gpu.i32, Box]", "Box can annotate only"),
    ],
)
def test_elements_that_no_array_can_hold(annotation, message):
    with pytest.raises(gpu.LayoutError, match=rf"Holder\.items: {message}"):
        cls = type("Holder", (), {"__annotations__": {"items": annotation}})
        gpu.declare(gpu.struct(cls), Grid, backend="cuda")


def test_buffers_of_structs_and_vectors(s):
    points = s.upload(np.float32([[0, 0, 0, 1000], [0, 0, 0, 2000], [0, 0, 0, 4000]]))
    value = Resident(boxes=s.upload(boxes(), Box), points=points)
    assert (value.n_boxes, value.n_points) == (3, 3)
    if not s.device.real_pointers:
        with pytest.raises(gpu.UnsupportedError, match="shared virtual memory"):
            s.upload(value)
        return
    resident, out = s.upload(value), s.empty(1, np.float32)
    s.kernel(SOURCE, "last_resident", structs=[Scene, Resident])(resident, out, threads=1)
    assert out.download()[0] == 4323
    got = resident.download()
    assert got.boxes is value.boxes and got.points.download()[:, 3].tolist() == [2000, 4000]


def test_a_buffer_that_a_kernel_would_misread_is_refused(s):
    good, flat = s.empty(2, Box), s.empty(12, np.float32)
    for value, message in [
        (Resident(boxes=s.upload(boxes())), r"boxes: .*upload\(array, Box\)"),
        (Resident(boxes=good, points=flat), r"points: .*reshape\(-1, 4\)"),
        (Resident(boxes=good, points=flat[1:5].reshape((1, 4))), "points: .*multiple of 16"),
    ]:
        with pytest.raises(gpu.ArgumentError, match=rf"resident\.{message}"):
            s.upload(value)
