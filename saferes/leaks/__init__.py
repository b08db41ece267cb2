"""Leak checks for a block, a loop, a test and a whole program."""

from saferes.leaks.checks import LeakWarning, no_leaks, watch

__all__ = ["LeakWarning", "no_leaks", "watch"]
