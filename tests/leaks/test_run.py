"""What `saferes run` reports."""

import re
import signal
import textwrap

import pytest

from tests.leaks.reports import leaks, opencl

pytestmark = pytest.mark.default_device

OWNER = """\
from saferes.lifetime.owner import owner
scope = owner()
"""
CUDA = """\
from cuda.bindings import driver, runtime
assert not runtime.cudaFree(0)[0]
"""


@pytest.mark.parametrize("module", ["pyopencl", "saferes.cl"])
def test_a_list_that_grows_is_a_leak_even_if_python_frees_it_before_the_exit(folder, module):
    source = """
        def main():
            kept = []
            for _ in range(200):
                kept.append(make())
        main()
    """
    report = folder.report(opencl(source, module), "--fail-on-leak", status=1)
    (line,) = leaks(report).values()
    assert (line["file"], line["line"], line["kind"]) == (str(folder.path / "main.py"), 4, "buffer")
    assert line["source"].startswith("def make()")
    assert [number for _, number in line["stack"]] == [9, 8, 4]
    assert "called from main.py:8  kept.append(make())" in report["stderr"]
    assert line["held_by"]["path"] == "kept[…]"
    growth = line["growth"]
    assert 170 <= growth["objects"] <= 200
    assert growth["bytes_per_second"] == pytest.approx(1024 * growth["objects_per_second"])
    assert (line["never_released"], report["exit_status"]) == (0, 0)
    assert report["created"]["buffer"] == 200


@pytest.mark.parametrize("module", ["pyopencl", "saferes.cl"])
def test_finds_every_tenth_event(folder, module):
    source = """
        x, kept = make(), []
        for step in range(500):
            event = cl.enqueue_fill_buffer(queue, x, np.int32(step), 0, 1024)
            event.wait()
            if step % 10 == 0:
                kept.append(event)
    """
    assert list(leaks(folder.report(opencl(source, module)))) == [(7, "event")]


def test_setup_caches_queues_and_sawteeth_are_no_leak(folder):
    source = """
        import collections
        resident = [make() for _ in range(100)]
        recent, batch = collections.deque(maxlen=2000), []
        x = cla.zeros(queue, 16, np.float32)
        for step in range(290):
            x = x + 1
            recent.append(cl.enqueue_marker(queue))
            batch.append(cla.empty(queue, 4, np.float32))
            if step % 100 == 99:
                batch.clear()
        print(x.get()[0])
    """
    report = folder.report(opencl(source), "--fail-on-leak")
    assert report["stdout"] == "290.0\n"
    assert "No leak found" in report["stderr"]
    assert [line["objects"] for line in report["lines"] if line["line"] == 4] == [100]


def test_a_pile_that_the_program_releases_is_shown_but_is_no_leak(folder):
    source = """
        buffers = [make() for _ in range(100)]
        for buffer in buffers:
            buffer.release()
    """
    report = folder.report(opencl(source), "--fail-on-leak")
    assert re.search(
        r"Grew, and was then freed: \d+ buffers.*\n  made at  main.py:4 ", report["stderr"]
    )


@pytest.mark.parametrize(
    ("ending", "status"),
    [("raise KeyError", 1), ("sys.exit(3)", 3), ("signal.raise_signal(2)", -signal.SIGINT)],
)
def test_reports_however_the_program_ends(folder, ending, status):
    source = f"import signal, sys\nkept = [make() for _ in range(100)]\n{ending}"
    report = folder.report(opencl(source), "--fail-on-leak", status=status)
    assert list(leaks(report)) == [(4, "buffer")]
    assert report["exit_status"] == (130 if status < 0 else status)


def test_what_only_the_exit_releases_was_never_released(folder):
    report = folder.report(OWNER + "scope.adopt(1, print, kind='decoder', nbytes=5, name='cam')")
    assert (report["format"], report["version"], report["leaked"]) == ("saferes-run", 1, True)
    assert set(leaks(report)) == {(2, "owner"), (3, "decoder")}
    assert "Never released: 1 decoder, 5 B, named 'cam'\n  made at  main.py:3 " in report["stderr"]
    assert report["stdout"] == "1\n"


def test_what_a_del_method_releases_at_exit_is_no_leak(folder):
    wrapper = """
        from saferes.lifetime.record import PROCESS, Record, attach
        from saferes.lifetime.release import release
        class Buffer(Record):
            kind = "buffer"
        class Wrapper:
            def __init__(self):
                self.record = Buffer()
                attach(self.record, PROCESS)
            def __del__(self):
                release(self.record)
        shared = Wrapper()
    """
    folder.write("library.py", wrapper)
    source = "import library\ndef f(): pass\nmine = library.Wrapper()"
    assert folder.report(source, "--fail-on-leak")["created"] == {"buffer": 2}


def test_a_session_is_counted_once_and_its_growth_is_shown(folder, device):
    source = """
        import numpy as np
        from saferes import gpu
        with gpu.session() as s:
            kept = [s.upload(np.arange(4)) for _ in range(100)]
            print(kept[-1].download())
    """
    report = folder.report(source, "--fail-on-leak", device=device)
    assert (report["stdout"], report["created"]["buffer"]) == ("[0 1 2 3]\n", 100)
    assert "context" not in report["created"]
    (line,) = report["lines"]
    assert (line["line"], line["kind"], line["growth"]["released"]) == (4, "buffer", True)


@pytest.mark.parametrize("ending", ["", "import numpy, asyncio"])
def test_memory_that_grows_outside_the_ledger_is_a_note(folder, ending):
    source = """
        import time
        kept, began = [], time.monotonic()
        while (elapsed := time.monotonic() - began) < 3.2:
            kept += [b"1" * 2**18 for _ in range(int(elapsed * 80) - len(kept))]
            time.sleep(0.01)
    """
    report = folder.report(f"{source}    {ending}", "--fail-on-leak")
    (note,) = report["outside"]
    assert note["bytes_per_second"] == pytest.approx(20 << 20, rel=0.25)
    assert "Note: this process's host memory grows by" in report["stderr"]
    assert len(report["timeline"]) <= 128


@pytest.mark.cuda
def test_a_reset_does_not_hide_what_a_cuda_loop_left(folder):
    source = CUDA + textwrap.dedent("""\
        for step in range(200):
            _, scratch = runtime.cudaMalloc(4096)
            _, kept = driver.cuMemAlloc(1024)
            runtime.cudaFree(scratch)
        _, event = runtime.cudaEventCreate()
        print(int(runtime.cudaDeviceReset()[0]))
    """)
    report = folder.report(source, "--fail-on-leak", status=1)
    by_line = {line: found for (line, _), found in leaks(report).items()}
    assert (set(by_line), report["stdout"]) == ({5, 7}, "0\n")
    assert (by_line[5]["never_released"], by_line[5]["never_released_bytes"]) == (200, 204_800)
    assert not by_line[5]["growth"]["released"]
    assert by_line[5]["lost_to"] == by_line[7]["lost_to"] == ["cudaDeviceReset"]


@pytest.mark.cuda
def test_a_cuda_program_that_frees_everything_passes(folder):
    source = CUDA + textwrap.dedent("""\
        class Block:
            def __init__(self): self.pointer = runtime.cudaMalloc(4096)[1]
            def __del__(self): runtime.cudaFree(self.pointer)
        for step in range(200):
            block = Block()
    """)
    report = folder.report(source, "--fail-on-leak")
    assert sum(report["created"].values()) == 200
