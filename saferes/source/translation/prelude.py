"""What goes in front of translated OpenCL C: only the parts that it uses, to compile quickly."""

from __future__ import annotations

import re
from collections.abc import Set

from saferes.source.translation.builtins import definition
from saferes.source.translation.names import BUILT_IN, LONG, USER, VECTOR_NAMES
from saferes.source.translation.vectors import vector_support

_CORE = """
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint, cl_mem_fence_flags;
typedef unsigned long ulong, uintptr_t;
typedef long ptrdiff_t, intptr_t;
// Raw launches pass four words: the sizes and their number. The offset is in their unused bits.
struct saferes_sizes { ulong x; uint y, offset_y, z, offset_z; ulong dimensions_and_offset_x; };
extern const saferes_sizes saferes_global_size;  // For `sizeof` and the like, outside a function.
inline ulong saferes_offset(const saferes_sizes &s, uint d) {
  return d == 0 ? s.dimensions_and_offset_x >> 8 : d == 1 ? s.offset_y : d == 2 ? s.offset_z : 0;
}
extern __shared__ __align__(32) char saferes_local_memory[];
template <class V> inline ulong saferes_axis(const V &v, uint d, ulong beyond) {
  return d == 0 ? v.x : d == 1 ? v.y : d == 2 ? v.z : beyond;
}
inline ulong saferes_global_id(uint d) {
  return saferes_axis(blockIdx, d, 0) * saferes_axis(blockDim, d, 0)
       + saferes_axis(threadIdx, d, 0);
}
inline bool saferes_surplus(const saferes_sizes &sizes) {
  return saferes_global_id(0) >= sizes.x || saferes_global_id(1) >= sizes.y
      || saferes_global_id(2) >= sizes.z;
}
template <class T> struct saferes_object { typedef T type; };
template <class T> struct saferes_object<T &> { typedef T type; };
template <class T> using saferes_type = T;
// What a type is aligned to without its typedef, and what NVRTC assumes behind a pointer.
template <class T> constexpr ulong saferes_own_alignment() {
  if constexpr (__is_class(T)) { struct derived : T {}; return alignof(derived); }
  else if constexpr (requires { T() * T(); }) return sizeof(T);
  else return alignof(T);
}
// A digit for each argument of a call: 1 for a number or a vector, 2 for anything else.
template <class A> constexpr bool saferes_is_number = requires(A a) { a * a; };
template <class... A> constexpr ulong saferes_number_places() {
  ulong places = 0;
  ((places = places * 10 + 2 - saferes_is_number<A>), ...);
  return places;
}
template <class... A> constexpr ulong saferes_most(A... a) {
  ulong most = 0;
  ((most = (ulong)a > most ? a : most), ...);
  return most;
}
// In C, `?:` promotes its branches, and a comma turns an array into a pointer.
struct saferes_promote {};
struct saferes_decay {};
template <class A> constexpr auto operator,(A a, saferes_promote) {
  if constexpr (__is_class(A) || __is_union(A)) return a;
  else return +a;
}
template <class A> constexpr A operator,(A a, saferes_decay) { return a; }
// A compound literal lasts until its block ends in C, and only for its statement in C++.
template <class A> constexpr bool saferes_is_array = false;
template <class A, ulong N> constexpr bool saferes_is_array<A[N]> = true;
template <class A> constexpr auto saferes_temporary(A &&a) {
  static_assert(!saferes_is_array<typename saferes_object<A>::type>,
                "an array in a compound literal is not translated; declare a variable");
  return a;
}
// C converts a label to the type of its switch, even if the value changes.
struct saferes_case {
  long long value;
  template <class T> constexpr operator T() const { return (T)value; }
};
inline int saferes_printed(int status) { return status < 0 ? -1 : 0; }
"""
# The types that OpenCL compilers give an enum and its constants.
_ENUMS = """
template <auto V, class T = decltype(V)> constexpr auto saferes_enumerator() {
  if constexpr (V < 0 ? (long)V == (int)V : (ulong)V < 1u << 31) return (int)V;
  else return (T)V;
}
template <int Packed, auto... V> constexpr auto saferes_integer_for() {
  constexpr bool negative = ((V < 0) || ...);
  constexpr ulong bits = ((ulong)(V < 0 ? ~V : V) | ...) << negative;
  constexpr auto either = [](auto a, auto b) { if constexpr (negative) return a; else return b; };
  // A call promotes a narrow enum to int, as it does these types.
  static_assert(!(Packed && negative && bits >> 8 && !(bits >> 16)),
                "a packed enum of two bytes with negative constants is not translated");
  if constexpr (Packed && !(bits >> 8)) return either((signed char)0, char8_t());
  else if constexpr (Packed && !(bits >> 16)) return char16_t();
  else if constexpr (!(bits >> 32)) return either(int(), uint());
  else return either((long)0, ulong());
}
"""
# A member of a packed struct, on the left of an operator such as `+=`.
_UNALIGNED = """
template <class T, class Stored> struct saferes_anywhere {{
  volatile char *bytes;
  bool is_aligned() const {{ return (ulong)bytes % sizeof(T) == 0; }}
  T load() const {{
    if (is_aligned()) return *(Stored *)bytes;
    T a;
    for (int i = 0; i < sizeof(T); i++) ((char *)&a)[i] = bytes[i];
    return a;
  }}
  T store(T a) const {{
    if (is_aligned()) *(Stored *)bytes = a;
    else for (int i = 0; i < sizeof(T); i++) bytes[i] = ((char *)&a)[i];
    return a;
  }}
  {operators}
}};
template <class T> inline saferes_anywhere<T, T> saferes_unaligned(T *p) {{ return {{(char *)p}}; }}
template <class T> inline saferes_anywhere<T, volatile T> saferes_unaligned(volatile T *p) {{
  return {{(char *)p}};
}}
"""
_UPDATE = "template <class B> T operator{sign}=(B b) {{ T a = load(); return store(a {sign}= b); }}"
_SIGNED_CHAR = 'static_assert((char)-1 < 0, "OpenCL C needs a platform whose char is signed");\n'
# OpenCL takes a shift's count modulo the width. C++ leaves a larger count undefined.
_COUNT = """
struct saferes_shift { int count; };
constexpr saferes_shift saferes_count(ulong count) { return {(int)(count & 63)}; }
"""
_SHIFT = """
template <class A> constexpr auto operator{sign}(A a, saferes_shift b) {{
  if constexpr (__is_class(A)) return a {sign} b.count;
  else return a {sign} (b.count & (8 * sizeof(+a) - 1));
}}
template <class A> constexpr A &operator{sign}=(A &a, saferes_shift b) {{
  a = a {sign} b;
  return a;
}}
"""
_GIVES_VECTOR = re.compile(r"(?:vload|vstore|as_\w+?|convert_\w+?)[234](?:_\w+)?")


def prelude(words: Set[str], vectors: bool, own: Set[str]) -> str:
    """`words` are the names in the C++. `vectors` says that it gets some from elsewhere.

    `own` are the functions that the program declares.
    """
    vectors = vectors or any(w in VECTOR_NAMES or _GIVES_VECTOR.fullmatch(w) for w in words)
    parts = [_CORE, _SIGNED_CHAR if any("char" in word for word in words) else ""]
    parts.append(_ENUMS if "saferes_enumerator" in words else "")
    parts.append(vector_support() if vectors else "")
    if "saferes_count" in words:
        parts += [_COUNT, _SHIFT.format(sign="<<"), _SHIFT.format(sign=">>")]
    if "saferes_unaligned" in words:
        updates = (_UPDATE.format(sign=sign) for sign in (*"+-*/%&|^", "<<", ">>"))
        parts.append(_UNALIGNED.format(operators="".join(updates)))
    for word in sorted(words):
        parts.append(definition(word, vectors, word in own))
        if parts[-1] and word in own:  # It overloads the built-in function, which C++ would hide.
            parts.append(f"namespace {USER} {{ using {BUILT_IN}::{word}; }}\n")
    return re.sub(r"(?<!long )\blong\b(?! long)", LONG, "".join(parts))
