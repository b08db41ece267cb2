"""The Python blocks of each page run in order, as one program."""

import re

import pytest

from tests.support.programs import ROOT, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Their blocks are alternatives, before and after, and the tests of each drop-in run them.
RUN_ELSEWHERE = {"migrating-pyopencl.md", "migrating-cuda-python.md"}

ANY_DEVICE, ONLY_CUDA = "python", "python cuda"


def program_of(page, *labels):
    blocks = re.findall(rf"^```(?:{'|'.join(labels)})\n(.*?)^```", page.read_text(), re.S | re.M)
    return "\n".join(blocks)


def pages_with(label):
    pages = [page for page in PAGES if program_of(page, label) and page.name not in RUN_ELSEWHERE]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_with(ANY_DEVICE)
def test_the_code_runs(device, page):
    result = run(program_of(page, ANY_DEVICE), "-W", "error::ResourceWarning", device=device)
    assert "ResourceWarning" not in result.stderr


@pages_with(ONLY_CUDA)
def test_the_code_for_cuda_runs(cuda_device, page):
    """With the page's other blocks, whose names it may use."""
    run(program_of(page, ANY_DEVICE, ONLY_CUDA), device=cuda_device)


@pages_with(ONLY_CUDA)
def test_the_code_for_cuda_is_python(page):
    """This much can be checked without a GPU."""
    compile(program_of(page, ANY_DEVICE, ONLY_CUDA), page.name, "exec")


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
