"""What a newcomer types: it gives the expected value, or an error that says what to do."""

import collections
import gc
import io
import itertools

import numpy as np
import pytest

from saferes import gpu
from tests.runtime.kernels import ADD

LIMIT = 1 << 20
FLOATS = np.float32([1, 2, 3, 4])
TILE = """
__kernel void tile(__global float4 *p, __local float *t) { t[0] = p[0].x; p[0].y = t[0]; }"""


class Table:
    """An array-like whose columns are attributes, as a data frame's are."""

    mask = np.ones(4)

    def __init__(self):
        self.filled = np.ones(4)

    def __array__(self, dtype=None, copy=None):
        return FLOATS


@gpu.struct
class Item:
    weight: gpu.f32


FORMS = {
    "generator": lambda: (n for n in (1, 2, 3, 4)),
    "map": lambda: map(float, "1234"),
    "dict values": lambda: dict(enumerate([1, 2, 3, 4])).values(),
    "dict keys": lambda: dict.fromkeys([1, 2, 3, 4]).keys(),
    "deque": lambda: collections.deque([1, 2, 3, 4]),
    "slice of bytes": lambda: memoryview(b"head" + FLOATS.tobytes())[4:],
    "typed memoryview": lambda: memoryview(FLOATS),
    "table": Table,
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_of_data_give_the_same_values(s, form):
    add, made = s.kernel(ADD), s.upload(FORMS[form](), np.float32)
    written, pinned = s.zeros(4, np.float32), s.pinned(4, np.float32)
    written.upload(FORMS[form]())
    pinned.array = FORMS[form]()
    for buffer in (made, written, s.upload(pinned)):
        add(buffer, 10, threads=4)
        assert buffer.download().tolist() == [11, 12, 13, 14]


def test_a_generator_of_structs_uploads_as_a_list(s):
    items = s.upload(Item(weight=n) for n in range(3))
    assert [item.weight for item in items.download()] == [0, 1, 2]


def test_an_empty_list_of_vectors_has_their_lanes(s):
    assert s.upload([], gpu.float4).shape == (0, 4)


def test_large_integers_keep_their_value(s):
    assert s.upload([2**63 + 1, 1], np.uint64).download().tolist() == [2**63 + 1, 1]
    assert s.upload([2.0**63, 1]).download().tolist() == [2.0**63, 1]


def test_a_pinned_array_takes_augmented_assignment(s):
    pinned = s.pinned(4, np.float32)
    pinned.array = FLOATS
    pinned.array += 1
    assert s.upload(pinned).download().tolist() == [2, 3, 4, 5]


def test_an_index_gives_numpys_view(s):
    host = np.arange(12, dtype=np.int32).reshape(3, 1, 4)
    buffer = s.upload(host)
    parts = [0, np.int8(-1), *np.s_[:, :1, 1:3, 0:4, -2:, ::2, ::-1, 2:3:5]]
    indices = [i for count in range(4) for i in itertools.product(parts, repeat=count)]
    for index in [*indices, ..., (..., 1), (1, ..., np.s_[1:]), (1, 0, 2, ...), np.s_[5:2]]:
        expected = np.asarray(host[index])
        assert buffer[index].contiguous == expected.flags.c_contiguous
        assert np.array_equal(buffer[index].download(), expected), index
    assert buffer[5:2].shape == (0, 1, 4)


def test_a_device_is_found_by_its_backend_or_its_kind(device):
    for wanted in (device.backend, device.kind.upper()):
        with gpu.session(wanted) as s:
            assert wanted.lower() in f"{s.device.backend} {s.device.kind} {s.device.name.lower()}"


def test_a_kernel_as_an_attribute_points_to_the_brackets(s):
    with pytest.raises(AttributeError, match=r"program\['add'\]"):
        s.program(ADD).add(s.zeros(1, "f4"), 1, threads=1)


def assign(buffer):
    buffer[:2] = 1


def tile(s, points, local):
    s.kernel(TILE)(s.zeros(points, "f4"), gpu.local(4, local), threads=1, block=1)


MISTAKES = {
    "assignment": (lambda s, x: assign(x), r"upload\(\), fill\(\) or copy_from\(\)"),
    "column": (lambda s, x: x.reshape(2, 2)[:, [0]], r"view .* \[:, \[0\]\].* download\(\)"),
    "index too large": (lambda s, x: x[4], r"by \[4\]: out of range for 4 elements"),
    "too many indices": (lambda s, x: x[0, 0], "it has 1 axes"),
    "list of indices": (lambda s, x: x[[0, 1]], "whole numbers and slices"),
    "set": (lambda s, x: s.upload({1, 2}), r"sorted\("),
    "file": (lambda s, x: s.upload(io.BytesIO(b"a\nb")), r"file\.read\(\)"),
    "rounded integers": (lambda s, x: s.upload([2**63 + 1, -1]), "give a dtype"),
    "param as data": (lambda s, x: x.fill(s.param("f4")), r"param .* pass a number"),
    "float64 copy": (lambda s, x: x.upload(np.ones(4)), r"astype\(\)"),
    "pinned size": (lambda s, x: setattr(s.pinned(3, "f4"), "array", FLOATS), "sizes match"),
    "value for dtype": (lambda s, x: s.full(4, np.float32, 1), "such as np.float32"),
    "float size": (lambda s, x: s.arena(1e6), "pass an int"),
    "no kernel": (lambda s, x: s.kernel("typedef int number;"), "has no kernel; mark one"),
    "table argument": (lambda s, x: s.kernel(ADD)(Table(), 1, threads=1), "a Table: .*upload it"),
    "pinned argument": (lambda s, x: s.kernel(ADD)(s.pinned(1, "f4"), 1, threads=1), "upload it"),
    "float64 argument": (
        lambda s, x: s.kernel(ADD)(s.upload([1.0]), 1, threads=1),
        r"s\.upload\(data, np\.float32\)",
    ),
    "three lanes": (lambda s, x: tile(s, (4, 3), "f4"), "pad the rows"),
    "local type": (lambda s, x: tile(s, (1, 4), np.float64), r"local\(4, float64\): .*; give"),
    "arena as owner": (lambda s, x: x.move_to(s.arena()), "needs a scope"),
    "Session()": (lambda s, x: gpu.Session(), r"gpu\.session\(\) opens"),
    "Buffer()": (lambda s, x: gpu.Buffer(4, np.float32), r"s\.empty\(\)"),
    "Stream()": (lambda s, x: gpu.Stream(), r"s\.stream\(\)"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_says_what_to_do(s, mistake):
    make, advice = MISTAKES[mistake]
    x = s.upload(FLOATS)
    with pytest.raises(gpu.ArgumentError, match=advice):
        make(s, x)
    assert x.download().tolist() == [1, 2, 3, 4]


def run_round(arena, *sizes):
    with arena.frame() as f:
        for size in sizes:
            f.empty(size, np.uint8)
        assert arena.reserved <= LIMIT


def test_growing_rounds_can_fill_a_memory_limit(device):
    with gpu.session(device, memory_limit=LIMIT) as s:
        arena = s.arena()
        for size in range(1000, 345_000, 3000):
            run_round(arena, size, size, size)
        assert arena.peak > 0.97 * LIMIT


@pytest.mark.parametrize("limited", ["arena", "session"])
def test_a_round_that_failed_on_unused_slab_ends_fits_the_next_time(device, limited):
    with gpu.session(device, memory_limit=LIMIT if limited == "session" else None) as s:
        arena = s.arena(limit=LIMIT if limited == "arena" else None)
        run_round(arena, 600_000)
        with pytest.raises(gpu.OutOfMemoryError, match=r"unused in the slabs .* capacity="):
            run_round(arena, 300_000, 500_000)
        run_round(arena, 300_000, 500_000)


def test_a_request_that_could_never_fit_costs_the_arena_no_slab(s):
    arena = s.arena(LIMIT, limit=LIMIT)
    with pytest.raises(gpu.OutOfMemoryError):
        run_round(arena, 1000, LIMIT)
    assert arena.reserved == LIMIT


@pytest.mark.parametrize(("capacity", "most"), [(None, LIMIT // 2), (LIMIT, LIMIT)])
def test_any_round_fits_half_the_limit_or_the_capacity(s, capacity, most):
    arena, random = s.arena(capacity, limit=LIMIT), np.random.default_rng(2)
    for _ in range(200):
        cuts = np.sort(random.integers(0, most // 512, random.integers(2, 7)))
        run_round(arena, *np.diff(cuts) * 512)
    assert arena.peak > 0.9 * most


def test_a_finalizer_saves_the_buffer_of_its_own_cycle(s):
    saved = []

    class Model:
        def __del__(self):
            saved.append(self.weights.download().tolist())

    model = Model()
    model.weights, model.cycle = s.upload([1, 2]), model
    del model
    gc.collect()
    assert saved == [[1, 2]]


@pytest.mark.parametrize(
    "call",
    [
        lambda s, x: x.view(("f4", (0,))),
        lambda s, x: s.wrap_pointer(np.ones(3), 3, "f4"),
        lambda s, x: x.fill(0, after=np.array(1)),
    ],
)
def test_an_array_in_the_wrong_place_is_an_argument_error(s, call):
    with pytest.raises(gpu.ArgumentError):
        call(s, s.zeros(4, "f4"))
