"""I create and destroy a decoder in a loop, in a context that threads share, and memory grows.

The decoder here stands for any C library's object, so that this runs on every device.
nvdec_decoders.py has the real one.
"""

import contextlib
import itertools
import warnings
from concurrent.futures import ThreadPoolExecutor

from saferes import gpu

THREADS = 4
SURFACE_BYTES = 1 << 20


class Library:
    """Like a C library, it keeps a decoder's memory until it is told to destroy it."""

    def __init__(self):
        self.surfaces = {}
        self.handles = itertools.count()

    def create(self):
        handle = next(self.handles)
        self.surfaces[handle] = b"\1" * SURFACE_BYTES
        return handle

    def decode(self, handle, clip):
        if clip == "damaged":
            raise ValueError("damaged clip")

    def destroy(self, handle):
        del self.surfaces[handle]


library = Library()


def by_hand(s, clip):
    handle = library.create()
    library.decode(handle, clip)  # A damaged clip skips the next line.
    library.destroy(handle)


def counted(s, clip):
    decoder = s.adopt(library.create(), library.destroy, kind="decoder", nbytes=SURFACE_BYTES)
    library.decode(decoder.value, clip)
    decoder.release()


def scoped(s, clip):
    with s.adopt(library.create(), library.destroy, kind="decoder") as decoder:
        library.decode(decoder.value, clip)


def serve(s, play):
    def play_or_skip(clip):
        with contextlib.suppress(ValueError):
            play(s, clip)

    with ThreadPoolExecutor(THREADS) as threads:
        for _ in gpu.watch(range(60)):
            list(threads.map(play_or_skip, ["good", "good", "damaged", "good"]))


def main():
    with gpu.session() as s:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            serve(s, by_hand)
        for warning in caught:
            print(f"By hand, LeakWarning: {warning.message}\n")

        try:
            serve(s, counted)
        except gpu.LeakError as error:
            print(f"With adopt, LeakError: {error}\n")

        before = len(library.surfaces)
        serve(s, scoped)
        print(f"With `with`: no leak, and {len(library.surfaces) - before} more decoders are open.")


if __name__ == "__main__":
    main()
