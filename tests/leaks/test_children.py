"""`saferes run` follows child processes."""

import os
import sys

import pytest

from tests.leaks.reports import marked

WORKER = """
    import multiprocessing, os, subprocess, sys, time
    from concurrent.futures import ProcessPoolExecutor
    kept = []
    def work(_=None):
        import pyopencl as cl
        context = cl.create_some_context(False)
        for _ in range(100):
            kept.append(cl.Buffer(context, 1, 1024))  # leaks
            if os.environ.get("MENDED"): kept.clear()
    if sys.argv[1:] == ["child"]:
        work()
    elif __name__ == "__main__":
        AGAIN = [sys.executable, __file__, "child"]
        """
STARTS = {
    "subprocess": "subprocess.run(AGAIN)",
    "own environment": "subprocess.run(AGAIN, env=dict(os.environ, PYTHONPATH=':'.join(sys.path)))",
    "shell": "os.environ['PYTHONPATH'] = ':'.join(sys.path); os.system(' '.join(AGAIN))",
    "grandchild": "subprocess.run([sys.executable, '-c', f'import os; os.spawnv(0, {AGAIN}[0], {AGAIN})'])",  # noqa: E501
    "fork": "os.wait() if os.fork() else work()",
    "executor": "with ProcessPoolExecutor(1) as pool: pool.submit(work).result()",
    **{
        f"{how} pool": f"with multiprocessing.get_context('{how}').Pool(1) as p: p.apply(work)"
        for how in ("spawn", "fork", "forkserver")
    },
}


@pytest.mark.parametrize("start", STARTS)
def test_a_leak_in_a_child_has_its_line_and_its_holder(folder, start):
    report = folder.report(WORKER + STARTS[start], "--fail-on-leak", status=1)
    (line,), (child,) = marked(report), report["children"]
    assert line["process"] == child["process"] != report["process"]
    assert (line["held_by"]["path"], line["growth"]["objects"] >= 90) == ("kept[…]", True)
    assert "Watched: pyopencl, 1 child process." in report["stderr"]
    assert report["stderr"].count("saferes: ") == 1
    clean = folder.report(WORKER + STARTS[start], "--fail-on-leak", MENDED="1")
    assert len(clean["children"]) == 1


@pytest.mark.parametrize(
    "arguments",
    [
        "['./tool'], close_fds=False",
        "['./tool'], env=own",
        "['../tool'], env=own, cwd='inner'",
        "'./tool --x', shell=True, env=own",
        "'./tool --x', shell=True, close_fds=False",
        "['/usr/bin/env', './tool'], close_fds=False",
    ],
)
def test_a_script_with_a_shebang_is_watched(folder, arguments):
    (folder.path / "inner").mkdir()
    tool = f"#!{sys.executable}\nimport main\nmain.work()"
    (folder.path / folder.write("tool", tool)).chmod(0o755)
    start = "own = dict(os.environ); del own['PATH']; "
    assert marked(folder.report(f"{WORKER}{start}subprocess.run({arguments})"))


def test_a_compilers_include_option_is_no_isolated_python(folder):
    start = "subprocess.run(['true', '-I/usr/include/python3.11', '-Iinclude'])"
    assert folder.report(WORKER + start)["unwatched"] == ["C libraries (add --native)"]


def test_the_interpreted_build_finds_the_same(folder):
    report = folder.report(WORKER + STARTS["fork"], SAFERES_PURE="1")
    (line,) = marked(report)
    assert (line["held_by"]["path"], line["objects"], line["bytes"]) == ("kept[…]", 100, 102_400)


def test_a_child_that_is_killed_is_reported_with_what_was_seen(folder):
    start = "os.wait() if os.fork() else (work(), time.sleep(0.5), os.kill(os.getpid(), 9))"
    report = folder.report(WORKER + start)
    (line,), (child,) = marked(report), report["children"]
    assert (child["state"], child["exit_status"], line["objects"]) == ("killed", None, 100)
    assert f"child process {child['process']} was killed, or crashed." in report["stderr"]


def test_a_child_that_outlives_the_run_is_reported_as_running(folder):
    start = """read, write = os.pipe()
        if os.fork(): os.read(read, 1)
        else:
            parent = os.getppid()
            work(), os.write(write, b".")
            while os.getppid() == parent: time.sleep(0.01)
    """
    (folder.path / "tmp").mkdir()
    report = folder.report(WORKER + start, TMPDIR=str(folder.path / "tmp"))
    assert marked(report) and "was still running" in report["stderr"]
    assert not list((folder.path / "tmp").glob("saferes*"))


def test_a_report_that_comes_while_the_folder_is_removed_does_not_keep_it(folder):
    source = """
        import contextlib, os, pathlib
        (reports,) = pathlib.Path("tmp").glob("saferes*")
        def rmdir(path, real=os.rmdir, **options):
            with contextlib.suppress(OSError): (reports / "late.json").touch()
            print("removing", flush=True), real(path, **options)
        os.rmdir = rmdir
    """
    (folder.path / "tmp").mkdir()
    assert folder.report(source, TMPDIR=str(folder.path / "tmp"))["stdout"] == "removing\n"
    assert not list((folder.path / "tmp").iterdir())


def test_the_workers_of_a_pool_are_one_finding(folder):
    start = "[child.wait() for child in [subprocess.Popen(AGAIN) for _ in range(2)]]"
    output = folder.report(WORKER + start)["stderr"]
    assert "Grew: 200 buffers" in output and "in       2 processes together" in output


@pytest.mark.parametrize(
    ("start", "note"),
    [
        ("subprocess.run([sys.executable, '-X', 'utf8', '-uI', '-c', 'pass'])", "-X utf8 -uI`"),
        ("os.system(f'PYTHONPATH=. {sys.executable} -c pass')", "`PYTHONPATH=. "),
        ("subprocess.run(f'{sys.executable} -E -c pass', shell=True)", " -E`"),
        ("os.spawnve(os.P_WAIT, sys.executable, ['python', '-c', 'pass'], {})", "os.execve"),
    ],
)
def test_a_child_that_cannot_be_watched_is_named(folder, start, note):
    assert note in folder.report(WORKER + start)["unwatched"][-1]


def test_a_child_sees_its_own_environment_path_and_sitecustomize(folder):
    folder.write("custom/sitecustomize.py", "import builtins; builtins.CUSTOM = 1")
    show = "import os, sys; print(sys.path, sorted(os.environ.items()), CUSTOM, __import__('sitecustomize'))"  # noqa: E501
    source = f"""
        import os, subprocess, sys
        for env in (None, dict(os.environ)):
            subprocess.run([sys.executable, "-c", {show!r}], env=env)
        exec({show!r})
    """
    from tests.support.programs import ROOT

    path = os.pathsep.join(filter(None, [f"{folder.path}/custom:{ROOT}", os.getenv("PYTHONPATH")]))
    program = folder.write("p.py", source)
    plain = folder.python(program, PYTHONPATH=path).stdout
    assert plain.count("custom/sitecustomize.py") == 3
    assert folder.run(program, PYTHONPATH=path).stdout == plain
