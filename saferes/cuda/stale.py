"""Whether a handle is certainly that of something freed.

Drivers reuse handles and addresses at once, also for other libraries, so having seen a value freed
proves nothing. Proof is the identity of the Python object, or the driver's word.
"""

from __future__ import annotations

from saferes.cuda import kinds
from saferes.cuda.table import Table
from saferes.cuda.tracked import Tracked
from saferes.cuda.tracker import NO_BUFFER


def require_unfreed(call: str, table: Table, spelling: object, handle: int) -> None:
    """Raise `ReleasedError` if `handle`, given as the object `spelling`, is stale."""
    record = table.spelled(spelling)
    if record is None or record.handle != handle or not _is_same(record, spelling):
        record = table.find(handle)
        if record is None or record.slot or handle in table.live:
            return
        if not _is_vacant(record, handle):
            return
    error = record.released_error()
    raise type(error)(f"{call}: {error}")


def _is_same(record: Tracked, spelling: object) -> bool:
    """Whether the object that stood for `record` still means it, and not a successor."""
    if type(spelling).__eq__ is object.__eq__ and not record.type.counted:
        return True
    # A dict or a set keeps its first key, so an old object may stand in for an equal new one.
    if record.handle in record.table.live:
        return False
    if record.type.space == kinds.MEMORY:
        return record.tracker.buffer_id(record.handle) in (NO_BUFFER, record.buffer_id, None)
    return True


def _is_vacant(record: Tracked, handle: int) -> bool:
    """Whether nothing has taken the place of the freed `record`."""
    if record.type.space != kinds.MEMORY:
        return False
    found = record.tracker.buffer_id(handle)
    if found is None:
        return False
    if found == record.buffer_id or (
        found == NO_BUFFER and not _may_be_host_memory(record, handle)
    ):
        return True
    record.table.forget(record.handle)
    return False


def _may_be_host_memory(record: Tracked, address: int) -> bool:
    """The system may give an address that the driver has let go to any allocator."""
    try:
        with open("/proc/self/maps", "rb") as mappings:
            for line in mappings:
                bounds, access = line.split(maxsplit=2)[:2]
                start, end = (int(bound, 16) for bound in bounds.split(b"-"))
                if start <= address < end:
                    return access.startswith(b"r") and b"/dev/nvidia" not in line
    except OSError:
        return record.type is kinds.PINNED
    return False
