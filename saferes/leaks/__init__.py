"""Leak checks for a block, a loop, a test and a whole program."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from saferes.leaks.checks import LeakWarning, no_leaks, watch

__all__ = ["LeakWarning", "no_leaks", "watch"]


def __getattr__(name: str) -> object:
    # Every pytest run imports this package for its plugin, so nothing loads until it is asked for.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from saferes.leaks import checks

    return getattr(checks, name)
