"""Programs are written against these names and arguments, so they may grow but never change."""

import inspect
import re
from pathlib import Path

from saferes import gpu
from tests.support.programs import ROOT, run

PINNED = Path(__file__).with_name("public_api.txt")
SPECIAL = ("__call__", "__getitem__", "__len__", "__await__", "__enter__", "__dlpack__")


def arguments_of(function):
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def public_api(with_inherited):
    for name in sorted(gpu.__all__):
        value = getattr(gpu, name)
        if inspect.isroutine(value):
            yield name + arguments_of(value)
            continue
        yield name
        if not getattr(value, "__module__", "").startswith("saferes"):
            continue
        bases = [base.__name__ for base in value.__mro__[1:-1]]
        yield from (f"{name} is {b}" for b in bases if b in gpu.__all__ or b.endswith("Error"))
        yield from (f"{name}.{field}" for field in getattr(value, "__dataclass_fields__", ()))
        for member in dir(value):
            home = next(base for base in value.__mro__ if member in vars(base))
            inherited = home is not value and home.__name__ in gpu.__all__
            if member.startswith("_") and member not in SPECIAL:
                continue
            if home.__module__.startswith("saferes") and (with_inherited or not inherited):
                found = getattr(value, member)
                yield f"{name}.{member}" + (arguments_of(found) if callable_member(found) else "")


def callable_member(found):
    return inspect.isroutine(found) and callable(found)


def grew_from(pinned, line):
    """Whether `line` is `pinned`, or has gained defaults, or keywords after its named arguments."""
    for name in re.findall(r"(\w+)(?=[,)])", re.sub(r"=[^,)]+", "=", pinned)):
        line = re.sub(rf"\b{name}=[^,)]+", name, line)
    if "*" not in pinned:
        line = re.sub(r", \*(, \w+=[^,]+)+\)$", ")", line)
    pinned, line = pinned.replace(", **unknown)", ")"), line.replace(", **unknown)", ")")
    added = re.escape(pinned.removesuffix(")")) + r"(, \w+=[^,]+)+\)"
    return line == pinned or ("*" in pinned and re.fullmatch(added, line) is not None)


def test_all_that_is_public_is_pinned():
    assert set(public_api(with_inherited=False)) <= set(PINNED.read_text().splitlines())


def test_all_that_is_pinned_still_holds():
    present = set(public_api(with_inherited=True))
    changed = set(PINNED.read_text().splitlines()) - present
    assert [old for old in changed if not any(grew_from(old, line) for line in present)] == []


def test_the_reference_names_everything():
    text = (ROOT / "docs" / "reference.md").read_text()
    scalars = re.compile(r"[iuf]\d+|(float|double|u?(char|short|int|long))\d+")
    assert [n for n in gpu.__all__ if f"`{n}" not in text and not scalars.fullmatch(n)] == []


def test_type_checkers_see_element_types(tmp_path):
    program = tmp_path / "program.py"
    program.write_text("""
from typing import assert_type
import numpy as np
from numpy.typing import NDArray
from saferes import gpu

with gpu.session() as s, s.arena().frame() as f:
    x = f.empty((2, 3), np.float32)
    assert_type(x[1:].download(), NDArray[np.float32])
    assert_type(x.view(np.int32), gpu.Buffer[np.int32])
    assert_type(s.upload(np.zeros(3, np.int8)), gpu.Buffer[np.int8])
    assert_type(x.download(s.pinned(6, np.float32), wait=False), gpu.Event)
    assert_type(s.graph(lambda: x).result, gpu.Buffer[np.float32])
    assert_type(s.adopt("text", print, kind="thing").value, str)
    s.param(np.float32, 0).value = 0.5
    s.kernel("")(x, 1.0, threads=x.shape)
    integers = s.empty(6, np.int32)
    x.copy_from(integers)  # type: ignore[arg-type]
    s.kernel("")(x, thread=1)  # type: ignore[call-arg]
""")
    run(f"""
        import os, sys
        from mypy import api
        os.chdir({str(ROOT)!r})
        options = ["--strict", "--follow-imports=silent", "--cache-dir", {str(tmp_path)!r}]
        report, errors, status = api.run([*options, {str(program)!r}])
        print(report, errors)
        sys.exit(status)
    """)
