"""Short sources that ask for unbounded work, and a program that builds them under caps.

Each gives the arguments of `s.program`, and may write headers into the working folder.
"""

import json
import resource
import sys
from pathlib import Path

import numpy as np

from saferes import gpu
from saferes.runtime.launch.program import request_for
from saferes.source.program_types import ProgramTypes
from saferes.structs.ctype import Target


def kernel(body=""):
    return f"__kernel void k(__global int *o) {{ {body} }}\n"


def doubling(first, call=""):
    rest = (f"#define M{n}{call} M{n - 1}{call} M{n - 1}{call}\n" for n in range(1, 40))
    return f"#define M0{call} {first}\n{''.join(rest)}"


def nested(macro, depth, inside):
    return f"{macro}(" * depth + inside + ")" * depth


def headers(last, depth):
    for n in range(depth):
        Path(f"h{n}.h").write_text(f'#include "h{n + 1}.h"\n' * 2)
    Path(f"h{depth}.h").write_text(last)
    return '#include "h0.h"\n' + kernel()


def header(text, directive='#include "one.h"'):
    Path("one.h").write_text(text)
    return f"{directive}\n{kernel()}"


def structs(first, last):
    rest = "".join(f"typedef struct {{ T{n} a, b; }} T{n + 1};" for n in range(last))
    return f"typedef struct {{ {first} }} T0; {rest} __kernel void k(__global T{last} *o) {{}}"


PASTE = "#define C(a, b) a##b\n#define D(a) C(a, a)\n"
PASTED = nested("D", 34, "x")
BOMB = PASTE + kernel(f"int {PASTED};")
CHAIN = "#define M0 1\n" + "".join(f"#define M{n + 1} (M{n} + 1)\n" for n in range(20_000))
TOKENS, BYTES, STEPS = "1,000,000 tokens", "32 MiB", "3,000,000 steps"

# By name: the limit that the error names, and the source or all the arguments.
BOMBS = {
    "large": ("16 MiB", lambda: f"/*{'x' * (17 << 20)}*/{kernel()}"),
    "doubling": (TOKENS, lambda: doubling("+1") + kernel("o[0] = M39;")),
    "doubling of nothing": (TOKENS, lambda: doubling("", "()") + kernel("M39()")),
    "doubling of a long name": (BYTES, lambda: doubling("x" * 100_000) + kernel("M39")),
    "pasting": (BYTES, lambda: BOMB),
    "quoting": (BYTES, lambda: "#define S(a) #a\n#define D(a) S(a)\n" + kernel(PASTED)),
    "chain": ("2,000 levels", lambda: CHAIN + kernel("o[0] = M20000;")),
    "nested calls": (STEPS, lambda: "#define I(a) a\n" + kernel(nested("I", 20_000, "1"))),
    "passing on": (
        STEPS,
        lambda: (
            "".join(f"#define P{n}(x) P{n + 1}(x)\n" for n in range(60))
            + kernel(f"P0({'a ' * 100_000})")
        ),
    ),
    "empty arguments": (
        STEPS,
        lambda: f"#define P(a) {'a ' * 500}\n" + doubling("P()") + kernel("M39"),
    ),
    "doubling headers": ("16 MiB in all", lambda: headers("", 40)),
    "doubling headers with code": (STEPS, lambda: headers("#if 1\n#endif\n" * 200, 12)),
    "own header": ("200 levels", lambda: header('#include "one.h"\n' * 2)),
    "deep condition": ("10,000 levels", lambda: f"#if {'!' * 100_000}1\n#endif\n{kernel()}"),
    "deep and unusual": (
        "10,000 levels",
        lambda: f"#if L'a' + {'!' * 100_000}1\n#endif\n{kernel()}",
    ),
    "unclosed quotes": ("2,000 levels", lambda: kernel('R"(' * 20_000)),
    "structs": ("20,000,000 fields", lambda: structs("", 40)),
    "in options": (
        BYTES,
        lambda: {
            "source": kernel("int X;"),
            "options": ["-DC(a,b)=a##b", "-DD(a)=C(a,a)", f"-DX={PASTED}"],
        },
    ),
    "in two sources": (BYTES, lambda: [PASTE, kernel(PASTED)]),
    "after a deep condition": (BYTES, lambda: f"#if {nested('', 5000, '1')}\n{BOMB}#endif"),
    "after #error": (BYTES, lambda: f"#error no\n{BOMB}"),
    "after an unknown directive": (BYTES, lambda: f"#assert a(b)\n{BOMB}"),
    "after a missing header": (BYTES, lambda: f"#include <gone.h>\n{BOMB}"),
    "after a wrong call": (BYTES, lambda: f"#define F(a)\nF(1, 2)\n{BOMB}"),
    "after a lone #endif": (BYTES, lambda: f"#endif\n{BOMB}"),
    "around a directive": (BYTES, lambda: PASTE + kernel(nested("D", 34, "\n#undef Z\nx"))),
    "in #include_next": (BYTES, lambda: header(BOMB, '#include_next "one.h"')),
}
# Translation stops at these mistakes, but a device's compiler goes on, or accepts them.
FOR_A_DRIVER = {
    "in a later source": (BYTES, lambda: ["#error no", BOMB]),
    "in the working folder": (BYTES, lambda: header(BOMB, "#include <one.h>")),
    "under an unusual condition": (BYTES, lambda: f"#if '\\x41' == 65\n{BOMB}#endif"),
}


def outcome(function, *arguments):
    try:
        function(*arguments)
    except gpu.Error as error:
        return f"{type(error).__name__}: {error}"
    return "built"


def build_each(build, bombs):
    arguments = ((name, make()) for name, (_, make) in bombs.items())
    return {
        name: outcome(build, given if isinstance(given, dict) else {"source": given})
        for name, given in arguments
    }


def on_a_device():
    with gpu.session() as s:
        data = s.empty(1, np.dtype([("a", "i1", 1 << 20)]))  # CUDA maps more than the cap allows.
        cap()
        told = build_each(lambda given: s.program(**given), BOMBS)
        if s.backend == "opencl":
            told |= build_each(lambda given: s.program(**given), FOR_A_DRIVER)
        program = s.program(structs("char a;", 20))
        told["launch"] = outcome(lambda: program["k"](data, threads=1))
        told["struct"] = outcome(program.struct, "T20")
        told["dtype"] = outcome(program.dtype, "T20")
        return told


def translated():
    from saferes.backends.cuda.compiler import CudaBuild

    def build(given):
        rest = None, None, (), given.get("options", ()), (), None
        return CudaBuild(request_for(Target("cuda"), given["source"], *rest), 90)

    made = build({"source": structs("char a;", 20)})
    cap()
    return build_each(build, BOMBS) | {"struct": outcome(ProgramTypes().struct, made, "T20")}


def command():
    from saferes.cli import main

    with gpu.session():
        cap()
        Path("types.cl").write_text(BOMB)
        return main(["structs", "types.cl"])


def cap():
    """So that a limit which fails ends this process, and harms no other."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    for kind, most in (("AS", mapped + (1200 << 20)), ("CPU", 90), ("CORE", 0)):
        resource.setrlimit(getattr(resource, f"RLIMIT_{kind}"), (most, most))


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
