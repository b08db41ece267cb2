"""The `saferes` command."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from saferes import __version__


def _show_devices() -> int:
    from saferes.backends.discovery import survey

    text, usable = survey()
    print(text)
    return 0 if usable else 1


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="saferes")
    parser.add_argument("--version", action="version", version=f"saferes {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("devices", help="list the devices, and say why any cannot be used")
    parser.parse_args(arguments)
    return _show_devices()
