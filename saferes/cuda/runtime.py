"""`cuda.bindings.runtime`, with what it creates owned by the innermost scope."""

from typing import TYPE_CHECKING, Any

from saferes.cuda.intercept import mirror

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...


globals().update(mirror("runtime"))
