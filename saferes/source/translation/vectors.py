"""OpenCL's vectors of 2, 3 and 4 lanes in C++.

CUDA's own vectors will not do: some have another layout, and C++ fills them lane by lane where
OpenCL spreads one number over all lanes. Swizzles and comparisons are left undefined, so they fail.
"""

from __future__ import annotations

from saferes.source.scalars import built_in_type
from saferes.source.translation.names import ELEMENTS, LONG

# Generated structs hold CUDA's own for these, as they have the backend's layout.
CUDA_TWINS = {
    name: "::" + name.replace("long", LONG.replace(" ", ""))
    for name in (*(f"{element}3" for element in ELEMENTS), "long4", "ulong4", "double4")
}

_TRAITS = """
template <class V> struct saferes_lanes { typedef V element; static constexpr int count = 0; };
template <class V> struct saferes_lanes<const V> : saferes_lanes<V> {};
template <class V> struct saferes_lanes<volatile V> : saferes_lanes<V> {};
template <class T, int N> struct saferes_vector {};
template <class... A> struct saferes_first {};
template <bool Found, class A, class... Rest> struct saferes_pick : saferes_first<Rest...> {};
template <class A, class... Rest> struct saferes_pick<true, A, Rest...> : saferes_lanes<A> {
  typedef typename saferes_vector<typename saferes_lanes<A>::element,
                                  saferes_lanes<A>::count>::type type;
};
template <class A, class... Rest>
struct saferes_first<A, Rest...> : saferes_pick<(saferes_lanes<A>::count > 0), A, Rest...> {};
template <class A, class B> struct saferes_same { static constexpr bool value = false; };
template <class A> struct saferes_same<A, A> { static constexpr bool value = true; };
"""
_TYPE = """
struct alignas({size}) saferes_{name} {{
  {element} {members}{spare};
  saferes_{name}() = default;
  constexpr saferes_{name}({parameters}) : {stored} {{}}
  constexpr saferes_{name}({element} all) : saferes_{name}({spread}) {{}}
  // True sets every bit of an integer lane.
  template <class B> requires saferes_same<B, bool>::value
  constexpr saferes_{name}(B all) : saferes_{name}(({element})-all) {{}}
  // As templates, these leave the type trivial to copy.
  template <int = 0> saferes_{name}(const volatile saferes_{name} &v)
      : saferes_{name}({copied}) {{}}
  template <int = 0> auto &operator=(saferes_{name} v) volatile {{ {assigned} return *this; }}
  {conversions}
}};
typedef saferes_{name} {name};
"""
_CONVERSIONS = """
  constexpr saferes_{name}({twin} v) : saferes_{name}({copied}) {{}}
  constexpr operator {twin}() const {{ return {{{members}}}; }}
"""
_LANES = """
template <> struct saferes_lanes<{name}> {{
  typedef {element} element; static constexpr int count = {lanes};
}};"""
_VECTOR = "template <> struct saferes_vector<{element}, {lanes}> {{ typedef {name} type; }};\n"
_HELPERS = """
template <class T, class A> constexpr T saferes_lane(const A &a, int i) {
  constexpr int count = saferes_lanes<A>::count;
  if constexpr (count == 0) return (T)a;
  else {
    static_assert(saferes_same<T, typename saferes_lanes<A>::element>::value,
                  "vectors of different types do not mix");
    if constexpr (count > 3) if (i == 3) return a.w;
    if constexpr (count > 2) if (i == 2) return a.z;
    return i ? a.y : a.x;
  }
}
// An integer lane wraps around, where C++ may assume that it never overflows.
template <class T> constexpr auto saferes_wrapping(T x) {
  if constexpr ((T)0.5 != 0) return x;
  else if constexpr (sizeof(T) == 8) return (ulong)x;
  else return (uint)x;
}
// The arguments of a built-in function, where it has no form that takes a scalar.
template <bool Spread, class A> constexpr auto saferes_argument(A a) {
  if constexpr (Spread && saferes_same<A, bool>::value) return -a;
  else return a;
}
template <class... A> constexpr int saferes_vector_places() {
  int places = 0;
  ((places = places * 10 + 1 + (saferes_lanes<A>::count > 0)), ...);
  return places;
}
template <class T, int N, class F> constexpr auto saferes_each(F f) {
  typedef typename saferes_vector<T, N>::type V;
  if constexpr (N == 2) return V{(T)f(0), (T)f(1)};
  else if constexpr (N == 3) return V{(T)f(0), (T)f(1), (T)f(2)};
  else return V{(T)f(0), (T)f(1), (T)f(2), (T)f(3)};
}
template <class R, class F, class... A> constexpr auto saferes_map(F f, A... a) {
  typedef typename saferes_first<A...>::element T;
  constexpr int N = saferes_first<A...>::count;
  static_assert(((saferes_lanes<A>::count == 0 || saferes_lanes<A>::count == N) && ...),
                "vectors of different lengths do not mix");
  return saferes_each<R, N>([&](int i) { return f(saferes_lane<T>(a, i)...); });
}
template <class T, class A> constexpr void saferes_append(T *lanes, int &used, const A &a) {
  for (int i = 0; i == 0 || i < saferes_lanes<A>::count; i++) lanes[used++] = saferes_lane<T>(a, i);
}
template <class V, class... A> constexpr auto saferes_literal(A... a) {
  typedef typename saferes_lanes<V>::element T;
  constexpr int given = ((saferes_lanes<A>::count ? saferes_lanes<A>::count : 1) + ...);
  static_assert(given == saferes_lanes<V>::count, "a vector literal takes a value for each lane");
  T lanes[given] = {};
  int used = 0;
  (saferes_append(lanes, used, a), ...);
  return saferes_each<T, saferes_lanes<V>::count>([&](int i) { return lanes[i]; });
}
"""
_BINARY = """
template <class A, class B> constexpr typename saferes_first<A, B>::type operator{sign}(A a, B b) {{
  typedef typename saferes_first<A, B>::element T;
  return saferes_map<T>([](T x, T y) {{ return {operation}; }}, a, b);
}}
template <class A, class B, class = typename saferes_first<A>::type>
constexpr A &operator{sign}=(A &a, B b) {{ return a = a {sign} b; }}
"""
_OPERATIONS = {
    "+ - *": "saferes_wrapping(x) {} saferes_wrapping(y)",
    "/ % & | ^": "x {} y",
    "<< >>": "x {} (y & (8 * sizeof(T) - 1))",
}
_UNARY = """
template <class A> constexpr typename saferes_first<A>::type operator{sign}(A a) {{
  typedef typename saferes_first<A>::element T;
  return saferes_map<T>([](T x) {{ return {sign}saferes_wrapping(x); }}, a);
}}
"""
_VECTOR_SHIFT = "template <class A, class = typename saferes_first<A>::type>\n"
_VECTOR_SHIFT += "constexpr A saferes_count(A a) { return a; }\n"


def vector_support() -> str:
    parts = [_TRAITS]
    parts += [_type(element, lanes) for element in ELEMENTS for lanes in (2, 3, 4)]
    parts += [_HELPERS, _VECTOR_SHIFT]
    for signs, operation in _OPERATIONS.items():
        parts += [_BINARY.format(sign=s, operation=operation.format(s)) for s in signs.split()]
    parts += [_UNARY.format(sign=sign) for sign in "+-~"]
    return "".join(parts)


def _type(element: str, lanes: int) -> str:
    name = f"{element}{lanes}"
    scalar = built_in_type(name, "opencl")
    assert scalar
    axes = "xyzw"[:lanes]
    fields = {
        "name": name,
        "element": element,
        "lanes": lanes,
        "size": scalar.size,
        "members": ", ".join(axes),
        "parameters": ", ".join(f"{element} {axis}" for axis in axes),
        # With a gap in place of a fourth lane, the compiler would copy byte by byte.
        "spare": ", saferes_spare" * (lanes == 3),
        "stored": ", ".join(
            [f"{axis}({axis})" for axis in axes] + ["saferes_spare()"] * (lanes == 3)
        ),
        "spread": ", ".join(["all"] * lanes),
        "assigned": " ".join(f"{axis} = v.{axis};" for axis in axes),
        "copied": ", ".join(f"v.{axis}" for axis in axes),
    }
    twin = CUDA_TWINS.get(name)
    conversions = _CONVERSIONS.format(**fields, twin=twin) if twin else ""
    text = _TYPE.format(**fields, conversions=conversions)
    text += _LANES.format(**fields | {"name": twin}) if twin else ""
    return text + _LANES.format(**fields) + _VECTOR.format(**fields)
