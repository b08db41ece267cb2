"""Advice of the leak finder and of the command line."""

import gc
import json
import subprocess
import sys

import pytest

from saferes import cli, gpu
from tests.advice.support import advised
from tests.support.programs import ROOT, environment_for

LEAKY = """from saferes import gpu
root = gpu.owner()
kept = [root.adopt(n, id, kind="number") for n in range(200)]
"""


@pytest.fixture
def root():
    with gpu.owner() as owner:
        yield owner


@pytest.fixture
def saferes(tmp_path):
    def run(*words):
        command = [sys.executable, "-m", "saferes", *words]
        options = {"cwd": tmp_path, "env": environment_for(), "timeout": 120}
        return subprocess.run(command, capture_output=True, text=True, **options)

    return run


def thing(scope):
    return scope.adopt(1, id, kind="number")


def test_what_a_block_left(s):
    kept = []
    with (
        advised("Stop keeping each one, release it, or", "`with s.scope() as inner:`"),
        gpu.no_leaks(),
    ):
        kept.append(s.empty(1, "f4"))
    with gpu.no_leaks():
        s.empty(1, "f4")
        kept.append(s.empty(1, "f4"))
        kept[-1].release()
        with s.scope() as inner:
            kept.append(inner.empty(1, "f4"))
    assert [each.released for each in kept] == [False, True, True]


def test_what_a_loop_piles_up(root):
    kept = []
    with advised("Release them in each round"):
        for _ in gpu.watch(range(3000)):
            kept.append(thing(root))
    before = root.stats().live
    for _ in gpu.watch(range(3000)):
        kept.append(thing(root))
        kept[-1].release()
    assert root.stats().live == before
    with advised("such as range(n)"):
        gpu.watch(3)


def test_a_generator(root):
    def things():
        yield thing(root)

    def checked_inside():
        with gpu.no_leaks():
            yield thing(root)

    with advised("Put `with gpu.no_leaks():` inside it, or around the loop over it"):
        gpu.no_leaks()(things)
    kept = []
    with advised("1 resource", error=gpu.LeakError):
        kept += checked_inside()
    with advised("1 resource", error=gpu.LeakError), gpu.no_leaks():
        kept += things()


def test_the_forms_of_an_ignore_entry(saferes, tmp_path):
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg/cache.py").write_text(LEAKY)
    refusal = saferes("run", "--ignore", "a:b:c", "pkg/cache.py").stderr
    assert '("pkg/cache.py"), a line ("pkg/cache.py:31") or "kind:kernel"' in refusal
    for entry, verdict in (
        ("pkg", "No leak found"),
        ("pkg/cache.py:3", "1 line"),
        ("kind:owner", "1 line"),
    ):
        assert verdict in saferes("run", "--ignore", entry, "pkg/cache.py").stderr


def test_ignore_entries_in_a_project(saferes, tmp_path):
    (tmp_path / "main.py").write_text(LEAKY)
    for entries, said in ('"main.py"', 'such as ["kind:kernel"]'), ('["main.py"]', "No leak found"):
        (tmp_path / "pyproject.toml").write_text(f"[tool.saferes]\nignore = {entries}\n")
        assert said in saferes("run", "main.py").stderr


def test_the_words_of_run(saferes, tmp_path, capsys):
    (tmp_path / "main.py").write_text(LEAKY)
    for words, advice in (
        (["--json", "main.py"], "name the report first"),
        (["--json", str(tmp_path), "main.py"], "name a file"),
        ([], "name a program, or a module with -m"),
    ):
        with pytest.raises(SystemExit):
            cli.main(["run", *words])
        assert advice in capsys.readouterr().err
    assert "2 lines leak" in saferes("run", "--json", "out.json", "-m", "main").stderr
    assert json.loads((tmp_path / "out.json").read_text())


def test_a_child_with_its_own_environment(saferes, tmp_path):
    (tmp_path / "child.py").write_text(LEAKY)
    for start, said in (
        ("os.spawnve(os.P_WAIT, sys.executable, words, own)", "(use subprocess)"),
        ("subprocess.run([words[0], '-E', words[1]])", "(keep PYTHONPATH; no -I, -E or -S)"),
        ("subprocess.run(words, env=own)", "2 lines leak"),
    ):
        (tmp_path / "main.py").write_text(
            "import os, subprocess, sys\n"
            f"words, own = [sys.executable, 'child.py'], {{'PYTHONPATH': {str(ROOT)!r}}}\n{start}"
        )
        assert said in saferes("run", "main.py").stderr


def test_the_words_of_structs(tmp_path, capsys, opencl_device):
    def structs(text, *words):
        (tmp_path / "a.h").write_text(text)
        try:
            cli.main(["structs", str(tmp_path / "a.h"), *words])
        except SystemExit:  # As argparse ends.
            return capsys.readouterr().err
        return "".join(capsys.readouterr())

    plain = "typedef struct { int n; float *data; } A;"
    cpp = f"#include <stdint.h>\n{plain}"
    assert "use --backend cuda" in structs(cpp, "--backend", "opencl")
    assert "Drop it" in structs(plain, "--backend", "opencl", "--compiler", "nvrtc")
    assert "such as data=n" in structs(cpp, "--length", "data")
    assert 'gpu.length_of("data")' in structs(cpp, "--backend", "cuda", "--length", "data=n")
    (tmp_path / "more").mkdir()
    (tmp_path / "more/b.h").write_text(plain)
    outer = '#include "b.h"', "--backend", "cuda"
    assert "For this command, include_dirs= is -I" in structs(*outer)
    assert "class A" in structs(*outer, "-I", str(tmp_path / "more"))


def test_the_form_of_a_tag(tmp_path, capsys):
    (header := tmp_path / "a.h").write_text("""
        struct Ball { float radius; };
        struct Box { int side; };
        struct Thing { int kind; void *shape; };""")
    words = ["structs", str(header), "--backend", "cuda", "--tag"]
    with pytest.raises(SystemExit):
        cli.main([*words, "shape=kind"])
    assert "such as shape=kind:Ball,Box" in capsys.readouterr().err
    assert cli.main([*words, "shape=kind:Ball,Box"]) == 0
    assert 'gpu.tag_of("shape")' in capsys.readouterr().out


def test_a_garbage_cycle(s):
    def loop(end):
        for _ in gpu.watch(range(3000)):
            cycle = [s.empty(1, "f4")]
            cycle.append(cycle)
            end(cycle)

    gc.collect()
    before = s.stats().live
    gc.disable()
    try:
        with advised("break the cycle, or call gc.collect()"):
            loop(len)
        gc.collect()
        assert s.stats().live == before
        loop(list.pop)
        assert s.stats().live == before
    finally:
        gc.enable()


def test_a_test_that_must_not_run_again(tmp_path):
    source = """
import pytest
from saferes import gpu
root, kept = gpu.owner(), []
%s
def test_first(): kept.append(root.adopt(1, id, kind="number"))
def test_later(): assert len(kept) == 1
"""
    for mark, said in (
        ("", "mark the one that ran again with saferes_may_leak"),
        ("@pytest.mark.saferes_may_leak", "2 passed"),
    ):
        (tmp_path / "test_it.py").write_text(source % mark)
        command = [sys.executable, "-m", "pytest", "--saferes-leaks"]
        options = {"cwd": tmp_path, "env": environment_for(), "timeout": 120}
        assert said in subprocess.run(command, capture_output=True, text=True, **options).stdout
