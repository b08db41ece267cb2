"""Which line a finding names."""

import pytest

from saferes import gpu
from tests.leaks.reports import marked, opencl
from tests.support.programs import environment_for

LIBRARY = """
    import pyopencl as cl
    exec(compile("def generated(ctx): return cl.Buffer(ctx, 1, 64)", "<template>", "exec"))
    def plan(ctx, depth=40):
        return plan(ctx, depth - 1) if depth else generated(ctx)
    def fit(ctx, callback):
        for _ in range(100): callback(ctx)
"""
IMPORT = "import sys; sys.path.append('site-packages'); import library\n"


@pytest.fixture
def folder(folder):
    folder.write("site-packages/library.py", LIBRARY)
    return folder


def test_the_users_line_through_a_library_and_its_generated_code(folder):
    source = IMPORT + "kept = [library.plan(ctx) for _ in range(100)]  # leaks"
    report = folder.report(opencl(source))
    (line,) = marked(report)
    assert (line["line"], line["callers"], line["made_in"][1]) == (6, [], 4)
    assert "(in library.py:4)" in report["stderr"]


def test_the_innermost_of_the_users_lines_when_a_library_calls_back(folder):
    source = "kept = []\ndef step(ctx): kept.append(library.plan(ctx))\nlibrary.fit(ctx, step)"
    (line,) = [x for x in folder.report(opencl(IMPORT + source))["lines"] if x["leak"]]
    assert (line["line"], [number for _, number in line["callers"]]) == (7, [8])


def test_a_file_that_a_library_wrote_is_not_the_users(folder):
    folder.write("cache/compiled.py", "import pyopencl as cl\nrun = lambda c: cl.Buffer(c, 1, 64)")
    source = """
import importlib.util as util
spec = util.spec_from_file_location("library.compiled", "cache/compiled.py")
compiled = sys.modules[spec.name] = util.module_from_spec(spec)
spec.loader.exec_module(compiled)
kept = [compiled.run(ctx) for _ in range(100)]  # leaks
"""
    (line,) = marked(folder.report(opencl(IMPORT + source)))
    assert line["file"].endswith("main.py")


def test_two_callers_of_one_helper_are_two_findings(folder):
    source = """
        weights = make()
        first, second = [], []
        for _ in range(100):
            first.append(make())  # leaks
            make()
            second.append(make())  # leaks
    """
    report = folder.report(opencl(source))
    found = {line["callers"][0][1]: line["held_by"]["path"] for line in marked(report)}
    assert found == {8: "first[…]", 10: "second[…]"}
    assert "2 lines leak" in report["stderr"]
    assert "main.py:5" not in report["stderr"]


def test_what_one_line_makes_together_is_one_finding(folder):
    source = "kept = [(cl.Buffer(ctx, 1, 1024), cl.enqueue_marker(queue)) for _ in range(99)]"
    report = folder.report(opencl(source))
    assert "Grew: 99 buffers and 99 events, 99.0 KiB, +1.0 KiB each time" in report["stderr"]
    assert "1 line leaks" in report["stderr"]


def test_a_program_that_is_installed_has_lines_too(folder):
    folder.write("site-packages/app/__init__.py", "")
    source = "import library\nkept = [library.plan(ctx) for _ in range(100)]"
    folder.write("site-packages/app/__main__.py", opencl(source))
    paths = f"{environment_for()['PYTHONPATH']}:{folder.path}/site-packages"
    output = folder.run("-m", "app", PYTHONPATH=paths).stderr
    assert "made at  site-packages/app/__main__.py:6 " in output


def test_a_library_that_is_built_on_saferes_names_its_caller(root):
    namespace = {}
    source = "def open_decoder(scope): return scope.adopt(1, id, kind='decoder')"
    exec(compile(source, "/opt/site-packages/video/decoders.py", "exec"), namespace)
    with pytest.raises(gpu.LeakError) as caught, gpu.no_leaks():
        namespace["open_decoder"](root)
    assert '   namespace["open_decoder"](root)   (in video/decoders.py:1)' in str(caught.value)
