"""The kinds of CUDA object, and how each is freed."""

from __future__ import annotations

from dataclasses import dataclass, replace

MEMORY = "memory"


@dataclass(frozen=True)
class Kind:
    name: str  # In the ledger.
    space: str  # Handles are unique within a space, whichever API made them.
    free: str  # The call that a scope's end makes.
    waits: bool = True  # False where the driver itself defers the free past queued work.
    dies_with_context: bool = True
    portable: bool = False  # Other devices may be using it.
    counted: bool = False  # One handle may be acquired many times, and is released as often.
    local: bool = False  # Each context numbers its own.
    sized: bool = False  # `free` takes the size too.

    @property
    def addressed(self) -> bool:
        """Whether the handle is the start of a range of addresses."""
        return self.sized or self.space == MEMORY


def _process_wide(name: str, space: str, free: str, *, waits: bool = True) -> Kind:
    return Kind(name, space, free, waits, dies_with_context=False, portable=True)


BUFFER = Kind("buffer", MEMORY, "cuMemFree")
MANAGED = replace(BUFFER, portable=True)
POOLED = _process_wide("buffer", MEMORY, "cuMemFree")
PINNED = Kind("pinned", MEMORY, "cuMemFreeHost", portable=True)
REGISTERED = Kind("pinned", "registration", "cuMemHostUnregister", portable=True)
IPC_MEMORY = Kind("ipc memory", "ipc", "cuIpcCloseMemHandle", counted=True)
POOL = _process_wide("pool", "pool", "cuMemPoolDestroy", waits=False)

RESERVATION = replace(_process_wide("address range", "range", "cuMemAddressFree"), sized=True)
MAPPING = replace(_process_wide("mapping", "mapping", "cuMemUnmap"), sized=True)
PHYSICAL = replace(_process_wide("physical memory", "physical", "cuMemRelease"), counted=True)

ARRAY = Kind("array", "array", "cuArrayDestroy")
MIPMAP = Kind("array", "mipmap", "cuMipmappedArrayDestroy")
TEXTURE = Kind("texture", "texture", "cuTexObjectDestroy", local=True)
TEXTURE_REFERENCE = Kind("texture", "texture reference", "cuTexRefDestroy")
SURFACE = Kind("surface", "surface", "cuSurfObjectDestroy", local=True)

EVENT = Kind("event", "event", "cuEventDestroy", waits=False)
STREAM = Kind("stream", "stream", "cuStreamDestroy", waits=False)

MODULE = Kind("module", "module", "cuModuleUnload")
LIBRARY = _process_wide("library", "library", "cuLibraryUnload")
LINKER = Kind("linker", "linker", "cuLinkDestroy", waits=False)

GRAPH = _process_wide("graph", "graph", "cuGraphDestroy", waits=False)
GRAPH_EXEC = _process_wide("graph", "executable graph", "cuGraphExecDestroy", waits=False)

EXTERNAL_MEMORY = Kind("external memory", "external memory", "cuDestroyExternalMemory")
SEMAPHORE = Kind("external semaphore", "semaphore", "cuDestroyExternalSemaphore")
GRAPHICS = Kind("graphics resource", "graphics", "cuGraphicsUnregisterResource")

CONTEXT = Kind("context", "context", "cuCtxDestroy", counted=True)
ATTACHMENT = replace(CONTEXT, free="cuCtxDetach")
# Its handle is the device's ordinal. A reset does not undo a retain.
PRIMARY = Kind(
    "context", "primary", "cuDevicePrimaryCtxRelease", dies_with_context=False, counted=True
)
GREEN_CONTEXT = Kind("context", "green context", "cuGreenCtxDestroy", portable=True)
EXECUTION_CONTEXT = Kind("context", "execution context", "cudaExecutionCtxDestroy", portable=True)
