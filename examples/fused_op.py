"""A fused SwiGLU for PyTorch, with forward and backward kernels: python examples/fused_op.py

The kernels in fused_op.cu take tensors as they are, and run on PyTorch's current stream. So they
work on autograd's thread and under a CUDA graph, like PyTorch's own. It needs an NVIDIA GPU.
"""

import atexit
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.testing import assert_close

from saferes import gpu

SOURCE = Path(__file__).with_suffix(".cu")
DEVICE = "cuda"
STEPS, WARM_UP = 100, 3

Activation = Callable[[Tensor, Tensor], Tensor]


# The launches. saferes checks each tensor's device, element type and contiguity.


@functools.cache
def kernel(name: str) -> gpu.Kernel:
    return program()[name]


@functools.cache
def program() -> gpu.Program:
    """Compiled at first use, in a session that lasts as long as the process."""
    s = gpu.session(backend="cuda")
    atexit.register(s.release)
    return s.program(SOURCE)


def swiglu_forward(gate: Tensor, up: Tensor) -> Tensor:
    if gate.shape != up.shape:  # A pointer has no length, so this check is ours.
        raise ValueError(f"gate is {tuple(gate.shape)}, but up is {tuple(up.shape)}")
    y, n = gate.new_empty(gate.shape), gate.numel()
    kernel("swiglu_forward")(gate.contiguous(), up.contiguous(), y, n, threads=n)
    return y


def swiglu_backward(gate: Tensor, up: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
    gate, up, dy = gate.contiguous(), up.contiguous(), dy.contiguous()
    dgate, dup, n = torch.empty_like(gate), torch.empty_like(up), gate.numel()
    kernel("swiglu_backward")(gate, up, dy, dgate, dup, n, threads=n)
    return dgate, dup


# As an autograd function.


class SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor) -> Tensor:
        ctx.save_for_backward(gate, up)
        return swiglu_forward(gate, up)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor]:
        return swiglu_backward(*ctx.saved_tensors, dy)


# As a custom op, which torch.compile and torch.export can trace. A fake gives just the shapes.

swiglu_op = torch.library.custom_op("fused::swiglu", swiglu_forward, mutates_args=())
backward_op = torch.library.custom_op("fused::swiglu_backward", swiglu_backward, mutates_args=())
swiglu_op.register_fake(lambda gate, up: gate.new_empty(gate.shape))
backward_op.register_fake(lambda gate, up, dy: (gate.new_empty(gate.shape), up.new_empty(up.shape)))
swiglu_op.register_autograd(
    lambda ctx, dy: backward_op(*ctx.saved_tensors, dy),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


# Training a small model.


def train(swiglu: Activation, graphed: bool = False) -> Tensor:
    """The loss at each step, as a gated layer learns products of its inputs."""
    torch.manual_seed(0)
    layers = nn.ModuleList([nn.Linear(32, 256), nn.Linear(32, 256), nn.Linear(256, 16)])
    gate, up, down = layers.to(DEVICE, torch.bfloat16)
    optimizer = torch.optim.SGD(layers.parameters(), lr=0.2, momentum=0.8)
    x = torch.randn(1024, 32).to(DEVICE, torch.bfloat16)
    target = x[:, :16].float() * x[:, 16:].float()

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(down(swiglu(gate(x), up(x))).float(), target)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return torch.stack(replayed(step) if graphed else [step() for _ in range(STEPS)]).cpu()


def replayed(step: Callable[[], Tensor]) -> list[Tensor]:
    """PyTorch's usual recipe: a few steps on a side stream, then one captured and replayed."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        losses = [step() for _ in range(WARM_UP)]
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        loss = step()
    for _ in range(STEPS - WARM_UP):
        graph.replay()
        losses.append(loss.clone())
    return losses


# Checks against PyTorch's own operations.


def unfused(gate: Tensor, up: Tensor) -> Tensor:
    return (nn.functional.silu(gate.float()) * up.float()).to(gate.dtype)


def sample() -> Tensor:
    """It spans the bend of silu, and does not fill its last block."""
    return (3 * torch.randn(37, 129)).to(DEVICE, torch.bfloat16).requires_grad_()


def check_values_and_gradients(swiglu: Activation) -> None:
    inputs, dy = (sample(), sample()), sample().detach()
    y, expected = swiglu(*inputs), unfused(*inputs)
    assert_close(y, expected)
    assert_close(torch.autograd.grad(y, inputs, dy), torch.autograd.grad(expected, inputs, dy))


def check_losses(losses: Tensor, expected: Tensor) -> None:
    assert_close(losses, expected, rtol=0.005, atol=0)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("This example needs an NVIDIA GPU, and a PyTorch built for CUDA.")
    expected = train(unfused)
    print(f"PyTorch's own: loss {expected[0]:.4f} to {expected[-1]:.4f} in {STEPS} steps")
    for label, swiglu in (("autograd function", SwiGLU.apply), ("custom op", swiglu_op)):
        check_values_and_gradients(swiglu)
        print(f"{label}: values and gradients agree")
        for way, graphed in (("eager", False), ("CUDA graph", True)):
            losses = train(swiglu, graphed)
            check_losses(losses, expected)
            print(f"{label}, {way}: loss {losses[0]:.4f} to {losses[-1]:.4f}, the curve agrees")
    torch.library.opcheck(swiglu_op, (sample(), sample()))
    print("custom op: opcheck passes")


if __name__ == "__main__":
    main()
