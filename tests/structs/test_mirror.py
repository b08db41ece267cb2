"""What a mirror promises, one case at a time. test_mirror_machine.py mixes them."""

from __future__ import annotations

import collections
import dataclasses
import enum
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.typing import NDArray

from saferes import gpu
from saferes.runtime.resources import mirror as mirror_module
from tests.structs.samples import Grid, Node, floats
from tests.structs.test_own_objects import OwnTree, Point, Tree
from tests.structs.test_variants import Ball, Bits, Finish, Item, Slab

SOURCE = """
__kernel void scale(__global Grid *grid, float factor) {
    for (__global Grid *g = grid; g; g = SR_PTR(g->finer))
        for (int i = 0; i < g->n; i++) SR_PTR(g->cells)[i] *= factor;
}
__kernel void shorten(__global Grid *grid) { grid->n = 1; }
__kernel void spoil(__global Grid *grid) {
    SR_PTR(grid->cells)[0] = 9;
    SR_PTR(grid->finer)->n = 99;
}
__kernel void lift(__global Tree *tree) { SR_PTR(SR_PTR(tree->children)[0])->at.y += 1; }
__kernel void count(__global Node *nodes) { nodes[get_global_id(0)].value += 100; }
"""


@pytest.fixture
def program(s):
    return s.program(SOURCE, structs=[Grid, Tree, Node])


def cells_of(grid):
    return [] if grid is None else [grid.cells.tolist(), *cells_of(grid.finer)]


def grids():
    return Grid(cells=floats(1, 2), finer=Grid(cells=floats(3)))


def test_a_push_writes_one_object_and_growth_keeps_the_rest(s, program):
    root = grids()
    mirror = s.mirror(root, name="grids")
    program["scale"](mirror, 10, threads=1)
    root.finer.cells[0] = -1  # Not pushed.
    root.cells, before = np.ones(100_000, np.float32), mirror.nbytes
    mirror.push(root)
    assert mirror.nbytes > before and mirror.name == "grids"
    assert cells_of(mirror.download()) == [[1] * 100_000, [30]]
    assert s.stats().live["struct"] == 1


def test_large_arrays_are_pushed_and_pulled_in_place(s):
    root = Grid(cells=np.arange(1 << 20, dtype=np.float32), finer=grids())
    mirror, cells = s.mirror(root), root.cells
    cells += 1
    root.finer.cells = np.full(2 << 20, 7, np.float32)
    mirror.push(root, root.finer)
    cells[:] = root.finer.cells[:] = 0
    mirror.pull()
    assert root.cells is cells and np.array_equal(cells, np.arange(1 << 20) + 1)
    assert (root.finer.cells == 7).all() and root.finer.finer.cells.tolist() == [3]


def test_both_follow_work_in_flight(s, program, stall):
    root, busy = grids(), s.stream()
    mirror, scale = s.mirror(root), program["scale"]
    scale(mirror, 1, threads=1)
    s.synchronize()
    with stall(busy):
        scale(mirror, 10, threads=1, stream=busy)
        root.cells[:] = 5
        mirror.push(root)
        root.cells[:] = 0  # It has been read.
        scale(mirror, 2, threads=1, stream=busy)
    mirror.pull()
    assert cells_of(root) == [[10, 10], [60]]


def test_a_child_that_comes_back_is_written_anew(s):
    root = grids()
    mirror, child = s.mirror(root), root.finer
    root.finer = None
    mirror.push(root)
    with pytest.raises(gpu.ArgumentError, match="this Grid is not in the mirror"):
        mirror.push(child)
    root.finer, child.cells[0] = child, 8
    mirror.push(child, root)
    assert cells_of(mirror.download()) == [[1, 2], [8]]


def test_a_new_object_does_not_overwrite_an_array_that_it_shares(s, program):
    root = grids()
    mirror = s.mirror(root)
    program["scale"](mirror, 10, threads=1)
    root.finer.finer = Grid(cells=root.cells)
    mirror.push(root.finer)
    got = mirror.download()
    assert cells_of(got) == [[10, 20], [3], [10, 20]] and got.finer.finer.cells is got.cells


def test_a_day_of_edits_keeps_memory_bounded(s):
    root = grids()
    mirror, sizes, children = s.mirror(root), set(), weakref.WeakSet()
    for round_ in range(3000):
        root.finer = Grid(cells=np.full(round_ % 500, round_, np.float32))
        root.finer.finer = root.finer
        children.add(root.finer)
        mirror.push(root)
        sizes.add(mirror.nbytes)
    gc.collect()
    assert len(sizes) == 1 and len(children) == 1 and len(mirror._parts.pieces) < 1000
    assert mirror.download().finer.cells.tolist() == [2999] * 499


def test_a_root_list_grows_and_pointers_follow_its_structs(s, program):
    nodes = [Node(value=0), Node(value=1)]
    nodes[0].left = Node(value=-1, left=nodes[1])
    mirror = s.mirror(nodes)
    nodes[:0] = [Node(value=7) for _ in range(5000)]
    mirror.push(nodes)
    program["count"](mirror, threads=len(mirror))
    mirror.pull(nodes[-1])
    got = mirror.download()
    assert len(got) == 5002 and got[-2].left.left is got[-1]
    assert (nodes[-1].value, nodes[-2].value, got[-2].value) == (101, 0, 100)


def test_an_object_that_lies_in_several_places_is_pushed_to_all(s):
    shared = Point(x=1, y=1)
    root = OwnTree(at=shared, children=[OwnTree(at=shared)])
    mirror = s.mirror(root, Tree)
    shared.x = 5
    mirror.push(shared)
    got = mirror.download()
    assert (got.at.x, got.children[0].at.x) == (5, 5)


Pair = collections.namedtuple("Pair", "x y")
Frozen = dataclasses.make_dataclass("Frozen", ["x", "y"], frozen=True)


@pytest.mark.parametrize(
    "make", [lambda *xy: xy, lambda *xy: list(xy), Pair, Frozen, lambda x, y: {"x": x, "y": y}]
)
def test_a_pull_keeps_the_users_types_and_what_did_not_change(s, program, make):
    shared = make(0.1, 2)
    root = OwnTree(at=shared, children=[OwnTree(at=shared, bounds=[0.1])])
    mirror, child = s.mirror(root, Tree), root.children[0]
    program["lift"](mirror, threads=1)
    mirror.pull()
    assert root.children[0] is child and child.at == make(0.1, 3) and child.bounds == [0.1]
    assert root.at is shared and shared == make(0.1, 2)


def test_a_pull_that_cannot_change_an_object_says_so(s, program):
    child = collections.namedtuple("Fixed", "at parent children bounds")((0, 0), None, [], None)
    mirror = s.mirror(OwnTree(children=[child]), Tree)
    mirror.pull()
    program["lift"](mirror, threads=1)
    with pytest.raises(gpu.ArgumentError, match=r"tree\.children\[0\] has changed .* Fixed cannot"):
        mirror.pull()


def test_a_pull_takes_a_shortened_length_and_refuses_a_spoiled_one(s, program):
    root = grids()
    mirror = s.mirror(root)
    program["shorten"](mirror, threads=1)
    mirror.pull(root)
    assert root.cells.tolist() == [1]
    program["spoil"](mirror, threads=1)
    with pytest.raises(gpu.DeviceError, match=r"grid\.finer\.cells: its length, 99"):
        mirror.pull()
    assert cells_of(root) == [[1], [3]]
    mirror.push(root.finer)
    assert cells_of(mirror.download()) == [[9], [3]]


def test_tags_and_unions_are_pushed_and_pulled(s):
    item = Item(bits=[Bits(real=1)], shape=Ball(radius=1), shapes=[Ball(radius=2)])
    mirror = s.mirror(item)
    item.shape, item.user = Slab(size=(1, 2)), Ball(radius=9)
    item.shapes.insert(0, item.shape)
    mirror.push(item)
    mirror.buffer("shape.size").upload(floats(3, 4))
    mirror.buffer("bits[0].whole").upload(np.uint32(0x40000000))
    mirror.pull()
    assert (item.shape.size, item.bits[0].real, item.user.radius) == ((3, 4), 2, 9)
    assert mirror.download().kinds.tolist() == [1, 0] and item.shapes[0] is item.shape


@gpu.struct
class Body:
    at: Point
    link: Body | None = None
    mark: Point | None = None
    count: gpu.i32 = gpu.length_of("parts")
    parts: list[Body]


def body(x, **fields):
    return Body(**{"at": Point(x=x, y=0), "parts": []} | fields)


def test_pointers_follow_a_struct_and_its_member_out_of_a_list_and_into_another(s):
    moved = body(1, link=body(2))
    root = body(0, link=moved, parts=[moved])
    mirror = s.mirror(root)
    moved.link.mark = root.parts.pop().at
    mirror.push(moved.link, root)
    got = mirror.download().link
    assert got.link.mark is got.at
    moved.link.parts.append(moved)
    mirror.push(moved.link, moved, moved.at)
    got = mirror.download().link
    assert got.link.parts == [got] and got.link.mark is got.at


def test_a_struct_moves_out_of_a_list_that_only_it_kept(s):
    chosen = body(1)
    first, second = body(2, parts=[chosen]), body(3)
    root = body(0, link=chosen, parts=[first, second])
    mirror = s.mirror(root)
    first.parts, second.parts = second.parts, []
    mirror.push(first, second)
    second.parts.append(chosen)
    mirror.push(second, chosen)
    second.parts.insert(0, body(4))
    mirror.push(second)
    got = mirror.download()
    assert got.link is got.parts[1].parts[1]


def test_a_shared_list_is_not_shortened_for_all_its_holders(s):
    shared = [body(1), body(2), body(3)]
    root = body(0, parts=shared, link=body(4, parts=shared))
    mirror = s.mirror(root)
    s.kernel("__kernel void k(__global Body *b) { b->count = 1; }", structs=[Body])(
        mirror, threads=1
    )
    mirror.pull()
    assert root.parts == shared[:1] and root.link.parts is shared and len(shared) == 3


def test_a_pull_fills_other_containers_views_and_enums(s):
    mine = enum.IntEnum("Mine", ["METAL", "MATTE"], start=0)

    @gpu.struct
    class Record:
        at: Point
        finish: Finish
        pair: NDArray[np.float32] = gpu.inline(2)
        queue: NDArray[np.float32]
        window: NDArray[np.float32]

    class Own:
        window = property(lambda self: matrix[2])

    own, matrix = Own(), np.zeros((3, 2), np.float32)
    own.at, own.pair, own.finish, own.queue = *matrix[:2], mine.MATTE, collections.deque([0, 0])
    mirror, queue = s.mirror(own, Record), own.queue
    source = """__kernel void k(__global Record *r) {
        r->at.y = 1; r->pair[1] = 2; SR_PTR(r->window)[1] = 3; SR_PTR(r->queue)[1] = 4;
        r->finish = METAL;
    }"""
    s.kernel(source, structs=[Record])(mirror, threads=1)
    mirror.pull()
    assert matrix[:, 1].tolist() == [1, 2, 3] and own.finish is mine.METAL
    assert own.queue is queue and list(queue) == [0, 4]


def test_a_property_without_a_setter_stops_a_pull_before_any_change(s, program):
    class Fixed:
        cells, finer = property(lambda self: floats(3)), None

    root = Grid(cells=floats(1), finer=Fixed())
    mirror = s.mirror(root)
    mirror.pull()
    program["scale"](mirror, 2, threads=1)
    with pytest.raises(gpu.ArgumentError, match=r"grid\.finer\.cells has changed .* without a set"):
        mirror.pull()
    assert root.cells.tolist() == [1]


def test_growth_is_no_leak(s):
    root = grids()
    mirror = s.mirror(root)
    with gpu.no_leaks():
        root.cells = np.ones(100_000, np.float32)
        mirror.push(root)
    assert mirror.nbytes > 400_000


def test_a_download_beside_pushes_sees_whole_ones(s):
    root = grids()
    mirror = s.mirror(root)

    def resize():
        for size in [7, 3] * 300:
            root.cells = np.full(size, size, np.float32)
            mirror.push(root)

    with ThreadPoolExecutor(1) as pool:
        resizing = pool.submit(resize)
        while not resizing.done():
            assert mirror.download().cells.tolist() in ([1, 2], [7] * 7, [3] * 3)
    resizing.result()


def test_a_graph_follows_until_the_block_moves(s, program):
    root = grids()
    mirror, scale = s.mirror(root), program["scale"]
    graph = s.graph(lambda: scale(mirror, 2, threads=1))
    for _ in range(40):  # More than the block holds, so that it is compacted in place.
        root.finer = Grid(cells=np.ones(1000, np.float32))
        mirror.push(root)
    graph()
    assert cells_of(mirror.download()) == [[2, 4], [2] * 1000]
    root.cells = np.ones(100_000, np.float32)
    mirror.push(root)
    with pytest.raises(gpu.ReleasedError, match="a push moved the mirror to another block"):
        graph()


def test_a_view_lasts_until_its_array_moves(s):
    root = grids()
    mirror = s.mirror(root)
    view, other = mirror.buffer("cells"), mirror.buffer("finer.cells")
    root.cells = floats(5, 6)
    mirror.push(root)
    root.cells[0] = 7
    mirror.push(root.cells)
    assert view.download().tolist() == [7, 6]
    root.cells = floats(1, 2, 3)
    mirror.push(root)
    with pytest.raises(gpu.ReleasedError, match="a push moved, shortened or dropped"):
        view.download()
    assert other.download().tolist() == [3]


@gpu.struct
class Layer:
    weights: gpu.Buffer[np.float32] | None = None
    next: Layer | None = None
    bias: NDArray[np.float32] | None = None


def test_buffers_come_and_go_with_their_holders(s):
    if not s.device.real_pointers:
        with pytest.raises(gpu.UnsupportedError, match="no shared virtual memory"):
            s.mirror(Layer(weights=s.zeros(1, np.float32)))
        return
    first, second = s.zeros(1, np.float32), s.zeros(1, np.float32)
    root = Layer(next=Layer(weights=first))
    mirror = s.mirror(root)
    add = s.kernel("__kernel void k(__global Layer *l) { l->next->weights[0]++; }", structs=[Layer])
    graph = s.graph(lambda: add(mirror, threads=1))
    mirror.push(root.next)
    graph()
    root.next = Layer(weights=second)
    mirror.push(root)
    assert first.item() == 1
    first.release()
    add(mirror, threads=1)
    assert second.item() == 1 and mirror.download().next.weights is second
    with pytest.raises(gpu.ReleasedError, match="cannot replay"):
        graph()
    root.weights = first
    with pytest.raises(gpu.ReleasedError):
        mirror.push(root)
    root.weights, root.next = None, mirror
    with pytest.raises(gpu.ArgumentError, match="cannot hold itself"):
        mirror.push(root)


def test_a_mirror_that_points_to_another_is_mended_by_a_push(s):
    if not s.device.real_pointers:
        pytest.skip("pointers out of a block need real pointers")
    layer = Layer()
    inner = s.mirror(layer)
    root, other = Layer(next=inner), Layer()
    outer = s.mirror([root, other])
    touch = s.kernel(
        "__kernel void k(__global Layer *l) { l->next->weights[0]++; }", structs=[Layer]
    )
    for name, value in [("weights", s.zeros(1, np.float32)), ("bias", np.ones(1 << 16, "f4"))]:
        setattr(layer, name, value)
        inner.push(layer)
        if name == "bias":  # A push of something else must not hide that it moved.
            other.weights = s.zeros(1, np.float32)
            outer.push(other)
        with pytest.raises(gpu.ReleasedError):
            touch(outer, threads=1)
        outer.push(root)
        touch(outer, threads=1)
    assert layer.weights.item() == 2


def test_a_push_without_room_changes_nothing(device):
    with gpu.session(device, memory_limit=4 << 20) as s:
        root = grids()
        mirror = s.mirror(root)
        root.cells, root.finer.cells = floats(8), np.zeros(2 << 20, np.float32)
        with pytest.raises(gpu.OutOfMemoryError):
            mirror.push(root, root.finer)
        assert cells_of(mirror.download()) == [[1, 2], [3]]
        mirror.push(root)
        assert cells_of(mirror.download()) == [[8], [3]]


def test_after_an_interrupt_only_a_whole_push_is_taken(s, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    root = grids()
    mirror = s.mirror(root)
    root.cells = floats(4)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(mirror_module, "write_parts", interrupt)
        mirror.push(root)
    for call in (lambda: mirror.push(root), mirror.pull):
        with pytest.raises(gpu.UnsupportedError, match=r"push\(\) without arguments"):
            call()
    mirror.push()
    assert cells_of(mirror.download()) == [[4], [3]] and s.stats().live["struct"] == 1


def test_what_cannot_be_mirrored_or_pushed_is_explained(s):
    root = OwnTree(children=[OwnTree(), OwnTree(bounds=floats(1))])
    with pytest.raises(gpu.ArgumentError, match=r"s\.mirror\(value, Node\)"):
        s.mirror(root)
    mirror = s.mirror(root, Tree)
    with pytest.raises(gpu.ArgumentError, match=r"push\(\*objects\)"):
        mirror.push([root])
    with pytest.raises(gpu.ArgumentError, match=r"tree\.children is a list or text"):
        mirror.push(root.children)
    with pytest.raises(gpu.UnsupportedError, match="a push cannot be recorded"):
        s.graph(mirror.push)
    root.children[1].children.append(OwnTree(at="here"))
    with pytest.raises(gpu.ArgumentError, match=r"^tree\.children\[1\]\.children\[0\]\.at: "):
        mirror.push(root.children[1])
    mirror.release()
    with pytest.raises(gpu.ReleasedError):
        mirror.pull()


def test_a_mirror_goes_with_its_frame_or_its_last_reference(s):
    with s.arena() as arena, arena.frame() as frame:
        root = grids()
        mirror = frame.mirror(root)
        root.cells = np.ones(100_000, np.float32)
        mirror.push(root)
        assert mirror.download().n == 100_000
    assert mirror.released
    mirror = s.mirror(root)
    root.cells = np.ones(300_000, np.float32)
    mirror.push(root)
    del mirror
    assert "struct" not in s.stats().live
