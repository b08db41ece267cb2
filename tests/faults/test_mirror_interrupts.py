"""Ctrl-C at any line of a push leaves the old graph or the new, or says that it cannot tell."""

import contextlib
import functools

import numpy as np
import pytest

from saferes import gpu
from tests.faults.lines import at_line, lines_of, show
from tests.faults.test_interrupts import Interrupter, on_its_own_thread
from tests.witness.uses import DATA, Node

pytestmark = pytest.mark.interpreted


def edited(s, repeats):
    node = Node(cells=DATA)
    mirror = s.mirror(node)
    node.cells, node.next = DATA[:3].copy(), Node(cells=np.tile(DATA, repeats))
    return mirror, node


def sizes(node):
    return [] if node is None else [len(node.cells), *sizes(node.next)]


@pytest.mark.parametrize("repeats", [1, 300], ids=["in place", "growing"])
@on_its_own_thread
def test_a_push_can_be_repeated(s, repeats):
    mirror, node = edited(s, repeats)
    outcomes = set()
    for place in dict.fromkeys(lines_of(functools.partial(mirror.push, node))):
        with s.scope() as scope:
            mirror, node = edited(scope, repeats)
            with contextlib.suppress(KeyboardInterrupt), at_line(place, 1, Interrupter()):
                mirror.push(node)
            try:
                mirror.push(node.cells if mirror._parts.all_of(node.cells) else DATA)
                assert sizes(mirror.download()) in ([len(DATA)], sizes(node)), show(place)
                mirror.push(node)
                outcomes.add("whole")
            except gpu.UnsupportedError:
                mirror.push()
                outcomes.add("mended")
            assert sizes(mirror.download()) == sizes(node), show(place)
    assert outcomes == {"whole", "mended"}
