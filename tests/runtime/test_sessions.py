import os

import numpy as np
import pytest

from saferes import gpu
from tests.runtime.kernels import ADD
from tests.support.programs import run


@gpu.struct
class Grid:
    n: gpu.i32 = gpu.length_of("cells")
    cells: np.typing.NDArray[np.float32]
    finer: "Grid | None" = None


BLEND = """
__kernel void blend(__global const Grid *g, __global const float *x, __global float *y, float a) {
    int i = get_global_id(0);
    __global const Grid *fine = SR_PTR(g->finer);
    y[i] = a * x[i] + SR_PTR(fine->cells)[i % fine->n];
}"""


def test_structs_frames_and_kernels_work_together(device):
    fine = np.arange(7, dtype=np.float32)
    with gpu.session(device) as s:
        blend = s.kernel(BLEND, structs=[Grid])
        grid = s.upload(Grid(cells=np.ones(3, np.float32), finer=Grid(cells=fine)))
        arena = s.arena()
        for n in (5, 1000, 0, 33, 1000):
            batch = np.arange(n, dtype=np.float32)
            with arena.frame() as f:
                x, y = f.upload(batch), f.empty(len(batch), np.float32)
                blend(grid, x, y, 0.5, threads=len(batch))
                assert np.array_equal(y.download(), batch / 2 + fine[np.arange(n) % 7])
    assert all(each.released for each in (s, blend, grid, arena, x))
    assert not s.stats().live
    assert s.stats().created["buffer"] == 10


def test_a_device_is_chosen_by_index_name_or_environment(device, monkeypatch):
    listed = gpu.devices()
    assert len(set(listed)) == len(listed)
    with gpu.session(listed.index(device)) as s:
        assert (s.device, s.backend) == (device, device.backend)
    with gpu.session(device.name[1:].upper(), backend=device.backend) as s:
        assert s.device == device
    monkeypatch.setenv("SAFERES_DEVICE", str(listed.index(device)))
    with gpu.session() as s, gpu.session(listed[0]) as explicit:
        assert (s.device, explicit.device) == (device, listed[0])


@pytest.mark.parametrize("wanted", ["no such thing", 99, -1])
def test_an_unknown_device_lists_the_known_ones(wanted):
    with pytest.raises(gpu.NoDeviceError) as caught:
        gpu.session(wanted)
    assert gpu.devices()[0].name in str(caught.value)


@pytest.mark.parametrize(
    "options", [{"backend": "metal"}, {"device": 1.5}, {"memory_limit": -1}, {"borrow": 3}]
)
def test_bad_options_are_named(options):
    with pytest.raises(gpu.ArgumentError, match=next(iter(options))):
        gpu.session(**options)


@pytest.mark.skipif(os.name == "nt", reason="no variable hides the registry's OpenCL drivers")
def test_no_device_says_what_was_tried_and_how_to_mend_it(tmp_path):
    result = run(f"""
        import os
        os.environ.update(OCL_ICD_VENDORS={str(tmp_path)!r}, CUDA_VISIBLE_DEVICES="")
        os.environ.pop("OCL_ICD_FILENAMES", None)
        from saferes import gpu
        assert gpu.devices() == []
        try:
            gpu.session()
        except gpu.NoDeviceError as error:
            print(error)
    """)
    for part in ("CUDA:", "OpenCL:", "apt-get install pocl-opencl-icd", "saferes[cuda]"):
        assert part in result.stdout


def test_importing_loads_no_binding():
    run("""
        import sys
        from saferes import gpu
        assert not [m for m in sys.modules if m.split(".")[0] in ("pyopencl", "cuda")]
    """)


def test_released_error_names_both_lines(s):
    with s.scope() as inner:
        x = inner.zeros(4, np.float32, name="tmp")
    with pytest.raises(gpu.ReleasedError, match=r"buffer 'tmp' \(float32\[4\]\)") as caught:
        x.download()
    assert str(caught.value).count("test_sessions.py:") == 2
    assert "when its scope ended" in str(caught.value)


def test_every_use_after_release_raises(device):
    with gpu.session(device) as s:
        x, add, stream, event = s.zeros(4, "f4"), s.kernel(ADD), s.stream(), s.event()
        program, arena, host, p = s.program(ADD), s.arena(), s.pinned(4, "f4"), s.param("f4")
        struct = s.upload(Grid(cells=np.ones(2, "f4")))
        graph = s.graph(lambda: x.fill(1))
        add(x, 1.0, threads=4)
    uses = [
        *(x.download, stream.synchronize, event.wait, arena.frame, arena.trim, graph),
        *(s.synchronize, s.stream, s.event, s.scope, s.arena, s.timer, s.trim, struct.download),
        *(each.native().__enter__ for each in (x, add, stream, event, s.default_stream)),
        lambda: x.upload([1, 2, 3, 4]),
        lambda: x.fill(0),
        lambda: x[1:],
        lambda: x.copy_from(x),
        lambda: add(x, 1.0, threads=4),
        lambda: program["add"],
        lambda: host.array,
        lambda: p.value,
        lambda: event.done,
        lambda: struct.buffer("cells"),
        lambda: s.empty(1, "f4"),
        lambda: s.upload([1]),
        lambda: s.kernel(ADD),
        lambda: s.graph(print),
    ]
    for use in uses:
        with pytest.raises(gpu.ReleasedError):
            use()


def test_dropped_resources_go_and_views_keep_their_buffer(s):
    for _ in range(50):
        x, event, stream = s.upload(np.arange(8.0)), s.event(), s.stream()
    assert s.stats().live == {"buffer": 1, "event": 1, "stream": 1}
    del x, event, stream
    part = s.upload(np.arange(8))[2:6]
    assert part.download().tolist() == [2, 3, 4, 5]
    del part
    assert not s.stats().live


def test_move_to_outlives_the_first_owner(s):
    with s.scope() as inner:
        view = inner.upload(np.arange(4, dtype="f4"))[:2].move_to(s)
        add = inner.kernel(ADD).move_to(s)
    add(view, 1.0, threads=2)
    assert view.download().tolist() == [1, 2]


def test_move_to_takes_along_the_views_between(s):
    x = s.upload(np.arange(6))
    with s.scope() as inner:
        tail = x[2:].move_to(inner)[2:].move_to(s)
    assert tail.download().tolist() == [4, 5]


def test_a_moved_view_stays_with_its_scope_when_its_parent_moves_on(s):
    with s.scope() as inner:
        parent = s.upload(np.arange(6))[2:].move_to(inner)
        view = parent[2:].move_to(inner)
        parent.move_to(s)
    assert (view.released, parent.released) == (True, False)


def test_memory_limit_names_the_holders_and_recovers(device):
    with gpu.session(device, memory_limit=1 << 20) as s:
        held = s.empty(600_000, np.uint8)
        with pytest.raises(gpu.OutOfMemoryError, match=r"(?s)500,000 bytes.*test_sessions.py"):
            s.empty(500_000, np.uint8)
        assert s.zeros(400_000, np.uint8).download().sum() == 0
        held.release()
        assert s.empty(1 << 20, np.uint8).nbytes == 1 << 20


@pytest.mark.cuda
def test_the_drivers_lack_of_memory_raises_and_recovers():
    with gpu.session(backend="cuda") as s:
        # For a size that might fit, the driver fills the GPU first, and other tests then fail.
        s._state.backend.max_allocation = far_too_much = 16 * s.device.memory
        with pytest.raises(gpu.OutOfMemoryError) as caught:
            s.empty(far_too_much, np.uint8)
        assert "in one piece" not in str(caught.value)
        assert s.full(4, 7, "i4").download().tolist() == [7] * 4


def test_the_cache_stays_bounded_when_sizes_keep_growing(s):
    for n in range(1, 120):
        s.empty(n * 100_000, np.uint8).release()
    s.synchronize()
    assert s.stats().cached_bytes <= 32 << 20
    s.trim()
    assert (s.stats().cached_bytes, s.stats().pending_bytes) == (0, 0)


def test_stats_name_the_line(s):
    kept = [s.empty(10, "f4") for _ in range(3)]
    (site,) = s.stats().sites
    assert (site.file, site.kind, site.count, site.bytes) == (__file__, "buffer", len(kept), 120)
