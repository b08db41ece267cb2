"""`cuda.bindings.nvrtc` unchanged, so that one import line serves all three modules."""

from typing import TYPE_CHECKING, Any

from saferes.cuda.intercept import mirror

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...


globals().update(mirror("nvrtc"))
