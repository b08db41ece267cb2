import ctypes
import gc
from ctypes import POINTER, Structure, addressof, c_char_p, c_double, c_float, c_int, pointer

import numpy as np
import pytest

from saferes import structs
from saferes.errors import ArgumentError, DeviceError, LayoutError
from saferes.structs.host_memory import HostMemory
from tests.structs.support import CUDA, HostBlock


class Series(Structure):
    _fields_ = (("tag", ctypes.c_char), ("n", c_int), ("data", POINTER(c_float)))


class Book(Structure):
    pass


Book._fields_ = (
    ("title", c_char_p),
    ("main", Series),
    ("count", ctypes.c_size_t),
    ("extras", POINTER(Series)),
    ("next", POINTER(Book)),
)
BOOK_LENGTHS = {"data": "n", "extras": "count", "next": 1}


class Matrix(Structure):
    _fields_ = (("rows", POINTER(POINTER(c_double))), ("n", c_int), ("widths", POINTER(c_int)))


def series(*numbers):
    return Series(b"s", len(numbers), (c_float * len(numbers))(*numbers))


def ring_of_books():
    first = Book(b"one", series(1, 2, 3), 2, (Series * 2)(series(4), series()))
    second = Book(b"two", series(5, 6), 0, None, pointer(first))
    first.next = pointer(second)
    return first


def structure(*fields, base=Structure, **more):
    return type("S", (base,), {**more, "_fields_": fields})


def test_nested_pointers_and_a_cycle(target):
    book = ring_of_books()
    block = HostBlock(book, target, BOOK_LENGTHS)
    book.main.data[0] = -1
    got = block.download()
    assert block.view("next.next.extras[0].data").tolist() == [4]
    assert block.view("next.title").tobytes() == b"two"
    assert block.image.root_is_pointed_to
    del block
    gc.collect()
    assert (got.title, got.main.data[:3], got.extras[0].data[0]) == (b"one", [1, 2, 3], 4)
    assert got.extras[1].data and not got.next[0].extras
    assert addressof(got.next[0].next[0]) == addressof(got)


@pytest.mark.parametrize("key", ["data", "Series.data", "main.data"])
def test_ways_to_name_a_pointer(key):
    block = HostBlock(Book(main=series(1, 2)), CUDA, {key: "n"})
    assert block.view("main.data").tolist() == [1, 2]


def test_overlapping_pointers_stay_overlapping():
    memory = np.arange(8, dtype=np.float32)
    parts = [
        Series(n=len(part), data=part.ctypes.data_as(POINTER(c_float)))
        for part in (memory, memory[5:])
    ]
    block = HostBlock(parts, CUDA, {"data": "n"})
    block.view("[0].data[6]")[...] = -1
    assert block.download()[1].data[:3] == [5, -1, 7]


def test_an_array_of_roots_that_point_at_each_other():
    books = (Book * 3)()
    for i in range(3):
        books[i].next = pointer(books[i - 1])
    got = HostBlock(books, CUDA, BOOK_LENGTHS).download()
    assert [addressof(book.next[0]) for book in got] == [addressof(got[i - 1]) for i in range(3)]


@pytest.mark.parametrize(("inner", "second"), [("widths", [3]), ("n", [3, 4]), (1, [3])])
def test_a_pointer_to_pointers(inner, second):
    rows = (POINTER(c_double) * 2)((c_double * 2)(1, 2), (c_double * 2)(3, 4))
    matrix = Matrix(rows, 2, (c_int * 2)(2, 1))
    block = HostBlock(matrix, CUDA, {"rows": ("n", inner), "widths": "n"})
    assert block.view("rows[1]").tolist() == second == block.download().rows[1][: len(second)]


class Sparse(Structure):
    _fields_ = (("rows", c_int), ("cols", c_int), ("a", POINTER(c_int)))


@pytest.mark.parametrize(
    ("length", "counts"),
    [("rows * cols", [6, 0]), ("rows+1", [3, 5]), ("1 + 2*cols", [7, 1]), (" cols ", [3, 0])],
)
def test_a_length_worked_out_from_fields(target, length, counts):
    matrices = [Sparse(rows, cols, (c_int * 7)(*range(7))) for rows, cols in ((2, 3), (4, 0))]
    block = HostBlock(matrices, target, {"a": length})
    for i, count in enumerate(counts):
        assert block.view(f"[{i}].a").tolist() == block.download()[i].a[:count] == [*range(count)]
    with pytest.raises(ArgumentError, match="is a length"):
        block.view("[0].cols" if "cols" in length else "[0].rows")


@pytest.mark.parametrize("length", ["rows - 1", "rows *", "", "rows * a", "len(a)", "2 ** rows"])
def test_a_length_that_is_no_formula(length):
    with pytest.raises(ArgumentError, match=r"Sparse\.a: .*which has rows, cols"):
        structs.pack(Sparse(), CUDA, {"a": length})


def test_a_length_in_an_embedded_struct():
    image = structure(("size", structure(("w", c_int), ("h", c_int))), ("a", POINTER(c_int)))
    block = HostBlock(image((1, 2), (c_int * 3)(7, 8, 9)), CUDA, {"a": "size.w * size.h"})
    assert block.view("a").tolist() == block.download().a[:2] == [7, 8]
    with pytest.raises(ArgumentError, match=r"size\.w is a length"):
        block.view("size.w")


def test_a_length_named_by_the_same_path_as_its_pointer():
    block = HostBlock(Book(main=series(1, 2)), CUDA, {"main.data": "main.n"})
    assert block.view("main.data").tolist() == [1, 2]


def test_a_length_is_checked_against_a_numpy_array():
    value = Series(n=4, data=np.ctypeslib.as_ctypes(np.ones(3, np.float32)))
    with pytest.raises(ArgumentError, match=r"series\.data: .*16 bytes, but it points to 12"):
        structs.pack(value, CUDA, {"data": "n"})


def test_a_void_pointer_leads_to_bytes():
    memory = (ctypes.c_uint8 * 2)(5, 6)
    value = structure(("a", ctypes.c_void_p))(addressof(memory))
    assert HostBlock(value, CUDA, {"a": 2}).view("a").tolist() == [5, 6]


def test_a_pointer_as_the_root(s):
    there = s.upload(pointer(series(1, 2)), lengths={"data": "n"})
    assert there.download().data[:2] == [1, 2]
    for address in (0, 64):
        with pytest.raises(ArgumentError, match="series: the pointer is null, or"):
            s.upload(ctypes.cast(address, POINTER(Series)), lengths={"data": "n"})


def test_a_small_array_can_be_passed_to_a_kernel(s):
    there = s.upload(series(1, 2), lengths={"data": "n"})
    twice = s.kernel("__kernel void twice(__global float *x) { x[get_global_id(0)] *= 2; }")
    twice(there.buffer("data"), threads=2)
    assert there.download().data[:2] == [2, 4]


def test_a_null_handle_of_an_incomplete_type():
    holder = structure(("handle", POINTER(type("Handle", (Structure,), {}))), ("n", c_int))
    got = HostBlock(holder(n=4)).download()
    assert got.n == 4 and not got.handle


def test_a_large_array_is_a_piece_of_its_own():
    memory = np.arange(2 << 20, dtype=np.float32)
    value = Series(n=len(memory), data=memory.ctypes.data_as(POINTER(c_float)))
    block = HostBlock(value, CUDA, {"data": "n"})
    assert np.shares_memory(block.pieces[1][1], memory)
    np.testing.assert_array_equal(block.view("data"), memory)


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        (None, r"book\.extras: the pointer has no length.*lengths=\{'extras'"),
        ({"extras": "count", "next": 1}, r"book\.main\.data: the pointer has no length"),
        ({**BOOK_LENGTHS, "data": 4}, r"book\.main\.data: .*needs 16 bytes, but it points to 12"),
        ({**BOOK_LENGTHS, "next": 2}, r"book\.next: its length needs"),
        ({**BOOK_LENGTHS, "dta": "n"}, "'dta', which is no pointer"),
        ({**BOOK_LENGTHS, "data": "size"}, "'size' is neither a count nor an integer field"),
        ({**BOOK_LENGTHS, "data": -1}, "-1 is neither"),
        ({**BOOK_LENGTHS, "data": (1, 1)}, "more lengths than"),
        (["data"], "takes a dict"),
    ],
)
def test_bad_lengths(lengths, message):
    with pytest.raises(ArgumentError, match=message):
        structs.pack(ring_of_books(), CUDA, lengths)


def test_memory_is_checked_where_there_is_no_proc(monkeypatch):
    monkeypatch.setattr(HostMemory, "_mapped", None)
    memory = np.arange(5000, dtype=np.float32)
    data = ctypes.cast(memory.ctypes.data + 4, POINTER(c_float))  # It keeps nothing alive.
    block = HostBlock(Series(n=4999, data=data), CUDA, {"data": "n"})
    np.testing.assert_array_equal(block.view("data"), memory[1:])
    with pytest.raises(ArgumentError, match=r"series\.data: .*points to 0"):
        structs.pack(Series(n=1, data=ctypes.cast(64, POINTER(c_float))), CUDA, {"data": "n"})


def test_a_negative_length_and_a_pointer_to_nothing():
    with pytest.raises(ArgumentError, match=r"series\.data: its length is -2"):
        structs.pack(Series(n=-2, data=(c_float * 1)()), CUDA, {"data": "n"})
    with pytest.raises(ArgumentError, match=r"series\.data: .*points to 0"):
        structs.pack(Series(n=1, data=ctypes.cast(64, POINTER(c_float))), CUDA, {"data": "n"})


@pytest.mark.parametrize(
    ("field", "message"),
    [
        (("a", c_int, 3), "bit field"),
        (("a", ctypes.py_object), "means nothing on a device"),
        (("a", ctypes.CFUNCTYPE(None)), "means nothing on a device"),
        (("a", structure(("x", c_int), base=ctypes.BigEndianStructure)), "byte order"),
        (("a", structure(("p", c_char_p), base=ctypes.Union)), "pointer in a union"),
    ],
)
def test_fields_that_a_device_cannot_use(field, message):
    with pytest.raises(LayoutError, match=rf"S\.a.*{message}"):
        structs.layout_of(structure(field), CUDA)


def test_declarations_are_checked():
    assert "struct Series *extras;" in structs.declare(Book, backend="cuda")
    with pytest.raises(LayoutError, match="no C identifier"):
        structs.declare(structure(("a; }", c_int)), backend="cuda")
    packed = structure(("a", ctypes.c_char), ("b", c_int), _pack_=1, _layout_="ms")
    with pytest.raises(LayoutError, match="packed"):
        structs.declare(packed, backend="cuda")


def test_a_stray_pointer_or_length_is_named():
    block = HostBlock(series(1, 2), CUDA, {"data": "n"})
    with pytest.raises(ArgumentError, match="is a length"):
        block.view("n")
    block.store(block.slot("n"), np.int32(1000))
    with pytest.raises(DeviceError, match=r"series\.data: its length, 1000,"):
        block.download()
    block.aim(block.slot("data"), -64)
    with pytest.raises(DeviceError, match=r"series\.data: the pointer leads outside"):
        block.download()
