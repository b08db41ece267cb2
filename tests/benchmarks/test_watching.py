import re

from tests.support.programs import run


def test_the_watched_loops_compute_what_the_plain_ones_do_and_are_clean(device):
    words = ["--quick", "--only", "pyopencl_allocations" if device.backend == "opencl" else "CuPy"]
    source = f"""
        import sys
        from benchmarks.watching.__main__ import main
        sys.argv[1:] = {words}
        main()
    """
    output = run(source, device=device).stdout
    assert re.search(r"small allocations only +\| +[\d.]+ \|", output)
    assert "Finding a holder among 10,000 objects" in output
