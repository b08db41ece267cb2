"""The `saferes` command."""

from __future__ import annotations

import argparse
import dataclasses
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from saferes import __version__, structs_command
from saferes.errors import ArgumentError
from saferes.leaks import ignoring
from saferes.leaks.running.program import UserProgram
from saferes.leaks.running.run import RunOptions, run

_RUN_USAGE = "saferes run [options] (program.py | -m module) [its arguments]"
_RUN_DESCRIPTION = (
    "Run an unmodified Python program, and report which of its lines leak GPU resources and what "
    "holds them. Everything after the program's name goes to the program."
)
_INTERPRETED = (
    "The core is interpreted: there is no compiled build for Windows."
    if sys.platform == "win32"
    else "The core is interpreted, which is slower. For the compiled one, unset SAFERES_PURE, "
    "and install saferes where there is a C compiler."
)
_OPTIONS_WITH_A_VALUE = ("--every", "--ignore", "--json", "--html")


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise argparse.ArgumentTypeError(f"needs a number of seconds above 0, not {text!r}")
    return seconds


def _report_file(text: str) -> Path:
    """Checked now, so that a long run does not end with nowhere to put its report."""
    path = Path(text).absolute()
    if path.suffix == ".py":
        raise argparse.ArgumentTypeError(f"{text!r} looks like a program; name the report first")
    if os.path.isdir(path):
        raise argparse.ArgumentTypeError(f"{text!r} is a folder; name a file")
    if not os.path.isdir(path.parent):
        raise argparse.ArgumentTypeError(f"there is no folder {str(path.parent)!r}")
    if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"no permission to write {text!r}")
    return path


def _ignore_entry(text: str) -> ignoring.IgnoreEntry:
    try:
        return ignoring.IgnoreEntry.parse(text)
    except ArgumentError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _parsers() -> tuple[argparse.ArgumentParser, argparse.ArgumentParser]:
    parser = argparse.ArgumentParser(prog="saferes")
    parser.add_argument("--version", action="version", version=f"saferes {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("devices", help="list the devices, and say why any cannot be used")
    about = "print the structs, unions and enums of a C or CUDA source as Python classes"
    structs_command.add_arguments(commands.add_parser("structs", help=about, description=about))
    runner = commands.add_parser(
        "run",
        help="run a program and report its leaks",
        usage=_RUN_USAGE,
        description=_RUN_DESCRIPTION,
        allow_abbrev=False,
    )
    add = runner.add_argument
    add("--every", type=_seconds, metavar="SECONDS", help="also report while the program runs")
    add("--fail-on-leak", action="store_true", help="exit with 1 if the program leaked")
    add("--native", action="store_true", help="also watch what C libraries make")
    add(
        "--ignore",
        type=_ignore_entry,
        action="append",
        default=[],
        metavar="ENTRY",
        help="silence the findings of a FILE, a FOLDER, a FILE:LINE or a kind:KIND; repeatable",
    )
    add("--json", type=_report_file, metavar="FILE", help="write the report as JSON")
    add("--html", type=_report_file, metavar="FILE", help="write the report as one offline page")
    return parser, runner


def _split_run(words: list[str]) -> tuple[list[str], UserProgram | None]:
    """Our options, and the program. argparse would take some of the program's words for its own."""
    index = 0
    while index < len(words) and words[index].startswith("-"):
        if words[index] == "--" or words[index].startswith("-m"):
            break
        index += 2 if words[index] in _OPTIONS_WITH_A_VALUE else 1
    options, rest = words[:index], _without_separator(words[index:])
    is_module = bool(rest) and rest[0].startswith("-m")
    if is_module:
        rest = rest[1:] if rest[0] == "-m" else [rest[0].removeprefix("-m"), *rest[1:]]
    return options, UserProgram(rest[0], is_module, _without_separator(rest[1:])) if rest else None


def _without_separator(words: list[str]) -> list[str]:
    return words[1:] if words[:1] == ["--"] else words


def _show_devices() -> int:
    from saferes.backends.discovery import survey
    from saferes.native import compiled

    text, usable = survey()
    print(text)
    print("The core is compiled." if compiled else _INTERPRETED)
    return 0 if usable else 1


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    parser, runner = _parsers()
    if words[:1] != ["run"]:
        given, rest = parser.parse_known_args(words)
        if given.command == "structs" and not any(word.startswith("-") for word in rest):
            given.names += rest  # argparse takes no names that follow an option.
        elif rest:
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        return structs_command.run(given) if given.command == "structs" else _show_devices()
    own, program = _split_run(words[1:])
    options = RunOptions(**vars(runner.parse_args(own)))
    if program is None:
        runner.error("name a program, or a module with -m")
    if not program.is_module and not os.access(program.target, os.R_OK):
        runner.error(f"cannot read the program {program.target!r}")
    if options.json is not None and options.json == options.html:
        runner.error("--json and --html name the same file")
    home = Path() if program.is_module else Path(program.target)
    try:
        configured = ignoring.configured(home.absolute(), Path.cwd())
    except ArgumentError as error:
        runner.error(str(error))
    return run(program, dataclasses.replace(options, ignore=[*options.ignore, *configured]))
