"""The maths functions on zeros, infinities, NaN and the ends of the range."""

import itertools

import numpy as np
import pytest

OF_ONE = """acos acosh asin asinh atan atanh cbrt ceil cos cosh cospi erf erfc exp exp2 exp10 expm1
fabs floor lgamma log log2 log10 log1p logb rint round rsqrt sin sinh sinpi sqrt tan tanh tgamma
trunc sign degrees radians length isnan isinf isfinite"""
OF_TWO = """atan2 fdim fmax fmin fmod hypot nextafter pow powr remainder step isequal isnotequal
isless isgreaterequal"""
EXPRESSIONS = [
    *(f"{name}(x)" for name in OF_ONE.split()),
    *(f"{name}(x, y)" for name in OF_TWO.split()),
    *(f"{name}(x, {n})" for name in ("pown", "ldexp") for n in (-3, 0, 2)),
    *(f"{name}(x, &w)" for name in ("fract", "modf", "sincos")),
    *(f"({name}(x, &w), w)" for name in ("fract", "modf", "sincos")),
    "frexp(x, &e)",
    "isnan(y) ? 0 : copysign(x, y)",
]


@pytest.mark.parametrize(("name", "dtype"), [("float", "f4"), ("double", "f8")])
def test_they_give_what_opencl_gives(cuda_s, reference, name, dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.tiny, 0.5, 1, 1.5, 2, 3, 2**24, limits.max / 2, np.inf]
    values = [*sizes, *(-np.float64(size) for size in sizes), np.nan]
    pairs = np.array(list(itertools.product(values, values)), dtype)
    stores = "".join(f"*out++ = {expression};\n" for expression in EXPRESSIONS)
    source = f"""__kernel void k(__global const {name} *in, __global {name} *out) {{
        size_t i = get_global_id(0); {name} x = in[2 * i], y = in[2 * i + 1], w; int e;
        out += i * {len(EXPRESSIONS)}; {stores} }}"""

    def run(s):
        out = s.empty((len(pairs), len(EXPRESSIONS)), dtype)
        s.kernel(source)(s.upload(pairs), out, threads=len(pairs))
        return out.download()

    expected, found = run(reference), run(cuda_s)
    close = np.isclose(found, expected, 64 * limits.eps, limits.tiny, equal_nan=True)
    wrong = {
        EXPRESSIONS[n]: f"{pairs[row]}: {found[row, n]}, not {expected[row, n]}"
        for row, n in np.argwhere(~close)
    }
    assert not wrong, "\n".join(map(str, wrong.items()))
