"""What the two witnesses share."""

from collections import Counter
from typing import NamedTuple


class Counts(NamedTuple):
    live: Counter
    live_bytes: int
    created: Counter
    double_frees: Counter
    calls: Counter
    failed: str | None


class Witness:
    """Subclasses have `start()`, `stop()`, `count()` and `fail()`."""

    _final = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self._final = self.count()
        self.stop()

    def __getattr__(self, name):
        if name not in Counts._fields:
            raise AttributeError(name)
        return getattr(self._final or self.count(), name)

    def assert_clean(self, context=""):
        if self.live or self.double_frees:
            raise AssertionError(
                f"the driver still holds {dict(self.live)}; "
                f"freed twice: {dict(self.double_frees)} {context}"
            )
