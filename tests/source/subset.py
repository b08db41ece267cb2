"""Expressions of the portable subset of OpenCL C, each with its value by Python's arithmetic."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

INTEGERS = {
    "char": "i1",
    "uchar": "u1",
    "short": "i2",
    "ushort": "u2",
    "int": "i4",
    "uint": "u4",
    "long": "i8",
    "ulong": "u8",
}


class Case(NamedTuple):
    """`expression` is over x, y and z of the C type `type`."""

    type: str
    expression: str
    expected: Callable
    tolerance: float = 0


class Group(NamedTuple):
    given: str  # The C types of the inputs and the results.
    result: str
    inputs: np.ndarray  # Rows of x, y and z.
    cases: list

    @property
    def source(self):
        lines = [
            f"{{ {c.type} x = in[3 * i], y = in[3 * i + 1], z = in[3 * i + 2], w; int e; "
            f"out[{row} * get_global_size(0) + i] = ({c.expression}); }}\n"
            for row, c in enumerate(self.cases)
        ]
        return (
            f"__kernel void run(__global const {self.given} *in, __global {self.result} *out) {{\n"
            f"size_t i = get_global_id(0);\n{''.join(lines)}}}"
        )


def wrap(value, code):
    bits = 8 * int(code[1])
    value %= 2**bits
    return value - 2**bits if code[0] == "i" and value >= 2 ** (bits - 1) else value


def saturate(value, code):
    limits = np.iinfo(code)
    return max(int(limits.min), min(int(limits.max), value))


def _integer_cases(name, code):
    bits = 8 * int(code[1])
    promoted = code if bits >= 32 else "i4"
    width = max(bits, 32)
    table = {
        "x": lambda x, y, z: x,
        "x << y": lambda x, y, z: wrap(x << y % width, promoted),
        "x >> y": lambda x, y, z: x >> y % width,
        "x >> (y & 7) + 33 & 255": lambda x, y, z: x >> ((y & 7) + 33) % width & 255,
        "w = x, w <<= z ? y : 1, w": lambda x, y, z: wrap(x << (y if z else 1) % width, code),
        "abs(x)": lambda x, y, z: abs(x),
        "abs_diff(x, y)": lambda x, y, z: abs(x - y),
        "min(x, y)": lambda x, y, z: min(x, y),
        "max(x, y)": lambda x, y, z: max(x, y),
        "clamp(x, min(y, z), max(y, z))": lambda x, y, z: sorted((x, y, z))[1],
        "hadd(x, y)": lambda x, y, z: (x + y) >> 1,
        "rhadd(x, y)": lambda x, y, z: (x + y + 1) >> 1,
        "add_sat(x, y)": lambda x, y, z: saturate(x + y, code),
        "sub_sat(x, y)": lambda x, y, z: saturate(x - y, code),
        "clz(x)": lambda x, y, z: bits - (x % 2**bits).bit_length(),
        "popcount(x)": lambda x, y, z: (x % 2**bits).bit_count(),
        "rotate(x, y)": lambda x, y, z: wrap((x % 2**bits * (2**bits + 1)) >> -y % bits, code),
        "mul_hi(x, y)": lambda x, y, z: x * y >> bits,
        "mad_hi(x, y, z)": lambda x, y, z: wrap((x * y >> bits) + z, code),
        "bitselect(x, y, z)": lambda x, y, z: x & ~z | y & z,
        "select(x, y, z)": lambda x, y, z: y if z else x,
        f"as_u{name.removeprefix('u')}(x)": lambda x, y, z: x % 2**bits,
        f"(({name}4)(z, x, z, z) >> ({name}4)(y)).y": lambda x, y, z: x >> y % bits,
        f"abs(({name}2)(y, x)).y": lambda x, y, z: abs(x),
    }
    if bits == 32:
        table["mad24(x & 4095, y & 4095, z & 7)"] = lambda x, y, z: (x & 4095) * (y & 4095) + z % 8
        table["mul24(x >> 22, y >> 22)"] = lambda x, y, z: (x >> 22) * (y >> 22)
    for other, target in INTEGERS.items():
        table[f"convert_{other}_sat(x)"] = lambda x, y, z, target=target: saturate(x, target)
    table["convert_short(x)"] = lambda x, y, z: wrap(x, "i2")
    for expression, f in table.items():
        yield Case(name, expression, lambda *row, f=f: wrap(f(*(wrap(v, code) for v in row)), "i8"))


def _whole(rounding, code):
    def expected(x, y, z):
        if math.isnan(x):
            return 0
        return wrap(saturate(rounding(max(-1e30, min(1e30, x))), code), "i8")

    return expected


def _conversion_cases(name):
    modes = {"": math.trunc, "_rte": round, "_rtp": math.ceil, "_rtn": math.floor}
    for (target, code), (mode, rounding) in itertools.product(INTEGERS.items(), modes.items()):
        if not mode or target in ("uchar", "int"):
            yield Case(name, f"convert_{target}_sat{mode}(x)", _whole(rounding, code))
    table = {
        f"convert_short2_sat_rte(({name}2)(y, x)).y": _whole(round, "i2"),
        "fabs(x) < 1000 ? convert_int(x) : 0": lambda x, y, z: int(x) if abs(x) < 1000 else 0,
        "isnan(x) + 2 * isinf(x) + 4 * isfinite(x)": lambda x, y, z: (
            math.isnan(x) + 2 * math.isinf(x) + 4 * math.isfinite(x)
        ),
        "isnan(x) || signbit(x)": lambda x, y, z: math.isnan(x) or math.copysign(1, x) < 0,
        "isequal(x, y) + 2 * isnotequal(x, y)": lambda x, y, z: (x == y) + 2 * (x != y),
        "isless(x, y) + 2 * islessequal(x, y)": lambda x, y, z: (x < y) + 2 * (x <= y),
        "isgreater(x, y) + 2 * isgreaterequal(x, y)": lambda x, y, z: (x > y) + 2 * (x >= y),
        "isnan(NAN) + isnan(nan(0u)) + (x < INFINITY)": lambda x, y, z: 2 + (x < math.inf),
    }
    yield from (Case(name, expression, f) for expression, f in table.items())


_OF_ONE = {
    **{n: getattr(np, n) for n in "cbrt ceil cos cosh exp exp2 expm1 fabs floor rint".split()},  # noqa: SIM905
    **{n: getattr(np, n) for n in "sin sinh tan tanh trunc sign degrees radians".split()},  # noqa: SIM905
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "erf": math.erf,
    "erfc": math.erfc,
    "exp10": lambda x: 10**x,
    "cospi": lambda x: math.cos(math.pi * x),
    "sinpi": lambda x: math.sin(math.pi * x),
    "round": lambda x: math.copysign(math.floor(abs(x) + 0.5), x),
}
_OF_POSITIVE = {
    **{name: getattr(math, name) for name in ("log", "log2", "log10", "log1p", "lgamma", "sqrt")},
    "tgamma": math.gamma,
    "rsqrt": lambda z: z**-0.5,
    "logb": lambda z: math.floor(math.log2(z)),
}
_OF_TWO = {
    **{n: getattr(math, n) for n in ("atan2", "copysign", "fmod", "hypot", "remainder")},
    "fdim": lambda x, y: max(x - y, 0),
    "fmax": max,
    "fmin": min,
    "max": max,
    "min": min,
    "nextafter": lambda x, y: x,
    "step": lambda x, y: y >= x,
    "distance": lambda x, y: abs(x - y),
}


def _maths_cases(name, tolerance):
    v2, v3, v4 = (f"({name}{lanes})" for lanes in (2, 3, 4))
    table = {f"{n}(x)": lambda x, y, z, f=f: f(x) for n, f in _OF_ONE.items()}
    table |= {f"{n}(z)": lambda x, y, z, f=f: f(z) for n, f in _OF_POSITIVE.items()}
    table |= {f"{n}(x, y)": lambda x, y, z, f=f: f(x, y) for n, f in _OF_TWO.items()}
    table |= {
        "acos(x / 4) + asin(y / 4)": lambda x, y, z: math.acos(x / 4) + math.asin(y / 4),
        "acosh(z + 1) + atanh(x / 4)": lambda x, y, z: math.acosh(z + 1) + math.atanh(x / 4),
        "pow(z, x) + powr(z, y)": lambda x, y, z: z**x + z**y,
        "pown(x, 3) + ldexp(y, 2)": lambda x, y, z: x**3 + 4 * y,
        "fma(x, y, z) + mad(z, y, x)": lambda x, y, z: x * y + z + z * y + x,
        "clamp(x, -z, z)": lambda x, y, z: max(-z, min(z, x)),
        "mix(x, y, z / 4)": lambda x, y, z: x + (y - x) * z / 4,
        "smoothstep(-z, z, x)": lambda x, y, z: (
            (t := min(1, max(0, (x + z) / 2 / z))) ** 2 * (3 - 2 * t)
        ),
        "w = frexp(x, &e), w + e": lambda x, y, z: sum(math.frexp(x)),
        "y = modf(x, &w), y + 2 * w": lambda x, y, z: x + math.trunc(x),
        "y = fract(x, &w), y + 2 * w": lambda x, y, z: x + math.floor(x),
        "y = sincos(x, &w), y + 2 * w": lambda x, y, z: math.sin(x) + 2 * math.cos(x),
        "x * M_PI_F + FLT_EPSILON": lambda x, y, z: x * float(np.float32(math.pi)) + 2**-23,
        f"dot({v4}(x, y, z, 1), {v4}(2))": lambda x, y, z: 2 * (x + y + z + 1),
        f"({v4}({v2}(x, y), z, 1) * z - 1).s1": lambda x, y, z: y * z - 1,
        f"(2 / -{v3}(x, {v2}(y, z))).z": lambda x, y, z: -2 / z,
        f"cross({v3}(x, y, z), {v3}(1, 2, 3)).y": lambda x, y, z: z - 3 * x,
        f"length({v3}(x, y, z)) + length({v2}(x, y))": lambda x, y, z: (
            math.hypot(x, y, z) + math.hypot(x, y)
        ),
        f"({v4}x + (const {name}4)(1, y, 3, 4)).y": lambda x, y, z: x + y,
        f"((__typeof__({v2}0))(x, y)).x + ({name})(x, y)": lambda x, y, z: x + y,
        f"distance({v4}(x), {v4}(y))": lambda x, y, z: 2 * abs(x - y),
        f"normalize({v3}(x, y, z)).x": lambda x, y, z: x / math.hypot(x, y, z),
        f"fmax(sin({v4}(y, y, y, x)), y).w": lambda x, y, z: max(math.sin(x), y),
        f"clamp({v2}(y, x), -z, z).y": lambda x, y, z: max(-z, min(z, x)),
        f"sizeof({name}3) / sizeof(x) + sizeof('a')": lambda x, y, z: 8,
    }
    yield from (Case(name, expression, f, tolerance) for expression, f in table.items())


def _quick_cases():
    for kind in ("native", "half"):
        for name in ("cos", "sin", "tan", "exp", "exp2", "exp10", "log", "log2", "log10", "sqrt"):
            f = (_OF_ONE | _OF_POSITIVE)[name]
            yield Case("float", f"{kind}_{name}(z)", lambda x, y, z, f=f: f(z), 1e-2)
        expression = f"{kind}_rsqrt(z) + {kind}_recip(z) + {kind}_divide(x, z) + {kind}_powr(z, y)"
        yield Case("float", expression, lambda x, y, z: z**-0.5 + (1 + x) / z + z**y, 1e-2)


_EDGES = [0, 1, -1, 33, 127, 128, 2**15, 2**31 - 1, 2**31, 2**63 - 1, -(2**63), 0x123456789ABCDEF]
_AWKWARD = [0, -0.0, 0.5, 1.5, 2.5, -2.5, -0.75, 255.5, 2.0**31, -(2.0**31), 2.0**63, 2.0**70]
_AWKWARD += [math.inf, -math.inf, math.nan]
_USUAL = [-2.5, -0.75, 0.125, 0.5, 1.25, 3]

GROUPS = {
    "integers": Group(
        "long",
        "long",
        np.array([(x, y, _EDGES[(x + 3 * y) % 11]) for x in _EDGES for y in _EDGES]),
        [case for item in INTEGERS.items() for case in _integer_cases(*item)],
    ),
    "conversions": Group(
        "double",
        "long",
        np.array([(x, y, 0) for x in _AWKWARD for y in (0.5, math.nan)]),
        [*_conversion_cases("float"), *_conversion_cases("double")],
    ),
    "maths": Group(
        "double",
        "double",
        np.array(list(itertools.product(_USUAL, _USUAL, (0.375, 2.25)))),
        [*_maths_cases("float", 2e-5), *_maths_cases("double", 1e-12), *_quick_cases()],
    ),
}

PROGRAM = """
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#define TILE 8
typedef float4 colour;
typedef struct { float3 at; int s0; } Mark;
enum { FIRST = 2, FLAG = 1 << FIRST };
__constant int primes[] = {2, 3, 5, 7};
__constant colour tint = (colour)(1, 2, 3, 4);

size_t extent(uint axis);
static inline size_t flat(void) {
    return get_global_id(0) + extent(0) * (get_global_id(1) + extent(1) * get_global_id(2));
}
size_t extent(uint axis) { return get_global_size(axis); }

__kernel void sizes(__global int *out, __global int *count) {
    out[flat()] = extent(0) + 100 * extent(1) + 10000 * extent(2) + 1000000 * get_work_dim()
                  + get_global_offset(0);
    atomic_inc(count);
}

__kernel void groups(__global int4 *out) {
    out[flat()] = (int4)(get_local_id(0), get_group_id(0), get_local_size(0), get_num_groups(0));
}

__kernel void mirror(__global int *data, __local char *small, __local long *restrict large) {
    __local int tile[TILE], total;
    __local int *mine = &tile[get_local_id(0)];
    int me = get_local_id(0), other = TILE - 1 - me, value = data[get_global_id(0)];
    if (me == 0) total = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    *mine = value; small[me] = -1; large[me] = 1000L * value;
    atomic_add(&total, 1);
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    data[get_global_id(0)] = tile[other] + large[other] + small[other] + total;
}

__kernel void atomics(volatile __global int *n, __global uint *u, __global long *l,
                      __global float *f) {
    int i = get_global_id(0);
    atomic_add(n, i); atomic_sub(n + 1, i); atomic_dec(n + 2); atomic_min(n + 3, -i);
    atomic_max(n + 4, i); atomic_or(n + 5, 1 << i); atomic_xor(n + 6, i + 1); atomic_and(n + 7, ~i);
    if (atomic_cmpxchg(n + 8, -1, 5) == -1) atomic_xchg(n + 9, 6);
    atomic_max(u, (uint)-i);
    atom_add(l, -(1L << 40));
    atomic_xchg(f, 2.5f);
    mem_fence(CLK_GLOBAL_MEM_FENCE);
}

kernel void vectors(global float3 *points, global Mark *marks, global float *packed, float2 shift) {
    int i = get_global_id(0);
    float3 p = points[i];
    p += (float3)(shift, 0);
    p.z *= tint.w;
    points[i] = p;
    marks[i] = (Mark){p * 2, i};
    typedef int2 pair;
    struct { int4 all; int one; } spread = {1, 2};
    Mark named = {.at = 0, .s0 = FLAG};
    marks[i].s0 += named.s0 + spread.all.w + spread.one + ((pair)(-3, 0)).x;
    vstore3(vload3(i, packed) + p, i, packed);
}

__kernel void template(__global int *new, __constant int *this) {
    int class = get_global_id(0), y0 = this[0], norm = 0, threadIdx = 1;
    float narrowed[2] = {class, 0.5};
    #pragma unroll
    for (int or = 0; or < 4; or++) norm += primes[or];
    switch (class) { case 1 << FIRST: goto done; }
    int delete = narrowed[0];
    new[class] = delete + y0 + norm + threadIdx;
    done:;
}
"""

VOLATILE = """
__kernel void k(volatile __global float4 *v) {
    float4 first = v[0];
    v[1] = first * 2;
    v[1] += v[0];
    v[2] = v[1];
    first = v[2];
    v[0] = fmax(v[0], 2.0f) + first;
}"""
