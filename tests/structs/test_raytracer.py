import numpy as np
import pytest

from examples import raytracer
from saferes import gpu, structs
from saferes.backends.cuda.compiler import CudaBuild
from saferes.runtime.launch.program import request_for
from saferes.source.program_types import ProgramTypes
from tests.structs.support import CUDA

WIDTH, HEIGHT, FRAMES = 64, 40, 3


@pytest.fixture
def run(device, tmp_path):
    def run():
        size = ["--width", str(WIDTH), "--frames", str(FRAMES)]
        where = ["--backend", device.backend, "--device", device.name]
        return raytracer.main([*size, *where, "--out", str(tmp_path / "picture.ppm")])

    return run


def test_it_writes_a_picture_or_says_why_not(device, run, tmp_path, capsys):
    if not device.real_pointers:
        assert run() == 2
        assert "no shared virtual memory" in capsys.readouterr().err
        return
    assert run() == 0
    header, _, data = (tmp_path / "picture.ppm").read_bytes().partition(b"\n")
    assert header.decode() == f"P6 {WIDTH} {FRAMES * HEIGHT} 255"
    frames = np.frombuffer(data, np.uint8).reshape(FRAMES, HEIGHT, WIDTH, 3)
    is_red = (frames[..., 0] // 2 > frames[..., 1:].max(axis=3)).any(axis=1)
    first, middle, last = (np.median(np.flatnonzero(columns)) for columns in is_red)
    assert first < middle < last


@pytest.mark.parametrize(
    "kept", [(), raytracer.Sphere, raytracer.Node], ids=["nothing", "ball", "boxes"]
)
def test_the_check_fails_without_the_whole_push(device, run, monkeypatch, capsys, kept):
    if not device.real_pointers:
        pytest.skip("the header's pointers need shared virtual memory")
    push = gpu.Mirror.push

    def push_less(scene, *objects):
        if chosen := [each for each in objects if isinstance(each, kept)]:
            push(scene, *chosen)

    monkeypatch.setattr(gpu.Mirror, "push", push_less)
    assert run() == 1
    assert "too many pixels differ" in capsys.readouterr().out


def test_only_the_boxes_above_a_shape_are_refitted():
    things = [(raytracer.Sphere((x, 0, 0), 0.25), None) for x in range(16)]
    root, moved = raytracer.build(things), things[5][0]
    moved.centre = (5, 9, 0)
    assert [node.bounds.high[1] for node in raytracer.refit(root, moved)] == [9.25] * 5


def test_it_compiles_for_cuda_and_the_scene_fits():
    """With NVRTC, which needs no GPU."""
    build = CudaBuild(request_for(CUDA, raytracer.SOURCE, None, None, (), (), (), None), 90)
    assert build.names() == ["render"]
    ball = raytracer.Sphere((0, 0, 5), 1)
    node = ProgramTypes().struct(build, "Node", raytracer.LENGTHS, raytracer.TAGS)
    things = raytracer.make_things(ProgramTypes().enum(build, "Finish"), ball)
    packed = structs.pack(raytracer.build(things), CUDA, item_type=node)
    build.require_layout("render", build.signature("render").parameters[0], packed.image.struct)
