"""OpenCL devices that report no compiler, and fail every build from source as such devices do."""

import dataclasses

import numpy as np
import pyopencl as cl
import pytest

from saferes import cli, gpu
from saferes.backends import discovery
from saferes.backends.opencl import devices as opencl_devices
from saferes.backends.opencl import program as native
from saferes.runtime.memory.strided_copy import MAX_RUNS

_COMPILER_NOT_AVAILABLE = -3


@gpu.struct
class Row:
    n: gpu.i32 = gpu.length_of("cells")
    cells: np.typing.NDArray[np.float32]


@gpu.struct
class Line:
    slope: gpu.f32
    offset: gpu.f32


SOURCE = """
__kernel void seven(__global int *x) { x[get_global_id(0)] = 7; }
__kernel void along(__global Row *row, Line line) {
    int i = get_global_id(0);
    SR_PTR(row->cells)[i] = line.slope * i + line.offset + row->n;
}"""


def remove_compiler(monkeypatch, device):
    reports, function, has_source = cl.Device.compiler_available, native.function, []

    def create(*arguments):
        has_source.append(True)
        return function("clCreateProgramWithSource")(*arguments)

    def build(*arguments):
        if has_source and has_source.pop():
            return _COMPILER_NOT_AVAILABLE
        return function("clBuildProgram")(*arguments)

    faulty = {"clBuildProgram": build, "clCreateProgramWithSource": create}
    monkeypatch.setattr(native, "function", lambda name: faulty.get(name) or function(name))
    available = property(lambda raw: raw.int_ptr != device.handle and reports.__get__(raw))
    monkeypatch.setattr(cl.Device, "compiler_available", available)


@pytest.fixture(scope="module")
def binaries(opencl_device):
    """As saferes makes one, and as the vendor's tools do."""
    with gpu.session(opencl_device) as s:
        own = s.program(SOURCE, structs=[Row, Line]).binary()
    declared = gpu.declare(Row, Line, backend="opencl", real_pointers=opencl_device.real_pointers)
    context = cl.Context([cl.Device.from_int_ptr(opencl_device.handle)])
    [raw] = cl.Program(context, declared + SOURCE).build(cache_dir=False).binaries
    return {"own": own, "raw": raw}


@pytest.fixture
def bare(opencl_device, binaries, monkeypatch):
    remove_compiler(monkeypatch, opencl_device)
    return opencl_device


@pytest.fixture(params=[{}, {"debug": True}, {"exact": True}], ids=["plain", "debug", "exact"])
def s(bare, request):
    with gpu.session(bare, **request.param) as session:
        yield session


def test_it_is_listed_as_taking_binaries_and_is_not_probed(bare, monkeypatch):
    opencl_devices._prove_usable.cache_clear()
    with monkeypatch.context() as probing:
        probing.delattr(cl._cl, "_Program")
        opencl_devices._prove_usable(opencl_devices.describe(cl.Device.from_int_ptr(bare.handle)))
    listed = gpu.devices()
    assert listed[-1] == bare and not listed[-1].has_compiler
    line = discovery.survey()[0].splitlines()[len(listed) - 1]
    assert bare.name in line and line.endswith("no compiler: it takes binaries only")


def test_a_device_that_compiles_is_the_default(opencl_device, monkeypatch):
    board = dataclasses.replace(opencl_device, name="board", kind="gpu", has_compiler=False)
    monkeypatch.setattr(opencl_devices, "_listed", lambda problems: [board, opencl_device])
    monkeypatch.delenv("SAFERES_DEVICE", raising=False)
    assert discovery._choose(None, "opencl") == opencl_device
    monkeypatch.setattr(opencl_devices, "_listed", lambda problems: [board])
    assert discovery._choose(None, "opencl") == board


@pytest.mark.parametrize("made_by", ["own", "raw"])
@pytest.mark.parametrize("way", ["device", "name", "borrow"])
def test_a_binary_runs(bare, binaries, made_by, way):
    if way == "borrow":
        chosen = {"borrow": cl.Context([cl.Device.from_int_ptr(bare.handle)])}
    else:
        chosen = {"device": bare if way == "device" else bare.name, "backend": "opencl"}
    with gpu.session(**chosen) as s:
        assert not s.device.has_compiler
        x, program = s.zeros(3, "i4"), s.load(binaries[made_by])
        program["seven"](x, threads=2)
        assert (x.download().tolist(), program.log) == ([7, 7, 0], "")
        s.load(program.binary())["seven"](x, threads=3)
        assert x.download().tolist() == [7, 7, 7]


@pytest.mark.parametrize("made_by", ["own", "raw"])
def test_structs_go_to_a_binary(s, binaries, made_by):
    along, host = s.load(binaries[made_by])["along"], Row(cells=np.zeros(3, "f4"))
    row = s.upload(host)
    along(row, Line(slope=2, offset=10), threads=3)
    assert row.download().cells.tolist() == [13, 15, 17]
    with pytest.raises(gpu.ArgumentError, match="upload it first"):
        along(row, host, threads=3)


def test_the_checks_that_need_no_source_remain(bare, binaries):
    with gpu.session(bare, debug=True) as s:
        program, x = s.load(binaries["own"]), s.zeros(2, "i4")
        seven = program["seven"]
        with pytest.raises(gpu.ArgumentError, match="1 argument"):
            seven(x, x, threads=2)
        with pytest.raises(gpu.DeviceError, match="4 bytes past the end"):
            seven(x, threads=3)
        if program._module().build.signature("seven").parameters[0].kind != "unknown":
            with pytest.raises(gpu.ArgumentError, match="int32 elements"):
                seven(s.zeros(2, "f4"), threads=2)
            with pytest.raises(gpu.ArgumentError, match="no struct parameter"):
                seven(s.upload(Line(slope=1, offset=1)), threads=2)


def test_source_points_to_load(s):
    for build in (s.program, s.kernel):
        with pytest.raises(gpu.UnsupportedError, match=r"binaries only.* s\.load\(\)"):
            build(SOURCE, structs=[Row, Line])
    assert not s.stats().live


@pytest.mark.parametrize(
    "index", [np.s_[::2], np.s_[:, 1], np.s_[::-1, 1:4, ::-2], np.s_[1:, 2:], np.s_[..., 0]]
)
def test_views_are_moved(s, index):
    host = np.arange(4 * 5 * 6, dtype="i2").reshape(4, 5, 6)
    x = s.upload(host)
    view, pinned = x[index], s.pinned(host[index].shape, "i2")
    assert np.array_equal(view.download(), host[index])
    assert np.array_equal(view.copy().download(), host[index])
    assert np.array_equal(view.download(pinned), host[index])
    host[index] = -host[index]
    view.upload(host[index])
    assert np.array_equal(x.download(), host)
    host[index] = host[index][::-1]
    s.graph(lambda: view.copy_from(view[::-1]))()
    assert np.array_equal(x.download(), host)
    host[index] = 259
    view.fill(259)
    assert np.array_equal(x.download(), host)


def test_long_rows_are_filled(s):
    x = s.zeros((3, 2 * MAX_RUNS), "u1")
    x[:, 1:].fill(1)
    assert x.download().sum(axis=0).tolist() == [0] + [3] * (2 * MAX_RUNS - 1)


def test_a_view_of_very_many_runs_goes_by_the_host(bare):
    host = np.arange(2 * MAX_RUNS + 2, dtype="i4").reshape(-1, 2)
    with gpu.session(bare) as s:
        x = s.upload(host)
        for refused in (x[:, 0].copy, lambda: x[:, 0].fill(1), lambda: x[:, 0].copy_from(x[:, 1])):
            with pytest.raises(gpu.UnsupportedError, match=r"download\(\) and upload\(\)"):
                refused()
        assert np.array_equal(x.download(), host) and s.stats().live["buffer"] == 1
        x[:, 0].upload(x[:, 1].download())
        assert np.array_equal(x.download(), host[:, [1, 1]])


def test_the_structs_command_points_to_a_compiler(bare, tmp_path, monkeypatch, capsys):
    (header := tmp_path / "line.h").write_text("typedef struct { float slope; } Line;")
    monkeypatch.setenv("SAFERES_DEVICE", bare.name)
    monkeypatch.setenv("SAFERES_BACKEND", "opencl")
    assert cli.main(["structs", str(header)]) == 1
    assert "--backend cuda" in capsys.readouterr().err
    assert cli.main(["structs", str(header), "--backend", "cuda"]) == 0
    assert "class Line" in capsys.readouterr().out
