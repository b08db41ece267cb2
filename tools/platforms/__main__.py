"""Run the suite on other platforms, installing each under build/platforms at its first use."""

import argparse
import sys

from pytest import ExitCode

from tools.bootstrap.system import SetupError, say
from tools.platforms import opencl

_NAMES = [*opencl.DRIVERS, "wine"]


def _run(name: str, pytest_arguments: list[str]) -> int:
    if name != "wine":
        return opencl.run(name, pytest_arguments)
    from tools.platforms import wine

    return wine.run(pytest_arguments)


def _verdict(name: str, pytest_arguments: list[str]) -> str:
    say(f"Testing on {name}.")
    try:
        status = _run(name, pytest_arguments)
    except SetupError as error:
        return f"setup failed: {error}"
    if status == ExitCode.NO_TESTS_COLLECTED:
        return "no test was selected"
    return f"failed with status {status}" if status else "passed"


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m tools.platforms",
        usage="%(prog)s [NAME ...] [-- PYTEST_ARGUMENT ...]",
        description=__doc__,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(_NAMES)}; or all")
    end = arguments.index("--") if "--" in arguments else len(arguments)
    names = parser.parse_args(arguments[:end]).names or _NAMES
    if unknown := [name for name in names if name not in _NAMES]:
        parser.error(f"there is no platform {unknown[0]!r}; choose from {', '.join(_NAMES)}")
    verdicts = {name: _verdict(name, arguments[end + 1 :]) for name in dict.fromkeys(names)}
    for name, verdict in verdicts.items():
        say(f"{name}: {verdict}")
    return int(set(verdicts.values()) != {"passed"})


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
