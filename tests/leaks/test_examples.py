import re
import subprocess

import pytest

from tests.support.programs import ROOT

pytestmark = pytest.mark.default_device

EXAMPLES = ROOT / "examples"


def place(example, text):
    """`example.py:N` for the line that holds `text`."""
    lines = (EXAMPLES / example).read_text().splitlines()
    return f"{example}:{next(n for n, line in enumerate(lines, 1) if text in line)}"


def test_which_objects_were_not_released(folder, device):
    output = folder.python(EXAMPLES / "leak_unreleased.py", device=device).stdout
    where = place("leak_unreleased.py", "Kept by mistake")
    assert re.search(rf"Left: 1 buffer, 3.9 KiB, named 'result'\n  made at  \S*{where} ", output)
    assert output.count(where) == 2
    assert output.endswith(f"no leak, and the squares add up to {999 * 1000 * 1999 // 6}.\n")


def test_a_leak_inside_a_long_loop(folder, device):
    output = folder.python(EXAMPLES / "leak_in_loop.py", device=device).stdout
    line = re.escape(place("leak_in_loop.py", "s.empty("))
    rates = re.search(rf"\+([\d.]+) objects, ([\d.]+) KiB per round\n.*{line} ", output)
    assert rates, output
    assert tuple(map(float, rates.groups())) == pytest.approx((0.1, 1.6), rel=0.15)
    assert output.endswith("no leak, and the newest is of step 1990.\n")


def test_decoders_restarted_by_threads(folder):
    output = folder.python(EXAMPLES / "leak_in_threads.py").stdout
    assert "LeakWarning: this process's host memory grows by 1." in output
    line = place("leak_in_threads.py", "nbytes=")
    assert re.search(rf"decoders, .* \+1 object, 1.0 MiB per round\n.*{line} ", output)
    assert output.endswith("no leak, and 0 more decoders are open.\n")


def test_a_plain_pyopencl_program(folder):
    example = EXAMPLES / "leak_plain_pyopencl.py"
    leaky = folder.run("--fail-on-leak", example, status=1)
    assert "Grew: 300 buffers, 75.0 MiB, +256.0 KiB each time\n" in leaky.stderr
    assert f"{place(example.name, 'frame + 1')}   frame = frame + 1\n" in leaky.stderr
    assert "  held by  history[…]   (a list of 300)\n" in leaky.stderr
    mended = folder.run("--fail-on-leak", example, "--mended")
    assert leaky.stdout == mended.stdout == "last frame: 300.0\n"


@pytest.mark.cuda
def test_a_pytorch_loop_that_keeps_its_graphs(folder):
    example = EXAMPLES / "leak_pytorch.py"
    leaky = folder.run("--fail-on-leak", example, status=1)
    assert place(example.name, "loss_of(model(") in leaky.stderr
    assert "held by  total.grad_fn   (an autograd graph, local to validate())" in leaky.stderr
    assert leaky.stdout == folder.run("--fail-on-leak", example, "--mended").stdout


@pytest.mark.cuda
@pytest.mark.compiled
def test_a_c_library_that_keeps_its_scratch_memory(folder):
    example = EXAMPLES / "leak_c_library.py"
    build = ["nvcc", "-shared", "-Xcompiler=-fPIC", "-o", "libblur.so", example.with_suffix(".cu")]
    subprocess.run(build, cwd=folder.path, check=True)
    unseen = folder.run("--fail-on-leak", example).stderr
    assert "Not watched: C libraries (add --native)" in unseen
    assert "No leak" not in unseen
    leaky = folder.run("--fail-on-leak", "--native", example, status=1).stderr
    assert "Grew: 150 buffers, 150.0 MiB, +1.0 MiB each time" in leaky
    assert re.search(rf"{place(example.name, 'library.blur(')} .*\(in libblur.so\)", leaky)
    folder.run("--fail-on-leak", "--native", example, "--mended")


@pytest.mark.needs("dask")
def test_the_stats_of_dask_workers_add_up(folder):
    output = folder.python(EXAMPLES / "dask_stats.py").stdout
    assert output.startswith(f"total {sum(range(20)) * 2 * 1024} from 2 workers\n")
    assert re.search(r"^session +2 +2$", output, re.MULTILINE)
    assert re.search(r"^buffer +2 +22$", output, re.MULTILINE)
    assert re.search(rf"{place('dask_stats.py', 'self.weights =')} +buffer +2 +8.0 KiB", output)


@pytest.mark.cuda
def test_real_decoders_keep_memory_flat_and_a_pool_makes_fewer(folder):
    # The device's free memory moves with the tests beside this one, and our own share does not.
    script = """
from examples import nvdec_decoders as example
from saferes.backends.cuda.usage import own_bytes
whole_device = example.used_mib
example.used_mib = lambda s: (own_bytes() or 0) / example.MIB or whole_device(s)
example.main()"""
    output = folder.python("-c", script, "--threads=3", "--waves=4").stdout
    one = int(re.search(r"one decoder holds (-?\d+) MiB", output)[1])
    rows = re.findall(r"(\w+): [\d.]+ s, (\d+) decoders made, MiB after each wave: (.*)", output)
    assert [row[:2] for row in rows] == [("adopt", "12"), ("pool", "3")]
    adopted, pooled = ([int(level) for level in row[2].split()] for row in rows)
    after = int(re.search(r"after the pool's end: (\S+) MiB", output)[1])
    assert one >= 10, "the measure must be able to see one leaked decoder"
    assert max(adopted) - adopted[0] < one / 2
    assert max(pooled) - pooled[0] < one / 2
    assert pooled[-1] - after > 2 * one
    assert after - adopted[-1] < one / 2
