"""`compiler` runs a test on NVRTC, which needs no GPU, and on each OpenCL device."""

import functools

import pyopencl as cl
import pytest

from saferes import structs
from saferes.backends.cuda.compiler import CudaBuild
from saferes.backends.opencl.compiler import OpenCLBuild
from saferes.runtime.launch.program import request_for
from saferes.source.signature import Request
from saferes.structs.ctype import Target
from tests.support import devices


class Compiler:
    def __init__(self, device=None):
        self.device = device
        self.target = Target("opencl", device.real_pointers) if device else Target("cuda")
        self.context = None
        if device:
            self.context = cl.Context([cl.Device.from_int_ptr(device.handle)])
        self._builds = []

    def __call__(self, text, language="opencl", declared=(), **fields):
        declarations = structs.declarations(declared, self.target)
        request = Request(text, language, declarations=declarations, **fields)
        if not self.device:
            return CudaBuild(request, 90)
        handles = self.context.int_ptr, self.device.handle
        self._builds.append(OpenCLBuild(*handles, request, real_pointers=self.device.real_pointers))
        return self._builds[-1]

    def close(self):
        for build in self._builds:
            build.close()


def pytest_generate_tests(metafunc):
    for fixture, extra in (("compiler", [None]), ("opencl", [])):
        if fixture in metafunc.fixturenames:
            chosen = [d for d in devices.present() if d.backend == "opencl"] + extra
            ids = [devices.label(device) if device else "nvrtc" for device in chosen]
            metafunc.parametrize(fixture, chosen, ids=ids, indirect=True, scope="module")


@pytest.fixture(scope="module")
def compiler(request):
    made = Compiler(request.param)
    yield made
    made.close()


@pytest.fixture(scope="module")
def opencl(request):
    made = Compiler(request.param)
    yield made
    made.close()


@pytest.fixture(scope="module")
def translated():
    return Compiler()


@pytest.fixture(scope="module")
def cuda():
    return functools.partial(Compiler(), language="cuda")


@pytest.fixture(autouse=True, scope="module")
def _empty_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SAFERES_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def cuda_build():
    """What `s.program` compiles on an H100, without the GPU."""

    def build(source, compiler=None, *, options=(), structs=(), include_dirs=(), arch=90):
        given = source, None, None, structs, options, include_dirs, compiler
        return CudaBuild(request_for(Target("cuda"), *given), arch)

    return build


@pytest.fixture(params=["nvrtc", "nvcc"])
def cuda_compiler(request):
    return request.param
