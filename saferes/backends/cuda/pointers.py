"""Asking the driver about an address."""

from __future__ import annotations

from cuda.bindings import driver

from saferes.backends.cuda.api import CudaApi
from saferes.backends.steps import Memory, Span
from saferes.errors import ArgumentError


def checked_span(api: CudaApi, ordinal: int, address: int, nbytes: int) -> Span:
    """Refuses what is not inside one allocation that this device can reach."""
    asked = driver.CUpointer_attribute
    answers = [
        api.attempt("cuPointerGetAttribute", attribute, address)
        for attribute in (
            asked.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            asked.CU_POINTER_ATTRIBUTE_RANGE_SIZE,
            asked.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            asked.CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        )
    ]
    for status, _ in answers:
        if status == driver.CUresult.CUDA_ERROR_INVALID_VALUE:
            raise ArgumentError(f"CUDA knows no memory at {address:#x}; use upload() for host data")
        if status:
            raise api.error("cuPointerGetAttribute", status)
    start, size, home, kind = (int(value) for _, value in answers)
    if home != ordinal and kind != int(driver.CUmemorytype.CU_MEMORYTYPE_HOST):
        raise ArgumentError(f"the memory is on CUDA device {home}, and the session on {ordinal}")
    if address + nbytes > start + size:
        raise ArgumentError(
            f"{nbytes:,} bytes at {address:#x} run past the end of their allocation, "
            f"which has {start + size - address:,} from there"
        )
    return Span(Memory(address, nbytes), address, nbytes)


def is_device_address(api: CudaApi, address: int) -> bool:
    """Managed memory is; page-locked memory is the host's."""
    asked = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
    status, kind = api.attempt("cuPointerGetAttribute", asked, address)
    return not status and int(kind) != int(driver.CUmemorytype.CU_MEMORYTYPE_HOST)
