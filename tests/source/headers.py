"""Headers for the tests of `program.struct`. `G` marks what a pointer leads to."""

PORTABLE = """
#ifdef __OPENCL_VERSION__
#define G __global
#define KERNEL __kernel
#else
#define G
#define KERNEL __global__
#endif
"""

C_TYPES = (
    PORTABLE
    + """
#define SLOTS (2 + 1)
typedef float real;
typedef enum { MATTE, METAL = 5, GLASS } Finish;
enum Wide { TOP = 0x80000000u, ALL = ~0u };
enum __attribute__((packed)) Tiny { ONE = 1, MINUS = -1 };
typedef struct { real x, y, z; } Vec3;
typedef struct { char tag; double mass; short pair[SLOTS][2]; Vec3 corners[2]; } Body;
typedef struct { Finish finish; enum Wide wide; enum Tiny tiny; enum { P, Q } mode; } Modes;
typedef union { float f; unsigned u; unsigned char b[4]; } Bits;
typedef union { struct { float x, y; }; float v[2]; } Point;
typedef struct {
    char kind;
    struct { int a; char b; } inner;
    union { double d; int i; struct { short lo, hi; }; };
    struct { char last; };
    Bits bits;
} Nested;
typedef struct { char c; float3 v; float4 m[2]; uchar2 u; G float3 *many; } Vectors;
typedef struct __attribute__((packed)) { char c; double d; short s; } Tight;
typedef struct __attribute__((aligned(64))) { int a; } Line;
typedef struct { char c; int i __attribute__((aligned(16))); Line line; Tight tight; } Spaced;
#pragma pack(push, 2)
typedef struct { char c; double d; } ByTwo;
#pragma pack(pop)
typedef struct node { int key; G struct node *next; G struct Owner *owner; } Node;
typedef struct Owner { Node first; G Node *slots[2]; } Owner;
typedef struct { G Vec3 *points; G float *weights; int count; } Cloud;
typedef struct { int rows, nnz; G int *starts; G int *columns; G double *values; } Csr;
typedef struct { G float *G *rows; G int *sizes; int n; } Ragged;
typedef struct { G float (*quads)[4]; G float *planes[3]; int n; } Rows;
typedef struct { char name[8]; G const char *label; G void *any; G struct Hidden *h; } Loose;
typedef struct { Vec3 centre; float radius; } Ball;
typedef struct { G Vec3 *corners; int n; } Polygon;
typedef struct { int kind; G void *shape; } Thing;
typedef struct { G void *G *shapes; G int *kinds; int n; } Things;
typedef struct { int lambda, in, in_, None, self, gpu, np, list, bytes, __secret; } Words;
typedef struct { G Vec3 *str; G char *field; Vec3 at; G struct node *node; int NDArray; } Hiding;
typedef enum { name, value, _x_, from, real_ } Odd;
"""
)
C_STRUCTS = """Vec3 Body Modes Bits Point Nested Vectors Tight Line Spaced ByTwo Node Owner Cloud
    Csr Ragged Rows Loose Ball Polygon Thing Things Words Hiding""".split()  # noqa: SIM905

CPP_TYPES = (
    PORTABLE
    + """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
namespace geo {
struct Vec { float x; };
namespace fine { struct Vec { double x; }; enum class Side : unsigned char { far = 200 }; }
}
struct Empty {};
struct Base { int id; double w; char c; __device__ Base() {} };
struct Other { short id; };
struct Derived : Empty, Base, Other { char d; int id; static constexpr int N = 3; };
template <class T, int N> struct Box { T v[N]; Box *next; };
using Box3 = Box<float, 3>;
struct Uses { geo::Vec p; geo::fine::Vec q; Box<geo::Vec, 2> r; geo::fine::Side side; };
class Shy { int secret; struct alignas(16) In { char c; } in; In *p; public: int open; };
struct Halves { __half h; __half2 h2; __nv_bfloat16 b; __nv_bfloat162 b2; __half2 *p; int n; };
enum class Big : unsigned long long { all = ~0ull };
enum class Signed : long long { low = -5 };
struct Enums { Big big; Signed low; };
struct stat { int size; };
__device__ int stat(int);
"""
)
CPP_STRUCTS = ["geo::Vec", "Derived", "Box3", "Box<int, 2>", "Uses", "Shy", "Halves", "Enums"]


def with_kernels(header, names):
    """Kernel `take0` has a pointer to the first of `names`, and so on."""
    lines = (f"KERNEL void take{i}(G {name} *p) {{}}\n" for i, name in enumerate(names))
    return header + "".join(lines)
