"""One error hierarchy for both backends."""

from __future__ import annotations


class Error(Exception):
    """The base of every error that saferes raises."""


class ReleasedError(Error):
    """A resource was used after its release."""


class ArgumentError(Error, TypeError, ValueError):
    """A call was given something that it cannot use. Nothing was changed."""


class LayoutError(ArgumentError):
    """A struct has no C layout, or not the one that the kernel declares."""


class CompileError(Error):
    """Source did not compile. `log` is the compiler's output, in the user's line numbers."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class OutOfMemoryError(Error, MemoryError):
    """The device, a `memory_limit` or an arena's `limit` has no room. The session stays usable."""


class DeviceError(Error):
    """The driver refused `call` with the status `code`, or a kernel misbehaved."""

    def __init__(self, message: str, call: str = "", code: int = 0) -> None:
        super().__init__(message)
        self.call = call
        self.code = code


class NoDeviceError(Error):
    """No usable device matches. The message lists what was tried and how to mend it."""


class UnsupportedError(Error):
    """The request is valid, but not on this device or at this moment."""


class LeakError(Error):
    """A leak check found resources that outlive it, or steady growth."""


class LeakWarning(RuntimeWarning):
    """Something piles up, and raising was not asked for or the line is not known."""


class UnwatchedWarning(LeakWarning):
    """A leak check cannot see a GPU library that the program uses."""


class CleanupError(ExceptionGroup[Exception], Error):
    """Several releases failed. Every other release still ran."""


def reentry_error() -> UnsupportedError:
    return UnsupportedError(
        "a finalizer or a signal handler made this call in the middle of another saferes call. "
        "Only release(), stats(), download() and a scope's synchronize() work there; for anything "
        "else, set a flag and let the main code do it"
    )
