"""Advice about a kernel's arguments and sizes, streams and graphs."""

import ctypes

import numpy as np
import pytest
import torch

from saferes import gpu
from tests.advice.support import advised, held


@gpu.struct
class Pair:
    a: gpu.f32
    b: gpu.f32


STRUCTS = [Pair]
SOURCE = """
__kernel void add(__global float *x, float n) { x[get_global_id(0)] += n; }
__kernel void add_some(__global float *x, int first, int step, int count) {
    int i = get_global_id(0);
    if (i < count) x[first + i * step] += 1;
}
__kernel void ints(__global int *x) { x[0] += 1; }
__kernel void chars(__global char *x) { x[0] += 1; }
__kernel void twos(__global float2 *x) { x[1].y += 1; }
__kernel void threes(__global float3 *x) { x[1].x += 10; }
__kernel void fours(__global float4 *x) { x[1].x += 10; }
__kernel void pairs(__global Pair *x, Pair by) { x->b += by.b; }
__kernel void scratch(__global float *x, __local float4 *a, __local Pair *b, __local int *c) {
    for (int i = 0; i < 64; i++) a[i] = (float4)(1.0f), b[i].b = 2, c[i] = 3;
    barrier(CLK_LOCAL_MEM_FENCE);
    *x = a[63].w + b[63].b + c[63];
}"""
COMPLEX = np.complex64([1 + 2j, 3 + 4j])


def after(kernel, x, *others, threads=1, **options):
    kernel(x, *others, threads=threads, **options)
    return held(x)


def test_host_data(s, k):
    pinned = s.pinned(1, "f4")
    pinned.array[:] = 1
    for data in np.ones(1, "f4"), [np.float32(1)], pinned:
        with advised("upload it first"):
            k["add"](data, 1, threads=1)
        assert after(k["add"], s.upload(data), 1) == [2]


@pytest.mark.parametrize("dtype", ["f8", "i8", "?", "f2"])
def test_other_numbers(s, k, dtype):
    data = np.ones(1, dtype)
    with advised("s.upload(data, np.float32)", "array.astype(np.float32)"):
        k["add"](s.upload(data), 1, threads=1)
    for x in s.upload(data, np.float32), s.upload(data.astype(np.float32)):
        assert after(k["add"], x, 1) == [2]


def test_complex_numbers(s, k):
    wide = COMPLEX.astype("c16")
    with advised("parts in turn, use view(np.float32)"):
        k["add"](s.upload(COMPLEX), 1, threads=4)
    with advised("convert it to np.complex64 and use view(np.float32)"):
        k["add"](s.upload(wide), 1, threads=4)
    x = s.upload(wide, np.complex64)
    k["add"](x.view(np.float32), 1, threads=4)
    assert held(x) == [2 + 3j, 4 + 5j]
    with advised("s.upload(data, np.complex64)"):
        k["twos"](s.upload(wide), threads=1)
    assert after(k["twos"], s.upload(wide, np.complex64)) == [1 + 2j, 3 + 5j]
    with advised("convert its .real or its .imag to np.int32"):
        k["ints"](s.upload(COMPLEX), threads=1)
    assert after(k["ints"], s.upload(COMPLEX.imag, np.int32)) == [3, 4]


def test_what_is_no_numbers(s, k):
    array = np.array([(1, 2)], [("a", "f4"), ("b", "f4")])
    with advised("give one of its fields, as in array['a']"):
        k["add"](s.upload(array), 1, threads=1)
    assert after(k["add"], s.upload(array["a"]), 1) == [2]
    with advised("text.encode()"):
        k["chars"](s.upload(["ab"]), threads=1)
    assert bytes(after(k["chars"], s.upload("ab".encode()))) == b"bb"  # noqa: UP012
    raw = s.upload(array.view("V8"))
    with advised("for the same bytes, use view(np.float32)"):
        k["add"](raw, 1, threads=1)
    assert after(k["add"], raw.view(np.float32), 1) == [2, 2]


def test_the_rows_of_vectors(s, k):
    flat = np.arange(12, dtype="f4")
    for shape, advice in (12, "; use"), ((6, 2), "if the vectors lie end to end, use"):
        x = s.upload(flat.reshape(shape))
        with advised(f"{advice} reshape(-1, 4)"):
            k["fours"](x, threads=1)
        assert after(k["fours"], x.reshape(-1, 4))[1] == [14, 5, 6, 7]
    with advised("pad it to a multiple of 4, and use reshape(-1, 4)"):
        k["fours"](s.upload(flat[:6]), threads=1)
    assert after(k["fours"], s.upload(np.pad(flat[:6], (0, 2))).reshape(-1, 4))[1][0] == 14
    rows = flat.reshape(4, 3)
    with advised("pad the rows"):
        k["fours"](s.upload(rows), threads=1)
    for data in flat, rows:  # Reshaping these would mix the vectors up.
        with advised("pad each 3-vector with one more number, to the shape (n, 4)"):
            k["threes"](s.upload(data), threads=1)
    for name in "threes", "fours":
        assert after(k[name], s.upload(np.pad(rows, [(0, 0), (0, 1)])))[1] == [13, 4, 5, 0]


def test_a_view_with_gaps(s, k):
    x = s.zeros(4, "f4")
    with advised("pass view.copy(), or pass gpu.strided(view)"):
        k["add"](x[::2], 1, threads=2)
    assert after(k["add"], x[::2].copy(), 1, threads=2) == [1, 1]
    k["add_some"](gpu.strided(x[::2]), 0, 2, 2, threads=2)
    assert held(x) == [1, 0, 1, 0]


def test_addresses_and_odd_views_need_real_pointers(s, k):
    x = s.zeros(4, "f4")
    if s.device.real_pointers:
        address = ctypes.c_void_p(x._address)
        with advised("s.wrap_pointer() makes a Buffer of it"):
            k["add"](address, 1, threads=4)
        k["add"](s.wrap_pointer(address, 4, "f4"), 1, threads=4)
        assert held(x) == [1] * 4
        return
    with advised("pass the whole buffer and an offset, or copy_from() the view into a new buffer"):
        k["add"](x[1:], 1, threads=3)
    assert after(k["add_some"], x, 1, 1, 3, threads=3) == [0, 1, 1, 1]
    new = s.empty(3, "f4")
    new.copy_from(x[1:])
    assert after(k["add"], new, 1, threads=3) == [2] * 3
    with advised("pass view.copy()"):
        k["add"](gpu.strided(x[::-1]), 1, threads=1)
    assert after(k["add"], x[::-1].copy(), 1) == [2, 1, 1, 0]


def test_a_number_that_would_be_rounded(s, k):
    with advised("pass float(x) if that is fine"):
        k["add"](s.zeros(1, "f4"), 2**24 + 1, threads=1)
    assert after(k["add"], s.zeros(1, "f4"), float(2**24 + 1)) == [2**24]


def test_structs_as_arguments(s, k):
    one = Pair(a=1, b=2)
    with advised("it takes struct Pair; upload one, or a structured array"):
        k["pairs"](s.zeros(2, "f4"), one, threads=1)
    with advised("upload it first"):
        k["pairs"](one, one, threads=1)
    listed = s.upload([one])
    with advised("it takes one struct, not a list"):
        k["pairs"](listed, listed, threads=1)
    records = s.upload(np.zeros(1, gpu.dtype(Pair, backend=s.backend)))
    assert after(k["pairs"], records, listed[0]) == [(0, 2)]
    uploaded = s.upload(one)
    k["pairs"](uploaded, one, threads=1)
    with advised('buffer("field") gives one array'):
        k["add"](uploaded, 1, threads=1)
    k["add"](uploaded.buffer("a"), 1, threads=1)
    assert vars(uploaded.download()) == {"a": 2, "b": 4}


def test_local_memory(s, k):
    x, wrong = s.zeros(1, "f4"), gpu.local(64, "f8")
    right = [gpu.local(64, dtype) for dtype in ((np.float32, 4), Pair, np.int32)]
    for at, given, advice in (
        (0, x, "it takes gpu.local(count, dtype)"),
        (0, wrong, "give gpu.local() the dtype (np.float32, 4)"),
        (1, wrong, "it takes struct Pair; give gpu.local() that type"),
        (2, wrong, "give gpu.local() the dtype np.int32"),
    ):
        with advised(advice):
            k["scratch"](x, *right[:at], given, *right[at + 1 :], threads=1, block=1)
    with advised("pass gpu.local() for a __local parameter"):
        k["scratch"](x, None, None, None, threads=1, block=1, shared=4096)
    with advised("so it needs block="):
        k["scratch"](x, *right, threads=1)
    assert after(k["scratch"], x, *right, block=1) == [6]


def test_sizes(s, k):
    x = s.zeros(3, "f4")
    for sizes, advice in (
        ({}, "give either threads=, or grid= with block="),
        ({"grid": 3}, "so it needs block="),
        ({"threads": 3, "block": 2}, "round threads up, and have the kernel skip the surplus"),
        ({"threads": 3, "local_size": 1}, "takes its arguments by position"),
    ):
        with advised(advice):
            k["add_some"](x, 0, 1, 3, **sizes)
    k["add_some"](x, 0, 1, 3, grid=3, block=1)
    assert after(k["add_some"], x, 0, 1, 3, threads=4, block=2) == [2] * 3


def test_a_kernel_as_an_attribute(s, k):
    with advised("a kernel is program['add']", error=AttributeError):
        k.add(None)
    assert after(k["add"], s.zeros(1, "f4"), 1) == [1]
    with advised(error=AttributeError) as caught:
        k.build()
    assert str(caught.value) == "a program has no 'build'"
    with advised("Did you mean 'pairs'?"):
        k["pair"]
    assert k["pairs"].name == "pairs"


def test_streams_events_and_timers(s, k):
    x, stream = s.zeros(1, "f4"), s.stream()
    with advised("stream= takes a stream from s.stream()"):
        x.fill(1, stream="side")
    x.fill(1, stream=stream)
    with advised("make one with s.event(stream)"):
        k["add"](x, 1, threads=1, after=stream)
    with s.timer() as timer:
        k["add"](x, 1, threads=1, after=s.event(stream))
        with advised("read .seconds after its block"):
            print(timer.seconds)
    assert timer.seconds >= 0 and held(x) == [2]


def test_what_a_graph_cannot_hold(s, k):
    x = s.zeros(1, "f4")
    others = lambda: x.upload([1]), x.download, s.event, s.synchronize, x.as_array
    for other in others:
        with advised("Do it before s.graph(), or between replays"):
            s.graph(other)
    graph = s.graph(lambda: k["add"](x, 1, threads=1))
    for other in others:
        other()
        graph()
    assert held(x) == [1 + len(others)]


def test_the_function_of_a_graph(s, k):
    x, arena = s.zeros(1, "f4"), s.arena()

    def lazy():
        yield k["add"](x, 1, threads=1)

    def whole():
        with arena.frame():
            next(lazy())

    for function in lazy, lambda: arena.frame().__enter__():
        with advised("must do its work when called, and end its frames"):
            s.graph(function)
    s.graph(whole)()
    assert held(x) == [1]


def test_a_write_past_the_end(device):
    with gpu.session(device, debug=True) as s:
        k, x = s.program(SOURCE, structs=STRUCTS), s.zeros(3, "f4")
        with advised("Check its indices against the buffer's length, and the launch's size"):
            k["add"](s.zeros(3, "f4"), 1, threads=4)
        assert after(k["add_some"], x, 0, 1, len(x), threads=4) == [1] * 3
        assert after(k["add"], x, 1, threads=len(x)) == [2] * 3


def test_the_bits_of_small_floats(s):
    kernel = s.kernel("__kernel void negate(__global ushort *x) { *x ^= 0x8000; }")
    x = s.upload(torch.tensor([1.5], dtype=torch.bfloat16))
    with advised("for the bits, use view(np.uint16)"):
        kernel(x, threads=1)
    kernel(x.view(np.uint16), threads=1)
    assert x.item() == -1.5
