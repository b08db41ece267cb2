"""One suite over every device present.

`device` and `s` (an open session) run a test on each device; `cuda_device`, `cuda_s`,
`opencl_device` and `opencl_s` on those of one backend. A test that has no device to run on is
deselected. Choose devices by id: `pytest -k pocl`. `--thorough` injects faults at more places.
tests/support/shortcomings.py says when a test is skipped on a device, or expected to fail.
"""

import contextlib
import faulthandler
import functools
import os
import shutil
import signal
import tempfile

import pytest

from saferes.backends.protocol import Device
from saferes.native import compiled
from tests.support import devices, oclgrind, shortcomings
from tests.support import stall as stalling
from tests.witness import opencl as opencl_witness

_BACKEND_OF_FIXTURE = {"device": None, "cuda_device": "cuda", "opencl_device": "opencl"}
_MARKERS = (
    "cuda: needs an NVIDIA GPU",
    "device_has(*fields): is skipped on a Device where one of these fields is false",
    "default_device: opens the default device, and so runs under --only-on too",
    "stalls: holds a stream without the `stall` fixture, so cannot run on Oclgrind",
    "oclgrind_reports: misbehaves on purpose, so Oclgrind may report it",
    "interpreted: traces or patches the core, which only SAFERES_PURE=1 allows",
    "compiled: looks at the compiled build",
)
_DEADLOCK_SECONDS = 120
_real_stderr = pytest.StashKey[int]()


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="inject faults at many more places")
    parser.addoption("--only-on", metavar="LABEL", help="run just the tests that use this device")


def pytest_configure(config):
    if os.environ.get("SAFERES_TEST_REQUIRE_COMPILED") and not compiled:
        raise pytest.UsageError("the core is not compiled; `python -m tools.extensions` builds it")
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    folder = tempfile.mkdtemp(prefix="saferes-tests-")
    config.add_cleanup(functools.partial(shutil.rmtree, folder))
    if config.getoption("only_on") in (None, "oclgrind"):
        oclgrind.register(folder)
    with contextlib.suppress(opencl_witness.NoCompilerError):  # The tests that need it say so.
        opencl_witness.install()
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:  # As in a shell's background job.
        signal.signal(signal.SIGINT, signal.default_int_handler)
    config.stash[_real_stderr] = os.dup(2)


def pytest_generate_tests(metafunc):
    for fixture, backend in _BACKEND_OF_FIXTURE.items():
        if fixture in metafunc.fixturenames:
            chosen = [d for d in devices.present() if backend in (None, d.backend)]
            ids = [devices.label(device) for device in chosen]
            metafunc.parametrize(fixture, chosen or [None], ids=ids or ["none"], indirect=True)


def _can_run(item):
    if item.get_closest_marker("interpreted" if compiled else "compiled"):
        return False
    if item.get_closest_marker("cuda") and not devices.has_cuda():
        return False
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    used = [parameters[name] for name in _BACKEND_OF_FIXTURE if name in parameters]
    if any(device is None for device in used):
        return False
    stalls = "stall" in getattr(item, "fixturenames", ()) or item.get_closest_marker("stalls")
    return not stalls or all(map(devices.can_stall, used))


def _devices_of(item):
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    parts = [part for value in values for part in (value if type(value) is tuple else [value])]
    return {part for part in parts if isinstance(part, Device)}


def _is_chosen(item):
    if (only := item.config.getoption("only_on")) is None:
        return True
    default = devices.present()[:1] if item.get_closest_marker("default_device") else ()
    return set(map(devices.label, _devices_of(item) or default)) == {only}


def pytest_collection_modifyitems(config, items):
    verdicts = [(item, _can_run(item) and _is_chosen(item)) for item in items]
    config.hook.pytest_deselected(items=[item for item, runs in verdicts if not runs])
    items[:] = [item for item, runs in verdicts if runs]
    for item in items:
        for device in _devices_of(item):
            for mark in shortcomings.marks_for(item, device):
                item.add_marker(mark)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    for device in _devices_of(item) if report.failed and call.excinfo else ():
        if lack := shortcomings.lack_behind(call.excinfo.value, device):
            report.outcome, report.longrepr = (
                "skipped",
                (str(item.path), item.location[1] + 1, lack),
            )
    stderr = dict(report.sections).get(f"Captured stderr {call.when}", "")
    expected = item.get_closest_marker("oclgrind_reports")
    if report.passed and not expected and oclgrind.has_report(stderr):
        report.outcome = "failed"
        report.longrepr = f"Oclgrind reported a fault:\n{stderr[:2000]}"
    return report


def _chosen(request):
    if request.param.backend == "cuda":
        devices.hold_primary_contexts()
    return request.param


def _session_on(device):
    from saferes import gpu

    with gpu.session(device, borrow=devices.shared_context(device)) as session:
        yield session


@pytest.fixture(scope="module")
def device(request):
    return _chosen(request)


@pytest.fixture(scope="module")
def cuda_device(request):
    return _chosen(request)


@pytest.fixture(scope="module")
def opencl_device(request):
    return _chosen(request)


@pytest.fixture
def s(device):
    yield from _session_on(device)


@pytest.fixture
def cuda_s(cuda_device):
    yield from _session_on(cuda_device)


@pytest.fixture
def opencl_s(opencl_device):
    yield from _session_on(opencl_device)


@pytest.fixture
def stall(pytestconfig):
    """`with stall(stream):` holds the stream until the block ends; see tests/support/stall.py."""
    # A wait that holds the GIL stops the stall's timer too. Then show the stacks and give up.
    stderr = pytestconfig.stash[_real_stderr]
    faulthandler.dump_traceback_later(_DEADLOCK_SECONDS, exit=True, file=stderr)
    yield stalling.stall
    faulthandler.cancel_dump_traceback_later()
