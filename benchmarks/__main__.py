"""Compare saferes's hot loops with whichever peers are installed.

Contenders take turns in one run, each turn ends with the device drained, and a ratio is of medians.
The exit status is 1 if a contender failed or gave a wrong result; a missed target is no failure.
"""

import argparse
import importlib.util
import os
import platform
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import report
from benchmarks.harness import Effort, Outcome
from benchmarks.hot_loops import rows
from saferes import gpu

FULL = Effort(seconds=1.0, fewest_turns=7, most_turns=41), 256 << 20
QUICK = Effort(seconds=0.1, fewest_turns=3, most_turns=7), 16 << 20
# The other benchmarks, and the backends that each runs on.
OTHERS = {
    "structs": ("cuda", "opencl"),
    "dropin_cl": ("opencl",),
    "dropin_cuda": ("cuda",),
    "watch": ("cuda", "opencl"),
    "soak": ("cuda", "opencl"),
}


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--device", default="", metavar="NAME", help="part of a name; default: all but Oclgrind")
    add("--backend", choices=["cuda", "opencl"])
    add("--only", default="", metavar="TEXT", help="the rows whose title holds this")
    add("--out", type=Path, default=Path("build/benchmarks"), metavar="DIR", help="%(default)s")
    add("--quick", action="store_true", help="few turns and small transfers, for rough figures")
    add("--all", action="store_true", help=f"also run {', '.join(OTHERS)}")
    options = parser.parse_args()
    options.effort, options.transfer_bytes = QUICK if options.quick else FULL
    options.rows = rows.chosen(options.only, options.transfer_bytes)
    if not options.rows:
        titles = "; ".join(row.title for row in rows.chosen("", options.transfer_bytes))
        parser.error(f"no row matches {options.only!r}. The rows are: {titles}")
    present = gpu.devices()
    options.devices = [
        device
        for device in present
        if options.backend in (None, device.backend)
        and options.device.lower() in device.name.lower()
        and (options.device or "oclgrind" not in device.name.lower())
    ]
    if not options.devices:
        parser.error(f"no device matches. Usable: {', '.join(map(str, present)) or 'none'}")
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--out: {error}")
    return options


def run_hot_loops(options):
    """Gives whether every contender that is installed worked."""
    versions, results, teardown = {"Python": platform.python_version()}, [], Outcome()
    about = {
        "command": shlex.join(["python", "-m", "benchmarks", *sys.argv[1:]]),
        "host": f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPUs",
    }
    for device in options.devices:
        print(report.heading(device), flush=True)
        began = time.monotonic()
        with teardown.catching():
            for result in rows.measure(
                device, options.rows, options.effort, options.transfer_bytes, versions
            ):
                print(report.table_line(result), flush=True)
                results.append(result)
                about["versions"] = ", ".join(map(" ".join, versions.items()))
                report.write(options.out, about, results)  # A driver's crash loses no figure.
        print(f"\n{time.monotonic() - began:.0f} s", flush=True)

    verdicts = [result["met"] for result in results if result["met"] is not None]
    print(f"\n{sum(verdicts)} of {len(verdicts)} targets met. The results are in {options.out}")
    if not importlib.util.find_spec("matplotlib"):
        print("For a chart too: pip install matplotlib")
    elif measured := [result for result in results if result["ratio"]]:
        report.chart(options.out / "hot_loops.png", measured)
    return not teardown.failed and not any(result["failed"] for result in results)


def run_other(name, device, folder, quick):
    """In a process of its own, with its output shown and kept. Gives whether it succeeded."""
    print(f"\n# benchmarks.{name} on {device}\n", flush=True)
    command = [sys.executable, "-u", "-m", f"benchmarks.{name}"]
    if name == "dropin_cl":  # It opens no session, so it does not read the environment.
        command += ["--device", device.name]
    if name == "soak" and quick:
        command += ["--scale", "0.02"]
    environment = {**os.environ, "SAFERES_BACKEND": device.backend, "SAFERES_DEVICE": device.name}
    path = folder / f"{name}-{'-'.join(re.findall('[a-z0-9]+', str(device).lower()))}.md"
    with (
        path.open("w", encoding="utf-8") as kept,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process,
    ):
        for line in process.stdout:
            print(line, end="", flush=True)
            kept.write(line)
    if process.returncode:
        print(f"FAILED: benchmarks.{name} ended with status {process.returncode}")
    return not process.returncode


def main():
    options = parse()
    worked = [run_hot_loops(options)]
    for name, backends in OTHERS.items():
        if options.all and importlib.util.find_spec(f"benchmarks.{name}"):
            suited = [device for device in options.devices if device.backend in backends]
            worked += [run_other(name, device, options.out, options.quick) for device in suited]
    sys.exit(0 if all(worked) else 1)


if __name__ == "__main__":
    main()
