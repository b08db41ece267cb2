"""Random edits, kernels and pulls on a mirror, against a model of what the device must hold."""

from __future__ import annotations

import dataclasses
import random

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from numpy.typing import NDArray

from saferes import gpu
from saferes.structs.mirroring import compacting
from tests.support import devices


@gpu.struct
class Cell:
    value: gpu.i32
    left: Cell | None
    right: Cell | None
    n: gpu.i32 = gpu.length_of("data")
    data: NDArray[np.int32] | None
    kid_count: gpu.i32 = gpu.length_of("kids")
    kids: list[Cell]
    friend_count: gpu.i32 = gpu.length_of("friends")
    friends: list[Cell | None]
    row_count: gpu.i32 = gpu.length_of("rows")
    rows: list[NDArray[np.int32]]
    widths: NDArray[np.int32] = gpu.row_lengths_of("rows")


SOURCE = """
__global Cell *walk(__global Cell *at, ulong way) {
    for (; way; way /= 7) {
        __global Cell *next = 0;
        int turn = way % 7;
        if (turn == 1) next = SR_PTR(at->left);
        else if (turn == 2) next = SR_PTR(at->right);
        else if (turn < 5 && at->kid_count) next = SR_PTR(at->kids) + turn % at->kid_count;
        else if (turn >= 5 && at->friend_count)
            next = SR_PTR(SR_PTR(at->friends)[turn % at->friend_count]);
        if (next) at = next;
    }
    return at;
}
__kernel void bump(__global Cell *root, ulong way) {
    __global Cell *at = walk(root, way);
    at->value += 1000;
    for (int i = 0; i < at->n; i++) SR_PTR(at->data)[i] += 1000;
    for (int r = 0; r < at->row_count; r++)
        for (int i = 0; i < SR_PTR(at->widths)[r]; i++) SR_PTR(SR_PTR(at->rows)[r])[i] += 1000;
}
__kernel void relink(__global Cell *root, ulong way, ulong other) {
    __global Cell *at = walk(root, way), *to = walk(root, other);
    SR_SET(at->left, to);
}
"""


@dataclasses.dataclass(eq=False)
class Own:
    value: int = 0
    left: Own | None = None
    right: Own | None = None
    data: np.ndarray | None = None
    kids: list = dataclasses.field(default_factory=list)
    friends: list = dataclasses.field(default_factory=list)
    rows: list = dataclasses.field(default_factory=list)

    def arrays(self):
        return [each for each in (self.data, *self.rows) if each is not None]

    def neighbours(self):
        return [each for each in (self.left, self.right, *self.kids, *self.friends) if each]


def closure(start, step):
    found = dict.fromkeys(start)
    pending = list(found)
    for node in pending:
        for other in step(node):
            if other not in found:
                found[other] = None
                pending.append(other)
    return pending


def walk(at, way):
    while way:
        way, turn = divmod(way, 7)
        among = at.kids if turn < 5 else at.friends
        step = {1: at.left, 2: at.right}.get(turn, among[turn % len(among)] if among else None)
        at = step or at
    return at


picks = st.integers(0, 1000)
ways = st.integers(0, 7**5)


class MirrorMachine(RuleBasedStateMachine):
    """The links are the same on both sides. `added` is what kernels have added to each thing."""

    def __init__(self, s, program):
        super().__init__()
        self.scope, self.program = s.scope(), program
        self.streams = [None, self.scope.stream()]
        self.root = Own(kids=[Own(1), Own(2)], data=np.arange(3, dtype=np.int32))
        self.root.left = self.root.kids[1]
        self.mirror = self.scope.mirror(self.root, Cell)
        self.added, self.serial = {}, 10
        self.held = [self.root.data]  # So that ids stay unique.
        self.unsure = set()

    def teardown(self):
        self.scope.release()

    def nodes(self):
        return closure([self.root], Own.neighbours)

    def node(self, pick):
        nodes = self.nodes()
        return nodes[pick % len(nodes)]

    def fresh(self):
        self.serial += 1
        return Own(self.serial, data=self.array(self.serial % 4))

    def array(self, size):
        self.serial += 1
        self.held.append(np.arange(size, dtype=np.int32) + self.serial)
        return self.held[-1]

    def target(self, pick):
        return (None, self.fresh(), self.fresh(), self.node(pick // 5), self.node(pick))[pick % 5]

    def stream(self):
        self.serial += 1
        return self.streams[self.serial % 2]

    def edit(self, nodes, change):
        """A push writes the nodes and all in their lists. What has left those may be written."""
        before = self.nodes()
        earlier = closure(nodes, lambda node: node.kids)
        change()
        self.mirror.push(*nodes, stream=self.stream())
        self.forget_additions(closure(nodes, lambda node: node.kids))
        self.unsure = {id(thing) for node in earlier for thing in (node, *node.arrays())}
        self.held += before

    def require(self, got, own, thing):
        if id(thing) in self.unsure and np.array_equal(got, own):
            self.added.pop(id(thing), None)
        assert np.array_equal(got, own + self.added.get(id(thing), 0))

    def forget_additions(self, nodes):
        for node in nodes:
            for thing in (node, *node.arrays()):
                self.added.pop(id(thing), None)

    @rule(pick=picks, value=st.integers(0, 99))
    def set_value(self, pick, value):
        node = self.node(pick)
        self.edit([node], lambda: setattr(node, "value", value))

    @rule(pick=picks, side=st.sampled_from(["left", "right"]), other=picks)
    def set_link(self, pick, side, other):
        node, target = self.node(pick), self.target(other)
        self.edit([node], lambda: setattr(node, side, target))

    @rule(pick=picks, size=st.sampled_from([None, 0, 1, 3, 40, 300]))
    def set_data(self, pick, size):
        node = self.node(pick)
        self.edit([node], lambda: setattr(node, "data", None if size is None else self.array(size)))

    @rule(pick=picks, other=picks)
    def share_data(self, pick, other):
        node, data = self.node(pick), self.node(other).data
        self.edit([node], lambda: setattr(node, "data", data))

    @rule(pick=picks, sizes=st.lists(st.integers(0, 5), max_size=4), keep=st.integers(0, 3))
    def set_rows(self, pick, sizes, keep):
        node = self.node(pick)

        def change():
            node.rows[keep:] = map(self.array, sizes)

        self.edit([node], change)

    @rule(pick=picks, others=st.lists(picks, max_size=4), keep=st.integers(0, 3))
    def set_friends(self, pick, others, keep):
        node, targets = self.node(pick), list(map(self.target, others))
        self.edit([node], lambda: setattr(node, "friends", node.friends[:keep] + targets))

    @rule(pick=picks, count=st.integers(1, 4), at=st.integers(0, 3))
    def add_kids(self, pick, count, at):
        node = self.node(pick)

        def change():
            node.kids[at:at] = [self.fresh() for _ in range(count)]

        self.edit([node], change)

    @rule(pick=picks, seed=picks, keep=st.integers(0, 6), is_new_list=st.booleans())
    def shuffle_and_cut_kids(self, pick, seed, keep, is_new_list):
        node = self.node(pick)

        def change():
            if is_new_list:
                node.kids = list(node.kids)
            random.Random(seed).shuffle(node.kids)
            del node.kids[keep:]

        self.edit([node], change)

    @rule(pick=picks, other=picks)
    def adopt(self, pick, other):
        """A node goes into a list, from another or from a place of its own."""
        node, kid = self.node(pick), self.node(other)
        owners = [each for each in dict.fromkeys(self.held_nodes()) if kid in each.kids]
        if kid is self.root or not set(owners) <= set(self.nodes()):
            return

        def change():
            for owner in owners:
                owner.kids.remove(kid)
            node.kids.append(kid)

        self.edit([*owners, node], change)

    def held_nodes(self):
        return [each for each in self.held if isinstance(each, Own)] + self.nodes()

    @rule(way=ways)
    def bump(self, way):
        self.program["bump"](self.mirror, way, threads=1, stream=self.stream())
        node = walk(self.root, way)
        for thing in (node, *node.arrays()):
            self.added[id(thing)] = self.added.get(id(thing), 0) + 1000

    @rule(way=ways, other=ways)
    def relink_on_the_device(self, way, other):
        self.program["relink"](self.mirror, way, other, threads=1, stream=self.stream())
        node, target = walk(self.root, way), walk(self.root, other)
        self.held += self.nodes()
        self.pull([node])
        assert node.left is target

    def pull(self, nodes):
        read = closure(nodes, lambda node: node.kids) if nodes else self.nodes()
        things = [(node, node.value, [each.copy() for each in node.arrays()]) for node in read]
        identities = [list(map(id, node.arrays() + node.kids)) for node in read]
        self.mirror.pull(*nodes, stream=self.stream())
        assert identities == [list(map(id, node.arrays() + node.kids)) for node in read]
        for node, value, copies in things:
            assert node.value == value + self.added.get(id(node), 0)
            for array, copy in zip(node.arrays(), copies, strict=True):
                assert array.tolist() == (copy + self.added.get(id(array), 0)).tolist()
        self.forget_additions(read)

    @rule(pick=picks)
    def pull_one(self, pick):
        self.pull([self.node(pick)])

    @rule()
    def pull_all(self):
        self.pull([])

    @rule()
    def push_all(self):
        self.mirror.push(stream=self.stream())
        self.added.clear()

    @rule(pick=picks, other=picks)
    def fail_to_push(self, pick, other):
        node, bad = self.node(pick), self.fresh()
        kept, bad.value = (node.value, node.right, node.data), "text"
        node.value, node.right, node.data = -1, Own(left=bad), self.array(500)
        with pytest.raises(gpu.ArgumentError, match=r"\.value: expected an integer"):
            self.mirror.push(self.node(other), node)
        node.value, node.right, node.data = kept

    @invariant()
    def the_device_agrees(self):
        partner, pending = {}, [(self.mirror.download(), self.root)]
        for got, node in pending:
            if (got is None or node is None) or node in partner:
                assert got is partner.get(node)
                continue
            assert got not in partner.values()
            partner[node] = got
            self.require(got.value, node.value, node)
            for array, own in zip(Own.arrays(got), node.arrays(), strict=True):
                self.require(array, own, own)
            pending += [(got.left, node.left), (got.right, node.right)]
            pending += zip(got.kids, node.kids, strict=True)
            pending += zip(got.friends, node.friends, strict=True)
        self.unsure = set()


@pytest.mark.parametrize("debug", [False, True], ids=["plain", "debug"])
def test_the_device_holds_what_the_model_says(device, debug, monkeypatch, pytestconfig):
    monkeypatch.setattr(compacting, "_LEAST_SPARE", 64)  # So that the block moves often.
    examples = 600 if pytestconfig.getoption("--thorough") else 8 if debug else 25
    chosen = settings(
        max_examples=examples,
        stateful_step_count=40,
        derandomize=True,
        database=None,
        report_multiple_bugs=False,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    with gpu.session(device, debug=debug, borrow=devices.shared_context(device)) as s:
        program = s.program(SOURCE, structs=[Cell])
        run_state_machine_as_test(lambda: MirrorMachine(s, program), settings=chosen)
