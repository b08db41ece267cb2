import pytest

from benchmarks.frameworks import kernels, peak_memory
from benchmarks.frameworks.peak_memory import Peak
from benchmarks.frameworks.rows import ROWS
from benchmarks.harness import Outcome
from tests.source.conftest import Compiler
from tests.support import programs

MIB = 1 << 20


def cells(line):
    return [cell.strip() for cell in line.split("|")[1:-1]]


def command(*arguments, absent=(), **options):
    source = f"""
        import sys
        from benchmarks.frameworks.__main__ import main

        class Absent:
            def find_spec(self, name, *_):
                if name in {absent!r}:
                    raise ModuleNotFoundError(f"No module named {{name!r}}")

        sys.meta_path.insert(0, Absent())
        sys.argv[1:] = {arguments!r}
        main()
    """
    return programs.run(source, **options)


def test_the_kernels_build_with_nvrtc():
    assert set(Compiler()(kernels.SOURCE, "cuda").names()) == {"accumulate", *peak_memory.NAMES}


def test_a_peak_counts_what_saferes_holds_and_a_miss_is_bold():
    peer = Peak("peer", in_torch=100 * MIB)
    ours = Peak("ours", in_torch=102 * MIB, in_saferes=8 * MIB, ahead=3)
    assert cells(peak_memory.line(ours, peer)) == ["ours", "102.0", "8.00", "3", "**1.10**", "1.05"]


def test_a_peak_has_no_ratio_to_a_peer_that_is_absent():
    peer = Peak("peer", Outcome(problem="not available: no CuPy"))
    assert "not available: no CuPy" in cells(peak_memory.line(peer, peer))
    assert cells(peak_memory.line(Peak("ours", in_torch=MIB), peer))[-2] == ""


def test_the_command_says_that_it_needs_a_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = command(status=1)
    assert "needs an NVIDIA GPU" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.cuda
def test_every_target_gets_a_ratio_from_checked_results_on_cuda():
    pytest.importorskip("cupy")
    if not pytest.importorskip("torch").version.cuda:
        pytest.skip("this PyTorch has no CUDA")
    table = [cells(line) for line in command("--quick").stdout.splitlines() if line.startswith("|")]
    ratios = [float(row[-2].strip("*")) for row in table if row[-1][:1].isdigit()]
    launches = sum(peer.target is not None for row in ROWS for peer in row.others)
    assert len(ratios) == launches + len(peak_memory.LAUNCHERS) - 1


@pytest.mark.cuda
def test_an_absent_library_is_named_and_is_no_failure_on_cuda():
    output = command("--quick", "--only", "tensors", "memory", absent=("torch",)).stdout
    rows = len(ROWS[0].others) + len(peak_memory.LAUNCHERS)
    assert output.count("not available: No module named 'torch'") == rows
