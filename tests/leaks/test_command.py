"""`saferes run` gives a program what `python` would. What it reports is in test_run.py."""

import json
import signal
import zipfile

import pytest

SELF_PORTRAIT = """
    import json, sys
    main = sys.modules["__main__"]
    spec = __spec__ and __spec__.name
    facts = [sys.argv, sys.path, __name__, __file__, __package__, spec, vars(main) is globals()]
    loaded = [name for name in ("numpy", "pyopencl", "cuda") if name in sys.modules]
    print(json.dumps([*facts, sorted(globals()), loaded]))
"""


@pytest.mark.parametrize(
    "target",
    [["app/main.py"], ["-m", "app.main"], ["-mapp.main"], ["-m", "app"], ["app"], ["a.zip"]],
)
def test_the_program_sees_what_python_would_show_it(folder, target):
    folder.write("app/main.py", SELF_PORTRAIT)
    with zipfile.ZipFile(folder.path / "a.zip", "w") as archive:
        archive.write(folder.path / folder.write("app/__main__.py", SELF_PORTRAIT), "__main__.py")
    words = [*target, "--json", "x", "-h", "-m", "a b", "--", "--fail-on-leak"]
    assert folder.run(*words).stdout == folder.python(*words).stdout
    assert not (folder.path / "x").exists()


@pytest.mark.parametrize("words", [["--", "p.py", "--every"], ["p.py", "--", "--every"]])
def test_a_separator_is_optional_on_either_side_of_the_name(folder, words):
    folder.write("p.py", "import sys; print(sys.argv)")
    assert folder.run("--every=9", *words).stdout == "['p.py', '--every']\n"


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("pass", 0),
        ("raise SystemExit", 0),
        ("raise SystemExit(7)", 7),
        ("raise SystemExit('no input')", 1),
        ("def f(): 1 / 0\nf()", 1),
        ("def broken(:", 1),
        ("import os, time; os.kill(os.getpid(), 2); time.sleep(9)", -signal.SIGINT),
    ],
)
def test_status_and_traceback_are_pythons_and_the_report_follows(folder, source, status):
    program = folder.write("p.py", source)
    plain = folder.python(program, status=status)
    observed = folder.run("--fail-on-leak", program, status=status)
    assert observed.stderr.startswith(plain.stderr + "saferes: p.py ended with status")


def test_threads_and_exit_handlers_finish_before_the_report(folder):
    report = folder.report("""
        import atexit, threading, time
        from saferes.lifetime.owner import owner
        first, second = owner(), owner()
        atexit.register(first.release)
        threading.Timer(0.2, second.release).start()
        print(threading.active_count())
    """)
    assert (report["leaked"], report["created"], report["stdout"]) == (False, {"owner": 2}, "2\n")


def test_child_processes_run_and_do_not_report(folder):
    report = folder.report("""
        import multiprocessing, os, sys
        def double(x): return 2 * x
        if __name__ == "__main__":
            if os.fork() == 0:
                sys.exit()
            os.wait()
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(double, [1, 2]))
    """)
    assert report["stdout"] == "[2, 4]\n"
    assert report["stderr"].count("saferes: ") == 1


def test_the_report_survives_a_change_of_folder_and_a_closed_stderr(folder):
    report = folder.report("import os, sys; os.chdir('/'); sys.stderr.close(); os.close(2)")
    assert report["exit_status"] == 0
    assert "Nothing that was watched made a resource" in report["stderr"]


def test_a_report_that_cannot_be_written_fails_the_run_but_loses_no_other(folder):
    (folder.path / "gone").mkdir()
    program = folder.write("p.py", "import os; os.rmdir('gone')")
    result = folder.run("--json", "gone/r.json", "--html", "r.html", program, status=1)
    assert "cannot write the report" in result.stderr
    assert (folder.path / "r.html").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "name a program"),
        (["-m"], "name a program"),
        (["missing.py"], "cannot read the program 'missing.py'"),
        (["--every", "0", "p.py"], "above 0"),
        (["--every", "nan", "p.py"], "above 0"),
        (["--every", "p.py"], "above 0"),
        (["--json", "p.py"], "looks like a program"),
        (["--html", "no/such.html", "p.py"], "there is no folder"),
        (["--html", ".", "p.py"], "is a folder"),
        (["--html", "r", "--json", "r", "p.py"], "the same file"),
        (["--ignore", "kind:", "p.py"], "cannot read the ignore entry 'kind:'"),
        (["--ignore", "type:kernel", "p.py"], "'type:kernel'"),
        (["--ignore", "p.py:0", "p.py"], "'p.py:0'"),
        (["--ignore", "", "p.py"], "ignore entry ''"),
        (["--fail", "p.py"], "--fail"),
    ],
)
def test_bad_options_are_refused_before_the_program_starts(folder, words, cause):
    folder.write("p.py", "print('ran')")
    result = folder.run(*words, status=2)
    assert cause in result.stderr
    assert (result.stdout, (folder.path / "p.py").read_text()) == ("", "print('ran')")


def test_a_missing_module_is_named(folder):
    assert "No module named absent" in folder.run("-m", "absent", status=1).stderr


def test_every_reports_and_rewrites_the_files_while_the_program_runs(folder):
    source = """
        import json, time
        from saferes.lifetime.owner import owner
        with owner() as scope:
            scope.adopt(1, id, kind="decoder", nbytes=2048)
            for _ in range(1000):
                time.sleep(0.02)
                try:
                    if (seen := json.load(open("out.json")))["peak_bytes"]:
                        break
                except FileNotFoundError:
                    pass
        print(json.dumps(seen))
    """
    report = folder.report(source, "--every", "0.05")
    assert json.loads(report["stdout"])["exit_status"] is None
    assert "main.py is running" in report["stderr"]
    assert "Live: 1 decoder, 2.0 KiB\n  made at  main.py:4 " in report["stderr"]
    assert (report["exit_status"], report["leaked"]) == (0, False)


def test_devices_lists_each_device(folder):
    from tests.support.devices import present

    listed = folder.python("-m", "saferes", "devices").stdout
    assert all(device.name in listed for device in present())


def test_devices_fails_and_says_what_was_tried_when_there_is_none(folder):
    program = folder.write(
        "none.py",
        """
        import sys
        sys.modules["pyopencl"] = sys.modules["cuda"] = None
        from saferes.cli import main
        sys.exit(main(["devices"]))
        """,
    )
    assert "no usable device. Tried:" in folder.python(program, status=1).stdout
