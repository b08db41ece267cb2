import re
import tomllib

import pytest

from tests.support import devices
from tests.support.programs import ROOT

pytestmark = pytest.mark.default_device

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PLUGIN = PROJECT["entry-points"]["pytest11"]["saferes"]

SUITE = """
    import logging, unittest
    import numpy as np, pyopencl as cl, pyopencl.array as cla, pytest
    from saferes import gpu

    kept = []

    @pytest.fixture(scope="module")
    def shared():
        with gpu.session(backend="opencl") as s:
            yield s

    @pytest.fixture(scope="module")
    def queue():
        yield cl.CommandQueue(context := cl.create_some_context(interactive=False))

    @pytest.fixture
    def buffer(shared):
        return shared.zeros(4, np.float32)

    @pytest.fixture
    def careless(shared):
        shared.adopt(1, id, kind="decoder")

    def test_asks_late_for_a_wide_fixture(request):
        request.getfixturevalue("queue")

    def test_uses_a_fixtures_buffer(buffer):
        assert not buffer.download().any()

    def test_keeps_a_buffer(shared):
        kept.append(shared.empty(4, np.float32))

    def test_follows_a_leak(shared):
        local = shared.empty(4, np.float32)

    def test_keeps_a_plain_buffer(queue):
        kept.append(cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 64))

    def test_fills_pyopencls_caches():
        queue = cl.CommandQueue(context := cl.create_some_context(interactive=False))
        assert (cla.zeros(queue, 4, np.float32) + 1).get().all()

    def test_fails_by_itself(shared):
        local = shared.empty(4, np.float32)
        assert local is None

    @pytest.mark.saferes_may_leak
    def test_is_exempt(shared):
        kept.append(shared.empty(4, np.float32))

    class TestCase(unittest.TestCase):
        def test_keeps_an_attribute(self):
            self.context = cl.create_some_context(interactive=False)

    def test_logs_a_buffer(shared):
        logging.getLogger().warning("%s", shared.empty(4, np.float32))

    def test_last_with_a_careless_fixture(careless):
        pass
"""


def outcomes(folder, source, *options, **settings):
    name = folder.write("test_it.py", source)
    arguments = ["-m", "pytest", "-p", PLUGIN, "-v", "--strict-markers", *options, name]
    output = folder.python(*arguments, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **settings).stdout
    return dict(re.findall(r"^test_it.py::(\S+) ([A-Z]+)", output, re.MULTILINE)), output


def failed(results):
    return {name for name, outcome in results.items() if outcome != "PASSED"}


def test_the_flag_fails_just_the_tests_that_leaked(folder):
    results, output = outcomes(folder, SUITE, "--saferes-leaks", status=1)
    assert failed(results) == {
        "test_keeps_a_buffer",
        "test_keeps_a_plain_buffer",
        "test_last_with_a_careless_fixture",
        "test_fails_by_itself",
    }
    assert "4 failed, 7 passed" in output
    assert re.search(
        r"Left: 1 buffer, 16 B\n  made at  test_it.py:31 .*\n  held by  test_it.kept", output
    )
    assert "Left: 1 buffer, 64 B\n  made at  test_it.py:37 " in output
    assert "Left: 1 decoder\n  made at  test_it.py:22 " in output
    assert "made at  test_it.py:44 " not in output
    assert "Watched: pyopencl. Not watched: C libraries (add --saferes-native); child" in output
    assert "ran again, to tell a leak from a cache: test_it.py::test_keeps_a_buffer," in output


CACHES = """
    import collections, functools, unittest
    import numpy as np, pyopencl as cl, pyopencl.array as cla, pytest

    current, recent, kept, runs = {}, collections.deque(maxlen=50), [], []
    context = functools.cache(lambda: cl.create_some_context(False))

    @functools.cache
    def queue():
        return cl.CommandQueue(context())

    def make(size=64):
        return cl.Buffer(queue().context, cl.mem_flags.READ_WRITE, size)

    @pytest.fixture(scope="module")
    def lazy():
        print("lazy starts")
        yield functools.cache(lambda: cla.zeros(queue(), 4, np.float32))
        print("lazy ends")

    @pytest.mark.parametrize("n", range(3))
    def test_replaces(n):
        current["kernel"] = cl.Program(queue().context, "__kernel void k() {}").build().k

    def test_keeps_the_last_two():
        current["before"], current["now"] = current.get("now"), make()

    def test_fills_a_bounded_queue():
        recent.append(make())

    def test_cannot_run_twice():
        runs.append(make())
        assert len(runs) == 1

    class TestCase(unittest.TestCase):
        def test_fills_a_cache(self):
            current.setdefault("case", make())

        def test_leaks(self):
            kept.append(make())

    def test_leaks_ever_more():
        current["log"] = make(64 + getattr(current.get("log"), "size", 0))

    def test_last_fills_a_fixtures_cache(lazy):
        lazy().fill(1).finish()
        lazy().fill(2)
        queue().finish()
"""


@pytest.mark.parametrize("workers", [[], ["-p", "xdist.plugin", "-n", "1"]], ids=["plain", "xdist"])
def test_only_what_grows_on_each_run_fails(folder, workers):
    _, output = outcomes(folder, CACHES, "--saferes-leaks", "-rfP", *workers, status=1)
    assert re.findall(r"^FAILED test_it.py::(\S+)", output, re.M) == [
        "TestCase::test_leaks",
        "test_leaks_ever_more",
    ]
    assert "2 failed, 8 passed" in output
    assert "no verdict on test_it.py::test_cannot_run_twice" in output
    assert (output.count("lazy starts"), output.count("lazy ends")) == (1, 1)


def test_ignore_lists_silence_tests_and_are_counted(folder):
    folder.write("pyproject.toml", '[tool.saferes]\nignore = ["kind:decoder"]')
    options = ["--saferes-leaks", "--saferes-ignore", "test_it.py:31"]
    results, output = outcomes(folder, SUITE, *options, status=1)
    assert failed(results) == {"test_keeps_a_plain_buffer", "test_fails_by_itself"}
    assert "saferes: ignored what 2 tests left." in output


def test_a_bad_ignore_list_stops_the_run_before_any_test(folder):
    folder.write("pyproject.toml", '[tool.saferes]\nignore = ["kind:"]')
    arguments = ["-p", PLUGIN, "--saferes-leaks", folder.write("test_it.py", SUITE)]
    result = folder.python("-m", "pytest", *arguments, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", status=4)
    assert "pyproject.toml: cannot read the ignore entry 'kind:'" in result.stderr


def test_without_the_flag_a_leak_passes(folder):
    assert failed(outcomes(folder, SUITE, status=1)[0]) == {"test_fails_by_itself"}


ON_EACH_DEVICE = """
    sessions = []

    def test_runs(gpu_session):
        assert all(earlier.released for earlier in sessions)
        sessions.append(gpu_session)
        assert gpu_session.upload([1, 2]).download().tolist() == [1, 2]
        print("ran on", gpu_session.device)
"""


def test_gpu_session_runs_on_each_device_and_closes(folder):
    unset = {"SAFERES_BACKEND": "", "SAFERES_DEVICE": ""}
    _, output = outcomes(folder, ON_EACH_DEVICE, "-s", "--saferes-leaks", **unset)
    assert re.findall("ran on (.*)", output) == list(map(str, devices.present()))


def test_gpu_session_follows_the_environments_choice(folder):
    last = devices.present()[-1]
    _, output = outcomes(folder, ON_EACH_DEVICE, "-s", device=last)
    assert re.findall("ran on (.*)", output) == [str(last)]


def test_gpu_session_skips_with_the_reason_when_there_is_no_device(folder):
    folder.write("conftest.py", "import sys; sys.modules['pyopencl'] = sys.modules['cuda'] = None")
    results, output = outcomes(folder, ON_EACH_DEVICE, "-rs")
    assert list(results.values()) == ["SKIPPED"]
    assert "no usable device" in output


def test_other_suites_load_nothing_and_keep_their_own_gpu_session(folder):
    source = f"""
        import sys, pytest

        @pytest.fixture
        def gpu_session():
            return "mine"

        def test_unchanged(gpu_session, request):
            assert gpu_session == "mine"
            assert request.fixturenames == ["gpu_session", "request"]
            ours = ("saferes", "numpy", "pyopencl", "cuda")
            loaded = [name for name in sys.modules if name.startswith(ours)]
            assert sorted(loaded) == ["saferes", {PLUGIN!r}, "saferes.switches"]
    """
    assert outcomes(folder, source)[0] == {"test_unchanged": "PASSED"}
