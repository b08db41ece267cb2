import os

import pytest

from saferes.backends import disk_cache
from saferes.backends.cuda import nvrtc
from saferes.backends.cuda.compiler import CudaBuild
from saferes.source.signature import Request

SOURCE = "__global__ void k(int *p) { *p = 1; }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SAFERES_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    """`compiles(...)` makes a program, and says whether NVRTC had to run."""
    calls, real = [], nvrtc.run
    monkeypatch.setattr(nvrtc, "run", lambda *given: calls.append(1) or real(*given))

    def run(text=SOURCE, arch=90, **fields):
        calls.clear()
        assert CudaBuild(Request(text, "cuda", **fields), arch).signature("k").name == "k"
        return bool(calls)

    return run


def test_whatever_changes_the_code_changes_the_key(compiles, monkeypatch):
    changes = [{}, {"text": SOURCE + " "}, {"arch": 80}, {"options": ("-DA",)}]
    changes += [{"options": ("--use_fast_math",)}, {"declarations": "struct S;"}]
    assert all(compiles(**change) for change in changes)
    assert not any(compiles(**change) for change in changes)
    monkeypatch.setattr(nvrtc, "identity", lambda: "a newer NVRTC")
    assert compiles()


def test_headers_count_at_any_depth(compiles, tmp_path):
    (tmp_path / "outer.h").write_text('#include "inner.h"')
    (tmp_path / "inner.h").write_text("#define N 1")
    given = {"text": f"#include <outer.h>\n{SOURCE}", "include_dirs": (str(tmp_path),)}
    assert [compiles(**given), compiles(**given)] == [True, False]
    (tmp_path / "inner.h").write_text("#define N 2")
    assert compiles(**given)
    given["text"] = f'#define NAME "inner.h"\n#include NAME\n{SOURCE}'
    assert [compiles(**given), compiles(**given)] == [True, True]


@pytest.mark.parametrize("damage", [lambda d: b"", lambda d: d[:-9], lambda d: d[:-1] + b"?"])
def test_a_damaged_entry_is_rebuilt(compiles, folder, damage):
    compiles()
    for path in folder.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_an_unusable_folder_is_harmless(compiles, folder):
    folder.write_text("a file")
    assert [compiles(), compiles()] == [True, True]


@pytest.mark.parametrize(("limit", "value"), [("MAX_ENTRIES", 3), ("MAX_BYTES", 3200)])
def test_the_least_recently_used_go(folder, monkeypatch, limit, value):
    monkeypatch.setattr(disk_cache, limit, value)
    keys = [disk_cache.key_of([str(n)]) for n in range(4)]
    for age, key in enumerate(keys[:3]):
        disk_cache.store(key, bytes(1000))
        os.utime(folder / f"{key}.program", (age, age))
    (folder / "notes.txt").write_bytes(bytes(9000))
    disk_cache.load(keys[0])
    disk_cache.store(keys[3], bytes(1000))
    assert [bool(disk_cache.load(key)) for key in keys] == [True, False, True, True]
    assert (folder / "notes.txt").exists()
