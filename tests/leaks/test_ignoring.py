import pytest

from tests.leaks.reports import opencl

PROGRAM = opencl("""
    from pkg import cache
    kept = []
    for _ in range(50):
        kept.append(cache.entry(ctx))
        kept.append(make())
        kept.append(make())
        kept.append(cl.enqueue_marker(queue))
""")


@pytest.fixture
def folder(folder):
    folder.write("pkg/cache.py", "import pyopencl as cl\ndef entry(c): return cl.Buffer(c, 1, 8)")
    return folder


@pytest.mark.parametrize(
    ("entry", "silenced"),
    [
        *[(e, [8]) for e in ("pkg/cache.py", "./pkg/cache.py:2", "pkg", "pkg/", "pkg\\cache.py")],
        *[(e, [8]) for e in ("cache.py", "pkg/*.py", " pkg/cache.py ")],
        ("kind:event", [11]),
        ("main.py:10", [10]),
        ("main.py:4", [9, 10]),
        ("main.py", [9, 10, 11]),
        ("ache.py", []),
        ("pytest-*", []),  # A folder above the project.
    ],
)
def test_an_entry_silences_its_findings_and_they_are_counted(folder, entry, silenced):
    report = folder.report(PROGRAM, "--ignore", entry)
    grown = [line for line in report["lines"] if line["growth"]]
    quiet = [line for line in grown if not line["leak"]]
    assert (
        sorted([line["line"], *(n for _, n in line["callers"])][-1] for line in quiet) == silenced
    )
    assert (len(grown), report["ignored"]) == (4, len(silenced))
    assert report["stderr"].count("Grew:") == 4 - len(silenced)


@pytest.mark.parametrize("start", ["", "\ufeff"], ids=["plain", "with a byte order mark"])
def test_the_project_file_and_the_option_add_up(folder, start):
    text = start + '[tool.saferes]\r\nignore = ["pkg/cache.py", "kind:event"]\r\n'
    (folder.path / "pyproject.toml").write_bytes(text.encode())
    report = folder.report(PROGRAM, "--fail-on-leak", "--ignore", "main.py:4")
    assert "No leak found in what was watched; 4 findings ignored." in report["stderr"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[tool.saferes\n", "line 1"),
        ('[tool.saferes]\nignore = "pkg"', "must be a list"),
        ("[tool.saferes]\nignore = [3]", "ignore entry 3"),
        ('[tool.saferes]\nignore = ["pkg:cache"]', "ignore entry 'pkg:cache'"),
        ("[tool.saferes]\nignores = []", "no key 'ignores'"),
        ("[tool]\nsaferes = 1", "must be a table"),
    ],
)
def test_a_bad_project_file_is_named_before_the_program_starts(folder, text, cause):
    folder.write("pyproject.toml", text)
    result = folder.run(folder.write("pkg/p.py", "print('ran')"), status=2)
    assert f"{folder.path}/pyproject.toml: " in result.stderr
    assert (cause in result.stderr, result.stdout) == (True, "")
