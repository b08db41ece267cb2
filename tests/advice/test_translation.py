"""Advice about OpenCL C that is not translated for CUDA. It needs no GPU."""

import pytest

from tests.advice.support import advised
from tests.advice.test_cuda_builds import builds

SEPARATE = "declare variables in __local memory and pointers to it in separate statements"

# The advice, a kernel's body with a gap, and what fills the gap before and after following it.
CASES = {
    "a local and its pointer": (
        SEPARATE,
        "__local int a[2]%s *p; p = a; *x = *p = 3;",
        ",",
        "; __local int",
    ),
    "a local typedef": (
        "write __local before the type, outside any typedef",
        "typedef %s a; a = 3; *x = a;",
        "__local int T; T",
        "int T; __local T",
    ),
    "a pointer in local memory": (
        "needs a typedef, as in `typedef __global int *P; __local P p;`",
        "%s p; p = x; *p = 3;",
        "__global int *__local",
        "typedef __global int *P; __local P",
    ),
    "a vector literal": (
        "put this vector literal in parentheses",
        "*x = %s.y;",
        "(int2)(2, 3)",
        "((int2)(2, 3))",
    ),
    "an empty struct": ("give it one", "struct E { %s } e; *x = 3;", "", "char unused;"),
    "a hidden name": (
        "a struct or a member of that name is declared too; rename one",
        "typedef short T; struct S { char %s; char a[sizeof(T) + 1]; } s; *x = sizeof s.a;",
        "T",
        "t",
    ),
    "a second struct": (
        "inside another struct; rename one",
        "struct B { int c; }; { struct A { struct %s { char b[3]; } b; } a; *x = sizeof a; }",
        "B",
        "C",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_what_is_rewritten_builds_and_means_the_same(s, case):
    advice, body, wrong, right = CASES[case]
    source, x = f"__kernel void k(__global int *x) {{ {body} }}", s.zeros(1, "i4")
    with advised(advice):
        builds(source % wrong)
    assert builds(source % right)
    s.kernel(source % right)(x, grid=1, block=1)
    assert x.item() == 3
