"""Each library's array from NumPy's. A library is imported only when a row needs it."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.harness import Unavailable
from benchmarks.hot_loops.work import torch_with_cuda
from saferes import gpu

Host = NDArray[np.float32]


def torch_on(device: gpu.Device) -> Any:
    torch = torch_with_cuda()
    torch.cuda.set_device(device.handle)
    return torch


def cupy_on(device: gpu.Device) -> Any:
    import cupy

    cupy.cuda.Device(device.handle).use()
    return cupy


def in_torch(device: gpu.Device, host: Host) -> Any:
    return torch_on(device).from_numpy(host).cuda()


def in_cupy(device: gpu.Device, host: Host) -> Any:
    return cupy_on(device).asarray(host)


def in_jax(device: gpu.Device, host: Host) -> Any:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Or it takes most of the GPU.
    import jax

    try:
        place = jax.devices("cuda")[device.handle]
    except RuntimeError as error:
        raise Unavailable("this JAX has no CUDA") from error
    return jax.device_put(host, place).block_until_ready()


def in_numba(device: gpu.Device, host: Host) -> Any:
    vars(np).setdefault("row_stack", np.vstack)  # Some releases of Numba need what NumPy removed.
    from numba import cuda

    if not cuda.is_available():
        raise Unavailable("this Numba has no CUDA")
    cuda.select_device(device.handle)
    return cuda.to_device(host)
