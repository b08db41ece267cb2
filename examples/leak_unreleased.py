"""Is there a function that tells me which objects I have not released?

`s.stats()` lists them by line at any moment, and `gpu.no_leaks()` turns that into a check.
"""

import numpy as np

from saferes import gpu

SOURCE = """
__kernel void square(__global const float *x, __global float *y) {
    int i = get_global_id(0);
    y[i] = x[i] * x[i];
}"""


class Squarer:
    def __init__(self, s):
        self.kernel = s.kernel(SOURCE)

    def __call__(self, scope, values):
        x = scope.upload(values, np.float32)
        self.result = scope.empty(len(values), np.float32, name="result")  # Kept by mistake.
        self.kernel(x, self.result, threads=len(values))
        return self.result.download()


def main():
    values = np.arange(1000)
    with gpu.session() as s:
        square = Squarer(s)
        try:
            with gpu.no_leaks():
                square(s, values)
        except gpu.LeakError as error:
            print(f"LeakError: {error}\n\nThe session now holds:\n{s.stats()}\n")

        with gpu.no_leaks(), s.scope() as inner:
            total = square(inner, values).sum(dtype=np.float64)
        print(f"With an inner scope: no leak, and the squares add up to {total:.0f}.")


if __name__ == "__main__":
    main()
