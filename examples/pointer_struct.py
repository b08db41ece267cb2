"""A struct with one pointer in it: one call with saferes, beside the manual steps it replaces.

    python examples/pointer_struct.py

The manual version is written for CUDA, and runs too where that is the backend.
"""

import ctypes
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from saferes import gpu


@gpu.struct
class Series:
    n: gpu.i32 = gpu.length_of("values")
    values: NDArray[np.float32]


OPENCL_SOURCE = """
__kernel void square(__global Series *series) {
    int i = get_global_id(0);
    SR_PTR(series->values)[i] *= SR_PTR(series->values)[i];
}"""

CUDA_SOURCE = """
extern "C" __global__ void square(Series *series) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < series->n) series->values[i] *= series->values[i];
}"""


def with_saferes(s: gpu.Scope, square: gpu.Kernel, values: NDArray[np.float32]) -> NDArray[Any]:
    with s.upload(Series(values=values)) as series:
        square(series, threads=len(values))
        return series.download().values


class SeriesTwin(ctypes.Structure):
    """A second definition, to be kept in step with the kernel's by hand."""

    _fields_ = (("n", ctypes.c_int), ("values", ctypes.c_void_p))


def by_hand(function: Any, values: NDArray[np.float32]) -> NDArray[Any]:
    from cuda.bindings import driver

    def check(result: tuple[Any, ...]) -> Any:
        if result[0]:
            raise RuntimeError(result[0])
        return result[-1]

    with ExitStack() as cleanup:
        # 1. Allocate the member, and copy it.
        member = check(driver.cuMemAlloc(values.nbytes))
        cleanup.callback(driver.cuMemFree, member)
        check(driver.cuMemcpyHtoD(member, values.ctypes.data, values.nbytes))
        # 2. Fill a host twin with the device's address. The host's would fault in the kernel.
        twin = SeriesTwin(len(values), int(member))
        # 3. Allocate the struct, and copy the twin.
        series = check(driver.cuMemAlloc(ctypes.sizeof(twin)))
        cleanup.callback(driver.cuMemFree, series)
        check(driver.cuMemcpyHtoD(series, ctypes.addressof(twin), ctypes.sizeof(twin)))
        # 4. Launch. Nothing checks the argument's type.
        arguments = np.array([int(series)], np.uint64)
        table = np.array([arguments.ctypes.data], np.uint64)
        grid, block = (-(-len(values) // 256), 1, 1), (256, 1, 1)
        check(driver.cuLaunchKernel(function, *grid, *block, 0, 0, table.ctypes.data, 0))
        # 5. Copy the member back, not the struct, whose pointer means nothing on the host.
        result = np.empty_like(values)
        check(driver.cuMemcpyDtoH(result.ctypes.data, member, result.nbytes))
        # 6. Free both, also on failure. Each further pointer repeats steps 1, 2, 5 and 6.
        return result


def main() -> None:
    values = np.arange(1, 6, dtype=np.float32)
    with gpu.session() as s:
        square = s.kernel(OPENCL_SOURCE, cuda=CUDA_SOURCE, structs=[Series])
        print("with saferes:", with_saferes(s, square, values))
        if s.backend == "cuda":
            with s.activate(), square.native() as function:
                print("by hand:     ", by_hand(function, values))


if __name__ == "__main__":
    main()
