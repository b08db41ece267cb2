"""Structs as kernels see them."""

from __future__ import annotations

import ctypes
from collections import UserList, deque

import numpy as np
import pytest
from numpy.typing import NDArray

from saferes import gpu, structs
from tests.structs.support import assert_same_graph, kernels_for_cuda, target_of
from tests.structs.test_ctypes import BOOK_LENGTHS, Book, ring_of_books


@gpu.struct
class Node:
    next: Node | None = None
    value: gpu.i32
    n: gpu.i32 = gpu.length_of("cells")
    cells: NDArray[np.float32] | None = None


@gpu.struct
class Ragged:
    n: gpu.i32 = gpu.length_of("rows")
    rows: list[NDArray[np.int32]]
    widths: NDArray[np.int32] = gpu.row_lengths_of("rows")


@gpu.struct
class Awkward:
    flag: bool
    c: gpu.i8
    d: gpu.f64
    grid: NDArray[np.int16] = gpu.inline(3, 3)
    v3: gpu.float3
    last: gpu.u8
    v4: gpu.float4
    d3: gpu.double3
    z: np.complex64


@gpu.struct
class Pair:
    front: gpu.Buffer[np.float32]
    back: gpu.Buffer[np.float32]
    n: gpu.i32 = gpu.length_of("front")


SOURCE = """
__kernel void reverse(__global Node *head) {
    __global Node *done = 0, *node = SR_PTR(head->next);
    SR_SET(head->next, 0);
    while (node) {
        __global Node *rest = SR_PTR(node->next);
        SR_SET(node->next, done);
        done = node;
        node = rest;
    }
    SR_SET(head->next, done);
}
__kernel void follow(__global const Node *node, int steps, __global int *out) {
    for (int i = 0; i < steps; i++) node = SR_PTR(node->next);
    out[0] = node->value;
}
__kernel void reshape(__global Node *node, long shift, int n) {
    SR_SET(node->cells, SR_PTR(node->cells) + shift);
    node->n = n;
}
__kernel void sum_rows(__global const Ragged *table, __global int *out) {
    int i = get_global_id(0), total = 0;
    for (int j = 0; j < SR_PTR(table->widths)[i]; j++) total += SR_PTR(SR_PTR(table->rows)[i])[j];
    out[i] = total;
}
__kernel void negate(__global int *x) { x[get_global_id(0)] *= -1; }
"""

READ_AWKWARD = """
void copy_out(Awkward a, __global double *out) {
    out[0] = a.flag; out[1] = a.c; out[2] = a.d; out[3] = a.grid[2][1]; out[4] = a.v3.z;
    out[5] = a.last; out[6] = a.v4.w; out[7] = a.d3.z; out[8] = a.z.y;
}
__kernel void by_value(char pad, Awkward a, __global double *out) { copy_out(a, out); }
__kernel void second(__global const Awkward *a, __global double *out) { copy_out(a[1], out); }
#define AT(member) (__global const char *)&a->member - (__global const char *)a
__kernel void offsets(__global const Awkward *a, __global long *out) {
    out[0] = AT(flag); out[1] = AT(c); out[2] = AT(d); out[3] = AT(grid); out[4] = AT(v3);
    out[5] = AT(last); out[6] = AT(v4); out[7] = AT(d3); out[8] = AT(z); out[9] = sizeof(Awkward);
}
"""
AWKWARD_FIELDS = {
    "flag": True,
    "c": -2,
    "d": 0.1,
    "grid": np.arange(9, dtype=np.int16).reshape(3, 3),
    "v3": (1, 2, 3),
    "last": 255,
    "v4": (4, 5, 6, 7),
    "d3": (8, 9, 10),
    "z": 11 + 12j,
}
AWKWARD_READ = [1, -2, 0.1, 7, 3, 255, 7, 10, 12]


@pytest.fixture
def program(s):
    return s.program(SOURCE, structs=[Node, Ragged])


def chain(count):
    head = None
    for value in reversed(range(count)):
        head = Node(value=value, next=head)
    return head


def test_layout_is_the_compilers(s):
    program, out = s.program(READ_AWKWARD, structs=[Awkward]), s.empty(10, np.int64)
    program["offsets"](s.upload(Awkward(**AWKWARD_FIELDS)), out, threads=1)
    layout = structs.layout_of(Awkward, target_of(s))
    assert out.download().tolist() == [*(each.offset for each in layout.members), layout.size]


@pytest.mark.parametrize("way", ["by value", "in a list", "in a structured array"])
def test_a_struct_without_pointers(s, way):
    program, out = s.program(READ_AWKWARD, structs=[Awkward]), s.empty(9, np.float64)
    value = Awkward(**AWKWARD_FIELDS)
    if way == "by value":
        program["by_value"](1, value, out, threads=1)
    elif way == "in a list":
        program["second"](s.upload([Awkward(**AWKWARD_FIELDS | {"c": 0}), value]), out, threads=1)
    else:
        array = np.zeros(2, gpu.dtype(Awkward, backend=s.backend))
        array[1] = tuple(AWKWARD_FIELDS.values())
        program["second"](s.upload(array), out, threads=1)
    assert out.download().tolist() == AWKWARD_READ


def test_numpys_own_alignment_is_refused_for_a_float4(s):
    source = """
    typedef struct { float mass; float4 velocity; } Particle;
    __kernel void weigh(__global Particle *p) { p->mass = p->velocity.x; }"""
    dtype = np.dtype([("mass", "f4"), ("velocity", "f4", 4)], align=True)
    with pytest.raises(gpu.LayoutError, match="velocity"):
        s.kernel(source)(s.upload(np.zeros(4, dtype)), threads=1)


def test_ragged_rows_in_an_arena_frame(s, program):
    arena = s.arena()
    for count in (3, 100, 7):
        rows = [np.arange(i % 5, dtype=np.int32) + count for i in range(count)]
        expected = [int(row.sum()) for row in rows]
        with arena.frame() as frame:
            frame.empty(3, np.uint8)
            table, out = frame.upload(Ragged(rows=rows)), frame.empty(count, np.int32)
            for row in rows:
                row[:] = -1
            program["sum_rows"](table, out, threads=count)
            assert out.download().tolist() == expected
            assert [int(row.sum()) for row in table.download().rows] == expected
        assert table.released


def test_a_long_ring(s, program):
    nodes, out = [Node(value=i) for i in range(5000)], s.empty(1, np.int32)
    for i, node in enumerate(nodes):
        nodes[i - 1].next = node
    for root in (nodes[0], nodes):
        ring = s.upload(root)
        program["follow"](ring, 5007, out, threads=1)
        assert out.download()[0] == 7
        assert_same_graph(ring.download(), root)


@pytest.mark.parametrize("form", [tuple, deque, UserList, lambda items: np.array(items, object)])
def test_other_sequences_stand_for_lists(s, form):
    nodes = s.upload(form([Node(value=1, cells=deque([2, 3])), Node(value=4)]))
    assert len(nodes) == 2
    assert_same_graph(nodes.download(), [Node(value=1, cells=np.float32([2, 3])), Node(value=4)])
    table = s.upload(Ragged(rows=form([[1], [2, 3]])))
    assert table and table.download().widths.tolist() == [1, 2]
    with pytest.raises(gpu.ArgumentError, match="no list"):
        len(table)


def test_the_kernels_compile_for_cuda():
    assert len(kernels_for_cuda(SOURCE, [Node, Ragged])) == 5
    assert len(kernels_for_cuda(READ_AWKWARD, [Awkward])) == 3


def test_a_node_that_points_to_itself(s, program):
    node, out = Node(value=9), s.empty(1, np.int32)
    node.next = node
    program["follow"](s.upload(node), 3, out, threads=1)
    assert out.download()[0] == 9


def test_download_follows_what_a_kernel_rewired(s, program):
    head = s.upload(chain(5))
    program["reverse"](head, threads=1)
    assert head.buffer("next.value").download() == 4
    node, values = head.download(), []
    while node:
        values.append(node.value)
        node = node.next
    assert values == [0, 4, 3, 2, 1]


def test_a_moved_pointer_and_a_shorter_length(s, program):
    node = s.upload(Node(value=0, cells=[1, 2, 3, 4]))
    program["reshape"](node, 1, 2, threads=1)
    assert node.download().cells.tolist() == node.buffer("cells").download().tolist() == [2, 3]


@pytest.mark.parametrize(("shift", "n"), [(1 << 30, 4), (-(1 << 20), 4), (0, 1 << 30), (0, -1)])
def test_the_host_never_follows_a_stray_pointer(s, program, shift, n):
    node = s.upload(Node(value=0, cells=[1, 2, 3, 4]))
    program["reshape"](node, shift, n, threads=1)
    for read in (node.download, lambda: node.buffer("cells")):
        with pytest.raises(gpu.DeviceError, match=r"node\.cells: .*outside"):
            read()
    assert node.buffer("value").download() == 0


def test_one_array_is_updated_in_place(s, program):
    table, out = s.upload(Ragged(rows=[[1, 2], [], [3, 4, 5]])), s.empty(3, np.int32)
    table.buffer("rows[0]").upload([10, 20])
    program["negate"](table.buffer("rows[2]"), threads=3)
    program["sum_rows"](table, out, threads=3)
    assert out.download().tolist() == [30, 0, -12]
    assert table.buffer("rows[1]").shape == (0,)


def test_a_large_array_lands_behind_its_pointer(s, program):
    rows, out = [np.int32([5]), np.zeros(1 << 20, np.int32), np.int32([6])], s.empty(1, np.int32)
    rows[1][-1] = 77
    source = """__kernel void last(__global const Ragged *t, __global int *out) {
        out[0] = SR_PTR(SR_PTR(t->rows)[1])[SR_PTR(t->widths)[1] - 1] + *SR_PTR(SR_PTR(t->rows)[2]);
    }"""
    table = s.upload(Ragged(rows=rows))
    rows[1][-1] = 0
    s.kernel(source, structs=[Ragged])(table, out, threads=1)
    assert out.download()[0] == 83


def test_bad_input_allocates_nothing(s):
    before = s.stats()
    with pytest.raises(gpu.ArgumentError, match=r"node\.next\.cells: .*float64"):
        s.upload(Node(value=0, next=Node(value=1, cells=np.zeros(3))))
    assert s.stats().created == before.created


def test_buffer_fields(s):
    front, back = s.upload(np.float32([1, 2])), s.zeros(2, np.float32)
    if not target_of(s).real_pointers:
        with pytest.raises(gpu.UnsupportedError, match="shared virtual memory"):
            s.upload(Pair(front=front, back=back))
        return
    source = """__kernel void flip(__global Pair *p) {
        __global float *old = p->front;
        for (int i = 0; i < p->n; i++) p->back[i] = 2 * old[i];
        p->front = p->back;
        p->back = old;
    }"""
    flip, pair = s.kernel(source, structs=[Pair]), s.upload(Pair(front=front, back=back))
    flip(pair, threads=1)
    assert pair.download().front is back and back.download().tolist() == [2, 4]
    front.release()
    with pytest.raises(gpu.ReleasedError):
        flip(pair, threads=1)


@pytest.mark.parametrize(
    "statement",
    [
        "out[0] = node->next->value;",
        "out[0] = node->cells[0];",
        "out[0] = node->next ? 1 : 0;",
        "node[0].next = node[1].next;",
        "node[0] = node[1];",
        "Node copy = *node; out[0] = SR_PTR(copy.next)->value;",
    ],
)
def test_the_plain_spelling_compiles_only_where_it_is_right(s, statement):
    source = f"__kernel void plain(__global Node *node, __global int *out) {{ {statement} }}"
    if target_of(s).real_pointers:
        assert s.kernel(source, structs=[Node]).name == "plain"
    else:
        with pytest.raises(gpu.CompileError):
            s.kernel(source, structs=[Node])


def test_declared_text_can_be_pasted(s):
    opencl = "__kernel void k(__global Node *n) { n->value = SR_PTR(n->next)->value; }"
    cuda = "__global__ void k(struct Node *n) { n->value = SR_PTR(n->next)->value; }"
    source = gpu.declare(Node, backend=s.backend) + (cuda if s.backend == "cuda" else opencl)
    head = s.upload(chain(2))
    s.kernel(source)(head, threads=1, block=1)
    assert head.download().value == 1


def test_a_ctypes_graph(s):
    source = """__kernel void read_book(__global Book *book, __global float *out) {
        __global Book *next = SR_PTR(book->next);
        out[0] = SR_PTR(next->main.data)[next->main.n - 1];
        out[1] = SR_PTR(SR_PTR(SR_PTR(next->next)->extras)[0].data)[0];
        out[2] = SR_PTR(next->title)[1];
        SR_PTR(book->main.data)[0] = 50;
    }"""
    book, out = ring_of_books(), s.empty(3, np.float32)
    there = s.upload(book, lengths=BOOK_LENGTHS)
    book.extras[0].data[0] = book.next[0].main.data[1] = -1
    s.kernel(source, structs=[Book])(there, out, threads=1)
    assert out.download().tolist() == [6, 4, ord("w")]
    got = there.download()
    assert got.main.data[:3] == [50, 2, 3] and book.main.data[0] == 1
    assert ctypes.addressof(got.next[0].next[0]) == ctypes.addressof(got)
