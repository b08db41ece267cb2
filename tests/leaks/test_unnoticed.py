"""Watching changes nothing for the program."""

import signal

import pytest

from tests.leaks.reports import opencl

PROGRAMS = {
    "descriptors": "import os\nprint(sorted(os.listdir('/proc/self/fd')), os.open('.', 0))",
    "handlers": "import signal\nprint([signal.getsignal(n) for n in (1, 2, 10, 14, 15, 17)])",
    "a blocked signal": """
        import os, signal, time
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        os.kill(os.getpid(), signal.SIGUSR1)
        time.sleep(0.1)
        print(signal.sigwait([signal.SIGUSR1]), signal.pthread_sigmask(signal.SIG_BLOCK, []))
    """,
    "a fork without threads": """
        import os, warnings
        warnings.simplefilter("error")
        for _ in range(5):
            print(os.waitstatus_to_exitcode(os.wait()[1])) if os.fork() else os._exit(3)
    """,
    "its temporary folder": (
        "import os, tempfile\nos.environ['TMPDIR'] = os.getcwd()\nprint(tempfile.gettempdir())"
    ),
    "a library's error": opencl("cl.Buffer(ctx, 1, 0)"),
    "a failed import": "import pyopencl.array, subprocess\nsubprocess.run(['/no/such'])",
    "a traceback that it prints": opencl(
        "import traceback\ntry: cl.Buffer(ctx, 1, 0)\nexcept cl.Error: traceback.print_exc()"
    ),
    "patched functions": """
        import os, pickle
        class File: close = os.close
        File().close(os.open(".", 0))
        print(pickle.loads(pickle.dumps(os.close)), os._exit.__name__, os.dup2.__doc__)
    """,
    "mocks of patched functions": """
        import inspect, multiprocessing, os, pickle
        from unittest import mock
        with mock.patch("os.system", autospec=True) as system: os.system("x")
        mock.create_autospec(multiprocessing.Process, instance=True).terminate()
        terminate = multiprocessing.Process.terminate
        print(system.call_args, pickle.loads(pickle.dumps(terminate)) is terminate)
        print(inspect.isroutine(os.close), os.execve in os.supports_fd)
    """,
    "the collector's thresholds": """
        import gc, pickle, time
        seen, until = set(), time.monotonic() + 1
        while time.monotonic() < until: seen.add(gc.get_threshold()), time.sleep(0)
        print(seen, pickle.loads(pickle.dumps(gc.get_threshold)) is gc.get_threshold)
    """,
    "an empty environment": "import subprocess; print(subprocess.run(['/usr/bin/env'], env={}))",
    "a mocked open": """
        import subprocess, unittest.mock as mock
        with mock.patch("builtins.open", mock.mock_open(read_data="text")):
            print(subprocess.run(["/bin/true"], env={}))
    """,
    "a mocked clock": """
        import time, unittest.mock
        with unittest.mock.patch("time.monotonic", side_effect=[1, 2]):
            print(time.monotonic(), time.sleep(0.2), time.monotonic())
    """,
    "the thread of its finalizers": """
        import gc, threading, time
        class Cycle:
            def __del__(self): threads.add(threading.get_ident())
        threads = set()
        gc.set_threshold(20)
        for _ in range(40):
            cycle = Cycle(); cycle.itself = cycle
            time.sleep(0.01)
        print(threads - {threading.get_ident()})
    """,
    "a warning that is given once": opencl("""
        import warnings
        kept = []
        for _ in range(99): warnings.warn("\\d"), kept.append(make())
    """),
    "when objects die": opencl("""
        import gc
        gc.disable()
        class Frame:
            def __init__(self): self.buffer = make()
            def __del__(self): died.append(1)
        def main():
            kept, other = [], Frame()
            for _ in range(300): kept.append(Frame())
            kept = other = None
            print(len(died))
        died = []
        main()
    """),
}


@pytest.mark.compiled  # Interpreted, the wrappers have frames.
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_output_is_that_of_python(folder, name):
    program, status = folder.write("p.py", PROGRAMS[name]), int("error" in name or "fail" in name)
    plain, watched = folder.python(program, status=status), folder.run(program, status=status)
    assert plain.stdout or plain.stderr
    assert watched.stdout == plain.stdout
    assert watched.stderr.startswith(plain.stderr + "saferes: p.py ended")


@pytest.mark.parametrize(
    "daemonize",
    ["os.closerange(3, 1000)", "os.close(2)", "os.dup2(os.open('log', os.O_CREAT | 1), 2)"],
)
def test_the_report_never_lands_in_a_file_of_the_program(folder, daemonize):
    source = f"import builtins, os\n{daemonize}\nbuiltins.f = open('data', 'w'); f.write('mine')"
    assert "saferes: p.py ended" in folder.run(folder.write("p.py", source + "; f.flush()")).stderr
    assert "".join(file.read_text() for file in folder.path.glob("[dl]*")) == "mine"


def test_not_even_if_that_file_takes_the_number_of_the_standard_error(folder):
    source = "import builtins, os\nos.closerange(2, 1000)\nbuiltins.f = open('data', 'w')"
    assert folder.report(source + "\nassert f.fileno() == 2")["exit_status"] == 0
    assert (folder.path / "data").read_text() == ""


def test_an_abrupt_exit_keeps_its_status_and_gets_a_report(folder):
    source = "import os\nkept = [make() for _ in range(99)]\nprint('unflushed')\nos._exit(5)"
    report = folder.report(opencl(source), status=5, PYTHONUNBUFFERED="")
    assert (report["leaked"], report["exit_status"], report["stdout"]) == (True, 5, "")


def test_its_own_module_wins_over_one_that_saferes_imports(folder):
    folder.write("queue.py", "MINE = 1")
    source = "import os, queue, sys\nprint(queue.MINE, flush=True)\n"
    again = "sys.argv[1:] or os.system(f'{sys.executable} {__file__} child')"
    assert folder.run(folder.write("p.py", source + again)).stdout == "1\n1\n"


@pytest.mark.parametrize(
    "call",
    [
        "execvp('echo', ['echo', 'next'])",
        "execv('stage', ['stage'])",
        "execve(os.open('/bin/echo', 0), ['echo', 'next'], {})",
    ],
)
def test_a_program_that_replaces_itself_gets_its_report_first(folder, call):
    (folder.path / folder.write("stage", "#!/bin/sh\necho next")).chmod(0o755)
    source = f"import os\nkept = [make() for _ in range(99)]\nos.{call}"
    report = folder.report(opencl(source))
    assert (report["leaked"], report["stdout"]) == (True, "next\n")
    assert "replaced itself with a program that is not watched" in report["stderr"]


@pytest.mark.parametrize("path", ["./text", "./stale", "ls"])
def test_the_watch_goes_on_after_an_exec_that_fails(folder, path):
    (folder.path / folder.write("stale", "#!/no/such/python")).chmod(0o755)
    (folder.path / folder.write("text", "no program")).chmod(0o755)
    source = f"""
        import contextlib, os
        with contextlib.suppress(OSError): os.execv({path!r}, ["name"])
        kept = [make() for _ in range(99)]
    """
    assert folder.report(opencl(source))["leaked"]


def test_a_signal_still_ends_the_program(folder):
    program = folder.write("p.py", "import os, time; os.kill(os.getpid(), 15); time.sleep(9)")
    folder.run(program, status=-signal.SIGTERM, TMPDIR=str(folder.path))
