"""Advice about sources that pass a limit. A limit that takes long to reach is lowered."""

import numpy as np
import pytest

from saferes.source import budget, declarators, dialect, layouts
from tests.advice.support import advised, result_of


def kernel(body, others=""):
    return f"__kernel void k({others}__global int *x) {{ {body} }}\n"


def test_a_header_that_includes_itself(opencl_s, tmp_path):
    text, source = '#include "a.h"\nenum { N = 3 };', '#include "a.h"\n' + kernel("*x = N;")
    (tmp_path / "a.h").write_text(text)
    with advised("If one includes itself, give it '#pragma once'"):
        opencl_s.kernel(source, include_dirs=[tmp_path])
    (tmp_path / "a.h").write_text(f"#pragma once\n{text}")
    assert result_of(opencl_s, opencl_s.kernel(source, include_dirs=[tmp_path])) == 3


@pytest.mark.parametrize(
    ("limit", "advice"),
    [
        ("MAX_SOURCE_BYTES", "Give them '#pragma once'"),
        ("MAX_STEPS", "Give headers '#pragma once'"),
    ],
)
def test_a_header_that_is_included_very_often(opencl_s, tmp_path, monkeypatch, limit, advice):
    monkeypatch.setattr(budget, limit, 10_000)
    text, source = "#define N 3\n" * 50, '#include "a.h"\n' * 200 + kernel("*x = N;")
    (tmp_path / "a.h").write_text(text)
    with advised(advice):
        opencl_s.kernel(source, include_dirs=[tmp_path])
    (tmp_path / "a.h").write_text(f"#pragma once\n{text}")
    assert result_of(opencl_s, opencl_s.kernel(source, include_dirs=[tmp_path])) == 3


def test_a_loop_that_macros_unroll(opencl_s, monkeypatch):
    monkeypatch.setattr(budget, "MAX_EXPANDED_TOKENS", 2000)
    twice = "#define TWICE(a) a a\n"
    with advised("Use loops or functions in place of macros"):
        opencl_s.kernel(twice + kernel("TWICE(" * 10 + "*x += 1;" + ")" * 10))
    loop = kernel("for (int i = 0; i < 1024; i++) *x += 1;")
    assert result_of(opencl_s, opencl_s.kernel(loop)) == 1024


def test_a_table_in_the_source(opencl_s, monkeypatch):
    monkeypatch.setattr(dialect, "MAX_SOURCE_BYTES", 10_000)
    s, table, last = opencl_s, list(range(5000)), "*x = table[4999];"
    with advised("pass large tables as buffers"):
        s.kernel(f"__constant int table[] = {{{str(table)[1:-1]}}};" + kernel(last))
    assert (
        result_of(s, s.kernel(kernel(last, "__global int *table, ")), s.upload(table, "i4")) == 4999
    )


def test_a_deep_expression(opencl_s):
    def nested(depth):
        return "(1 + " * depth + "*x" + ")" * depth

    with advised("Split the expression into several"):
        opencl_s.kernel(kernel(f"*x = {nested(2100)};"))
    assert result_of(opencl_s, opencl_s.kernel(kernel(f"*x = {nested(100)};" * 21))) == 2100


@pytest.mark.parametrize(
    ("module", "limit", "advice"),
    [
        (declarators, "MAX_DECLARED_FIELDS", "Use arrays"),
        (layouts, "MAX_CHECKED_FIELDS", "Use arrays in place of repeated fields"),
    ],
    ids=["declared", "checked"],
)
def test_a_struct_with_very_many_fields(opencl_s, monkeypatch, module, limit, advice):
    monkeypatch.setattr(module, limit, 100)
    s, row = opencl_s, opencl_s.upload(np.array([(range(200),)], [("n", "i4", 200)]))
    fields = ", ".join(f"n{i}" for i in range(200))
    source = "typedef struct { int %s; } Row;" + kernel("*x = row->%s;", "__global Row *row, ")
    with advised(advice):
        result_of(s, s.kernel(source % (fields, "n199")), row)
    assert result_of(s, s.kernel(source % ("n[200]", "n[199]")), row) == 199
