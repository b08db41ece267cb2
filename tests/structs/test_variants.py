"""Enums, unions, tagged pointers, `void *` and every vector."""

from __future__ import annotations

import enum
import types
from typing import Annotated

import numpy as np
import pytest
from numpy.typing import NDArray

from saferes import gpu, structs
from saferes.structs import scalars
from tests.structs.samples import floats
from tests.structs.support import CUDA, HostBlock, kernels_for_cuda


class Finish(enum.IntEnum):
    MATTE = 0
    METAL = 5


class Sides(enum.IntFlag):
    FRONT = 1
    BACK = 2


@gpu.union
class Bits:
    real: gpu.f32
    whole: gpu.u32
    halves: NDArray[np.uint16] = gpu.inline(2)


@gpu.struct
class Ball:
    radius: gpu.f32


@gpu.struct
class Slab:
    size: gpu.float2
    marks: NDArray[np.float32] | None = None


@gpu.struct
class Item:
    finish: Finish = Finish.MATTE
    sides: Annotated[Sides, gpu.u8] = Sides.FRONT
    code: Finish | int = 0
    bits: list[Bits] | None = None
    kind: gpu.i32 = gpu.tag_of("shape")
    shape: Ball | Slab | None = None
    n: gpu.i32 = gpu.length_of("shapes")
    kinds: NDArray[np.int8] = gpu.tag_of("shapes")
    shapes: list[Ball | Slab | None] | None = None
    user: gpu.void_ptr = None


SOURCE = """
float measure(int kind, __global void *shape) {
    if (kind < 0) return -1;
    return kind ? ((__global Slab *)shape)->size.y : ((__global Ball *)shape)->radius;
}
__kernel void look(__global Item *item, __global float *out) {
    out[0] = (item->finish == METAL) + 10 * (item->sides == (Sides_FRONT | BACK));
    out[1] = SR_PTR(item->bits)[0].whole == 0x3f800000;
    out[2] = measure(item->kind, SR_PTR(item->shape));
    for (int i = 0; i < item->n; i++)
        out[3 + i] = measure(SR_PTR(item->kinds)[i], SR_PTR(SR_PTR(item->shapes)[i]));
    out[6] = ((__global float *)SR_PTR(item->user))[1];
    SR_PTR(item->bits)[0].real = 2;
    item->finish = MATTE;
    item->code = 77;
    item->kind = SR_PTR(item->kinds)[0];
    SR_SET(item->shape, SR_PTR(SR_PTR(item->shapes)[0]));
}"""


def full_item():
    return Item(
        finish=Finish.METAL,
        sides=Sides.FRONT | Sides.BACK,
        bits=[Bits(real=1)],
        shape=Ball(radius=3),
        shapes=[Slab(size=(0, 4), marks=floats(1)), None, Ball(radius=5)],
        user=floats(0, 6),
    )


@pytest.mark.parametrize("make", ["upload", "mirror"])
def test_a_kernel_reads_and_changes_them(s, make):
    there, out = getattr(s, make)(full_item()), s.zeros(7, np.float32)
    s.kernel(SOURCE, structs=[Item])(there, out, threads=1)
    assert out.download().tolist() == [11, 1, 3, 4, -1, 5, 6]
    got = there.download()
    assert got.finish is Finish.MATTE and got.sides == Sides.FRONT | Sides.BACK and got.code == 77
    bits = got.bits[0]
    assert (bits.real, bits.whole, bits.halves.tolist()) == (2, 0x40000000, [0, 0x4000])
    assert got.shape is got.shapes[0] and (got.kind, got.kinds.tolist()) == (1, [1, -1, 0])
    assert got.user.tolist() == [0, 6]
    assert there.buffer("shapes[2].radius").item() == 5
    assert there.buffer("user").download().tolist() == [0, 6]


def test_the_declarations_compile_as_cuda():
    assert kernels_for_cuda(SOURCE, [Item]) == ["look"]


def test_an_enum_is_given_by_member_number_or_name():
    other = enum.Enum("Other", {"METAL": "shiny"})
    for given in (Finish.METAL, 5, np.int8(5), "METAL", other.METAL):
        assert HostBlock(Item(finish=given)).download().finish is Finish.METAL


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"finish": 3}, r"item\.finish: 3 is no Finish"),
        ({"finish": "GLASS"}, r"item\.finish: Finish has no 'GLASS'. It has MATTE, METAL"),
        ({"finish": 5.0}, r"item\.finish: expected Finish"),
        ({"code": 2**31}, r"item\.code: .* does not fit int32"),
        ({"shape": Item()}, r"item\.shape: expected Ball or Slab, got Item"),
        ({"shapes": [None, {"side": 1}]}, r"item\.shapes\[1\]: expected Ball or Slab"),
        ({"shapes": [{"radius": 1, "size": 1, "marks": 1}]}, "has the fields of Ball and of Slab"),
        ({"bits": [{"real": 1, "whole": 2}]}, r"item\.bits\[0\]: give one of real, whole"),
        ({"bits": [{"reel": 1}]}, r"item\.bits\[0\]: this dict has none of real"),
        ({"bits": [Bits(whole=-1)]}, r"item\.bits\[0\]\.whole: -1 does not fit"),
        ({"user": [1, 2]}, r"item\.user: expected an instance of a struct class, an array"),
    ],
)
def test_a_bad_value_is_named(fields, message):
    with pytest.raises(gpu.ArgumentError, match=message):
        structs.pack(Item(**fields), CUDA)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("finish", 4, r"item\.finish: 4 is no Finish"),
        ("kind", 2, r"item\.shape: its tag is 2, where 0 for Ball, 1 for Slab are known"),
        ("kind", -1, r"item\.shape: its tag is -1"),
        ("kind", 1, r"item\.shape: its tag says Slab, and it leads to none"),
        ("shape", 64, r"item\.shape: the pointer leads outside"),
        ("kinds", 64, r"item\.shapes\[0\]: the pointer to its 'kinds' leads outside"),
    ],
)
def test_what_a_kernel_spoiled_is_an_error(field, value, message):
    block = HostBlock(full_item())
    block.store(
        block.slot(field), np.int32(value) if field in ("finish", "kind") else np.int64(value)
    )
    with pytest.raises(gpu.DeviceError, match=message):
        block.download()


def test_a_void_pointer_that_leads_to_nothing_known_is_an_error(target):
    block = HostBlock(full_item(), target)
    block.aim(block.slot("user"), block.offset_of("user") + 4)
    with pytest.raises(gpu.DeviceError, match=r"item\.user: the pointer has no type"):
        block.download()


def test_another_enum_goes_by_name_in_lists_and_flags_too():
    prefixed = enum.IntEnum("Prefixed", ["MAT_MATTE", "MAT_METAL"])
    mine, flags = (
        enum.IntEnum("Mine", ["metal", "GLASS"]),
        enum.Flag("Flags", ["X", "BACK", "FRONT"]),
    )
    annotations = {"one": prefixed, "many": list[prefixed], "sides": Sides}
    cls = gpu.struct(type("Holder", (), {"__annotations__": annotations}))
    given = {"one": mine.metal, "many": [mine.metal, "MATTE", 2], "sides": flags.BACK | flags.FRONT}
    got = HostBlock(given, item_type=cls).download()
    assert (got.one, got.many, got.sides) == (2, [2, 1, 2], 3)
    with pytest.raises(gpu.ArgumentError, match=r"holder\.many: Prefixed has no 'GLASS'"):
        HostBlock(given | {"many": [mine.GLASS]}, item_type=cls)


def test_members_of_an_anonymous_union_must_be_there_and_must_not_overlap():
    @gpu.struct(size=8, align=4, offsets=[0, 4, 0], unions=["x", "y", "both"])
    class Pair:
        x: gpu.f32 = 0
        y: gpu.f32 = 0
        both: NDArray[np.float32] = gpu.inline(2)

    assert HostBlock({"x": 1, "y": 2}, item_type=Pair).download().both.tolist() == [1, 2]
    with pytest.raises(gpu.ArgumentError, match="this dict has none of x, y, both"):
        HostBlock({"X": 1, "Y": 2}, item_type=Pair)
    with pytest.raises(gpu.ArgumentError, match="takes one of y, both"):
        Pair(y=1, both=[3, 4])


def test_own_objects_behind_a_tag_go_by_name_or_by_fields():
    named = type("Ball", (), {"radius": 1, "size": (0, 0), "marks": None})()
    shapes = [named, types.SimpleNamespace(size=(1, 2), marks=None), {"radius": 2}]
    assert HostBlock(Item(shapes=shapes)).download().kinds.tolist() == [0, 1, 0]


def test_a_void_pointer_gives_back_what_it_was_given(target):
    def back(value):
        return HostBlock(Item(user=value), target).download().user

    records = np.array([(1, 2.5)], [("a", "i2"), ("b", "f8")])
    assert back(Slab(size=(1, 2), marks=floats(3))).marks.tolist() == [3]
    assert [each.radius for each in back([Ball(radius=1), Ball(radius=2)])] == [1, 2]
    assert (back("text"), back(b"a\0b"), back(records).tolist()) == ("text", b"a\0b", [(1, 2.5)])


def test_a_downloaded_union_goes_back_with_its_bits_or_its_last_change():
    def again(bits):
        return HostBlock(Item(bits=[bits])).download().bits[0]

    signalling_nan = 0x7FA00001
    bits = again(again(Bits(whole=signalling_nan)))
    assert bits.whole == signalling_nan
    bits.halves[0] = 7
    assert again(bits).whole == 0x7FA00007
    bits.real = 1
    assert again(bits).whole == 0x3F800000
    with pytest.raises(gpu.ArgumentError, match="takes one of real, whole"):
        Bits(real=1, whole=2)


VECTORS = [
    name
    for name, each in vars(scalars).items()
    if isinstance(each, type) and scalars.Vector in each.__bases__
]


def test_every_vector_has_the_devices_layout(s):
    annotations = {}
    for name in VECTORS:
        annotations |= {f"before_{name}": gpu.i8, f"a_{name}": getattr(gpu, name)}
    cls = gpu.struct(type("Vectors", (), {"__annotations__": annotations}))
    given = {f"a_{n}": tuple(range(1, getattr(gpu, n).lanes + 1)) for n in VECTORS}
    there = s.upload(cls(**dict.fromkeys(annotations, 0) | given))
    body = "".join(f"v->before_{name} = v->a_{name}.y;" for name in VECTORS)
    s.kernel(f"__kernel void k(__global Vectors *v) {{ {body} }}", structs=[cls])(there, threads=1)
    assert len(VECTORS) == 50
    assert vars(there.download()) == dict.fromkeys(annotations, 2) | given
