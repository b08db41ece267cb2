"""Whether a handle is certainly that of something freed.

Drivers reuse handles and addresses at once, also for other libraries, so having seen a value freed
proves nothing. Proof is the identity of the Python object, or the driver's word. The driver answers
for any address, but other handles point into its heap, where a question about a freed one crashes.
For those the only safe proof is that the driver gives the same handle to a new object.
"""

from __future__ import annotations

import sys

from saferes.cuda import kinds
from saferes.cuda.record import CudaRecord
from saferes.cuda.table import HandleTable
from saferes.cuda.tracker import NO_BUFFER
from saferes.errors import Error
from saferes.native.readable import first_unreadable

# The kinds that are cheap to make, and whose handles the driver reuses promptly.
_MAKERS = {
    kinds.EVENT.space: "cuEventCreate",
    kinds.GRAPH.space: "cuGraphCreate",
    kinds.STREAM.space: "cuStreamCreate",
}
_MOST_MADE = 64


def require_unfreed(
    call: str, table: HandleTable, spelling: object, handle: int, *, freeing: bool = False
) -> None:
    """Raise `ReleasedError` if `handle`, given as the object `spelling`, is stale."""
    record = table.spelled(spelling)
    if record is not None and record.number == handle and _is_same(record, spelling):
        raise refusal(call, record)
    record = table.find(handle)
    if record is not None and not record.slot and _is_vacant(record, handle, freeing):
        raise refusal(call, record)


def refusal(call: str, record: CudaRecord) -> Error:
    error = record.released_error()
    return type(error)(f"{call}: {error}")


def _is_same(record: CudaRecord, spelling: object) -> bool:
    """Whether the object that stood for `record` still means it, and not a successor."""
    by_identity = type(spelling).__eq__ is object.__eq__
    if by_identity and spelling is record.spelling and not record.type.counted:
        return True
    # A dict or a set keeps its first key, so an old object may stand in for an equal new one.
    if record.number in record.table.live:
        return False
    if record.type.space == kinds.MEMORY:
        return record.tracker.buffer_id(record.number) in (NO_BUFFER, record.buffer_id, None)
    return True


def _is_vacant(record: CudaRecord, handle: int, freeing: bool) -> bool:
    """Whether it is certain that nothing has taken the place of the freed `record`."""
    space = record.type.space
    if space == kinds.MEMORY:
        return _is_unallocated(record, handle, freeing)
    return space in _MAKERS and _is_handed_out_again(record)


def _is_handed_out_again(record: CudaRecord) -> bool:
    native = record.tracker.native
    create, destroy = getattr(native, _MAKERS[record.type.space]), getattr(native, record.type.free)
    made: list[int] = []
    try:
        while record.number not in made and len(made) < _MOST_MADE:
            status, handle = create(0)
            if status:
                break
            made.append(int(handle))
        return record.number in made
    finally:
        for handle in made:
            destroy(handle)


def _is_unallocated(record: CudaRecord, address: int, freeing: bool) -> bool:
    found = record.tracker.buffer_id(address)
    if found is None:
        return False
    if found == record.buffer_id:  # Another thread is freeing it just now.
        return True
    # Ordinary host memory can be copied, but the driver cannot free it.
    if found == NO_BUFFER and (freeing or not _may_be_host_memory(record, address)):
        return True
    record.table.forget(record.number)
    return False


def _may_be_host_memory(record: CudaRecord, address: int) -> bool:
    """The system may give an address that the driver has let go to any allocator."""
    if sys.platform != "linux":
        return first_unreadable([address]) is None
    try:
        with open("/proc/self/maps", "rb") as mappings:
            for line in mappings:
                bounds, access = line.split(maxsplit=2)[:2]
                start, end = (int(bound, 16) for bound in bounds.split(b"-"))
                if start <= address < end:
                    # Small pinned allocations share a mapping, which stays until the last goes.
                    neighbours = record.table.overlapping(start, end - start)
                    is_drivers = b"/dev/nvidia" in line or (
                        access.endswith(b"s") and any(n in record.table.live for n in neighbours)
                    )
                    return access.startswith(b"r") and not is_drivers
    except OSError:
        return record.type is kinds.PINNED
    return False
