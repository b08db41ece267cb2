import array as std_array

import numpy as np
import pytest

from saferes import gpu
from tests.runtime.kernels import COPY

BASE = np.arange(24, dtype=np.float32).reshape(4, 6)
READ_ONLY = np.frombuffer(BASE.tobytes(), np.float32)
FORMS = {
    "transposed": BASE.T,
    "fortran": np.asfortranarray(BASE),
    "strided": BASE[::2, 1::2],
    "reversed": BASE[::-1, ::-1],
    "broadcast": np.broadcast_to(BASE[0], (3, 6)),
    "read-only": READ_ONLY,
    "big-endian": BASE.astype(">f4"),
    "unaligned": np.frombuffer(b"x" + BASE.tobytes(), np.float32, offset=1),
    "0-d": np.array(2.5, np.float32),
    "scalar": np.float32(2.5),
    "empty": np.empty((0, 3), np.float32),
    "array.array": std_array.array("f", [1, 2, 3]),
    "memoryview": memoryview(BASE),
}


def seen_by_kernel(s, copy, x):
    y = s.empty(x.shape, np.float32)
    copy(x, y, threads=x.size)
    return y.download()


def test_a_kernel_sees_every_form_of_input_alike(s, tmp_path):
    BASE.tofile(tmp_path / "data")
    forms = {**FORMS, "mapped": np.memmap(tmp_path / "data", np.float32, "r", shape=(4, 6))}
    copy = s.kernel(COPY)
    for name, form in forms.items():
        x = s.upload(form)
        assert np.array_equal(seen_by_kernel(s, copy, x), np.asarray(form)), name
        again = s.zeros(x.shape, np.float32)
        again.upload(form)
        assert np.array_equal(seen_by_kernel(s, copy, again), np.asarray(form)), name
    assert seen_by_kernel(s, copy, s.upload([[1, 2], [3, 4]], "f4")).tolist() == [[1, 2], [3, 4]]
    assert seen_by_kernel(s, copy, s.upload(BASE.tobytes(), "f4")).tolist() == [*range(24)]


def test_bytes_are_uint8_and_fit_char_pointers(s):
    upper = s.kernel("__kernel void upper(__global char *t) { t[get_global_id(0)] -= 32; }")
    text = s.upload(b"abc")
    upper(text, threads=3)
    assert text.download().tobytes() == b"ABC"


@pytest.mark.parametrize("nbytes", [100, 40_000, 3_000_001, 21_000_003])
def test_upload_has_taken_its_data_when_it_returns(s, nbytes):
    data = np.random.default_rng(nbytes).integers(0, 256, nbytes, np.uint8)
    expected = data.copy()
    x = s.upload(data)
    data[:] = 0
    assert np.array_equal(x.download(), expected)


def test_download_into_slices_and_other_orders(s):
    x, wide = s.upload(BASE), np.zeros((8, 12), np.float32)
    x.download(out=wide[::2, 3:9])
    assert np.array_equal(wide[::2, 3:9], BASE)
    assert wide.sum() == BASE.sum()
    for out in (np.zeros((4, 6), ">f4"), np.zeros((4, 6), "f4", order="F"), np.zeros(24, "f4")):
        assert x.download(out=out) is out
        assert np.array_equal(out.reshape(4, 6), BASE)


DTYPES = ["?", "i1", "u2", "f2", "i8", "f8", "c16", "S3", "U2", "M8[s]", "i1,f8", ">i2,>f4"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_fill_and_round_trip_for_any_fixed_dtype(s, dtype):
    data = np.arange(1, 38).astype(dtype)
    x = s.upload(data)
    assert x.dtype.isnative
    x[3:30].fill(data[5])
    data[3:30] = data[5]
    assert np.array_equal(x.download(), data)
    assert not s.zeros(5, dtype).download().tobytes().strip(b"\0")


def test_fill_by_rows_and_vector_dtypes(s):
    assert s.full((2, 3), [1, 2, 3], "f8").download().tolist() == [[1, 2, 3]] * 2
    assert s.full(2, (1, 2), gpu.float2).download().tolist() == [[1, 2]] * 2
    assert np.signbit(s.full(3, -0.0, "f4").download()).all()


def test_views_share_memory_and_follow_numpy(s):
    x = s.upload(BASE)
    for index in (np.s_[1:3], np.s_[-1], np.s_[2, 1:4], np.s_[3:1], np.s_[1:99, :], np.s_[1, 2]):
        assert np.array_equal(x[index].download(), BASE[index])
    assert np.array_equal(x.reshape(-1, 8).download(), BASE.reshape(-1, 8))
    assert np.array_equal(x.view(np.uint8).download(), BASE.view(np.uint8))
    x[1].fill(9)
    assert x.download()[:, 0].tolist() == [0, 9, 12, 18]
    view = x[1:][1:]
    x.release()
    assert view.released


def test_slicing_in_a_loop_builds_no_chain(s):
    x = whole = s.upload(np.arange(3000))
    for _ in range(2999):
        x = x[1:]
    assert x.download().tolist() == [2999]
    assert s.stats().live["view"] < 40
    whole.release()
    assert x.released


def test_a_kernel_takes_a_view_or_says_why_not(s):
    copy, x, y = s.kernel(COPY), s.upload(np.arange(1024, dtype="f4")), s.zeros(4, "f4")
    copy(x[512:516], y, threads=4)
    assert y.download().tolist() == [512, 513, 514, 515]
    if s.device.real_pointers:
        copy(x[3:7], y, threads=4)
        assert y.download().tolist() == [3, 4, 5, 6]
    else:
        with pytest.raises(gpu.UnsupportedError, match="multiple of"):
            copy(x[3:7], y, threads=4)


@pytest.mark.parametrize(("target", "source"), [(np.s_[1:], np.s_[:-1]), (np.s_[:-3], np.s_[3:])])
def test_overlapping_copies_act_like_memmove(s, target, source):
    data = np.arange(100_000)
    x = s.upload(data)
    x[target].copy_from(x[source])
    data[target] = data[source]
    assert np.array_equal(x.download(), data)


BAD = {
    "size": (lambda s, x: x.upload(np.zeros(5, "f4")), "shape"),
    "shape": (lambda s, x: x.upload(BASE.T), "shape"),
    "dtype": (lambda s, x: x.upload(BASE.astype("f8")), "float64"),
    "copy dtype": (lambda s, x: x.copy_from(s.zeros((4, 6), "i4")), "int32"),
    "copy host": (lambda s, x: x.copy_from(BASE), "upload"),
    "out size": (lambda s, x: x.download(out=np.zeros(3, "f4")), "shape"),
    "out read-only": (lambda s, x: x.download(out=READ_ONLY), "writable"),
    "no wait": (lambda s, x: x.upload(BASE, wait=False), "pinned"),
    "objects": (lambda s, x: s.upload(np.array([object()])), "fixed size"),
    "ragged": (lambda s, x: s.upload([[1], [2, 3]]), "not an array"),
    "text": (lambda s, x: s.upload("abc"), "encode"),
    "masked": (lambda s, x: s.upload(np.ma.masked_less(BASE, 3)), "mask"),
    "buffer": (lambda s, x: s.upload(x), "already on a device"),
    "lossy": (lambda s, x: s.upload([1.5], "i4"), "1.5"),
    "wrapping": (lambda s, x: s.upload(np.array([-1]), "u8"), "-1"),
    "too large": (lambda s, x: s.full(3, 300, "u1"), "300"),
    "overflow": (lambda s, x: x.fill(1e300), "float32"),
    "complex": (lambda s, x: x.fill(1j), "complex"),
    "negative": (lambda s, x: s.empty(-1, "f4"), "negative"),
    "fraction": (lambda s, x: s.empty(1.5, "f4"), "whole"),
    "absurd": (lambda s, x: s.empty((2**40, 2**40), "f4"), "address space"),
    "no dtype": (lambda s, x: s.empty(1, None), "dtype"),
    "stride": (lambda s, x: x[::0], "whole numbers and slices"),
    "column": (lambda s, x: x[:, 1].reshape(2, 2), "not contiguous"),
    "index": (lambda s, x: x[4], "out of range"),
    "reshape": (lambda s, x: x.reshape(5, -1), "shape"),
    "view": (lambda s, x: x[0, 1:3].view("f8"), "aligned"),
    "asarray": (lambda s, x: np.asarray(x), "download"),
    "stream": (lambda s, x: x.fill(0, stream=0), "stream"),
    "after": (lambda s, x: x.fill(0, after=[None]), "events"),
}


def test_bad_input_is_named_and_changes_nothing(s):
    x = s.upload(BASE)
    for misuse, message in BAD.values():
        with pytest.raises(gpu.ArgumentError, match=message):
            misuse(s, x)
    with pytest.raises(gpu.OutOfMemoryError, match="TiB"):
        s.empty(2**45, "f4")
    assert np.array_equal(x.download(), BASE)


def test_a_buffer_over_4_gib_is_whole_or_refused(device):
    nbytes = (4 << 30) + 4096
    source = """
    __kernel void far(__global uchar *x, ulong start) { x[start + get_global_id(0)] += 1; }"""
    limit = None if device.kind == "gpu" else 1 << 30  # A CPU device shares the tests' memory.
    with gpu.session(device, memory_limit=limit) as s:
        if limit:
            with pytest.raises(gpu.OutOfMemoryError, match="4,294,971,392"):
                s.empty(nbytes, np.uint8)
            return
        x = s.full(nbytes, 1, np.uint8)
        x[-8:].upload(np.arange(8, dtype=np.uint8))
        s.kernel(source)(x, nbytes - 10, threads=10)
        data = x.download()
        assert data[-12:].tolist() == [1, 1, 2, 2, 1, 2, 3, 4, 5, 6, 7, 8]
        assert data[: nbytes - 10 : 4093].all()
