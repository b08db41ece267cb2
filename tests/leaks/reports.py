"""For tests that run a small pyopencl program, whose own lines start at 5."""

import textwrap

OPENCL = """\
import numpy as np, {module} as cl, pyopencl.array as cla
ctx = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(ctx)
def make(): return cl.Buffer(ctx, cl.mem_flags.READ_WRITE, 1024)
"""


def opencl(source, module="pyopencl"):
    return OPENCL.format(module=module) + textwrap.dedent(source).lstrip("\n")


def leaks(report):
    return {(line["line"], line["kind"]): line for line in report["lines"] if line["leak"]}


def marked(report):
    """The entries that leak. Each must be on a line, or have a caller, that ends in `# leaks`."""
    found = [line for line in report["lines"] if line["leak"]]
    for line in found:
        places = [(line["file"], line["line"]), *line["callers"]]
        assert any("# leaks" in _source(*place) for place in places), report["stderr"]
    return found


def _source(file, number):
    with open(file) as lines:
        return list(lines)[number - 1]
