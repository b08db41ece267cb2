"""Whatever a message names must exist: functions, arguments, flags, variables and extras."""

import ast
import builtins
import functools
import gc
import io
import os
import re
import tomllib
import types

import numpy as np
import pytest
import torch

from saferes import gpu
from tests.support.programs import ROOT

# Their messages are about the names of pyopencl, cuda-python and C.
LEFT_OUT = ("saferes/cl/", "saferes/cuda/", "saferes/source/translation/")
WORDS = re.compile(r"\w+ \w+ \S")
CODE = re.compile(r"[;{}]\s*\n|^\s*(<|#|\n)|saferes_[a-z]+[ _(]|\|\w")  # C, HTML or a pattern.
HOLDERS = {"gpu": gpu, "s": gpu.Session, "program": gpu.Program, "image": gpu.Image}
HOLDERS |= {"arena": gpu.Arena, "view": gpu.Buffer, "np": np, "torch": torch}
HOLDERS |= {"tensor": torch.Tensor}


def text_of(node):
    if isinstance(node, ast.JoinedStr):
        return "".join(text_of(part) or "…" for part in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


@functools.cache
def package():
    """Its messages with their places, all its strings, and the names of all its parameters."""
    messages, strings, parameters = [], set(), set()
    for path in ROOT.glob("saferes/**/*.py"):
        name, inner = path.relative_to(ROOT).as_posix(), set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Expr | ast.JoinedStr):  # A docstring, or a message's pieces.
                inner.update(ast.iter_child_nodes(node))
            elif isinstance(node, ast.arg):
                parameters.add(node.arg)
            strings.add(text := text_of(node))
            is_prose = WORDS.search(text) and not CODE.search(text)
            if is_prose and node not in inner and not name.startswith(LEFT_OUT):
                messages.append((f"{name}:{node.lineno}", text))
    return types.SimpleNamespace(messages=messages, strings=strings, parameters=parameters)


def named(pattern):
    found = [(at, name) for at, text in package().messages for name in re.findall(pattern, text)]
    assert found
    return found


def test_attributes():
    pattern = rf"(?<![\w.])({'|'.join(HOLDERS)})\.(?!py\b)([a-zA-Z]\w*\b)(?!…)"
    assert not [(at, name) for at, (on, name) in named(pattern) if not hasattr(HOLDERS[on], name)]


def test_functions():
    classes = [each for each in (getattr(gpu, n) for n in gpu.__all__) if isinstance(each, type)]
    others = builtins, gc, io.FileIO, os, str, np.ma.MaskedArray, torch.Tensor
    known = {name for holder in (gpu, *classes, *others) for name in dir(holder)}
    assert not [each for each in named(r"\b([a-z]\w*)\(\)") if each[1] not in known]


def test_arguments():
    known = package().parameters
    assert not [each for each in named(r"(?<![\w-])([a-z]\w+)=(?!=)") if each[1] not in known]


@pytest.mark.parametrize("pattern", [r"(?<![\w-])--[a-z][\w-]+", r"\bSAFERES_[A-Z_]+"])
def test_flags_and_variables(pattern):
    known = package().strings
    assert not [each for each in named(pattern) if each[1] not in known]


def test_extras():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert {name for _, name in named(r"saferes\[(\w+)\]")} <= set(project["optional-dependencies"])
