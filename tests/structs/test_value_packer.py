"""`value_packer` agrees with `pack`, on good values and on bad ones."""

import copy
import ctypes
import dataclasses
import struct
from typing import Annotated

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.typing import NDArray

from saferes import structs
from saferes.errors import ArgumentError
from saferes.structs import ctype, kinds, values
from saferes.structs.scalars import f32, float3, i32, u8
from tests.structs.generated import families, families_without_pointers
from tests.structs.support import CUDA
from tests.structs.test_generated import seeded, seeds

MISSING = ...
ODD_VALUES = [
    *(MISSING, None, "text", True, 0, -1, 256, 2**24 + 1, 2**63, 10**400, 0.1, 1e39, np.nan, 1j),
    *(np.True_, np.int8(-1), np.int64(-1), np.int64(300), np.float32(0.1), np.float64(1e39)),
    *(np.array(3), np.ones(3, np.float32), np.ones((2, 3)), np.ones((3, 2), np.float32).T),
    *([], (1, 2), [0.5, 1, True], (1e39, 0.0, 0.0), [1, 2, 300], [None, None], [[1, 2, 3]] * 2),
]


def outcome(function, value):
    try:
        return function(value)
    except ArgumentError as error:
        return str(error)


def assert_agrees(packer, value, target):
    expected = outcome(lambda each: structs.pack(each, target).root_bytes, value)
    assert outcome(packer, value) == expected


def places(root):
    """Each field of each struct in `root`, and each item of its lists."""
    pending = [root]
    for holder in pending:
        entries = holder if isinstance(holder, list) else vars(holder)
        for key in range(len(entries)) if entries is holder else list(entries):
            yield entries, key
            if isinstance(entries[key], list) or dataclasses.is_dataclass(entries[key]):
                pending.append(entries[key])


@settings(seeded, max_examples=40)
@given(family=families_without_pointers(), seed=seeds, data=st.data())
def test_it_gives_the_bytes_or_the_error_of_pack(target, family, seed, data):
    root, _ = family.graph(seed)
    packer = structs.value_packer(type(root), target)
    assert packer(root) == structs.pack(root, target).root_bytes
    for _ in range(3):
        entries, key = data.draw(st.sampled_from(list(places(root)) or [({}, 0)]))
        entries[key] = odd = data.draw(st.sampled_from(ODD_VALUES).map(copy.deepcopy))
        if odd is MISSING:
            del entries[key]
        assert_agrees(packer, root, target)


@settings(seeded, max_examples=20)
@given(family=families())
def test_only_classes_without_pointers_have_one(family):
    root, _ = family.graph(0)
    has_pointers = structs.pack(root, CUDA).image.has_pointers
    assert (structs.value_packer(type(root), CUDA) is None) == has_pointers


@structs.struct
class Mixed:
    flag: bool = False
    small: u8 = 0
    real: f32 = 0.0
    wave: np.complex64 = 1j
    corner: float3 = (1.0, 2.0, 3.0)
    weights: list[f32] = structs.inline(3)
    counts: list[u8] = structs.inline(3)
    matrix: NDArray[np.float32] = structs.inline(2, 3)
    points: Annotated[NDArray[np.float32], float3] = structs.inline(2)


@pytest.mark.parametrize("name", [field.name for field in dataclasses.fields(Mixed)])
def test_the_short_cuts_store_what_the_conversions_give(target, name):
    """`pack` shares the short cuts, so this compares them with `values`."""
    packer = structs.value_packer(Mixed, target)
    kind = kinds.spec_of(Mixed).fields[name].kind
    member = ctype.member_at(structs.layout_of(Mixed, target), name)
    for odd in ODD_VALUES[1:]:
        value = Mixed(**{name: odd})
        assert_agrees(packer, value, target)
        try:
            if isinstance(kind, kinds.Number):
                lanes = values.given_lanes(kind, odd) if kind.lanes > 1 else [odd]
                numbers = [values.number_of(kind.dtype, lane) for lane in lanes]
                expected = np.array(numbers, kind.dtype).tobytes()
            else:
                size = ctype.without_arrays(member.type).size
                array = values.inline_array(kind, odd)
                expected = values.device_bytes(array, kind.item, size).tobytes()
        except values.BadValueError:
            with pytest.raises(ArgumentError, match=f"mixed.{name}: "):
                packer(value)
        else:
            assert packer(value)[member.offset :].startswith(expected)


@structs.struct
class Pair:
    first: i32
    second: i32


def test_a_call_in_the_middle_of_another_disturbs_nothing():
    packer = structs.value_packer(Pair, CUDA)

    class Reentrant(Pair):
        second = property(lambda self: packer(Pair(first=7, second=8))[4], lambda self, value: None)

    assert packer(Reentrant(first=1, second=0)) == struct.pack("ii", 1, 8)


class Inner(ctypes.Structure):
    _fields_ = (("tag", ctypes.c_char), ("values", ctypes.c_double * 2))


class Outer(ctypes.Structure):
    _fields_ = (("count", ctypes.c_short), ("inner", Inner * 2))

    def __bytes__(self):
        return b"something else"


@settings(seeded, max_examples=10)
@given(data=st.binary(min_size=ctypes.sizeof(Outer), max_size=ctypes.sizeof(Outer)))
def test_a_ctypes_struct_gives_its_memory(target, data):
    value = Outer.from_buffer_copy(data)
    assert structs.value_packer(Outer, target)(value) == data
    assert structs.pack(value, target).root_bytes == data


def test_a_ctypes_struct_with_a_pointer_has_none():
    class Named(ctypes.Structure):
        _fields_ = (("name", ctypes.c_char_p),)

    assert structs.value_packer(Named, CUDA) is None
