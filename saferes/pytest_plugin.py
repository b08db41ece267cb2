"""The `gpu_session` fixture and `--saferes-leaks`.

pytest loads this file in every run, so it imports the rest of saferes only when one is used.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from saferes import gpu


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("saferes").addoption
    add(
        "--saferes-leaks",
        action="store_true",
        help="fail each test that leaves GPU resources behind every time that it runs",
    )
    add("--saferes-native", action="store_true", help="the same, with what C libraries make")
    add(
        "--saferes-ignore",
        action="append",
        default=[],
        metavar="ENTRY",
        help="silence the findings of a FILE, a FOLDER, a FILE:LINE or a kind:KIND",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "saferes_may_leak: exempt this test from --saferes-leaks")
    native = config.getoption("saferes_native")
    if native or config.getoption("saferes_leaks"):
        from saferes.errors import ArgumentError
        from saferes.leaks import ignoring
        from saferes.leaks.pytest_check import LeakCheck

        try:
            ignore = list(map(ignoring.IgnoreEntry.parse, config.getoption("saferes_ignore")))
            ignore += ignoring.configured(config.rootpath)
        except ArgumentError as error:
            raise pytest.UsageError(str(error)) from None
        config.pluginmanager.register(LeakCheck(ignore, native), "saferes-leaks")


@functools.cache
def _devices() -> list[gpu.Device]:
    from saferes import gpu

    if os.environ.get("SAFERES_DEVICE"):
        with gpu.session() as chosen:
            return [chosen.device]
    backend = os.environ.get("SAFERES_BACKEND", "").strip().lower()
    return [d for d in gpu.devices() if d.has_compiler and backend in ("", d.backend)]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "saferes_device" in metafunc.fixturenames:
        devices = _devices()
        ids = ["-".join([device.backend, *device.name.split()]) for device in devices]
        metafunc.parametrize(
            "saferes_device", devices or [None], ids=ids or ["none"], indirect=True
        )


@pytest.fixture
def saferes_device(request: pytest.FixtureRequest) -> gpu.Device | None:
    """Each device in turn, for `gpu_session`. None leaves the choice to `gpu.session`."""
    return getattr(request, "param", None)


@pytest.fixture
def gpu_session(saferes_device: gpu.Device | None) -> Iterator[gpu.Session]:
    """An open saferes session. The test runs once on each device, and is skipped without any."""
    from saferes import gpu

    try:
        session = gpu.session(saferes_device)
    except gpu.NoDeviceError as error:
        pytest.skip(str(error))
    with session:
        yield session
