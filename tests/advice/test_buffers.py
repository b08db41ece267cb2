"""Advice about host data, copies and views."""

import io
import pickle

import numpy as np
import pytest
import torch
from numpy.typing import NDArray

from saferes import gpu
from tests.advice.support import advised, held, struct_of

SOURCE = "__kernel void first(__global const float *x, __global float *out) { *out = *x; }"
GRID = np.float32([[1, 2], [3, 4]])


@pytest.mark.parametrize(
    ("value", "advice", "cure", "result"),
    [
        ({2, 1}, "pass sorted(values)", sorted, [1, 2]),
        ("ab", "pass text.encode()", str.encode, [97, 98]),
        (io.BytesIO(b"ab"), "pass file.read()", lambda f: f.seek(0) or f.read(), [97, 98]),
        (np.ma.array([1, 2], mask=[0, 1]), "array.filled(value)", lambda a: a.filled(7), [1, 7]),
        (np.array([1, 2], object), "astype()", lambda a: a.astype("i4"), [1, 2]),
        (torch.empty(1, device="meta"), "a CPU tensor", lambda t: torch.ones(t.shape), [1]),
        (
            torch.tensor([3], dtype=torch.uint8).view(torch.bits8),
            "torch.uint8 for its bytes",
            lambda t: t.view(torch.uint8),
            [3],
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_is_no_array(s, value, advice, cure, result):
    with advised(advice):
        s.upload(value)
    assert held(s.upload(cure(value))) == result


def test_dtypes(s):
    with advised("give a dtype"):
        s.upload([2**63, -1])
    assert held(s.upload([2**63, -1], np.float64)) == [2**63, -1]
    with advised("give its .real or its .imag"):
        s.upload(np.complex64([1 + 2j]), np.float32)
    assert held(s.upload(np.complex64([1 + 2j]).imag, np.float32)) == [2]
    with advised("convert it yourself"):
        s.upload(np.array(["1.5"]), np.float32)
    assert held(s.upload(np.array(["1.5"]).astype(np.float32), np.float32)) == [1.5]
    for dtype in None, 1:
        with advised("such as np.float32"):
            s.zeros(1, dtype)
    assert held(s.zeros(1, np.float32)) == [0]


def test_a_buffer_given_as_host_data(s, device):
    with gpu.session(device) as other:
        for x in s.upload(GRID), other.upload(GRID):
            y = s.zeros((2, 2), "f4")
            for misuse in s.upload, y.upload, y.fill:
                with advised("copy_from() brings it to a buffer of any session, and download()"):
                    misuse(x)
                misuse(x.download())
            y.fill(0)
            y.copy_from(x)
            assert held(y) == GRID.tolist()


def test_a_buffer_of_another_session(s, k, device):
    with gpu.session(device) as other:
        theirs, ours, out = other.upload(GRID), s.empty((2, 2), "f4"), s.zeros(1, "f4")
        with advised("make it in this one. copy_from() brings the data of a buffer"):
            k["first"](theirs, out, threads=1)
        ours.copy_from(theirs)
        with advised("make it in this one"):
            k["first"](ours, out, threads=1, stream=other.stream())
        k["first"](ours, out, threads=1, stream=s.stream())
        assert out.item() == 1


def test_copies(s):
    x = s.zeros((2, 2), "f4")
    with advised("upload() takes host data"):
        x.copy_from(GRID)
    with advised("use astype() on the host"):
        x.upload(GRID.astype("f8"))
    x.upload(GRID.astype("f8").astype("f4"))
    assert held(x) == [[1, 2], [3, 4]]
    for wrong in GRID[0], GRID.reshape(1, 4)[:, :3]:
        with advised("slice or reshape one"):
            x.upload(wrong)
    x[1].upload(GRID[0])
    assert held(x) == [[1, 2], [1, 2]]
    with advised("call upload(), fill() or copy_from() on the part"):
        x[0] = 5
    with advised("pass a number or an array"):
        x[0].fill(s.param("f4", 5))
    x[0].fill(5)
    with advised("out= must be a writable NumPy array, or a pinned buffer"):
        x.download([0] * 4)
    with advised("wait=False needs a buffer from s.pinned()"):
        x.download(GRID.copy(), wait=False)
    pinned = s.pinned((2, 2), "f4")
    x.download(pinned, wait=False).wait()
    assert pinned.array.tolist() == [[5, 5], [1, 2]]


def test_a_long_fill_value(s):
    x, value = s.empty((2, 2000), "f4"), np.arange(2000, dtype="f4")
    for misuse in x.fill, lambda row: s.full(x.shape, row, "f4"):
        with advised("use upload(np.broadcast_to(value, (2, 2000)))"):
            misuse(value)
    x.upload(np.broadcast_to(value, (2, 2000)))
    assert held(x) == [value.tolist()] * 2


def test_reading_on_the_host(s):
    x = s.upload(GRID)
    for misuse in np.asarray, list:
        with advised("use .download()"):
            misuse(x)
    with advised("index it first, or use download()"):
        x.item()
    assert x[1, 0].item() == 3
    with advised("for more, download() first"):
        x[[1]]
    assert x.download()[[1]].tolist() == [[3, 4]]
    with advised("download() gives a copy", error=BufferError):
        x.__dlpack__(copy=True)
    assert np.from_dlpack(x.download()).tolist() == GRID.tolist()
    with advised("pass its data instead"):
        pickle.dumps(x)
    assert pickle.loads(pickle.dumps(x.download())).tolist() == GRID.tolist()


def test_what_needs_a_contiguous_view(s):
    def lend(view):
        with view.native():
            return view

    for use, result in (
        (lambda view: view.reshape(4), [1, 3, 2, 4]),
        (lambda view: view.view("u8").view("f4"), [[1, 3], [2, 4]]),
        (lend, [[1, 3], [2, 4]]),
    ):
        with advised("copy() gives that"):
            use(s.upload(GRID).T)
        assert held(use(s.upload(GRID).T.copy())) == result


def test_ragged_rows(s):
    rows = np.array([np.float32([1]), np.float32([2, 3])], object)
    with advised("use @gpu.struct for ragged or linked data"):
        s.upload(rows)
    table = struct_of(rows=list[NDArray[np.float32]])(rows=list(rows))
    assert [row.tolist() for row in s.upload(table).download().rows] == [[1], [2, 3]]


def test_lengths_for_what_knows_its_own(s):
    span = struct_of(data=NDArray[np.float32])(data=GRID[0])
    for value in GRID, span:
        with advised("lengths= is for ctypes structs"):
            s.upload(value, lengths={"data": 2})
    assert held(s.upload(GRID))[0] == s.upload(span).download().data.tolist() == [1, 2]
