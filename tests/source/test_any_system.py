"""What source text takes from the host: the size of `long`, C++ names, and paths."""

import ctypes
import sys

import numpy as np
import pytest

from saferes.errors import CompileError, UnsupportedError
from saferes.source.mangling import loaded_signature
from saferes.source.scalars import number

LONG, ULONG = np.dtype(ctypes.c_long).str, np.dtype(ctypes.c_ulong).str
TYPES = {
    "long": number(LONG),
    "unsigned long": number(ULONG),
    "long2": number(LONG, 2),
    "ulong2": number(ULONG, 2),
    "long long": number("i8"),
    "ulonglong2": number("u8", 2),
    "size_t": number("u8"),
    "int64_t": number("i8"),
}


def test_a_cuda_long_is_the_hosts_from_source_and_from_a_binary(cuda):
    listed = ", ".join(f"{name} *p{index}" for index, name in enumerate(TYPES))
    entry = cuda(f"#include <stdint.h>\n__global__ void k({listed}) {{}}").entry("k")
    for signature in (entry.signature, loaded_signature(entry.symbol, [8] * len(TYPES))):
        assert [parameter.type for parameter in signature.parameters] == list(TYPES.values())


def test_a_long_in_a_struct_is_the_hosts(cuda):
    class Host(ctypes.Structure):
        _fields_ = (("a", ctypes.c_int), ("b", ctypes.c_long), ("c", ctypes.c_int64))

    build = cuda("struct S { int a; long b; long long c; }; __global__ void k(S s) {}")
    (parameter,) = build.signature("k").parameters
    assert parameter.type.size == ctypes.sizeof(Host)
    assert [member.offset for member in parameter.type.members] == [0, Host.b.offset, Host.c.offset]


def test_the_limits_of_long_fit_it(cuda):
    source = """
        #include <limits.h>
        static_assert(ULONG_MAX == ~0UL && LONG_MAX == ~0UL / 2 && LONG_MIN == -LONG_MAX - 1, "");
        static_assert(sizeof(LONG_MIN) == sizeof(long), "");
        __global__ void k() {}
    """
    assert cuda(source).signature("k").parameters == ()


def test_templates_and_overloads_are_found_by_name(cuda):
    build = cuda("""
        namespace dsp { template <class T, size_t N> __global__ void fir(const T *x) {} }
        __global__ void twice(float *x) {}
        __global__ void twice(const int *x, unsigned long long n) {}
    """)
    assert build.signature("dsp::fir<float, 8>").name == "dsp::fir<float, 8>"
    assert len(build.signature("twice(int const*, unsigned long long)").parameters) == 2


@pytest.fixture
def folder(tmp_path):
    """On Windows its backslashes are followed by letters that make escapes in C."""
    made = tmp_path / "new é" / "tables"
    made.mkdir(parents=True)
    (made / "good.h").write_bytes(b"#define REAL \\\r\n float\r\n")
    (made / "bad.h").write_bytes(b"\r\nint broken(void) { return missing; }\r\n")
    return made


SOURCES = {
    "opencl": "__kernel void k(__global REAL *x) {}",
    "cuda": "__global__ void k(REAL *x) {}",
}


def test_a_header_is_found_and_blamed_by_its_path(compiler, folder):
    language = compiler.target.dialect
    given = {"language": language, "filename": str(folder / "main.txt")}
    build = compiler(f'#include "good.h"\n{SOURCES[language]}', **given)
    assert build.signature("k").parameters[0].type == number("f4")
    with pytest.raises(CompileError) as caught:
        compiler(f'#include "good.h"\n#include "bad.h"\n{SOURCES[language]}', **given)
    assert f"{folder / 'bad.h'}:2: " in str(caught.value)
    assert "2 | int broken" in str(caught.value)


@pytest.mark.parametrize("form", ['-DN=1 -I "{}"', "-DN=1 -I'{}'", "-DN=1 -I{}"])
@pytest.mark.parametrize("wrap", [str, lambda text: [text]])
def test_a_folder_among_options_keeps_its_backslashes(cuda_build, folder, form, wrap):
    if form.endswith("{}"):
        folder = folder.rename(folder.parent.with_name("tables"))
    build = cuda_build(f'#include "good.h"\n{SOURCES["cuda"]}', options=wrap(form.format(folder)))
    assert build.signature("k").parameters[0].type == number("f4")


if sys.platform == "win32":

    def test_nvcc_is_refused_on_windows(cuda_build):
        with pytest.raises(UnsupportedError, match=r"does not work on Windows.*nvcc -ptx"):
            cuda_build("__global__ void k() {}", "nvcc")
