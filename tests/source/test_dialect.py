import pytest

from saferes.errors import ArgumentError
from saferes.source.dialect import MAX_SOURCE_BYTES, detect_language, read_source


@pytest.mark.parametrize(
    ("text", "filename", "language"),
    [
        ("__kernel void k() {}", "", "opencl"),
        ("kernel void k(global int *p) {}", "", "opencl"),
        ("kernel __attribute__((vec_type_hint(int))) void k() {}", "", "opencl"),
        ("__global__ void kernel(int *p) {}", "", "cuda"),
        ("__global__ void kernel (int *p) {}", "k.cl", "cuda"),
        ("// was __global__\n/* __global__\n*/ __kernel void k() {}", "", "opencl"),
        ('__global__ void k() { printf("\\" __kernel"); }', "", "cuda"),
        ("// continued \\\n__global__\n__kernel void k() {}", "", "opencl"),
        ("int n = 1'000; __global__ void k(char c = 'x') {}", "", "cuda"),
        ("#define __kernel __global__\n__kernel void k() {}", "", "cuda"),
        ("#ifdef __CUDACC__\n#define K __global__\n#else\n#define K kernel\n#endif", "", None),
        ("DEFINE(k) { p[get_global_id(0)] = 0; }", "", "opencl"),
        ("DEFINE(k) { p[threadIdx.x] = 0; }", "", "cuda"),
        ('#include "all.h"', "main.CU", "cuda"),
        ('#include "all.h"', "<source>", None),
        ("__kernel void a() {} __global__ void b() {}", "", None),
    ],
)
def test_language(text, filename, language):
    assert detect_language(text, filename) == language


@pytest.mark.parametrize(
    "data",
    [
        "// é\nint x;\n".encode(),
        "// é\r\nint x;\r\n".encode("utf-8-sig"),
        "// é\rint x;\r".encode("latin-1"),
        "// é\nint x;\n".encode("utf-16"),
    ],
)
def test_files_in_any_usual_encoding(tmp_path, data):
    path = tmp_path / "k.cl"
    path.write_bytes(data)
    assert read_source(path) == ("// é\nint x;\n", str(path))
    assert read_source(data) == ("// é\nint x;\n", "<source>")


def test_text_is_cleaned_like_a_file():
    assert read_source("\ufeffint x;\r\n") == ("int x;\n", "<source>")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("kernels/blur.cl", r"pathlib.Path\('kernels/blur.cl'\)"),
        (__file__, "looks like a file name"),
        (" \n", "empty"),
        ("int x;\0", "NUL"),
        (b"\x7fELF\0", "goes to load"),
        (None, "not NoneType"),
    ],
)
def test_what_is_not_source(source, message):
    with pytest.raises(ArgumentError, match=message):
        read_source(source)


def test_unreadable_files(tmp_path):
    with pytest.raises(ArgumentError, match=r"gone\.cl: No such file"):
        read_source(tmp_path / "gone.cl")
    with pytest.raises(ArgumentError, match="Is a directory"):
        read_source(tmp_path)


def test_size_limit(tmp_path):
    largest = ";" * MAX_SOURCE_BYTES
    assert read_source(largest)[0] == largest
    with open(tmp_path / "huge.cl", "wb") as file:
        file.truncate(2**36)
    for source in (largest + ";", largest[1:] + "é", tmp_path / "huge.cl"):
        with pytest.raises(ArgumentError, match="limit of 16 MiB"):
            read_source(source)
