"""What `gpu.watch` adds to each round of a loop: python -m benchmarks.watch"""

import statistics
import time

from saferes import gpu

REPEATS = 7
CASES = [(500, 10), (100_000, 10), (1_000_000, 10), (100_000, 10_000), (1_000_000, 10_000)]
FILLING = 500  # Rounds of the loop whose ledger never stands still.


def seconds_for(rounds):
    began = time.thread_time()
    for _ in rounds:
        pass
    return time.thread_time() - began


def seconds_while_filling(rounds, s):
    with s.scope() as scope:
        batch = []
        began = time.thread_time()
        for index in rounds:
            if index % 50 == 0:
                batch.clear()
            batch.append(scope.empty(16, "float32"))
        return time.thread_time() - began


def show(s, rounds, live, measure):
    pairs = [(measure(range(rounds)), measure(gpu.watch(range(rounds)))) for _ in range(REPEATS)]
    bare, watched = map(statistics.median, zip(*pairs, strict=True))
    added = (watched - bare) / rounds * 1e6
    print(f"| {s.device.name} | {rounds:,} | {live} | {added:.2f} | {watched / bare:.1f} |")


def main():
    print("| Device | Rounds | Live buffers | Added per round, µs | Times the bare loop |")
    print("|---|---:|---:|---:|---:|")
    with gpu.session() as s:
        for rounds, live in CASES:
            with s.scope() as scope:
                buffers = [scope.empty(16, "float32") for _ in range(live)]
                show(s, rounds, f"{len(buffers):,}", seconds_for)
    with gpu.session() as s:
        show(s, FILLING, "1 to 50, a sawtooth", lambda rounds: seconds_while_filling(rounds, s))


if __name__ == "__main__":
    main()
