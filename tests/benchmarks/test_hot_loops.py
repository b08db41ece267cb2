import json

import pytest

from benchmarks import runs
from benchmarks.hot_loops import kernels, report
from benchmarks.hot_loops.kernels import THREADS
from benchmarks.hot_loops.measure import Result
from benchmarks.hot_loops.ours import launches
from benchmarks.hot_loops.rows import ROWS
from saferes import gpu
from tests.source.conftest import Compiler
from tests.support import programs


def test_every_row_gives_the_right_result_with_every_installed_peer(device):
    with gpu.session(device) as s:
        if (most := s.kernel("__kernel void k() {}").max_block) < THREADS:
            pytest.skip(f"the device reports blocks of at most {most} threads")
    # In its own process, since the peers leave their contexts and streams current.
    source = """
        import json
        from benchmarks import harness
        from benchmarks.hot_loops.measure import measure
        from benchmarks.hot_loops.rows import ROWS
        from saferes import gpu

        with gpu.session() as s:
            brief = [row._replace(count=2) for row in ROWS]
            results = list(measure(s.device, brief, harness.Effort(0, 1, 1), 4096, {}))
        print(json.dumps([vars(result) for result in results]))
    """
    results = json.loads(programs.run(source, device=device).stdout)
    assert [(r["work"], r["peer"], r["problem"]) for r in results if r["failed"]] == []
    unmeasured = {row.work for row in ROWS} - {r["work"] for r in results if r["saferes_us"]}
    assert unmeasured == (set() if device.real_pointers else {"buffer_field"})


def test_the_kernels_build_for_cuda():
    build = Compiler()
    assert set(build(kernels.CUDA_SOURCE, "cuda").names()) == {*kernels.VARIANTS, "with_scratch"}
    assert set(build(launches.SCRATCH_SOURCE).names()) == {"with_scratch"}
    assert set(build(launches.LINKED_SOURCE, declared=[launches.Linked]).names()) == {"linked"}


def test_the_report_names_the_core_and_has_misses_in_bold(tmp_path):
    results = [
        Result("GPU", "Everyday work", "launch", "Launch", peer, 3, 2, 1.5, target, 1, None, False)
        for peer, target in [("fast", 0.8), ("slow", 2.0)]
    ]
    report.write(tmp_path, runs.about(), results)
    text = (tmp_path / "hot_loops.md").read_text(encoding="utf-8")
    assert [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()[-2:]
    ] == [
        ["Launch", "3.00", "fast", "2.00", "**1.50**", "0.8"],
        ["", "", "slow", "2.00", "1.50", "2.0"],
    ]
    assert "- core: compiled" in text or "- core: interpreted" in text


def test_rows_are_chosen_by_name_or_else_by_text():
    titles = {"launch": "Plain launch", "wide": "Launch, 16 arguments", "fill": "Fill"}
    assert runs.chosen(titles, []) == list(titles)
    assert runs.chosen(titles, ["fill", "launch"]) == ["launch", "fill"]
    assert runs.chosen(titles, ["Launch"]) == ["launch", "wide"]
    with pytest.raises(SystemExit, match="no row matches 'copy'"):
        runs.chosen(titles, ["copy"])
