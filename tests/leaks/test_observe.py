"""`gpu.observe`, and the warning without it. It patches the process, so each test has its own."""

import pytest

from tests.leaks.reports import opencl

CHECKS = """
from saferes import gpu
kept = []
def block():
    with gpu.no_leaks(): kept.append(make())
def loop():
    for _ in gpu.watch(range(100)): kept.append(make())
"""


def output_of(folder, source, **options):
    result = folder.python(folder.write("p.py", source), **options)
    return result.stdout + result.stderr


@pytest.mark.parametrize("check", ["block", "loop"])
def test_a_check_warns_once_of_what_it_cannot_see_and_the_advice_works(folder, check):
    blind = output_of(folder, opencl(CHECKS + f"{check}(), {check}()"))
    assert blind.count("UnwatchedWarning: ") == 1
    assert "does not see what pyopencl makes" in blind and "`with gpu.observe():`" in blind
    seeing = output_of(folder, opencl(CHECKS + f"with gpu.observe(): {check}()"), status=1)
    assert "LeakError" in seeing and "held by  kept[…]" in seeing
    assert "Warning" not in seeing


def test_a_binding_that_only_a_function_imports_is_in_use_too(folder):
    source = """
        from saferes import gpu
        def start():
            import pyopencl
        start()
        with gpu.no_leaks(): pass
    """
    assert "does not see what pyopencl makes" in output_of(folder, source)


def test_a_session_alone_gives_no_warning(folder, device):
    source = """
        from saferes import gpu
        with gpu.session() as s, gpu.no_leaks():
            for _ in gpu.watch(range(9)): s.zeros(4, "f4").download()
    """
    assert output_of(folder, source, device=device) == ""


def test_it_counts_only_while_it_is_on_and_may_nest(folder):
    source = """
        from saferes import gpu
        count = lambda: print(gpu.stats().live["buffer"], gpu.stats().bytes)
        kept = [make()]
        with gpu.observe():
            with gpu.observe(): kept.append(make())
            kept.append(make())
        kept.append(make())
        count()
        observation = gpu.observe()
        kept.append(make())
        observation.stop(), observation.stop()
        count()
        kept.clear()
        count()
    """
    assert output_of(folder, opencl(source)) == "2 2048\n3 3072\n0 0\n"


RERUNS = {
    "run_path": "runpy.run_path('script.py')",
    "one code object": "exec(code, {})",
    "a notebook": "exec(compile(source, f'<cell {n}>', 'exec'), globals())",
    "through a helper": "runpy.run_path('uses_helper.py')",
}


@pytest.mark.parametrize("way", RERUNS)
def test_a_script_that_is_rerun_with_its_session_open_gets_one_warning(folder, opencl_device, way):
    folder.write("script.py", "from saferes import gpu\ns = gpu.session()")
    folder.write("helper.py", "from saferes import gpu\ndef start(): return gpu.session()")
    folder.write("uses_helper.py", "import helper\ns = helper.start()")
    source = f"""
        import runpy
        code = compile(source := open("script.py").read(), "script.py", "exec")
        for n in range(4): {RERUNS[way]}
    """
    output = output_of(folder, source, device=opencl_device)
    assert output.count("LeakWarning") == 1
    assert ":2 opened is still open" in output


def test_sessions_that_are_closed_or_meant_to_be_many_get_none(folder, opencl_device):
    folder.write("script.py", "from saferes import gpu\nwith gpu.session() as s: pass")
    source = """
        import runpy
        from saferes import gpu
        for _ in range(3): runpy.run_path("script.py")
        def start(): return gpu.session()
        first, second = map(lambda _: start(), [1, 2])
        many = [gpu.session() for _ in range(2)], start(), start(), *map(gpu.session, [None] * 2)
    """
    assert output_of(folder, source, device=opencl_device) == ""
