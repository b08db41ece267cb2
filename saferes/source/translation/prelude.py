"""What goes in front of translated OpenCL C: only the parts that it uses, to compile quickly."""

from __future__ import annotations

import re
from collections.abc import Set

from saferes.source.translation.builtins import definition
from saferes.source.translation.vectors import VECTOR_NAMES, vector_support

_CORE = """
static_assert(sizeof(long) == 8, "OpenCL C needs a platform whose long has 64 bits");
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
#define __typeof__(value) typename saferes_object<decltype(value)>::type
template <class A> constexpr A saferes_as_c(A a) { return a; }
constexpr int saferes_as_c(bool a) { return a; }
"""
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


def prelude(words: Set[str], vectors: bool) -> str:
    """`words` are the names in the program. `vectors` says that it gets some from elsewhere."""
    vectors = vectors or any(w in VECTOR_NAMES or _GIVES_VECTOR.fullmatch(w) for w in words)
    parts = [_CORE, _SIGNED_CHAR if any("char" in word for word in words) else ""]
    parts.append(vector_support() if vectors else "")
    if words & {"<<", ">>", "<<=", ">>="}:
        parts += [_COUNT, _SHIFT.format(sign="<<"), _SHIFT.format(sign=">>")]
    parts += [definition(word, vectors) for word in sorted(words) if word.isidentifier()]
    return "".join(parts)
