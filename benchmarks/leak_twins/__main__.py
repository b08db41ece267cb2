"""Score `saferes run` on leaking and clean twins: its verdict, the line and the holder.

A program whose library or device is absent says so. The exit status is 1 if anything was missed.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor

from benchmarks.leak_twins.score import PROGRAMS, Run, Score, absent, score
from benchmarks.markdown import Table

TABLE = Table(
    {"Program": -24, "Leaking": -7, "Clean": -6, "Line": -6, "Holder": -6, "Others": 6, "Note": -30}
)


def mark(right: bool) -> str:
    return "ok" if right else "MISSED"


def line(name: str, result: Score) -> str:
    marks = map(mark, (result.found, result.cleared, result.line, result.holder))
    failures = (f"{twin}: {run.failure}" for twin, run in result.runs.items() if run.failure)
    return TABLE.line(name, *marks, str(result.others), "; ".join(failures))


def totals(results: list[Score], skipped: int) -> str:
    count = len(results)
    found, cleared = sum(r.found for r in results), sum(r.cleared for r in results)
    return (
        f"- Verdicts: {found + cleared} of {2 * count} ({found} leaking, {cleared} clean)\n"
        f"- Lines: {sum(r.line for r in results)} of {count}\n"
        f"- Holders: {sum(r.holder for r in results)} of {count}\n"
        f"- Other lines accused: {sum(r.others for r in results)}\n"
        f"- Programs not run: {skipped}"
    )


def report(name: str, twin: str, run: Run) -> str:
    return f"\n### {name}, {twin}\n\n```\n{run.stderr.rstrip()}\n```"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.leak_twins", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="names of programs, or parts of them")
    add("--native", action="store_true", help="pass --native on to `saferes run`")
    add("--jobs", type=int, default=1, metavar="N", help="how many programs run at once")
    add("--show", action="store_true", help="print the text report of each miss")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    for part in options.names:
        if not any(part in name for name in PROGRAMS):
            parser.error(f"no program matches {part!r}; there are {', '.join(PROGRAMS)}")
    names = [name for name in PROGRAMS if any(part in name for part in options.names or [""])]
    flags = ["--native"] if options.native else []

    def attempt(name: str) -> Score | str:
        return absent(name) or score(PROGRAMS[name], flags)

    print(TABLE.heading(), flush=True)
    results = {}
    with ThreadPoolExecutor(options.jobs) as executor:
        for name, result in zip(names, executor.map(attempt, names), strict=True):
            if isinstance(result, str):
                print(TABLE.line(name, *[""] * 5, result), flush=True)
            else:
                results[name] = result
                print(line(name, result), flush=True)
    print(f"\n{totals(list(results.values()), len(names) - len(results))}")
    misses = [(name, *miss) for name, result in results.items() for miss in result.misses()]
    if options.show:
        for miss in misses:
            print(report(*miss))
    sys.exit(1 if misses else 0)


if __name__ == "__main__":
    main()
