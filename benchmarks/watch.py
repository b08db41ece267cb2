"""What `gpu.watch` adds to each round of a loop: python -m benchmarks.watch"""

import statistics
import time

from saferes import gpu

REPEATS = 7
CASES = [(500, 10), (100_000, 10), (1_000_000, 10), (100_000, 10_000), (1_000_000, 10_000)]


def seconds_for(rounds):
    began = time.thread_time()
    for _ in rounds:
        pass
    return time.thread_time() - began


def main():
    print("| Device | Rounds | Live buffers | Added per round, µs | Times an empty loop |")
    print("|---|---:|---:|---:|---:|")
    with gpu.session() as s:
        for rounds, live in CASES:
            with s.scope() as scope:
                buffers = [scope.empty(16, "float32") for _ in range(live)]
                pairs = [
                    (seconds_for(range(rounds)), seconds_for(gpu.watch(range(rounds))))
                    for _ in range(REPEATS)
                ]
            bare, watched = map(statistics.median, zip(*pairs, strict=True))
            added = (watched - bare) / rounds * 1e6
            cells = [s.device.name, f"{rounds:,}", f"{len(buffers):,}", f"{added:.2f}"]
            print(f"| {' | '.join(cells)} | {watched / bare:.0f} |")


if __name__ == "__main__":
    main()
