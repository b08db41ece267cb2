"""Leak checks for a block, a loop, a test and a whole program."""

from saferes.errors import LeakWarning
from saferes.leaks.checks import no_leaks, watch
from saferes.leaks.observing import Observation, observe

__all__ = ["LeakWarning", "Observation", "no_leaks", "observe", "watch"]
