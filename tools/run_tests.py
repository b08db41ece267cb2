"""Run the suite compiled, then the core's tests interpreted. The arguments go to pytest."""

import os
import subprocess
import sys
from pathlib import Path

from pytest import ExitCode

from tools.bootstrap.system import say
from tools.extensions import in_place

CORE = [
    f"tests/{name}" for name in ("lifetime", "runtime", "images", "frameworks", "model", "faults")
]
REQUIRE_COMPILED = "SAFERES_TEST_REQUIRE_COMPILED"


def _pytest(arguments: list[str], environment: dict[str, str]) -> int:
    return subprocess.run([sys.executable, "-m", "pytest", *arguments], env=environment).returncode


def _only_the_core() -> list[str]:
    """Paths among the arguments replace testpaths, so the other tests are deselected as well."""
    others = [path for path in sorted(Path("tests").iterdir()) if str(path) not in CORE]
    prefixes = [f"{path}/" if path.is_dir() else path for path in others]
    return [f"--override-ini=testpaths={' '.join(CORE)}", *(f"--deselect={p}" for p in prefixes)]


def main(arguments: list[str]) -> int:
    if not in_place.present():
        say("Testing interpreted only: nothing is compiled.")
        return _pytest(arguments, dict(os.environ))
    say("Testing compiled.")
    first = _pytest(arguments, os.environ | {REQUIRE_COMPILED: "1"})
    if first not in (ExitCode.OK, ExitCode.NO_TESTS_COLLECTED):
        return first
    say("Testing the core interpreted.")
    environment = {name: value for name, value in os.environ.items() if name != REQUIRE_COMPILED}
    second = _pytest([*_only_the_core(), *arguments], environment | {"SAFERES_PURE": "1"})
    # The arguments may select tests of one pass only.
    return first if second == ExitCode.NO_TESTS_COLLECTED else second


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
