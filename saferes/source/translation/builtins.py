"""OpenCL's built-in functions in C++.

Each has the overloads that OpenCL gives it, so a call picks the same types in both languages.
In a definition, T is the type, U its unsigned twin, and `#` the suffix of CUDA's float functions.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from saferes.source.translation.names import ELEMENTS

_INTEGERS, _FLOATS = ELEMENTS[:8], ELEMENTS[8:]
_WORDS = ("int", "uint")
_ATOMIC = ("int", "uint", "long", "ulong")


class _Definition(NamedTuple):
    types: tuple[str, ...]
    text: str  # The result type, then `(parameters) { body }`.
    lanewise: bool


def _table(types: tuple[str, ...], lanewise: bool, rows: str) -> Iterator[tuple[str, _Definition]]:
    """A row is `RESULT NAME[|NAME...](PARAMETERS) EXPRESSION`, in which `@` is the name."""
    for row in rows.strip().split("\n"):
        match = re.fullmatch(r"\s*(\w+) ([\w|]+)(\(.*?\)) (.*)", row)
        assert match, row
        result, names, parameters, body = match.groups()
        body = body if body.startswith("{") else f"{{ return {body}; }}"
        for name in names.split("|"):
            bare = re.sub(r"^(native|half)_", "", name)
            text = f"{result} {name}{parameters} {body.replace('@', bare)}"
            yield name, _Definition(types, text, lanewise)


_FLOAT_FUNCTIONS = """
    T acos|acosh|asin|asinh|atan|atanh|cbrt|ceil|cos|cosh|cospi|erf|erfc|exp|exp2(T x) ::@#(x)
    T exp10|expm1|fabs|floor|lgamma|log|log2|log10|log1p|logb|rint|round|rsqrt(T x) ::@#(x)
    T sin|sinh|sinpi|sqrt|tan|tanh|tgamma|trunc(T x) ::@#(x)
    T atan2|copysign|fdim|fmax|fmin|fmod|hypot|nextafter|pow|remainder(T x, T y) ::@#(x, y)
    T fma(T a, T b, T c) ::fma#(a, b, c)
    T mad(T a, T b, T c) a * b + c
    T powr(T x, T y) x > 0 && x != 1 && y != 0 ? ::pow#(x, y) : ::exp2#(y * ::log2#(x))
    T min|max(T x, T y) ::f@#(x, y)
    T clamp(T x, T low, T high) ::fmin#(::fmax#(x, low), high)
    T mix(T x, T y, T a) x + (y - x) * a
    T step(T edge, T x) x < edge ? 0 : 1
    T smoothstep(T a, T b, T x) { T t = ::fmin#(::fmax#((x - a) / (b - a), (T)0), (T)1); \
return t * t * (3 - 2 * t); }
    T sign(T x) x > 0 ? 1 : x < 0 ? -1 : x == 0 ? x : 0
    T degrees(T x) x * (T)57.295779513082323
    T radians(T x) x * (T)0.017453292519943295
"""
_QUICK_FUNCTIONS = """
    T native_cos|native_sin|native_tan|native_exp|native_exp10(T x) ::__@f(x)
    T native_log|native_log2|native_log10(T x) ::__@f(x)
    T half_cos|half_sin|half_tan|half_exp|half_exp10|half_log|half_log2|half_log10(T x) ::@f(x)
    T native_exp2|native_sqrt|native_rsqrt|half_exp2|half_sqrt|half_rsqrt(T x) ::@f(x)
    T native_recip|half_recip(T x) 1 / x
    T native_divide|half_divide(T x, T y) x / y
    T native_powr|half_powr(T x, T y) ::powf(x, y)
"""
# On vectors these would give -1 for true, or take lanes of another type.
_SCALAR_FLOAT_FUNCTIONS = """
    int isnan|isinf|isfinite|signbit(T x) ::@(x) != 0
    int isequal(T x, T y) x == y
    int isnotequal(T x, T y) x != y
    int isgreater(T x, T y) x > y
    int isgreaterequal(T x, T y) x >= y
    int isless(T x, T y) x < y
    int islessequal(T x, T y) x <= y
    T pown(T x, int n) ::pow((double)x, (double)n)
    T ldexp(T x, int n) ::ldexp#(x, n)
    T frexp(T x, int *exponent) ::frexp#(x, exponent)
    T modf(T x, T *whole) ::modf#(x, whole)
    T sincos(T x, T *cosine) { T sine; ::sincos#(x, &sine, cosine); return sine; }
    T fract(T x, T *whole) { *whole = ::floor#(x); return x != x || x == 0 ? x : \
::isinf(x) ? ::copysign#((T)0, x) : ::fmin#(x - *whole, ::nextafter#((T)1, (T)0)); }
    T dot(T x, T y) x * y
    T length|fast_length(T x) ::fabs#(x)
    T distance|fast_distance(T x, T y) ::fabs#(x - y)
"""
# A length may overflow, or lose its digits. If it is infinite even so, only infinite lanes count.
_RESCALED = "size < SMALL ? x / SMALL : x / 4"
_DIRECTION = "::isinf(x) ? ::copysign#((T)1, x) : 0 * x"
_GEOMETRY = (
    """
    T dot(T2 a, T2 b) a.x * b.x + a.y * b.y
    T dot(T3 a, T3 b) a.x * b.x + a.y * b.y + a.z * b.z
    T dot(T4 a, T4 b) a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w
    T3 cross(T3 a, T3 b) {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x}
    T4 cross(T4 a, T4 b) {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x, 0}
""".replace(" {", " { return {").replace("}", "}; }")
    + "".join(
        f"""\
    T length|fast_length(T{n} v) {norm}
    T distance|fast_distance(T{n} a, T{n} b) {{ T{n} v = a - b; return {norm}; }}
    T{n} fast_normalize(T{n} v) {{ T size = {norm}; return size == 0 ? v : v / size; }}
    T{n} normalize(T{n} v) {{ T size = {norm}; if (::isinf(size) || size < SMALL) {{ \
v = saferes_map<T>([&](T x) {{ return {_RESCALED}; }}, v); \
if (::isinf(size = {norm})) {{ v = saferes_map<T>([](T x) {{ return {_DIRECTION}; }}, v); \
size = {norm}; }} }} return size == 0 ? v : v / size; }}
"""
        for n, norm in enumerate(
            ("::hypot#(v.x, v.y)", "::norm3d#(v.x, v.y, v.z)", "::norm4d#(v.x, v.y, v.z, v.w)"), 2
        )
    )
)
# A WORD has 32 bits or more. NVRTC 13.0 may get a condition on a 16-bit minimum or maximum wrong.
_INTEGER_FUNCTIONS = """
    U abs(T x) x > 0 ? (U)x : (U)0 - (U)x
    U abs_diff(T x, T y) x > y ? (U)x - (U)y : (U)y - (U)x
    T min|max(T x, T y) ::@((WORD)x, (WORD)y)
    T clamp(T x, T low, T high) ::min(::max((WORD)x, (WORD)low), (WORD)high)
    T hadd(T x, T y) (x >> 1) + (y >> 1) + (x & y & 1)
    T rhadd(T x, T y) (x >> 1) + (y >> 1) + ((x | y) & 1)
    T add_sat(T x, T y) y > 0 && x > HIGHEST - y ? HIGHEST : \
!(y > 0) && x < LOWEST - y ? LOWEST : x + y
    T sub_sat(T x, T y) y > 0 && x < LOWEST + y ? LOWEST : \
!(y > 0) && x > HIGHEST + y ? HIGHEST : x - y
    T clz(T x) BITS == 64 ? ::__clzll(x) : ::__clz((U)x) - (32 - BITS)
    T popcount(T x) BITS == 64 ? ::__popcll(x) : ::__popc((U)x)
    T rotate(T x, T n) (U)x << (n & (BITS - 1)) | (U)x >> (((U)0 - (U)n) & (BITS - 1))
    T mul_hi(T x, T y) HIGH_PRODUCT
    T mad_hi(T x, T y, T z) (U)(HIGH_PRODUCT) + (U)z
    T bitselect(T a, T b, T c) (a & ~c) | (b & c)
"""
_WORD_FUNCTIONS = """
    T mul24(T x, T y) (U)x * (U)y
    T mad24(T x, T y, T z) (U)x * (U)y + (U)z
"""
_ATOMICS = """
    T atomic_add|atom_add(volatile T *p, T v) ::atomicAdd((RAW *)p, (RAW)v)
    T atomic_sub|atom_sub(volatile T *p, T v) ::atomicAdd((RAW *)p, 0 - (RAW)v)
    T atomic_inc|atom_inc(volatile T *p) ::atomicAdd((RAW *)p, (RAW)1)
    T atomic_dec|atom_dec(volatile T *p) ::atomicAdd((RAW *)p, (RAW)-1)
    T atomic_xchg|atom_xchg(volatile T *p, T v) ::atomicExch((RAW *)p, (RAW)v)
    T atomic_cmpxchg|atom_cmpxchg(volatile T *p, T c, T v) ::atomicCAS((RAW *)p, (RAW)c, (RAW)v)
    T atomic_and|atom_and(volatile T *p, T v) ::atomicAnd((RAW *)p, (RAW)v)
    T atomic_or|atom_or(volatile T *p, T v) ::atomicOr((RAW *)p, (RAW)v)
    T atomic_xor|atom_xor(volatile T *p, T v) ::atomicXor((RAW *)p, (RAW)v)
    T atomic_min|atom_min(volatile T *p, T v) ::atomicMin((WORD *)p, (WORD)v)
    T atomic_max|atom_max(volatile T *p, T v) ::atomicMax((WORD *)p, (WORD)v)
"""
_WORK_ITEMS = """
    T get_global_id(const saferes_sizes &s, uint d) saferes_offset(s, d) + saferes_global_id(d)
    T get_local_id(uint d) saferes_axis(threadIdx, d, 0)
    T get_group_id(uint d) saferes_axis(blockIdx, d, 0)
    T get_local_size(uint d) saferes_axis(blockDim, d, 1)
    T get_num_groups(uint d) saferes_axis(gridDim, d, 1)
    T get_global_offset(const saferes_sizes &sizes, uint d) saferes_offset(sizes, d)
    T get_global_size(const saferes_sizes &sizes, uint d) saferes_axis(sizes, d, 1)
    uint get_work_dim(const saferes_sizes &sizes) sizes.dimensions_and_offset_x & 255
    void barrier|work_group_barrier(uint) ::__syncthreads()
    void mem_fence|read_mem_fence|write_mem_fence(uint) ::__threadfence()
"""
_MEMORY = "".join(
    f"""\
    T{n} vload{n}(ulong at, const T *p) \
saferes_each<T, {n}>([&](int i) {{ return p[{n} * at + i]; }})
    void vstore{n}(T{n} v, ulong at, T *p) {{ for (int i = 0; i < {n}; i++) \
p[{n} * at + i] = saferes_lane<T>(v, i); }}
"""
    for n in (2, 3, 4)
)

_DEFINITIONS: dict[str, list[_Definition]] = {}
for _name, _definition in (
    *_table(_FLOATS, True, _FLOAT_FUNCTIONS),
    *_table(("float",), True, _QUICK_FUNCTIONS),
    *_table(_FLOATS, False, _SCALAR_FLOAT_FUNCTIONS),
    *_table(_FLOATS, False, _GEOMETRY),
    *_table(_INTEGERS, True, _INTEGER_FUNCTIONS),
    *_table(_WORDS, True, _WORD_FUNCTIONS),
    *_table(_ATOMIC, False, _ATOMICS),
    *_table(("float",), False, "T atomic_xchg(volatile T *p, T v) ::atomicExch((T *)p, v)"),
    *_table(("float",), False, 'T nan(uint) ::nanf("")'),
    *_table(("double",), False, 'T nan(ulong) ::nan("")'),
    *_table(("ulong",), False, _WORK_ITEMS),
    *_table(ELEMENTS, False, "T select(T a, T b, long c) c ? b : a"),
    *_table(ELEMENTS, False, _MEMORY),
):
    _DEFINITIONS.setdefault(_name, []).append(_definition)

# Neither CUDA's functions of these names nor the program's overloads may stand in for OpenCL's.
# A digit for each parameter: 1 a number or a vector, 2 a pointer.
UNSUPPORTED = {
    **dict.fromkeys(("acospi", "asinpi", "atanpi", "tanpi", "ilogb", "isnormal"), 1),
    **dict.fromkeys(("all", "any", "ctz"), 1),
    **dict.fromkeys(("atan2pi", "maxmag", "minmag", "rootn", "shuffle", "upsample"), 11),
    **dict.fromkeys(("isordered", "isunordered", "islessgreater"), 11),
    **{"lgamma_r": 12, "prefetch": 21, "mad_sat": 111, "shuffle2": 111, "remquo": 112},
}
_REFUSAL = """
template <class... A> requires (saferes_number_places<A...>() == {places})
void {name}(A...) = delete;
"""

_LANEWISE = """
template <class... A, class T = typename saferes_first<A...>::element>
  inline auto {called}(A... a) {{
  auto one = [](auto... lane) {{ return {name}(lane...); }};
  constexpr bool spread = saferes_vector_places<A...>() != {places};
  typedef decltype(one(saferes_lane<T>(a, 0)...)) R;
  return saferes_map<R>(one, saferes_argument<spread>(a)...);
}}
"""
# The forms that take scalars beside vectors. A digit for each argument: 1 a scalar, 2 a vector.
_WITH_SCALARS = {"clamp": 211, "mix": 221, "step": 12, "smoothstep": 112}
_WITH_SCALARS |= dict.fromkeys(("min", "max", "fmin", "fmax"), 21)
_CONVERT = re.compile(rf"convert_({'|'.join(ELEMENTS)})([234]?)(_sat)?(?:_rt([ezpn]))?")
_REINTERPRET = re.compile(rf"as_((?:{'|'.join(ELEMENTS)})[234]?)")
_ROUNDING = {"e": "rint", "z": "trunc", "p": "ceil", "n": "floor", None: "trunc"}
_REINTERPRETATION = """
template <class A> inline {type} as_{type}(A a) {{
  static_assert(sizeof(a) == sizeof({type}), "as_{type} takes a value of its own size");
  {type} result;
  ::memcpy(&result, &a, sizeof(result));
  return result;
}}
"""


def definition(name: str, vectors: bool, overloaded: bool = False) -> str:
    """The C++ of the built-in function `name`, or "" if there is none. `vectors` are available.

    If the program has `overloaded` it, these are templates, so that the program's win a tie.
    """
    if overloaded and name in UNSUPPORTED:
        return _REFUSAL.format(name=name, places=UNSUPPORTED[name])
    text = _overloads(name, vectors)
    if vectors:
        text += _on_vectors(name, overloaded)
    return re.sub(r"(?m)^inline ", "template <int = 0> inline ", text) if overloaded else text


def _overloads(name: str, vectors: bool) -> str:
    if match := _CONVERT.fullmatch(name):
        return _conversion(name, *match.groups())
    if match := _REINTERPRET.fullmatch(name):
        return _REINTERPRETATION.format(type=match[1])
    return "".join(
        f"inline {_for_type(text, element)}\n"
        for types, text, _ in _DEFINITIONS.get(name, [])
        for element in types
        if vectors or not re.search(r"\bT[234]\b", text)
    )


def _on_vectors(name: str, overloaded: bool) -> str:
    """One template, which would win over the program's overloads. Then each form is spelled out."""
    found = [each for each in _DEFINITIONS.get(name, []) if each.lanewise]
    if not found:
        return ""
    called, places = f"saferes_{name}" if overloaded else name, _WITH_SCALARS.get(name, 0)
    parts = [_LANEWISE.format(name=name, called=called, places=places)]
    for types, text, _ in found if overloaded else ():
        names = "abc"[: text.partition(")")[0].count(",") + 1]
        forms = sorted({"2" * len(names), str(places)} - {"0"})
        for element, lanes, form in itertools.product(types, "234", forms):
            typed = (f"{element}{lanes * (d == '2')} {n}" for d, n in zip(form, names, strict=True))
            body = f"return {called}({', '.join(names)});"
            parts.append(f"inline auto {name}({', '.join(typed)}) {{ {body} }}\n")
    return "".join(parts)


def _for_type(text: str, element: str) -> str:
    signed = not element.startswith("u")
    bits = {"char": 8, "short": 16, "int": 32}.get(element.removeprefix("u"), 64)
    highest = 2 ** (bits - signed) - 1
    wide = f"(({'long' if signed else 'ulong'})x * y) >> {bits}"
    words = {
        "T": element,
        "U": "u" * signed + element,
        "BITS": str(bits),
        "HIGHEST": f"({element}){highest}ULL",
        "LOWEST": f"({element})~{highest}ULL",
        "SMALL": f"({element})0x1p-100",
        "HIGH_PRODUCT": f"::__{'' if signed else 'u'}mul64hi(x, y)" if bits == 64 else wide,
        "RAW": "unsigned long long" if bits == 64 else "unsigned",
        "WORD": ("" if signed else "unsigned ") + ("long long" if bits == 64 else "int"),
    }
    text = re.sub(rf"\b({'|'.join(words)})(?=[234]?\b)", lambda match: words[match[1]], text)
    return text.replace("#", "f" if element == "float" else "")


def _conversion(name: str, target: str, lanes: str, saturate: str | None, mode: str | None) -> str:
    if target in _FLOATS and (saturate or mode not in (None, "e")):
        return ""
    if lanes:
        one = _conversion(f"saferes_{name}", target, "", saturate, mode)
        return (
            f"{one}template <class A> inline {target}{lanes} {name}(A a) {{ return saferes_map<"
            f"{target}>([](auto lane) {{ return saferes_{name}(lane); }}, a); }}\n"
        )
    overloads = []
    for source in ELEMENTS:
        value = "x"
        if source in _FLOATS and target in _INTEGERS:
            value = _for_type(f"::{_ROUNDING[mode]}#(x)", source)
        if saturate and source in _FLOATS:
            limits = "x != x ? 0 : x >= (S)HIGHEST ? HIGHEST : x <= (S)LOWEST ? LOWEST : "
            value = _for_type(f"{limits}(T)", target).replace("(S)", f"({source})") + value
        elif saturate:
            above, below = "(ulong)x > (ulong)HIGHEST ? HIGHEST", "(long)x < (long)LOWEST ? LOWEST"
            value = _for_type(f"x > 0 ? ({above} : (T)x) : {below} : (T)x", target)
        overloads.append(f"inline {target} {name}({source} x) {{ return {value}; }}\n")
    return "".join(overloads)
