"""`--native`: what C libraries make."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.leaks.reports import marked, opencl

pytestmark = pytest.mark.default_device

START = """
import ctypes, sys
library, pointer, forgets = ctypes.CDLL("./libleaky.so"), ctypes.c_void_p, "--clean" not in sys.argv
library.mark.restype = pointer
"""
CALLS = {
    "buffer": "assert not library.filter(pointer(ctx.int_ptr), forgets)",
    "extra retain": "library.inspect(pointer((e := cl.enqueue_marker(queue)).int_ptr), forgets)",
    "handed over": "cl.Event.from_int_ptr(library.mark(pointer(queue.int_ptr)), retain=forgets)",
}


def pyopencls_loader():
    import pyopencl

    listing = subprocess.run(["ldd", pyopencl._cl.__file__], capture_output=True, text=True).stdout
    return Path(next(line.split()[2] for line in listing.splitlines() if "libOpenCL" in line))


def build(folder, loader):
    source, output = Path(__file__).with_name("leaky_library.c"), folder.path / "libleaky.so"
    command = ["cc", "-O0", "-shared", "-fPIC", "-o", output, source, loader]
    subprocess.run([*command, f"-Wl,-rpath,{loader.parent}"], check=True)


@pytest.mark.compiled
@pytest.mark.parametrize("name", CALLS)
def test_an_opencl_library_is_named_with_the_python_line(folder, name):
    build(folder, pyopencls_loader())
    source = opencl(START + f"for _ in range(150): {CALLS[name]}  # leaks\ne = queue.finish()")
    assert not folder.report(source)["leaked"]
    report = folder.report(source, "--native")
    (line,) = marked(report)
    expected = ("buffer", 150 << 20) if name == "buffer" else ("event", 0)
    assert (line["kind"], line["bytes"], line["objects"]) == (*expected, 150)
    assert "(in libleaky.so)\n  held by  native code" in report["stderr"]
    assert "Not watched" not in report["stderr"]
    folder.run("--native", "--fail-on-leak", "main.py", "--clean")


@pytest.mark.compiled
@pytest.mark.parametrize("count", [50, 51])
def test_a_leak_is_not_cleared_by_a_burst_of_the_librarys_work_after_it(folder, count):
    build(folder, pyopencls_loader())
    source = f"""
kept = [make() for _ in range({count})]  # leaks
for _ in range(50): library.filter(pointer(ctx.int_ptr), 0)
"""
    (line,) = marked(folder.report(opencl(START + source), "--native"))
    assert line["objects"] == count


@pytest.mark.compiled
def test_a_library_with_a_loader_of_its_own_in_a_thread_of_a_child(folder):
    loader = pyopencls_loader()
    other = folder.path / loader.name.replace("libOpenCL", "libOpenCl")
    other.write_bytes(loader.read_bytes().replace(loader.name.encode(), other.name.encode()))
    build(folder, other)
    source = f"""
ctypes.CDLL({str(other)!r}).clGetPlatformIDs(0, None, ctypes.byref(ctypes.c_uint()))
def work():
    for _ in range(50): {CALLS["buffer"]}  # leaks
import threading; threading.Thread(target=work).start()
"""
    folder.write("child.py", opencl(START + source))
    parent = "import subprocess, sys; subprocess.run([sys.executable, 'child.py'], check=True)"
    (line,) = marked(folder.report(parent, "--native"))
    assert (line["objects"], Path(line["made_in"][0]).name) == (50, "libleaky.so")


@pytest.mark.compiled
def test_nothing_is_counted_twice(folder, device):
    source = """
        from saferes import gpu
        with gpu.session() as s:
            kernel = s.kernel("__kernel void k(__global float *x) { x[0] = 1; }")
            for _ in range(50):
                stream = s.stream()
                kernel(x := s.zeros(1 << 18, np.float32), threads=1, stream=stream)
                s.event(stream).wait(), x.download(), s.trim()
                (cla.zeros(queue, 4, np.float32) + 1).get()
    """
    plain = folder.report(opencl(source), device=device)
    assert folder.report(opencl(source), "--native", device=device)["created"] == plain["created"]


@pytest.mark.compiled
def test_a_daemon_thread_may_be_in_the_library_at_the_exit(folder):
    build(folder, pyopencls_loader())
    source = """
import threading, time
ctypes.pythonapi.Py_IncRef(ctypes.py_object(ctx))
threading.Thread(target=library.serve, args=[pointer(ctx.int_ptr)], daemon=True).start()
time.sleep(0.1)
"""
    folder.run("--native", folder.write("p.py", opencl(START + source)), PYTHONMALLOC="debug")


def test_the_interpreted_build_says_why_it_cannot(folder):
    report = folder.report(opencl("make()"), "--native", SAFERES_PURE="1")
    assert report["unwatched"] == [
        "C libraries (that needs the compiled build: unset SAFERES_PURE, "
        "and install with a C compiler)"
    ]


@pytest.mark.compiled
def test_observing_too_late_for_opencl_warns_and_in_time_works(folder):
    build(folder, pyopencls_loader())
    observe = "from saferes import gpu; gpu.observe(native=True)\n"
    late = folder.python(folder.write("late.py", opencl(observe))).stderr
    assert "UnwatchedWarning" in late and "observe before the first OpenCL call" in late
    source = observe + opencl(START + f"with gpu.no_leaks(): {CALLS['buffer']}")
    early = folder.python(folder.write("early.py", source), status=1).stderr
    assert "Left: 1 buffer, 1.0 MiB" in early and "Warning" not in early


CUDA = """
#include <cuda_runtime.h>
extern "C" int work(int forgets) {
    void *plain, *pooled, *pinned, *rows; size_t pitch; cudaEvent_t event; cudaStream_t stream;
    cudaStreamCreate(&stream); cudaEventCreate(&event); cudaMalloc(&plain, 1024);
    cudaMallocAsync(&pooled, 2048, stream); cudaMallocHost(&pinned, 4096);
    cudaMallocPitch(&rows, &pitch, 512, 8);
    if (!forgets) {
        cudaFree(plain); cudaFreeAsync(pooled, stream); cudaFreeHost(pinned); cudaFree(rows);
        cudaEventDestroy(event); cudaStreamDestroy(stream);
    }
    return cudaGetLastError();
}
"""


@pytest.mark.cuda
@pytest.mark.compiled
def test_every_kind_that_a_cuda_library_forgets(folder):
    command = [shutil.which("nvcc"), "-shared", "-Xcompiler=-fPIC", "-o", "libwork.so"]
    subprocess.run([*command, folder.write("work.cu", CUDA)], cwd=folder.path, check=True)
    source = """
        import ctypes, sys
        library = ctypes.CDLL("./libwork.so")
        for _ in range(50): assert not library.work("--clean" not in sys.argv)  # leaks
    """
    report = folder.report(source, "--native")
    assert {line["kind"]: (line["objects"], line["bytes"]) for line in marked(report)} == {
        "buffer": (150, 50 * (1024 + 2048 + 4096)),
        "pinned": (50, 50 * 4096),
        "event": (50, 0),
        "stream": (50, 0),
    }
    assert "Watched: C libraries on CUDA and OpenCL." in report["stderr"]
    folder.run("--native", "--fail-on-leak", "main.py", "--clean")


@pytest.mark.cuda
@pytest.mark.compiled
@pytest.mark.parametrize(
    ("obstacle", "advice"),
    [
        ("sys.modules['cuda.pathfinder'] = None", "pip install"),
        (
            "from saferes.leaks.observers import cupti; cupti.Subscription(1)",
            "a profiler has CUPTI",
        ),
    ],
)
def test_without_cupti_it_says_what_to_do(folder, obstacle, advice):
    source = f"import sys\n{obstacle}\nfrom saferes import gpu\ngpu.observe(native=True)"
    warning = folder.python(folder.write("p.py", source)).stderr
    assert "cannot watch C libraries on CUDA" in warning and advice in warning


@pytest.mark.cuda
@pytest.mark.compiled
def test_pytorchs_profiler_still_works_and_the_report_says_what_that_costs(folder):
    source = """
        import torch
        x = torch.ones(4, device="cuda")
        with torch.profiler.profile() as profile:
            (x + x).cpu()
        print(any("elementwise_kernel" in event.name for event in profile.events()))
    """
    report = folder.report(source, "--native")
    assert report["stdout"] == "True\n"
    assert "torch.profiler" in report["unwatched"][0]
