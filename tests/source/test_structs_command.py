"""`saferes structs`."""

import os
import subprocess
import sys

import pytest

from saferes import cli, structs
from saferes.source.program_types import ProgramTypes
from saferes.structs.ctype import Target
from saferes.structs.layout import same_layout
from tests.source.headers import C_STRUCTS, C_TYPES, CPP_TYPES
from tests.support.programs import ROOT

OPTIONS = ["--length", "points=count", "--length", "Ragged.rows=n,sizes", "--length", "planes=n"]
OPTIONS += ["--tag", "shape=kind:Ball,Polygon"]
LENGTHS = {"points": "count", "Ragged.rows": ("n", "sizes"), "planes": "n"}
TAGS = {"shape": ("kind", ["Ball", "Polygon"])}
ODD = "enum E { A }; struct annotations { E pair[2]; E *many; };"
USE = """
from typing import assert_type

import numpy as np

import c_types as c
from saferes import gpu

def use(s: gpu.Session) -> None:
    cloud = c.Cloud(points=[c.Vec3(x=1)], weights=s.zeros(4, np.float32))
    assert_type(cloud.count, int)
    assert_type(c.Node().next, c.Node | None)
    c.Thing(shape=c.Ball())
    c.Modes(finish=c.Finish.METAL, wide=3)
    c.Loose(name="short", label="text")
    c.Cloud(count=3)  # type: ignore[call-arg]
    c.Thing(shape=c.Vec3())  # type: ignore[arg-type]
    c.Vec3(x="1")  # type: ignore[arg-type]
"""


@pytest.fixture
def command(tmp_path, capsys):
    def run(text, *words, file="types.h", status=0):
        (tmp_path / file).write_bytes(text if isinstance(text, bytes) else text.encode())
        assert cli.main(["structs", str(tmp_path / file), *words]) == status
        return capsys.readouterr()

    return run


def executed(text):
    found = {"__name__": __name__}
    exec(text, found)
    return found


@pytest.mark.device_has("has_float64")
def test_the_classes_have_the_layouts_of_program_struct(s, device, command, monkeypatch):
    monkeypatch.setenv("SAFERES_DEVICE", device.name)
    printed = executed(command(C_TYPES, "--backend", s.backend, *OPTIONS).out)
    program, target = s.program(C_TYPES), Target(s.backend)
    for name in ("Body", "Nested", "Vectors", "Spaced", "Owner", "Hiding"):
        ours, theirs = (structs.layout_of(c, target) for c in (printed[name], program.struct(name)))
        assert same_layout(ours, theirs)
    assert printed.keys() >= {*C_STRUCTS, "Finish", "Odd"}


def test_it_prints_what_program_struct_runs(command, cuda):
    text, _ = ProgramTypes().text(cuda(C_TYPES), [], LENGTHS, TAGS)
    assert command(C_TYPES, "--backend", "cuda", *OPTIONS).out.endswith(text)


def test_the_output_passes_mypy(command, tmp_path):
    (tmp_path / "c_types.py").write_text(command(C_TYPES, "--backend", "cuda", *OPTIONS).out)
    (tmp_path / "cpp_types.py").write_text(command(CPP_TYPES, file="types.cuh").out)
    (tmp_path / "odd_types.py").write_text(command(ODD, file="types.cuh").out)
    (tmp_path / "use.py").write_text(USE)
    check = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent"]
    files = map(str, tmp_path.glob("*.py"))
    done = subprocess.run([*check, *files], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_names_choose_the_types(command):
    words = "Box<int, 2>", "--compiler", "nvrtc", "Box3", "geo::Vec", "geo::fine::Vec"
    printed = executed(command(CPP_TYPES, *words).out)
    assert printed["Box3"] is printed["Box_float_3"]
    assert printed["geo_fine_Vec"] is not printed["Vec"]
    assert "Box_int_2" in printed and "Derived" not in printed


def test_options_reach_the_compiler(command, tmp_path):
    (tmp_path / "include").mkdir()
    (tmp_path / "include" / "inner.h").write_text("struct Inner { T items[N]; };")
    words = "-I", str(tmp_path / "include"), "-DN=3", "--option=-DT=short"
    said = command('#include "inner.h"', *words, file="types.cu")
    assert "items: NDArray[np.int16] = gpu.inline(3)" in said.out


def test_it_finds_types_however_they_are_decorated(command):
    text = """
    #define ALIGNED(n) __align__(n)
    #define API
    extern "C" { struct ALIGNED(16) A { int n; }; typedef struct { int n; } ALIGNED(8) B, *P; }
    struct API C final { struct D { int n; }; enum class E : char { e }; int n; };
    typedef void (*Callback)(A *);
    """
    said = command(text, file="types.cu")
    assert executed(said.out).keys() >= set("ABCDE") and not said.err


def test_a_type_that_is_refused(command):
    text = "struct Good { int n; }; struct Flags { int on : 1; };"
    said = command(text, file="types.cu")
    assert "class Good" in said.out and "Flags" not in said.out
    assert "left out: Flags.on is a bit-field" in said.err
    said = command(text, "Good", "Flags", file="types.cu", status=1)
    assert not said.out and "Flags.on is a bit-field" in said.err


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        ("struct A { int n; };", ["B"], "no type 'B'; it has 'A'"),
        ("typedef int A;", [], "no struct, union or enum"),
        ("typedef int A;", ["A"], "A is int32, and no struct, union or enum"),
        ("struct A { int n };", [], "did not compile"),
        ('#include "missing.h"', [], "include_dirs= is -I"),
        ("struct A { int *p; };", ["--length", "q=n"], "lengths= is --length"),
        (b"\x7fELF\0", [], "not source text"),
    ],
)
def test_errors(command, text, words, message):
    said = command(text, *words, file="types.cu", status=1)
    assert not said.out and message in said.err


def test_a_file_that_is_missing(tmp_path, capsys):
    assert cli.main(["structs", str(tmp_path / "none.h")]) == 1
    assert "cannot read the source file" in capsys.readouterr().err


@pytest.mark.parametrize("words", [["--length", "data"], ["--tag", "shape=kind"], ["--what"]])
def test_bad_options(words, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["structs", "types.h", *words])
    assert words[-1] in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_files_as_editors_save_them(command, encoding):
    text = "// Größe\nstruct A {\n  int n;\n};"
    saved = text.replace("\n", "\r\n").encode(encoding)
    assert command(saved, file="types.cu").out == command(text, file="types.cu").out


@pytest.mark.parametrize("text", ["#include <stdint.h>", "struct V { int x; }; V v();"])
def test_what_is_no_opencl_c_is_sent_to_cuda(command, opencl, text):
    assert "use --backend cuda" in command(text, "--backend", "opencl", status=1).err
    assert "--backend" not in command(text, "--backend", "opencl", file="a.cl", status=1).err


def test_a_cpp_header_needs_no_backend(command):
    assert "class A" in command("namespace a { struct A { int n; }; }", file="types.hpp").out


def test_opencl_has_no_choice_of_compiler(command):
    said = command("struct A { int n; };", "--compiler", "nvcc", "--backend", "opencl", status=1)
    assert "--compiler chooses one of CUDA's" in said.err


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="a pipe has no path here")
def test_a_header_from_a_pipe(capsys):
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "wb") as pipe:
            pipe.write(b"struct A { int n; };")
        assert cli.main(["structs", f"/dev/fd/{reading}", "--backend", "cuda"]) == 0
    assert "class A" in capsys.readouterr().out


def test_a_typedef_that_cannot_be_read_is_listed(command, opencl):
    text = "typedef struct { int n; } Good; typedef struct { int a$b; } Odd;"
    said = command(text, "--backend", "opencl")
    assert "class Good" in said.out and "left out: Odd is declared in a way" in said.err
