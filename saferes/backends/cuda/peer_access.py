"""Letting one device copy straight from another's memory."""

from __future__ import annotations

from cuda.bindings import driver

from saferes.backends.cuda.api import CudaApi, ask


def allow_reading(api: CudaApi, ordinal: int, other: CudaApi, other_ordinal: int) -> None:
    """Where this fails, or was done already, copies still work: the driver stages them.

    It is never undone, since other libraries in the context may rely on it too.
    """
    if not ask("cuDeviceCanAccessPeer", ordinal, other_ordinal):
        return
    api.attempt("cuCtxEnablePeerAccess", other.context, 0)
    status, pool = other.attempt("cuDeviceGetMemPool", other_ordinal)
    if not status:  # A pool has access rights of its own.
        access = driver.CUmemAccessDesc()
        access.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        access.location.id = ordinal
        access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        other.attempt("cuMemPoolSetAccess", pool, [access], 1)
