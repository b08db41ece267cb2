"""Bounds on struct types, far above real use. Data has none: any depth, any number of nodes."""

from saferes.errors import LayoutError

MAX_STRUCT_BYTES = 256 << 20
MAX_FIELDS = 4096
MAX_NESTING = 32


def require_size(name: str, nbytes: int) -> None:
    if nbytes > MAX_STRUCT_BYTES:
        raise LayoutError(
            f"{name} would take {nbytes:,} bytes; the limit for one struct is "
            f"{MAX_STRUCT_BYTES:,}. Put large arrays behind pointers, which have no limit."
        )


def require_fields(name: str, count: int) -> None:
    if not count:
        raise LayoutError(f"{name} has no fields, so it has no C layout. Give it at least one.")
    if count > MAX_FIELDS:
        raise LayoutError(f"{name} has {count:,} fields; the limit is {MAX_FIELDS:,}. Use arrays.")


def require_nesting(name: str, depth: int) -> None:
    if depth > MAX_NESTING:
        raise too_deep(name)


def too_deep(name: str) -> LayoutError:
    return LayoutError(
        f"{name} nests types too deeply; the limit is {MAX_NESTING} levels. "
        "A pointer to a struct (`Other | None`) starts the count again."
    )
