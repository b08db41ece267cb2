"""Drivers and GPUs that the installed NVRTC does not suit, as a driver's answers describe them."""

import numpy as np
import pytest

from saferes import gpu
from saferes.backends import discovery
from saferes.backends.cuda import api, devices, nvrtc
from tests.faults.lines import at_line, lines_of, show

CUDA_13 = (13, 2), [75, 80, 86, 90, 100, 120]
CUDA_12 = (12, 9), [50, 61, 75, 80, 86, 90, 100, 120]
CURE = (
    "pip uninstall nvidia-cuda-nvrtc nvidia-nvjitlink nvidia-cuda-runtime",
    'pip install "saferes[cuda12]"',
)


@pytest.fixture
def machine(monkeypatch):
    """`machine(driver, archs, compiler)` has a GPU of each compute capability."""
    for name in ("SAFERES_DEVICE", "SAFERES_BACKEND"):
        monkeypatch.delenv(name, raising=False)

    def set_up(driver, archs, compiler=CUDA_13):
        def ask(name, *arguments):
            if name == "cuDeviceGetName":
                return b"Card %d\0" % archs[arguments[1]]
            if name == "cuDeviceGetAttribute":
                major, minor = divmod(archs[arguments[1]], 10)
                return minor if arguments[0].name.endswith("MINOR") else major
            return {"cuDriverGetVersion": driver, "cuDeviceGetCount": len(archs)}.get(name, 1)

        monkeypatch.setattr(api, "ask", ask)
        monkeypatch.setattr(nvrtc, "version", lambda: compiler[0])
        monkeypatch.setattr(nvrtc, "known_archs", lambda: compiler[1])

    return set_up


def cuda_names():
    return [device.name for device in gpu.devices() if device.backend == "cuda"]


@pytest.mark.parametrize(
    ("driver", "arch", "compiler", "told"),
    [
        (12040, 86, CUDA_13, ("CUDA 12.4, too old for NVRTC 13.2", "580", *CURE)),
        (13000, 61, CUDA_13, ("is 6.1, and NVRTC 13.2 starts at 7.5", *CURE)),
        (12040, 37, CUDA_12, ("starts at 5.0", 'backend="opencl"')),
        (13000, 110, CUDA_13, ("PTX", "Upgrade the driver")),
    ],
)
def test_it_is_listed_with_its_cure_and_opens_only_by_name(
    machine, opencl_device, monkeypatch, driver, arch, compiler, told
):
    machine(driver, [arch], compiler)
    unusable = discovery.survey()[0].partition("Not available:")[2]
    assert [part for part in (f"Card {arch} (cuda)", *told) if part not in unusable] == []
    assert cuda_names() == []
    assert discovery._choose(None, None).backend == "opencl"
    named = discovery._choose("card", None)
    assert (named.name, named.has_compiler) == (f"Card {arch}", False)
    for way in [(None, "cuda"), ("cuda", None), (named, None)]:
        assert discovery._choose(*way) == named
    monkeypatch.setenv("SAFERES_BACKEND", "cuda")
    assert discovery._choose(None, None) == named


@pytest.mark.parametrize(
    ("driver", "arch", "compiler"),
    [(12040, 86, CUDA_12), (13000, 61, CUDA_12), (13000, 90, CUDA_13), (13040, 130, CUDA_13)],
    ids=["cured driver", "cured GPU", "older minor version", "newer GPU"],
)
def test_what_can_run_the_code_is_the_default(machine, driver, arch, compiler):
    machine(driver, [arch], compiler)
    default = discovery._choose(None, None)
    assert (default.name, default.has_compiler) == (f"Card {arch}", True)


def test_a_newer_gpu_beside_an_old_one_is_preferred(machine):
    machine(13000, [61, 86])
    assert cuda_names() == ["Card 86"]
    assert discovery._choose(None, "cuda").name == discovery._choose("card", None).name == "Card 86"
    assert discovery._choose("card 61", None).handle == 0


def test_with_nothing_else_the_error_gives_the_cure(machine, monkeypatch):
    machine(12040, [86])
    monkeypatch.setattr("saferes.backends.opencl.devices._listed", lambda problems: [])
    with pytest.raises(gpu.NoDeviceError, match=CURE[0]):
        gpu.session()


def test_without_nvrtc_a_name_gives_the_cure(machine, monkeypatch):
    def missing():
        raise RuntimeError("Failure finding libnvrtc.so")

    machine(13000, [86])
    monkeypatch.setattr(nvrtc, "version", missing)
    assert cuda_names() == []
    for way in ({"device": "card"}, {"backend": "cuda"}):
        with pytest.raises(gpu.NoDeviceError, match=r"Card 86 .*NVRTC.*saferes\[cuda\]"):
            gpu.session(**way)


def test_a_driver_before_12_4_does_not_open_by_name(machine):
    machine(12020, [86], CUDA_12)
    with pytest.raises(gpu.NoDeviceError, match=r"CUDA 12\.2, and 12\.4 is needed"):
        gpu.session(backend="cuda")


def test_by_name_it_runs_binaries_and_copies(cuda_device, monkeypatch):
    source = "__global__ void seven(int *x) { x[threadIdx.x] = 7; }"
    with gpu.session(cuda_device) as s:
        binary = s.program(source).binary()
    monkeypatch.setattr(nvrtc, "known_archs", lambda: [devices.arch_of(cuda_device.handle) + 1])
    assert cuda_device not in gpu.devices()
    with gpu.session(cuda_device) as s:
        x = s.upload(np.arange(6, dtype="i4"))
        s.load(binary)["seven"](x, threads=2, block=2)
        x[::2].copy_from(x[::-2])
        assert x.download().tolist() == [5, 7, 3, 3, 7, 5]
        with pytest.raises(gpu.UnsupportedError, match=rf"(?s)s\.load\(\).*{CURE[0]}"):
            s.program(source)


def test_an_interrupt_while_choosing_a_gpu_is_not_swallowed(machine):
    def interrupt():
        raise KeyboardInterrupt

    machine(13020, [86, 90])
    places = dict.fromkeys(lines_of(lambda: discovery._choose(None, None)))
    assert any("cuda" in show(place) for place in places)
    for place in places:
        with pytest.raises(KeyboardInterrupt), at_line(place, 1, interrupt):
            discovery._choose(None, None)
