"""`program.struct`, `program.dtype` and `program.enum`, with kernels that use them."""

import gc
import weakref

import numpy as np
import pytest
from numpy.typing import NDArray

from saferes import gpu, structs
from saferes.errors import ArgumentError, LayoutError, ReleasedError, UnsupportedError
from saferes.structs.ctype import Target
from tests.source.headers import C_STRUCTS, C_TYPES

RECORDS = """
typedef enum { ADD, DOUBLE = 4 } Action;
typedef struct __attribute__((packed)) { char c; int i; } Tight;
typedef struct {
    char name[6]; Action action; float3 at; Tight tight; union { float f; uint bits; };
} Record;
typedef struct { int n; float items[1]; } Header;
typedef struct Link { int key; __global struct Link *next; } Link;
struct Hidden;

__kernel void act(__global Record *records) {
    __global Record *r = records + get_global_id(0);
    r->tight.i = r->action == DOUBLE ? 2 * r->tight.i : r->tight.i + r->name[1];
    r->f = r->at.z;
}
__kernel void total(__global const Header *header, __global float *out) {
    __global const float *items = header->items;
    for (int i = 0; i < header->n; i++) *out += items[i];
}
__kernel void first(__global struct Hidden *hidden, __global float *out) {
    *out = *(__global float *)hidden;
}
__kernel void number(__global Link *links) { links[get_global_id(0)].key = 7; }
"""

SCENE = """
typedef struct { float x, y, z; } Vec3;
typedef struct { Vec3 centre; float radius; } Ball;
typedef struct { __global Vec3 *corners; int n; } Polygon;
enum Kind { BALL, POLYGON };
typedef struct Node {
    __global struct Node *next;
    __global void *shape;
    enum Kind kind;
    __global const char *label;
    __global float *__global *rows; __global int *sizes; int n_rows;
    __global float (*pairs)[2]; __global float *planes[2]; int n;
    float result;
} Node;

__kernel void measure(__global Node *node) {
    for (; node; node = node->next) {
        float sum = node->label ? node->label[1] : 0;
        if (node->kind == BALL) sum += ((__global Ball *)node->shape)->radius;
        if (node->kind == POLYGON) {
            __global Polygon *polygon = (__global Polygon *)node->shape;
            for (int i = 0; i < polygon->n; i++) sum += polygon->corners[i].y;
        }
        for (int i = 0; i < node->n_rows; i++)
            for (int j = 0; j < node->sizes[i]; j++) sum += node->rows[i][j];
        for (int i = 0; i < node->n; i++) sum += node->pairs[i][1] * node->planes[1][i];
        node->result = sum;
    }
}
"""
LENGTHS = {"corners": "n", "rows": ("n_rows", "sizes"), "pairs": "n", "planes": "n"}
TAGS = {"shape": ("kind", ["Ball", "Polygon"])}


@pytest.fixture
def program(s):
    return s.program(RECORDS)


def test_a_dtype_reaches_a_kernel(s, program):
    records = np.zeros(2, program.dtype("Record"))
    records["name"][:, 1], records["at"], records["tight"]["i"] = 5, (1, 2, 3), 10
    records["action"][1] = program.enum("Action").DOUBLE
    buffer = s.upload(records)
    program["act"](buffer, threads=2)
    result = buffer.download()
    assert (result["tight"]["i"].tolist(), result["f"].tolist()) == ([15, 20], [3, 3])


@pytest.mark.oclgrind_reports  # An index past `items[1]`.
def test_a_header_takes_any_number_of_items(s, program):
    record = np.array([(4, [1, 2, 3, 4])], [("n", "i4"), ("items", "4f4")])
    out = s.zeros(1, np.float32)
    program["total"](s.upload(record), out, threads=1)
    assert out.download()[0] == 10
    with pytest.raises(LayoutError, match=r"items\[0\] is int32"):
        program["total"](s.zeros(1, [("n", "i4"), ("items", "4i4")]), out, threads=1)


def test_only_a_single_record_may_have_more_items(s, program):
    @gpu.struct
    class Longer:
        n: gpu.i32 = 0
        items: NDArray[np.float32] = gpu.inline(3)

    total, out = program["total"], s.zeros(1, np.float32)
    records = s.zeros(2, [("n", "i4"), ("items", "3f4")])
    for one, several in ((records[:1], records), (s.upload([Longer()]), s.upload([Longer()] * 2))):
        for _ in range(2):  # The second time, the type is known.
            with pytest.raises(LayoutError, match="got 2 records"):
                total(several, out, threads=1)
            total(one, out, threads=1)
    total(s.zeros(2, program.dtype("Header")), out, threads=1)


def test_arrays_of_enums_take_arrays_and_buffers(s, device):
    program = s.program("enum E { A, B }; struct S { enum E pair[2]; __global enum E *many; };")
    cls, numbers = program.struct("S"), np.int32([1, 7])
    back = s.upload(cls(pair=numbers, many=[program.enum("E").B, 7])).download()
    assert back.pair.tolist() == back.many.tolist() == [1, 7]
    if device.real_pointers:
        s.upload(cls(many=s.upload(numbers)))


def test_your_class_that_is_named_as_the_typedef_selects_its_struct(s):
    class Disk:
        r = 2

    text = """
    typedef struct ball_s { float r; } Ball; typedef struct disk_s { float r; } Disk;
    typedef struct { int kind; __global void *shape; } Thing;
    """
    thing = s.program(text).struct("Thing", tags={"shape": ("kind", ["Ball", "Disk"])})
    assert s.upload({"shape": Disk()}, thing).download().kind == 1


def test_an_undefined_struct_takes_any_buffer(s, program):
    out = s.zeros(1, np.float32)
    program["first"](s.upload(np.float32([2.5])), out, threads=1)
    assert out.download()[0] == 2.5


def test_bare_bytes_serve_where_there_is_no_dtype(s, program):
    with pytest.raises(LayoutError, match=r's\.empty\(n, "V16"\)'):
        program.dtype("Link")
    links = s.empty(2, "V16")
    program["number"](links, threads=2)
    assert links.download().view(np.int32)[::4].tolist() == [7, 7]
    for kernel, wrong in (("number", "V8"), ("act", f"V{program.dtype('Record').itemsize}")):
        with pytest.raises(ArgumentError, match="it takes struct"):
            program[kernel](s.empty(2, wrong), threads=1)


def test_a_source_needs_no_kernel(s):
    program = s.program("typedef struct { char c; double d; } Pair;")
    assert (program.names, program.dtype("Pair").itemsize) == ([], 16)


def test_classes_outlive_the_program_and_do_not_keep_it(s):
    program = s.program(RECORDS)
    tight, build = program.struct("Tight"), weakref.ref(program._module().build)
    assert program.struct("Tight") is tight
    program.release()
    gc.collect()
    assert build() is None
    assert gpu.dtype(tight, backend=s.backend).itemsize == 5
    for ask in (program.struct, program.dtype, program.enum):
        with pytest.raises(ReleasedError):
            ask("Tight")


def test_a_loaded_binary_has_no_types(s):
    cuda = "struct Tight { int i; }; __global__ void k(Tight *t) {}"
    program = s.program(RECORDS, cuda=cuda)
    with pytest.raises(UnsupportedError, match="built from the source"):
        s.load(program.binary()).struct("Tight")


def test_a_class_reaches_a_kernel_of_another_program(s, program):
    with s.program(RECORDS) as other:
        record, tight, action = other.struct("Record"), other.struct("Tight"), other.enum("Action")
    given = [
        record(name="ab", at=(1, 2, 3), tight=tight(i=1)),
        record(action=action.DOUBLE, tight=tight(i=4), bits=9),
    ]
    records = s.upload(given)
    program["act"](records, threads=2)
    first, second = records.download()
    assert (first.tight.i, first.f, first.bits) == (1 + ord("b"), 3, 0x40400000)
    assert second.tight.i == 8 and second.action is action.DOUBLE


def test_a_graph_of_generated_classes(s, device):
    program = s.program(SCENE)
    node, ball = program.struct("Node", LENGTHS, tags=TAGS), program.struct("Ball")
    polygon, vec3 = program.struct("Polygon", {"corners": "n"}), program.struct("Vec3")
    last = node(pairs=np.float32([1, 2, 3, 4]), planes=[None, np.float32([10, 100])], n=2)
    middle = node(next=last, shape=polygon(corners=[vec3(y=2), vec3(y=3)]), label="ab")
    root = node(next=middle, shape=ball(radius=1.5), rows=[np.float32([1, 2]), np.float32([4])])
    scene = s.upload(root)
    if not device.real_pointers:
        with pytest.raises(LayoutError, match="no shared virtual memory"):
            program["measure"](scene, threads=1)
        return
    program["measure"](scene, threads=1)
    root = scene.download()
    assert [root.result, root.next.result, root.next.next.result] == [8.5, 5 + ord("b"), 420]
    assert type(root.next.shape) is polygon and root.next.shape.n == 2


def test_cpp_classes_reach_a_kernel(cuda_s):
    program = cuda_s.program("""
        #include <cuda_fp16.h>
        namespace geo { struct Base { short id; }; }
        template <class T> struct Span : geo::Base { T *data; int n; __half scale; };
        __global__ void scale(Span<float> *s) { s->data[s->n - 1] *= s->id * (float)s->scale; }
    """)
    span = program.struct("Span<float>", {"data": "n"})
    uploaded = cuda_s.upload(span(id=3, data=np.float32([1, 2]), scale=0.5))
    program["scale"](uploaded, threads=1)
    assert uploaded.download().data.tolist() == [1, 3]


def test_each_class_comes_back_with_what_was_left_out_as_zero(s):
    program = s.program(C_TYPES)
    for name in C_STRUCTS:
        cls = program.struct(name)
        back = s.upload(cls()).download()
        assert type(back) is cls
        assert not any(structs.pack(back, Target(s.backend)).root_bytes), name


def test_a_pointer_in_a_packed_struct(s, device):
    program = s.program("""
        typedef struct __attribute__((packed)) { char n; __global float *data; } Span;
        __kernel void last(__global Span *spans) { spans[1].data[spans[1].n - 1] = 9; }
    """)
    span = program.struct("Span", {"data": "n"})
    spans = s.upload([span(data=np.float32([1])), span(data=np.float32([2, 3]))])
    if device.real_pointers:
        program["last"](spans, threads=1)
    expected = [[1], [2, 9 if device.real_pointers else 3]]
    assert [each.data.tolist() for each in spans.download()] == expected
