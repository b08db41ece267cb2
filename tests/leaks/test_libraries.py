"""The observers of the CUDA libraries, each with and without `--native`."""

import re
import textwrap

import pytest

from tests.leaks.reports import marked

pytestmark = pytest.mark.cuda

# Each defines `make()`, which gives a new array of 1 MiB.
LIBRARIES = {
    "PyTorch": "import torch\nmake = lambda: torch.ones(1 << 18, device='cuda')[1:]",
    "CuPy": "import cupy\nmake = lambda: cupy.ones(1 << 18, 'f4')[1:]",
    "Numba": "from numba import cuda\nmake = lambda: cuda.device_array(1 << 18, 'f4')[1:]",
    "cuda.core": (
        "from cuda.core import Device; d = Device(); d.set_current(); stream = d.create_stream()\n"
        "make = lambda: d.allocate(1 << 20, stream=stream)"
    ),
}
LOOP = """
import sys
class Service: responses = {}
for request in range(200):
    Service.responses[request if "--clean" not in sys.argv else 0] = make()  # leaks
"""


@pytest.mark.parametrize("flags", [[], ["--native"]], ids=["pools", "native"])
@pytest.mark.parametrize("library", LIBRARIES)
def test_the_line_the_holder_and_the_size_once(folder, library, flags):
    report = folder.report(LIBRARIES[library] + LOOP, *flags)
    (line,) = marked(report)
    assert (line["objects"], line["bytes"]) == (200, 200 << 20)
    assert line["held_by"] == {"path": "Service.responses[…]", "detail": "a dict of 200"}
    assert library in report["watched"]
    folder.run("--fail-on-leak", *flags, "main.py", "--clean")


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_check_warns_until_the_library_is_observed(folder, library):
    source = """
        from saferes import gpu
        make()
        with gpu.no_leaks(): first = make()
        with gpu.observe():
            with gpu.no_leaks(): make()
            with gpu.no_leaks(): second = make()
    """
    program = folder.write("p.py", LIBRARIES[library] + textwrap.dedent(source))
    output = folder.python(program, status=1).stderr
    assert re.findall("UnwatchedWarning: .* what (.*) makes", output) == [library]
    assert "Left: 1 buffer, 1.0 MiB" in output and "held by  second" in output


def test_pytorch_training_is_clean_loads_nothing_more_and_names_gradients(folder):
    source = """
        import sys, torch
        layers = [torch.nn.Linear(256, 256) for _ in range(24)]
        model, kept = torch.nn.Sequential(*layers).cuda(), []
        x = torch.ones(64, 256, device="cuda")
        for step in range(300):
            model.zero_grad()
            model(x).sum().backward()  # leaks
            if "--clean" not in sys.argv: kept.append(layers[0].weight.grad)
        print("torch._inductor" in sys.modules)
    """
    report = folder.report(source)
    (line,) = marked(report)
    assert (line["held_by"]["path"], report["stdout"]) == ("kept[…]", "False\n")
    folder.run("--fail-on-leak", "main.py", "--clean")


def test_one_kept_output_among_a_models_temporaries(folder):
    source = """
        import torch
        block = torch.nn.TransformerEncoderLayer(64, 4, batch_first=True)
        model, seen = torch.nn.TransformerEncoder(block, 12).cuda(), []
        for _ in range(100):
            output = model(torch.ones(8, 32, 64, device="cuda"))  # leaks
            output.sum().backward()
            seen.append(output.detach())
    """
    (line,) = marked(folder.report(source))
    assert line["held_by"] == {"path": "seen[…]", "detail": "a list of 100"}


def test_a_model_that_is_loaded_and_used_once_is_no_leak(folder):
    source = """
        import torch
        block = torch.nn.TransformerEncoderLayer(64, 4, batch_first=True)
        model = torch.nn.TransformerEncoder(block, 24).cuda()
        y = model(torch.ones(2, 8, 64, device="cuda"))
    """
    assert "PyTorch" in folder.report(source, "--fail-on-leak", "--native")["watched"]


def test_cupys_other_allocators_and_threads(folder):
    source = """
        import cupy, threading
        pool, kept = cupy.cuda.MemoryPool(), []
        cupy.cuda.set_allocator(pool.malloc)
        assert cupy.cuda.get_allocator().__self__ is pool
        def work():
            with cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
                for _ in range(50): kept.append(cupy.empty(128, "f4"))  # leaks
        thread = threading.Thread(target=work)
        thread.start(), thread.join()
        cupy.cuda.set_allocator(None)
        for _ in range(50): kept.append(cupy.empty(128, "f4"))  # leaks
    """
    report = folder.report(source)
    assert [line["objects"] for line in marked(report)] == [50]
    assert "what CuPy allocates without a pool (add --native)" in report["unwatched"]
    report = folder.report(source, "--native")
    assert len(marked(report)) == 2, report["stderr"]


def test_what_cuda_core_closes_is_gone(folder):
    source = "\nkept = [make() for _ in range(99)]\nfor buffer in kept: buffer.close()"
    assert (
        folder.report(LIBRARIES["cuda.core"] + source, "--fail-on-leak")["created"]["buffer"] == 99
    )
