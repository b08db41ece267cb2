"""The generated expressions of one seed, as a kernel that tells the type and value of each."""

import numpy as np

from tests.differential.generator import (
    DECLARATIONS,
    ENUMS,
    FLOAT_BITS,
    FLOATS,
    NUMBERS,
    Generator,
    variable,
)

THREADS = 32  # Each has other inputs.
ROOM = 1 << 14  # Bytes that a thread has for a struct.
_EDGES = [0, 1, -1, 2, 31, 33, 127, 128, 200, 2**15, 2**31 - 1, 2**31, 2**63 - 1, -(2**63)]
_MACROS = """
#define IS_FLOAT(e) ((__typeof__(e))0.5 == 0.5)
#define TYPE(e) (100 * sizeof(e) + 10 * IS_FLOAT(e) + ((__typeof__(e))-1 < 0))
#define TELL(n, e) { __typeof__(e) r = e; TOLD(n, 0) = TYPE(r); \\
    TOLD(n, 1) = IS_FLOAT(r) ? as_long((double)r + 0) : (long)r; }
#define TOLD(n, part) out[(n * 2 + part) * get_global_size(0) + get_global_id(0)]
"""


class Batch:
    def __init__(self, seed, count=100):
        generator = Generator(seed)
        self.declarations, structs, self.layouts = DECLARATIONS, [], []
        for name in ("A", "B", "C", "D"):
            text, places = generator.struct(name, structs[:2])
            self.declarations += text
            structs.append((name, places))
            self.layouts += [f"sizeof({name})", f"__alignof__({name})"]
        self.expressions = list(self.layouts)
        while len(self.expressions) < count:
            name, places = generator.pick(structs)
            path, held, lanes = generator.pick(places)
            place, roll = f"(*(__global {name} *)room){path}", generator.random()
            if roll < 0.04:
                self.expressions.append(f"(__global char *)&{place} - room")
            elif roll < 0.15:
                self.expressions.append(generator.update(place, held, lanes, 1))
            else:
                self.expressions.append(generator.scalar(generator.randint(1, 3)).text)
        random = np.random.default_rng(seed)
        self._inputs = random.integers(-(2**63), 2**63 - 1, (THREADS, 64))
        edges = random.random(self._inputs.shape) < 0.6
        self._inputs[edges] = random.choice(_EDGES, edges.sum())

    def source(self, statements=None):
        statements = statements or [f"TELL({n}, ({e}))" for n, e in enumerate(self.expressions)]
        return (
            f"{self.declarations}{_MACROS}"
            "__kernel void run(__global const long *in, __global char *room, __global long *out)"
            f"{{\nin += 64 * get_global_id(0); room += {ROOM} * get_global_id(0);\n"
            + "\n".join([*_variables(), *statements, "}"])
        )

    def run(self, session):
        """For each expression, its type and its value in each thread."""
        with session.scope() as s:
            out = s.zeros((len(self.expressions), 2, THREADS), np.int64)
            room = s.zeros(THREADS * ROOM, np.int8)
            s.kernel(self.source())(s.upload(self._inputs), room, out, threads=THREADS)
            return out.download()

    def differing(self, first, second):
        return set(np.flatnonzero((first != second).any(axis=(1, 2))).tolist())


def _variables():
    def value(name, index):
        if name in FLOATS:
            return f"({name})(in[{index}] % {16 << FLOAT_BITS}) * 0.0625f"
        return f"({name})(in[{index}]{' & 1' * (name == 'bool')})"

    for index, name in enumerate([*NUMBERS, "bool", *ENUMS]):
        yield f"{name} {variable(name)} = {value(name, index)};"
    for index, name in enumerate(NUMBERS):
        for lanes in (2, 3, 4):
            values = (value(name, 16 + 4 * index + lanes + lane) for lane in range(lanes))
            yield f"{name}{lanes} v_{name}{lanes} = ({name}{lanes})({', '.join(values)});"
