"""The Python blocks of each page run in order, as one program."""

import re

import pytest

from tests.support.programs import ROOT, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Their blocks are alternatives, before and after, and the tests of each drop-in run them.
RUN_ELSEWHERE = {"migrating-pyopencl.md", "migrating-cuda-python.md"}


# What the README's four lines take for granted.
GELU = """
import os, tempfile, torch
from pathlib import Path
from saferes import gpu

folder = tempfile.TemporaryDirectory()
os.chdir(folder.name)
Path("gelu.cu").write_text(
    "__global__ void gelu(const float *x, float *y, int n) {"
    "    int i = threadIdx.x; if (i < n) y[i] = x[i] * normcdff(x[i]); }"
)
x = torch.randn(100, device="cuda")
{block}
torch.testing.assert_close(y, torch.nn.functional.gelu(x))
"""


def blocks_of(page, label="python"):
    return re.findall(rf"^```{label}\n(.*?)^```", page.read_text(), re.S | re.M)


def test_the_code_for_pytorch_runs(cuda_device):
    (block,) = blocks_of(ROOT / "README.md", "python cuda")
    run(GELU.replace("{block}", block), device=cuda_device)
    run("\n".join(blocks_of(ROOT / "docs" / "interop.md", "python cuda")), device=cuda_device)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks_of(p) and p.name not in RUN_ELSEWHERE], ids=lambda p: p.name
)
def test_the_code_runs(device, page):
    result = run("\n".join(blocks_of(page)), "-W", "error::ResourceWarning", device=device)
    assert "ResourceWarning" not in result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    text = page.read_text()
    assert "@@" not in text
    for target, anchor in re.findall(
        r"\]\(([^)#]*)#?([^)]*)\)", re.sub(r"(?s)```.*?```", "", text)
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
