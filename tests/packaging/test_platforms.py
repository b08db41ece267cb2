"""`python -m tools.platforms`, with installs and runs replaced, and which tests may be excused."""

import dataclasses
from pathlib import Path

import pytest

from saferes import gpu
from tests.support import shortcomings
from tools.bootstrap.system import SetupError
from tools.platforms import __main__ as command
from tools.platforms import opencl


def test_every_platform_runs_though_others_fail(monkeypatch, capsys):
    def run(name, arguments):
        assert arguments == ["-k", "arena"]
        if name == "intel":
            raise SetupError("no network")
        return {"pocl7": 1, "rusticl": 5, "fpga": 0}[name]

    monkeypatch.setattr(opencl, "run", run)
    assert command.main([*opencl.DRIVERS, "--", "-k", "arena"]) == 1
    assert capsys.readouterr().out.splitlines()[-4:] == [
        "==> intel: setup failed: no network",
        "==> pocl7: failed with status 1",
        "==> rusticl: no test was selected",
        "==> fpga: passed",
    ]
    assert command.main(["fpga", "--", "-k", "arena"]) == 0


def test_an_unknown_platform_lists_the_known_ones(capsys):
    with pytest.raises(SystemExit):
        command.main(["amd"])
    assert "no platform 'amd'; choose from intel, pocl7" in capsys.readouterr().err


def test_an_install_is_repeated_only_until_it_succeeds(monkeypatch, tmp_path):
    outcomes = [False, True]

    def install(folder):
        folder.mkdir()
        (folder / "driver.so").touch()
        return outcomes.pop(0)

    monkeypatch.setattr(opencl, "_HOME", tmp_path)
    monkeypatch.setitem(opencl.DRIVERS, "new", opencl.Driver("new", install, "*.so"))
    with pytest.raises(SetupError, match="could not install new"):
        opencl.environment_of("new")
    for _ in range(2):
        [entry] = Path(opencl.environment_of("new")["OCL_ICD_VENDORS"]).iterdir()
        assert entry.read_text() == f"{tmp_path / 'new' / 'driver.so'}\n"


def test_a_refusal_excuses_a_test_only_where_the_device_reports_the_lack(device):
    refusal = gpu.UnsupportedError(f"{device} has no images")
    having, lacking = (dataclasses.replace(device, has_images=has) for has in (True, False))
    assert shortcomings.lack_behind(refusal, lacking) == "the device reports has_images=False"
    assert shortcomings.lack_behind(refusal, having) is None
    assert shortcomings.lack_behind(gpu.UnsupportedError("something else"), lacking) is None
