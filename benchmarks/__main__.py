"""Compare saferes's hot loops with whichever peers are installed, then the usual others.

Contenders take turns in one run, each turn ends with the device drained, and a ratio is of medians.
The exit status is 1 if a contender failed or gave a wrong result; a missed target is no failure.
"""

import argparse
import importlib.util
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import runs
from benchmarks.harness import FULL_EFFORT, QUICK_EFFORT, Effort, Outcome
from benchmarks.hot_loops import report
from benchmarks.hot_loops.measure import SLOW_TO_IMPORT, Result, measure
from benchmarks.hot_loops.rows import ROWS
from saferes import gpu

FULL = FULL_EFFORT, 256 << 20
MICRO = Effort(seconds=0.4, fewest_turns=7, most_turns=41), 0
QUICK = QUICK_EFFORT, 16 << 20
QUICK_SCALES = {"scaling": "0.2", "soak": "0.02"}
# The other benchmarks, and the backends that each runs on.
OTHERS = {
    "frameworks": ("cuda",),
    "images": ("cuda", "opencl"),
    "scaling": ("cuda", "opencl"),
    "structs": ("cuda", "opencl"),
    "dropin_cl": ("opencl",),
    "dropin_cuda": ("cuda",),
    "watch": ("cuda", "opencl"),
    "watching": ("cuda", "opencl"),
    "soak": ("cuda", "opencl"),
}
USUAL_OTHERS = ("frameworks", "images", "scaling", "structs", "watching")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--device", default="", metavar="NAME", help="part of a name; default: all but Oclgrind")
    add("--backend", choices=["cuda", "opencl"])
    add(
        "--only", nargs="+", default=[], metavar="ROW", help="hot loops, by name or part of a title"
    )
    add(
        "--micro",
        action="store_true",
        help=f"no large copies, other benchmarks, chart, {', '.join(SLOW_TO_IMPORT)}",
    )
    add("--no-scaling", action="store_true", help="leave out the scaling benchmark")
    add("--quick", action="store_true", help="few turns and small transfers, for rough figures")
    add("--all", action="store_true", help=f"run all of {', '.join(OTHERS)}")
    add("--out", type=Path, default=Path("build/benchmarks"), metavar="DIR", help="%(default)s")
    options = parser.parse_args()
    options.effort, options.transfer_bytes = (
        QUICK if options.quick else MICRO if options.micro else FULL
    )
    rows = {row.work: row for row in ROWS if not (row.large and options.micro)}
    titles = {name: row.title.format(size="Large") for name, row in rows.items()}
    options.rows = [rows[name] for name in runs.chosen(titles, options.only)]
    options.others = list(
        OTHERS if options.all else () if options.only or options.micro else USUAL_OTHERS
    )
    if options.no_scaling and options.others:
        options.others.remove("scaling")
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


def run_hot_loops(options: argparse.Namespace) -> bool:
    """Gives whether every contender that is installed worked."""
    versions: dict[str, str] = {}
    results: list[Result] = []
    teardown, without = Outcome(), SLOW_TO_IMPORT if options.micro else ()
    about = {"command": shlex.join(["python", "-m", "benchmarks", *sys.argv[1:]]), **runs.about()}
    print(runs.bullets(about), flush=True)
    for device in options.devices:
        began = time.monotonic()
        with teardown.catching():
            for result in measure(
                device, options.rows, options.effort, options.transfer_bytes, versions, without
            ):
                print(report.lines(result, results[-1] if results else None), flush=True)
                results.append(result)
                about["versions"] = ", ".join(map(" ".join, versions.items()))
                report.write(options.out, about, results)  # A driver's crash loses no figure.
        print(f"\n{time.monotonic() - began:.0f} s", flush=True)

    verdicts = [result.met for result in results if result.met is not None]
    print(f"\n{sum(verdicts)} of {len(verdicts)} targets met. The results are in {options.out}")
    if failed := dict.fromkeys(result.work for result in results if result.failed):
        print("FAILED:", *failed)
    if not options.micro:
        draw_chart(options.out / "hot_loops.png", results)
    return not teardown.failed and not failed


def draw_chart(path: Path, results: list[Result]) -> None:
    if not importlib.util.find_spec("matplotlib"):
        print("For a chart too: pip install matplotlib")
    elif measured := [result for result in results if result.ratio]:
        from benchmarks.hot_loops import chart

        chart.draw(path, measured)


def run_other(name: str, device: gpu.Device, folder: Path, quick: bool) -> bool:
    """In a process of its own, with its output shown and kept. Gives whether it succeeded."""
    print(f"\n# benchmarks.{name} on {device}\n", flush=True)
    command = [sys.executable, "-u", "-m", f"benchmarks.{name}"]
    if name == "dropin_cl":  # It opens no session, so it does not read the environment.
        command += ["--device", device.name]
    if name in QUICK_SCALES and quick:
        command += ["--scale", QUICK_SCALES[name]]
    if name in ("frameworks", "images", "watching") and quick:
        command += ["--quick"]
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


def main() -> None:
    options = parse()
    worked = [run_hot_loops(options)]
    for name in options.others:
        suited = [device for device in options.devices if device.backend in OTHERS[name]]
        worked += [run_other(name, device, options.out, options.quick) for device in suited]
    sys.exit(0 if all(worked) else 1)


if __name__ == "__main__":
    main()
