"""What `saferes run` does in one way on Linux, and in another on Windows or macOS."""

import json
import subprocess
import sys
import venv

import numpy as np

from saferes.leaks.outside import host_bytes
from tests.support.programs import environment_for

WORKER = """
    import multiprocessing, os, subprocess, sys, time
    from saferes.lifetime.owner import owner
    def work():
        with owner() as root:
            for number in range(100):
                root.adopt(number, id, kind="thing")
    if sys.argv[1:] == ["child"]:
        with owner() as root:
            root.adopt(0, id, kind="thing")
            sys.stdin.read()  # Until its parent ends.
    elif __name__ == "__main__":
        """


def test_a_worker_is_watched_in_a_virtual_environment(folder):
    venv.create(folder.path / "an environment", system_site_packages=True)
    python = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"
    start = "p = multiprocessing.get_context('spawn').Process(target=work); p.start(); p.join()"
    command = [folder.path / "an environment" / python, "-m", "saferes", "run", "--json=out.json"]
    command.append(folder.write("main.py", WORKER + start))
    subprocess.run(command, cwd=folder.path, env=environment_for(), check=True, timeout=120)
    (child,) = json.loads((folder.path / "out.json").read_bytes())["children"]
    assert child["state"] == "ended"


def test_a_killed_child_is_told_from_a_running_one(folder):
    start = """import pathlib
        again = [sys.executable, __file__, "child"]
        children = [subprocess.Popen(again, stdin=subprocess.PIPE) for _ in range(2)]
        pipe = os.dup(children[1].stdin.fileno())
        while len(list(pathlib.Path("tmp").glob("saferes*/*.json"))) < 2: time.sleep(0.05)
        children[0].kill(), children[0].wait()
        print(*(child.pid for child in children), flush=True)
    """
    (folder.path / "tmp").mkdir()
    report = folder.report(WORKER + start, TMPDIR=str(folder.path / "tmp"))
    killed, running = map(int, report["stdout"].split())
    states = {child["process"]: child["state"] for child in report["children"]}
    assert states == {killed: "killed", running: "running"}


def test_the_report_is_written_before_an_exec(folder):
    report = folder.report(WORKER + "work(); os.execv(sys.executable, ['python', '-V'])")
    assert report["created"]["thing"] == 100


def test_host_memory_is_measured():
    before = host_bytes()
    memory = np.ones(64 << 20, np.uint8)
    assert host_bytes() - before > memory.nbytes / 2
