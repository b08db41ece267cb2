"""Fork, exit and a faulting kernel, each in a process of its own."""

import pytest

from tests.support.programs import needs_fork, run

PRELUDE = """
import os, sys, threading, time
from saferes import gpu
from tests.witness import watch
from tests.witness.uses import BUMP, DATA, USES, check
"""
# Registered before saferes's own handler, so it runs after it.
REPORT_AT_EXIT = """
import atexit
atexit.register(lambda: print("live:", dict(seen.live), dict(seen.double_frees)))
"""


@needs_fork
def test_a_forked_child_is_refused_at_once_and_touches_nothing(device):
    source = f"""{PRELUDE}
with watch({device.backend!r}) as seen, gpu.session() as s:
    made = {{name: use(s) for name, use in USES.items()}}
    x, bump = s.upload(DATA), made["Kernel"]
    bump(x, 0, threads=len(x))
    view = made["HostBuffer"].array
    s.synchronize()
    if os.fork() == 0:
        calls = seen.calls
        attempts = [
            x.download, lambda: x.fill(1), lambda: bump(x, 1, threads=len(x)), s.synchronize,
            lambda: s.empty(1, "i4"), lambda: made["Frame"].empty(len(DATA), DATA.dtype),
            lambda: s.upload(DATA), lambda: s.kernel(BUMP), s.stream, s.event, s.timer, s.trim,
            made["Graph"], made["Arena"].frame, made["Event"].wait, made["Stream"].synchronize,
            made["DeviceStruct"].download, lambda: made["HostBuffer"].array,
            gpu.session, gpu.devices,
        ]
        for number, attempt in enumerate(attempts):
            try:
                attempt()
            except gpu.UnsupportedError as error:
                assert "spawn" in str(error), error
            else:
                sys.exit(f"attempt {{number}} was allowed")
        del view
        for resource in (*made.values(), s):
            resource.release()
        assert not gpu.stats().live and s.stats() is not None
        assert seen.calls == calls, seen.calls - calls
        print("child", flush=True)
        os._exit(0)
    assert os.wait()[1] == 0
    check(x, DATA)
"""
    assert run(source, device=device).stdout == "child\n"


@needs_fork
def test_a_forked_child_exits_in_the_usual_way(device):
    source = f"""{PRELUDE}
with gpu.session() as s:
    made = [use(s) for use in USES.values()]
    x = s.upload(DATA)
    if os.fork() == 0:
        sys.exit(7)
    print(os.waitstatus_to_exitcode(os.wait()[1]))
    check(x, DATA)
"""
    result = run(source, "-W", "ignore::DeprecationWarning", device=device)
    assert (result.stdout, result.stderr) == ("7\n", "")


@needs_fork
def test_import_then_fork_then_first_use(device):
    source = f"""{PRELUDE}
child = os.fork()
with gpu.session() as s:
    USES["Kernel"](s)
print(os.wait()[1] if child else "child", flush=True)
"""
    assert run(source, device=device).stdout.split() == ["child", "0"]


ENDINGS = {
    "globals": "made = [use(s) for use in USES.values()]",
    "cycles": "made = [use(s) for use in USES.values()]; made += [made, s]; del made, s",
    "work in flight": """
x, bump = s.zeros(4096, "i4"), s.kernel(BUMP)
for _ in range(20):
    bump(x, 1, threads=len(x))
""",
    "an open generator": """
def produce():
    with s.arena().frame() as frame:
        yield frame.upload(DATA)
source = produce()
x = next(source)
""",
    "daemon threads": """
bump, arena, started = s.kernel(BUMP), s.arena(), threading.Barrier(5)
def work():
    for turn in range(10**9):
        with arena.frame() as frame:
            x = frame.upload(DATA)
            bump(x, 1, threads=len(x))
            check(x, DATA + 1)
        if turn == 3:
            started.wait()
for _ in range(4):
    threading.Thread(target=work, daemon=True).start()
started.wait()
""",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_exit_closes_an_open_session_quietly(device, ending):
    source = f"""{REPORT_AT_EXIT}{PRELUDE}
seen = watch({device.backend!r}).__enter__()
s = gpu.session()
{ENDINGS[ending]}
"""
    result = run(source, "-W", "default::ResourceWarning", device=device)
    assert result.stdout == "live: {} {}\n"
    assert result.stderr.count("was never closed") == 1
    assert "Traceback" not in result.stderr and "Exception" not in result.stderr


def test_a_view_of_pinned_memory_may_be_read_during_exit(device):
    source = f"""
import atexit
atexit.register(lambda: print(view.sum()))
{PRELUDE}
view = USES["HostBuffer"](gpu.session()).array
"""
    result = run(source, device=device)
    assert (result.stdout, result.stderr) == ("2016\n", "")


def test_a_faulting_kernel_gives_one_error_and_no_flood(cuda_device):
    source = f"""{PRELUDE}
FAULT = 'extern "C" __global__ void fault(long long address) {{ *(volatile int *)address = 1; }}'
try:
    with gpu.session() as s:
        made = [use(s) for use in USES.values()]
        buffers = [s.upload(DATA) for _ in range(20)]
        bump, fault = s.kernel(BUMP), s.kernel(FAULT)
        bump(buffers[0], 1, threads=len(DATA))
        fault(8, threads=1)
        buffers[0].download()
except gpu.DeviceError as error:
    assert error.__context__ is None and not hasattr(error, "__notes__"), error.__notes__
    print(error)
assert all(buffer.released for buffer in buffers) and not gpu.stats().live
"""
    result = run(source, "-W", "error", device=cuda_device)
    assert result.stdout.count("CUDA_ERROR_ILLEGAL_ADDRESS") == 1
    assert "bump, fault" in result.stdout
    assert result.stderr == ""
