"""Advice about the definition of a struct. It needs no device."""

import ctypes
import dataclasses
import enum
from typing import Annotated, Optional

import numpy as np
import pytest
from numpy.typing import NDArray

from saferes import gpu
from tests.advice.support import advised, struct_of
from tests.structs.support import HostBlock

Ball, Slab = struct_of("Ball", radius=gpu.f32), struct_of("Slab", side=gpu.i32)
Rope = struct_of("Rope", knots=NDArray[np.int32])
Wide, Widest = (enum.IntEnum(name, {"A": 1 << n}) for name, n in (("Wide", 40), ("Widest", 63)))
Small = enum.IntEnum("Small", "A")
BALLS = np.array([(2,)], gpu.dtype(Ball, backend="cuda"))
HUGE = 1 << 27

# The wrong annotation, the advice, the annotation that follows it, and a value for that.
ANNOTATIONS = [
    (int, "Use gpu.i32 or gpu.i64", gpu.i64, 1 << 40),
    (float, "Use gpu.f32 or gpu.f64", gpu.f64, 0.1),
    (complex, "Use np.complex64", np.complex64, 1j),
    (NDArray[float], "Use gpu.f32 or gpu.f64", NDArray[gpu.f32], np.float32([1])),
    (Optional[gpu.i32], "Drop `| None`, or use an array", NDArray[np.int32] | None, None),  # noqa: UP045
    (gpu.i32 | str, "A union may be `X | None`", str | None, "a"),
    (np.ndarray, "as in NDArray[np.float32]", NDArray[np.float32], np.float32([1])),
    (gpu.Buffer, "as in gpu.Buffer[np.float32]", gpu.Buffer[np.float32] | None, None),
    (gpu.DeviceStruct, "as in gpu.DeviceStruct[Mesh]", gpu.DeviceStruct[Ball] | None, None),
    (
        NDArray[np.void],
        "Annotated[NDArray[np.void], Particle]",
        Annotated[NDArray[np.void], Ball],
        BALLS,
    ),
    (
        Annotated[NDArray[np.void] | None, Ball],
        "Put `| None` outside Annotated[...]",
        Annotated[NDArray[np.void], Ball] | None,
        BALLS,
    ),
    (np.datetime64, "Store its bits in an unsigned integer", gpu.u64, 1 << 63),
    (dict, "Use a scalar such as gpu.i32, a @gpu.struct class", list[gpu.i32], [1]),
    (Wide, "Annotated[Wide, gpu.i64]", Annotated[Wide, gpu.i64], Wide.A),
    (Widest, "Annotated[Widest, gpu.u64]", Annotated[Widest, gpu.u64], Widest.A),
    (
        Annotated[NDArray[np.float32], Small],
        "must hold integers",
        Annotated[NDArray[np.int8], Small],
        np.int8([1]),
    ),
    (NDArray[Rope], "Write list[Rope]", list[Rope], []),
    ("S", "For a pointer, write `S | None`", "S | None", None),
    ((NDArray[Ball], 1), "for inline structs, write list[Ball]", (list[Slab | None], 1), [None]),
    ((gpu.f32, 2), "inline() goes with NDArray[...]", (list[gpu.f32], 2), [1, 2]),
    (
        (NDArray[np.int32], HUGE),
        "Put large arrays behind pointers",
        NDArray[np.int32],
        np.int32([1]),
    ),
]


def holding(annotation):
    if isinstance(annotation, tuple):
        annotation = annotation[0], gpu.inline(annotation[1])
    cls = struct_of(x=annotation)
    gpu.declare(cls, backend="cuda")
    return cls


@pytest.mark.parametrize(
    ("wrong", "advice", "right", "value"), ANNOTATIONS, ids=[a[1] for a in ANNOTATIONS]
)
def test_an_annotation(wrong, advice, right, value):
    with advised(advice):
        holding(wrong)
    assert np.array_equal(HostBlock(holding(right)(x=value)).download().x, value)


def test_one_of_several():
    for hint, advice, tag, value, told in (
        (Ball | Slab, "gpu.i32", gpu.i32, Slab(side=1), 1),
        (list[Ball | Slab], "NDArray[np.int32]", NDArray[np.int32], [Slab(side=1)], [1]),
    ):
        with advised(f"`kind: {advice} = gpu.tag_of('x')`"):
            holding(hint)
        with advised("annotate a tag_of() field with an integer", advice):
            struct_of(x=hint, kind=(gpu.f32, gpu.tag_of("x")))
        tagged = struct_of("Row", x=hint, kind=(tag, gpu.tag_of("x")))
        assert np.array_equal(HostBlock(tagged(x=value)).download().kind, told)
    with advised("put the inner list in a struct"):
        holding(list[list[Ball | Slab]])
    rows = holding(list[tagged])(x=[tagged(x=value)])
    assert HostBlock(rows).download().x[0].x[0].side == 1


def test_unions():
    with advised("For one of several structs, write `A | B | None` with gpu.tag_of()"):
        gpu.declare(
            gpu.union(type("U", (), {"__annotations__": {"a": Ball | None}})), backend="cuda"
        )
    bits = gpu.union(type("Bits", (), {"__annotations__": {"real": gpu.f32, "whole": gpu.u32}}))
    with advised("takes one of real, whole"):
        bits(real=1, whole=1)
    with advised("Only a download has every member", error=AttributeError):
        print(bits(real=2).whole)
    assert HostBlock(bits(real=2)).download().whole == 0x40000000
    with advised("give one of real, whole, which share bytes, or make it None"):
        HostBlock({"real": 2, "whole": 1}, item_type=bits)
    assert HostBlock({"real": 2, "whole": None}, item_type=bits).download().real == 2


def test_dataclasses():
    def classes(for_base, for_derived):
        base = for_base(type("Base", (), {"__annotations__": {"a": gpu.i32}}))
        return gpu.struct(for_derived(type("S", (base,), {"__annotations__": {"b": gpu.i32}})))

    with advised("Use @gpu.struct alone"):
        classes(gpu.struct, dataclasses.dataclass)
    with advised("Give that base @gpu.struct in place of @dataclass"):
        classes(dataclasses.dataclass, lambda cls: cls)
    assert HostBlock(classes(gpu.struct, lambda cls: cls)(a=1, b=2)).download().a == 1


def test_what_is_declared():
    for wrong, advice in (
        ([Ball], "Pass the classes one by one"),
        (Ball(radius=1), "Pass the class Ball itself"),
        ("Ball", "Give one that is made with @gpu.struct"),
        (np.dtype("f4,f4"), "Give one that is made with @gpu.struct"),
    ):
        with advised(advice):
            gpu.declare(wrong, backend="cuda")
    with advised("Drop real_pointers=False"):
        gpu.declare(Ball, backend="cuda", real_pointers=False)
    with advised("Two different structs are named Ball. Rename one"):
        gpu.declare(Ball, struct_of("Ball", size=gpu.i8), backend="cuda")
    text = gpu.declare(Ball, struct_of("Ball2", size=gpu.i8), backend="cuda")
    assert "struct Ball {" in text and "struct Ball2 {" in text


def test_names_and_counts_of_fields():
    many = {f"x{n}": gpu.i8 for n in range(5000)}
    for fields, advice in (
        ({"local": gpu.i8}, "Choose another"),
        ({}, "at least one"),
        (many, "Use arrays"),
    ):
        with advised(advice):
            gpu.declare(struct_of(**fields), backend="cuda")
    with advised("as in inline(4, 4)"):
        gpu.inline((4, 4))
    cls = struct_of(near=(NDArray[np.int8], gpu.inline(50, 100)))
    assert gpu.dtype(cls, backend="cuda").itemsize == 5000


def test_depth():
    def nest(depth, last):
        return Ball if not depth else struct_of(f"S{depth}", x=last(depth, nest(depth - 1, last)))

    with advised("A pointer to a struct (`Other | None`) starts the count again"):
        gpu.declare(nest(40, lambda _, cls: cls), backend="cuda")
    with_pointer = nest(40, lambda depth, cls: cls | None if depth == 20 else cls)
    assert "S19 *x" in gpu.declare(with_pointer, backend="cuda")


def test_a_name_that_is_not_defined_yet(monkeypatch):
    early = gpu.struct(
        type("Early", (), {"__annotations__": {"x": "Late"}, "__module__": __name__})
    )
    with advised("Define or import it before the struct is used"):
        gpu.dtype(early, backend="cuda")
    monkeypatch.setitem(globals(), "Late", Ball)
    assert gpu.dtype(early, backend="cuda").itemsize == 4


def test_a_dtype_of_a_struct_with_pointers():
    with advised("Upload a list of the structs instead, or make the array inline()"):
        gpu.dtype(Rope, backend="cuda")
    assert HostBlock([Rope(knots=[1])]).download()[0].knots == [1]
    assert gpu.dtype(holding((NDArray[np.int32], 3)), backend="cuda").itemsize == 12


def test_a_fixed_layout():
    def fixed(**layout):
        cls = type("Fixed", (), {"__annotations__": {"a": gpu.i32, "b": gpu.i32}})
        return gpu.dtype(gpu.struct(cls, **layout), backend="cuda")

    with advised("needs all of size=, align= (a power of two that divides it) and offsets="):
        fixed(size=16)
    with advised("Correct offsets= or size="):
        fixed(size=8, align=4, offsets=[0, 8])
    assert fixed(size=16, align=4, offsets=[0, 8]).fields["b"][1] == 8


def test_ctypes_structs():
    def c_struct(*fields, base=ctypes.Structure):
        return type("C", (base,), {"_fields_": fields})

    number, pointer = ("n", ctypes.c_int), ("data", ctypes.POINTER(ctypes.c_int))
    for wrong, advice in (
        (c_struct((*number, 3)), "Use a whole integer"),
        (c_struct(number, base=ctypes.BigEndianStructure), "Use ctypes.Structure"),
        (c_struct(("u", c_struct(number, pointer, base=ctypes.Union))), "Move it out of the union"),
    ):
        with advised(advice):
            HostBlock(wrong())
    value = c_struct(number, pointer)(2, (ctypes.c_int * 4)(5, 6, 7, 8))
    for lengths, advice in (
        (None, "lengths={'data': 'n'} or lengths={'data': 1}"),
        ("n", "a dict such as {'data': 'n'}"),
        ({"data": "n - 1"}, "Give one of those, or join them with * and +"),
    ):
        with advised(advice):
            HostBlock(value, lengths=lengths)
    for length, count in ("n", 2), (1, 1), ("n + 1", 3), ("n * n", 4):
        data = HostBlock(value, lengths={"data": length}).download().data
        assert data[:count] == [5, 6, 7, 8][:count]


def test_a_pointer_to_pointers_in_ctypes():
    row = ctypes.POINTER(ctypes.c_int)
    cls = type("C", (ctypes.Structure,), {"_fields_": [("rows", ctypes.POINTER(row))]})
    value = cls((row * 1)((ctypes.c_int * 2)(5, 6)))
    with advised("for a pointer to pointers, a pair"):
        HostBlock(value, lengths={"rows": 1})
    assert HostBlock(value, lengths={"rows": (1, 2)}).download().rows[0][:2] == [5, 6]


def test_a_class_that_was_defined_again():
    holder, again = holding(Ball | None), struct_of("Ball", radius=gpu.f32, mass=gpu.f32)
    with advised("define again the structs that refer to it"):
        HostBlock(holder(x=again(radius=1, mass=2)))
    assert HostBlock(holding(again | None)(x=again(radius=1, mass=2))).download().x.mass == 2


def test_two_enums_of_one_name():
    with advised("Two different types are named Small. Rename one"):
        gpu.declare(struct_of(a=Small, b=enum.IntEnum("Small", "B")), backend="cuda")
    assert "Tiny_B" in gpu.declare(struct_of(a=Small, b=enum.IntEnum("Tiny", "B")), backend="cuda")
