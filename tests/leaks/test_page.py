"""The HTML report, in a browser."""

import pytest

from tests.leaks.conftest import BROWSER

pytestmark = pytest.mark.needs("browser")

MARKUP = "<img src=x onerror=alert(1)>\"'&amp;"
PROGRAM = f"""
    from saferes.lifetime.owner import owner
    scope = owner()
    scope.adopt(1, id, kind="decoder", nbytes=900)  # </code></script><script>alert(1)</script>
    for _ in range(9): scope.adopt(1, id, kind={MARKUP!r}, name={MARKUP!r}, nbytes=1 << 20)
    for _ in range(100): scope.adopt(1, id, kind="buffer", nbytes=20)
"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=BROWSER, args=offline)


@pytest.fixture
def show(browser, folder):
    """Opens the report on a program. The page must then fetch nothing and raise nothing."""
    incidents = []
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        for event in ("pageerror", "console", "dialog", "request"):
            page.on(event, lambda incident: incidents.append(incident))

        def show(name, source, *arguments):
            folder.run("--html", "report.html", folder.write(name, source), *arguments)
            page.goto((folder.path / "report.html").as_uri())
            return page

        yield show
        assert [getattr(incident, "url", incident) for incident in incidents] == [page.url]


def column(page, number):
    return page.locator(f"tbody td:nth-child({number})").all_text_contents()


def test_a_heading_sorts_its_column_by_value_and_then_reverses(show):
    page = show("p.py", PROGRAM)
    page.get_by_role("button", name="Bytes", exact=True).click()
    assert column(page, 5) == ["9.0 MiB", "2.0 KiB", "900 B", "0 B"]
    page.locator("th[aria-sort=descending] button").press("Enter")
    assert column(page, 5) == ["0 B", "900 B", "2.0 KiB", "9.0 MiB"]
    page.get_by_role("button", name="Objects", exact=True).click()
    assert column(page, 4) == ["100", "9", "1", "1"]
    page.get_by_role("button", name="Made at").click()
    assert column(page, 1) == ["p.py:2", "p.py:3", "p.py:4", "p.py:5"]
    assert column(page, 3) == [*["never released"] * 3, "never released, grew"]


def test_names_paths_arguments_and_source_stay_text(show):
    page = show(f"{MARKUP}.py", PROGRAM, "</title><b>")
    assert page.locator("img, b").count() == 0
    assert page.locator("script").count() == 1
    assert f"{MARKUP}.py:4" in column(page, 1)
    assert f"{MARKUP} ({MARKUP})" in column(page, 2)
    assert PROGRAM.splitlines()[3].strip() in column(page, 8)
    assert "</title><b>" in page.title()


def test_the_charts_rise_with_the_leak(show):
    page = show("p.py", PROGRAM)
    for title, top in [("Memory of counted resources", "9.0 MiB"), ("Live objects", "111")]:
        chart = page.get_by_role("img", name=title)
        assert chart.locator("polyline").bounding_box()["height"] > 50
        assert chart.locator("circle title").last.text_content().startswith(f"{top} at")


FAMILY = f"""
    import multiprocessing, os, time
    from saferes.lifetime.owner import owner
    def work():
        scope, kept = owner(), globals().setdefault("jobs", {{{MARKUP!r}: []}})[{MARKUP!r}]
        for _ in range(100):
            kept.append(scope.adopt(1, id, kind="decoder", nbytes=1024))
        os.kill(os.getpid(), 9)
    if __name__ == "__main__":
        child = multiprocessing.get_context("spawn").Process(target=work)
        child.start()
        child.join()
"""


def test_a_child_has_its_own_charts_and_its_line_has_a_holder(show):
    page = show("p.py", FAMILY)
    row = page.locator("tr.leak")
    assert row.locator(".source code").text_content().startswith("kept.append(scope.adopt(")
    assert row.locator(".holder code").text_content() == f"jobs[{MARKUP!r}][…]"
    assert page.locator("img").count() == 0
    main, child = page.locator("details").all()
    assert f"{row.locator('td').last.text_content()} was killed" in child.inner_text()
    heights = [
        part.get_by_role("img", name="Live objects").locator("polyline").bounding_box()["height"]
        for part in (main, child)
    ]
    assert heights[0] < 5 and heights[1] > 50
    assert "1 child process. Not watched: C libraries" in page.inner_text(".coverage")


def test_a_program_without_resources_still_gets_a_page(show):
    page = show("p.py", "pass")
    assert "No line holds any resource" in page.inner_text("body")
