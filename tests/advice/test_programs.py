"""Advice about sources, binaries and the types of a program."""

import pathlib

import numpy as np
import pytest
from numpy.typing import NDArray

from saferes import gpu
from tests.advice.support import advised, result_of, struct_of
from tests.support import devices

ONE = "__kernel void one(__global int *x) { *x = 1; }"
SOURCE = """
typedef enum { BALL, BOX } Kind;
typedef float real;
typedef struct { float radius; } Ball;
typedef struct { int side; } Box;
typedef struct { int n; __global int *data; Kind kind; __global void *shape; } Node;
typedef __global Node *Link;
typedef union { __global int *pointer; long number; } Either;
__kernel void size(__global Either *all, __global int *x) { *x = sizeof *all; }
"""


def test_the_forms_of_a_source(s, tmp_path):
    file = tmp_path / "one.cl"
    file.write_text(ONE)
    for wrong, advice in (
        (str(file), f"Pass pathlib.Path({str(file)!r})"),
        ([file, file], "list it once"),
        ("void one(__global int *x) { *x = 1; }", "mark one __kernel"),
        (ONE + ONE.replace("one", "two"), "name the kernel to take"),
    ):
        with advised(advice):
            s.kernel(wrong)
    assert result_of(s, s.kernel([pathlib.Path(str(file))])) == 1
    assert result_of(s, s.kernel(ONE + ONE.replace("one", "two"), "two")) == 1


def test_sources_and_binaries_swapped(opencl_s, tmp_path):
    s = opencl_s
    (file := tmp_path / "one.bin").write_bytes(s.program(ONE).binary())
    with advised(f"Pass pathlib.Path({str(file)!r})"):
        s.load(str(file))
    assert result_of(s, s.load(pathlib.Path(str(file)))["one"]) == 1
    with advised("source goes to program()"):
        s.load(ONE)
    binary, file = s.program(ONE).binary(), tmp_path / "one.bin"
    file.write_bytes(binary)
    for given in binary, file:
        with advised("ompiled code goes to load()"):
            s.program(given)
        assert result_of(s, s.load(given)["one"]) == 1


def test_cuda_cpp_on_opencl(opencl_s):
    s, cpp = opencl_s, "__global__ void one(int *x) { *x = 1; }"
    with advised("give OpenCL C as the source and this text as cuda="):
        s.program(cpp)
    with advised("Give the CUDA C++ as cuda="):
        s.program([ONE, cpp])
    assert result_of(s, s.kernel(ONE, cuda=cpp)) == 1


def test_headers(opencl_s, tmp_path):
    s, own, library = opencl_s, '#include "one.h"', "#include <stdio.h>\n"
    (tmp_path / "one.h").write_text(ONE)
    with advised("name its folder in include_dirs="):
        s.program(own)
    with advised("put those under `#ifndef __OPENCL_VERSION__`"):
        s.program(library)
    source = f"#ifndef __OPENCL_VERSION__\n{library}#endif\n{own}"
    assert result_of(s, s.kernel(source, include_dirs=[tmp_path])) == 1


def test_options(s):
    source = ONE.replace("= 1", "= N")
    with advised("-DNAME=value"):
        s.kernel(source, options=["-D4"])
    assert result_of(s, s.kernel(source, options=["-DN=4"])) == 4


def test_a_struct_that_is_defined_twice(s):
    own = "typedef struct { int side; } Box;\n"
    source = "__kernel void side(__global Box *box, __global int *x) { *x = box->side; }"
    right, wrong = struct_of("Box", side=gpu.i32), struct_of("Box", side=gpu.i8)
    with advised("Delete the source's own, or leave it out there"):
        s.kernel(own + source, structs=[right])
    kernel = s.kernel(own + source)
    with advised("Make the two definitions agree, or delete the source's and let structs=[...]"):
        result_of(s, kernel, s.upload(wrong(side=3)))
    assert result_of(s, kernel, s.upload(right(side=3))) == 3
    assert result_of(s, s.kernel(source, structs=[wrong]), s.upload(wrong(side=3))) == 3


def test_plain_pointers_without_shared_memory(s):
    node = struct_of("Node", data=NDArray[np.int32])
    own = "typedef struct { __global int *data; } Node;\n"
    source = "__kernel void get(__global Node *node, __global int *x) { *x = *node->data; }"
    there = s.upload(node(data=[7]))
    if not s.device.real_pointers:
        with advised("Let structs=[...] declare the struct, and follow its pointers with SR_PTR()"):
            result_of(s, s.kernel(own + source), there)
    cured = s.kernel(source.replace("node->data", "SR_PTR(node->data)"), structs=[node])
    assert result_of(s, cured, there) == 7


def test_a_last_array_of_another_length(s):
    source = """
    typedef struct { int n; int items[LENGTH]; } Run;
    __kernel void get(__global Run *run, __global int *x) { *x = ((__global int *)run)[3]; }"""
    runs = s.upload(np.array([(3, [4, 5, 6])] * 2, [("n", "i4"), ("items", "i4", 3)]))
    short, long = (s.kernel(source, options=[f"-DLENGTH={n}"]) for n in (1, 3))
    with advised("Pass one record, or give Run that length"):
        result_of(s, short, runs)
    assert result_of(s, short, runs[:1]) == result_of(s, long, runs) == 6


def test_asking_for_the_wrong_kind_of_type(s, k):
    for ask, name, advice in (
        (k.struct, "Kind", "Use program.enum('Kind')"),
        (k.struct, "real", "Use program.dtype('real')"),
        (k.enum, "Ball", "Use program.struct('Ball')"),
        (k.dtype, "Node", "Use program.struct('Node')"),
        (k.struct, "Link", "Name the type that it points to"),
        (k.struct, "Either", 's.empty(n, "V8") holds n of them'),
        (k.struct, float, 'text such as "Node"'),
    ):
        with advised(advice):
            ask(name)
    assert (k.enum("Kind").BOX, k.dtype("real"), k.struct("Ball")().radius) == (1, "f4", 0)
    assert k.struct("Node")().data is None
    assert result_of(s, k["size"], s.empty(3, "V8")) == 8


def test_lengths_and_tags(s, k):
    shapes = "kind", ["Ball", "Box"]
    value = {"data": [1, 2], "shape": {"side": 3}}
    with advised("name it in lengths= or tags="):
        s.upload(value, k.struct("Node"))
    for lengths, tags, advice in (
        (None, ["shape"], "tags= takes a dict such as"),
        (None, {"shape": "kind"}, "needs the field that tells, and two structs or more"),
        (None, {"shape": ("kind", ["Box", "Ball"])}, "List the structs in the enum's order"),
        ({"shape": "n"}, {"shape": shapes}, "Drop its length"),
    ):
        with advised(advice):
            k.struct("Node", lengths, tags=tags)
    node = s.upload(value, k.struct("Node", {"data": "n"}, tags={"shape": shapes})).download()
    assert (node.n, node.kind, node.shape.side) == (2, 1, 3)


def test_the_types_of_a_binary(opencl_s):
    s, header = opencl_s, "typedef struct { int side; } Box;"
    source = header + "__kernel void side(__global Box *box, __global int *x) { *x = box->side; }"
    loaded = s.load(s.program(source).binary())
    with advised("or from just its header: the classes serve for any program"):
        loaded.struct("Box")
    assert result_of(s, loaded["side"], s.upload(s.program(header).struct("Box")(side=4))) == 4


@pytest.mark.parametrize("name", ["TYPEDEF", "MACRO"])
def test_an_image_type_under_another_name(opencl_s, name):
    s = opencl_s
    source = f"""
    typedef __read_only image2d_t TYPEDEF;
    #define MACRO __read_only image2d_t
    __kernel void get({name} image, sampler_t how, __global int *x) {{
        *x = read_imagei(image, how, (int2)(1, 0)).x;
    }}"""
    if name == "TYPEDEF" and devices.label(s.device) == "pocl":
        with advised("write image2d_t itself, or use a macro"):
            s.kernel(source)
    else:
        assert result_of(s, s.kernel(source), s.image(np.int32([[1, 2]])), gpu.sampler()) == 2


@pytest.mark.parametrize("whose", ["packed", "CUDA's"])
def test_a_class_that_structs_cannot_declare(opencl_s, whose):
    s, fields = opencl_s, {"__annotations__": {"at": gpu.int3, "side": gpu.i32}}
    use = "__kernel void side(__global Box *box, __global int *x) { *x = box->side; }"
    if whose == "packed":
        cls = gpu.struct(type("Box", (), fields), size=20, align=1, offsets=[0, 16])
        own = "typedef struct __attribute__((packed)) { int3 at; int side; } Box;"
        advice = "Declare it in the source"
    else:
        cls = gpu.struct(
            type("Box", (), fields), size=16, align=4, offsets=[0, 12], language="cuda"
        )
        own = "typedef struct { int3 at; int side; } Box;"
        advice = "Take the class from this program with program.struct()"
    with advised(advice):
        s.program(use, structs=[cls])
    program = s.program(own + use)
    cls = cls if whose == "packed" else program.struct("Box")
    assert result_of(s, program["side"], s.upload(cls(at=(0, 0, 0), side=3))) == 3


def test_a_value_whose_type_a_binary_does_not_tell(opencl_s):
    s = opencl_s
    source = (
        "typedef struct { int n; } Box; __kernel void n(Box box, __global int *x) { *x = box.n; }"
    )
    kernel = s.load(s.program(source).binary())["n"]
    with advised("a NumPy scalar of exactly that type, such as np.int32(1)"):
        result_of(s, kernel, 1)
    assert result_of(s, kernel, np.int32(1)) == 1


def test_a_global_on_opencl(opencl_s):
    s, get = opencl_s, "__kernel void get(%s __global int *x) { *x = table[0]; }"
    with advised("pass 'table' as a buffer"):
        s.program("__constant int table[1] = {1};" + get % "").symbol("table")
    assert result_of(s, s.kernel(get % "__constant int *table,"), s.upload([2], "i4")) == 2


def test_an_option_with_a_nul(s):
    source = ONE.replace("= 1", "= N")
    with advised("must be text such as '-DN=4'"):
        s.kernel(source, options=["-DN=4\0"])
    assert result_of(s, s.kernel(source, options=["-DN=4"])) == 4


def test_the_fields_that_lengths_and_tags_name(s, k):
    shapes = ["Ball", "Box"]
    for lengths, tags, advice in (
        ({"data": ()}, None, "Give a count or the name of an integer field"),
        ({"items": "n"}, None, "Its pointers are: Node.data, Node.shape"),
        (None, {"shape": ("data", shapes)}, "an integer or an enum of its own"),
    ):
        with advised(advice):
            k.struct("Node", lengths, tags=tags)
    cls = k.struct("Node", {"data": 2}, tags={"shape": ("n", shapes)})
    node = s.upload({"data": [1, 2], "kind": 0, "shape": {"side": 3}}, cls).download()
    assert (node.data.tolist(), node.n, node.shape.side) == ([1, 2], 1, 3)


def test_a_type_that_cannot_be_worked_out(opencl_s):
    s = opencl_s
    source = """
    typedef struct { __typeof__(abs(1)) n; } Box;
    __kernel void get(%s, __global int *x) { *x = %s; }"""
    box = np.array([(3,)], [("n", "u4")])
    with advised("Declare it with plain C types, or take it as `__global void *`"):
        result_of(s, s.kernel(source % ("Box box", "box.n")), box[0])
    plain = source.replace("__typeof__(abs(1))", "uint") % ("Box box", "box.n")
    untyped = source % ("__global void *box", "((__global Box *)box)->n")
    assert result_of(s, s.kernel(plain), box[0]) == 3
    assert result_of(s, s.kernel(untyped), s.upload(box)) == 3
