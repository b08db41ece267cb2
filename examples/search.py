"""Count words in files on the GPU: python examples/search.py WORD... --in FILE...

The words become an Aho-Corasick automaton, a cyclic graph of pointers that is uploaded once. The
files stream through arena frames. Every occurrence counts, also inside or across another.
"""

import argparse
import codecs
import io
import math
import os
import sys
import time
from collections import deque
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from saferes import gpu

CHUNK = 16 << 20
SPAN = 256  # The bytes that one thread answers for.
BLOCK = 64
PATIENCE = 1.0  # Seconds.


@gpu.struct
class State:
    next: "list[State | None]"  # One for each value of a byte.
    n_words: gpu.i32 = gpu.length_of("words")
    words: NDArray[np.int32]  # Those that end here.


SOURCE = """
__kernel void count(__global const State *state, __global const uchar *text, int first, int size,
                    __global uint *counts) {
    int start = first + get_global_id(0) * SPAN, end = min(start + SPAN, size);
    // Starting early finds the words that begin in the span before and end in this one.
    for (int i = max(start - OVERLAP, 0); i < end; i++) {
        state = SR_PTR(SR_PTR(state->next)[text[i]]);
        if (i >= start)
            for (int w = 0; w < state->n_words; w++)
                atomic_inc(&counts[SR_PTR(state->words)[w]]);
    }
}"""


def automaton(words):
    """The start state for these distinct byte strings."""

    def new_state():
        return State(next=[None] * 256, words=np.empty(0, np.int32))

    start = new_state()
    for index, word in enumerate(words):
        state = start
        for byte in word:
            state.next[byte] = state.next[byte] or new_state()
            state = state.next[byte]
        state.words = np.array([index], np.int32)

    # A state inherits its missing edges, and more words, from its longest suffix.
    waiting = deque([(start, State(next=[start] * 256, words=start.words))])
    while waiting:
        state, suffix = waiting.popleft()
        state.words = np.concatenate([state.words, suffix.words])
        for byte, child in enumerate(state.next):
            if child is None:
                state.next[byte] = suffix.next[byte]
            else:
                waiting.append((child, suffix.next[byte]))
    return start


def read_chunks(path, size, encoding):
    """The file's bytes, or its text as UTF-8 if it has an encoding or a UTF-16 byte order mark."""
    with open(path, "rb") as file:
        if file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = encoding or "utf-16"
        if encoding is None:
            yield from iter(lambda: file.read(size), b"")
        else:
            with io.TextIOWrapper(file, encoding, errors="replace", newline="") as text:
                yield from iter(lambda: text.read(size).encode(), b"")


def show_progress(share, seconds):
    """A bar on the terminal once a run has proved long. None clears it."""
    if seconds >= PATIENCE and sys.stderr.isatty():
        bar = "" if share is None else f"[{'#' * round(40 * share):<40}] {share:.0%}"
        print(f"\r{bar:<48}\r", end="", file=sys.stderr, flush=True)


def search(s, words, paths, chunk=CHUNK, encoding=None):
    """How often each word occurs, the bytes searched, and the seconds that they took."""
    words = list(dict.fromkeys(words))
    patterns = [word.encode(errors="surrogateescape") for word in words]
    overlap = max(map(len, patterns)) - 1
    totals, searched = np.zeros(len(words), np.int64), 0
    expected = sum(map(os.path.getsize, paths))

    count = s.kernel(SOURCE, structs=[State], options=[f"-DSPAN={SPAN}", f"-DOVERLAP={overlap}"])
    start = s.upload(automaton(patterns))  # The whole graph: one allocation, one copy.
    arena, block = s.arena(), min(BLOCK, count.max_block)
    began = time.perf_counter()
    for path in paths:
        tail = b""  # A word may begin in the chunk before.
        for fresh in read_chunks(path, chunk, encoding):
            data, blocks = tail + fresh, math.ceil(len(fresh) / (SPAN * block))
            with arena.frame() as f:
                text, counts = f.upload(data), f.zeros(len(words), np.uint32)
                count(start, text, len(tail), len(data), counts, grid=blocks, block=block)
                totals += counts.download()
            tail = data[max(len(data) - overlap, 0) :]
            searched += len(fresh)
            show_progress(searched / max(expected, searched), time.perf_counter() - began)
    show_progress(None, time.perf_counter() - began)
    return dict(zip(words, totals.tolist(), strict=True)), searched, time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition(":")[0])
    parser.add_argument("words", nargs="+", metavar="WORD", help="matched exactly, as UTF-8")
    parser.add_argument("--in", nargs="+", required=True, type=Path, dest="files", metavar="FILE")
    parser.add_argument("--encoding", help="of the files, if it is neither UTF-8 nor UTF-16")
    options = parser.parse_args()
    if not all(options.words):
        parser.error("a word cannot be empty")
    try:
        with gpu.session() as s:
            counts, size, seconds = search(s, options.words, options.files, CHUNK, options.encoding)
    except (OSError, LookupError, UnicodeError, gpu.NoDeviceError) as error:
        sys.exit(f"{parser.prog}: {error}")
    lines = [f"{count:>12,}  {word!r}" for word, count in counts.items()]
    speed = f"{size / 1e6:,.2f} MB at {size / 1e6 / seconds:,.1f} MB/s on {s.device}"
    print("\n".join([*lines, "", speed, "", "After the session:", str(gpu.stats())]))


if __name__ == "__main__":
    main()
