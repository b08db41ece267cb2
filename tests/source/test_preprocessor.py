import pytest

from saferes.errors import CompileError
from saferes.source.preprocessor import Preprocessor
from saferes.source.tokens import tokenize


def run(text, folders=()):
    preprocessor = Preprocessor([str(folder) for folder in folders], {"__VERSION": "120"}.get)
    preprocessor.feed(text, "main.cl")
    return preprocessor.tokens


def words(tokens):
    return [token.text for token in tokens]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#define A B\n#define B A\nA B", "A B"),
        ("#define F(x) (x + x)\nF(F(1)) F", "((1 + 1) + (1 + 1)) F"),
        ("#define F (x)\nF(1)", "(x)(1)"),
        ("#define f(a) a*g\n#define g(a) f(a)\nf(2)(9)", "2*9*g"),
        ("#define J(a, b) a##b\n#define K(a, b) J(a, b)\n#define N 4\nJ(v, N) K(v, N)", "vN v4"),
        ("#define T(a, b, c) x a##b##c\nT(1,,3) T(,,) T(,2,)", "x 13 x x 2"),
        ('#define S(x) #x\nS( a  +b "c" )', r'"a +b \"c\""'),
        ("#define V(a, ...) f(a, __VA_ARGS__)\nV(1, 2, (3, 4))", "f(1, 2, (3, 4))"),
        ("#define V(a, ...) f(a, ##__VA_ARGS__)\nV(1) V(1, 2)", "f(1) f(1, 2)"),
        ("#define V(...) f(1, ##__VA_ARGS__)\nV() V(2)", "f(1) f(1, 2)"),
        ("#define V(a, ...) __VA_ARGS__##a\nV(, 1,)", "1,"),
        ("#define I(x) x\n#define A I(A) B\n#define B A\nI(I(A))", "A A"),
        ("#define O F(O\n#define F(x) x\nO)", "O"),
        ("#define I(x) x\n" + "I(" * 600 + "1" + ")" * 600, "1"),
        ("#if 0\n#elifdef INT_MAX\na\n#elifndef B\nb\n#endif", "a"),
        ("#if 0\nit's /*\n#endif\nx", "x"),
        ("#define L a \\\n b /* c\n */ d\nL __LINE__", "a b d 4"),
        ("#define A 1\nA\n#undef A\nA", "1 A"),
        ("#if 0\n#if 1\na\n#else\nb\n#endif\n#elif 1\nc\n#elif 1\nd\n#else\ne\n#endif", "c"),
        ("#if 0\nit's\n#nonsense\n#endif\n#\nx", "x"),
        ("#define TWICE(x) x x\nTWICE(__COUNTER__) __COUNTER__", "0 0 1"),
        (
            "#define X 0\n#define HAS defined(X) && defined X\n#if HAS\ndefined X\n#endif",
            "defined 0",
        ),
        (
            "#define E\n#define F(...) f(0 __VA_OPT__(,) __VA_ARGS__)\nF() F(E) F(1)",
            "f(0) f(0) f(0, 1)",
        ),
        ("#define F(...) __VA_OPT__(__VA_ARGS__)\nF(__COUNTER__) F(__COUNTER__)", "0 1"),
        ("#define X Q\n#define I(a) a\n#define D defined(X)\n#if !I(D)\nx\n#endif", "x"),
        ("#line 70\n__LINE__ __FILE__", '70 "main.cl"'),
    ],
)
def test_expansion(text, expected):
    assert words(run(text)) == words(tokenize(expected))


@pytest.mark.parametrize(
    "condition",
    [
        "1 + 2 * 3 == 7 && (1 << 4 | 1) == 0x11 && 010 == 8",
        "-7 / 2 == -3 && -7 % 2 == -1",
        "-1 < 0 && !(-1 < 0u) && ~0u == 0xffffffffffffffff",
        "0 && 1 / 0 || (0 ? 0 : 1 ? 2 : 0) == 2",
        "(1 ? 0 ? 5 : 6 : 7) == 6 && (1 ? -1 : 0u) > 0 && -1 >> 1u == -1 && 8 - 2 - 1 == 5",
        pytest.param("(" * 5000 + "!" * 3000 + "1" + ")" * 5000, id="deep"),
        "'a' == 97 && UNKNOWN == 0 && !defined UNKNOWN",
        "defined(__VERSION) && __VERSION >= CL_VERSION_1_2 && INT_MAX == 2147483647",
    ],
)
def test_conditions(condition):
    assert words(run(f"#if {condition}\nyes\n#endif\n#if !({condition})\nno\n#endif")) == ["yes"]


def test_tokens_keep_their_file_and_line(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "a.h").write_text('#pragma once\n#include "b.h"\na')
    (tmp_path / "sub" / "b.h").write_text("\n\n\nb")
    tokens = run('#define H "sub/a.h"\n#include H\n#include <sub/a.h>\nc', [tmp_path])
    assert [(t.text, t.file.rpartition("/")[2], t.line) for t in tokens] == [
        ("b", "b.h", 4),
        ("a", "a.h", 3),
        ("c", "main.cl", 4),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n#if 1\n", "main.cl:2: .*no #endif"),
        ("#endif", "no #if"),
        ("#if 1 +\n#endif", "not an integer constant"),
        *((f"#if {bad}\n#endif", "not an integer") for bad in ("1)", "(1", "1 ? 2", "(1 : 2)")),
        ("#error first\n#error second", "first"),
        ("#define F(a) a\nF(1, 2)", "takes 1 argument"),
        ("#define F(a) a\nF(1", "do not end"),
        ('#include "gone.h"', "include_dirs"),
        ("#error too small", "too small"),
        ("#line", "not an integer"),
        ("#define P(a) ## a\nP(1)\n#include", "header"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(CompileError, match=message):
        run(text)


def test_a_header_without_a_guard_is_read_each_time(tmp_path):
    (tmp_path / "a.h").write_text("#if N > 1\nbig\n#endif\nN")
    text = "".join(f'#undef N\n#define N {n}\n#include "a.h"\n' for n in (1, 2, 0))
    assert words(run(text, [tmp_path])) == ["1", "big", "2", "0"]


def test_tables_of_ordinary_size_are_within_the_limits():
    row = "#define ROW(i) { (i) * 0.5f, sin_##i, #i },\n"
    tokens = run(row + "".join(f"ROW({i})\n" for i in range(20_000)))
    assert words(tokens[-12:]) == words(tokenize('{ (19999) * 0.5f, sin_19999, "19999" },'))


def test_a_guarded_header_may_be_included_often(tmp_path):
    lines = "".join(f"#define R{n} (BASE + {n} * 4)\n" for n in range(2000))
    (tmp_path / "g.h").write_text(f"#ifndef G\n#define G\n{lines}#endif\n")
    assert words(run('#include "g.h"\n' * 40 + "R7", [tmp_path])) == [*"(", "BASE", *"+7*4)"]


def test_passing_arguments_on_adds_no_tokens():
    levels = "".join(f"#define E{n + 1}(x) E{n}(E{n}(E{n}(x)))\n" for n in range(5))
    assert len(run(f"#define E0(x) x\n{levels}E5({'a ' * 3000})")) == 3000
