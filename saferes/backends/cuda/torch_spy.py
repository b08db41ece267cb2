"""Listing the memory that PyTorch's operations work on."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

from saferes.backends.touches import Touches


def spy_on(torch: Any, touches: Touches, device: str = "cuda") -> AbstractContextManager[object]:
    """A block that adds the tensors of each operation to `touches`."""
    leaves = torch.utils._pytree.tree_leaves

    def on_device(values: Any) -> list[Any]:
        return [
            value
            for value in leaves(values)
            if isinstance(value, torch.Tensor)
            and value.device.type == device
            and value.layout == torch.strided
            and value.numel()
        ]

    def note(operation: Any, given: Any, result: Any) -> None:
        name = operation.overloadpacket.__name__
        is_view = operation.is_view or torch.Tag.inplace_view in operation.tags
        if is_view or name == "_unsafe_view" or "empty" in name:
            return
        # What only brings a value to the host is no work that a replay could hold.
        if not on_device(result) and not (result is None and operation._schema.is_mutable):
            return
        takes_only_shapes = name.endswith("_like") or name.startswith("new_")
        for tensor in on_device(result if takes_only_shapes else (given, result)):
            last = sum(
                (n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
            )
            start = tensor.data_ptr()
            touches.add((0, start, start + (last + 1) * tensor.element_size()), tensor)

    class Spy(torch.utils._python_dispatch.TorchDispatchMode):  # type: ignore[misc]
        supports_higher_order_operators = True

        def __torch_dispatch__(
            self, operation: Any, types: Any, arguments: Any = (), options: Any = None
        ) -> Any:
            result = operation(*arguments, **(options or {}))
            # A custom operation may well be a launch of ours, which is recorded.
            if operation.namespace == "aten":
                note(operation, (arguments, options), result)
            return result

    return Spy()
