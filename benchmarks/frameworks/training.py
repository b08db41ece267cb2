"""A training loop whose activation is a kernel of one's own. It never waits for the GPU."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchmarks.frameworks.kernels import SLOPE

# Each activation takes 64 MiB, and a step takes the GPU several times as long as the host.
BATCH, WIDTH, LAYERS = 8192, 2048, 3

Launch = Callable[[str, list[Tensor], int], object]  # A kernel's name, its tensors, their length.


class LeakyReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, launch: Launch) -> Tensor:
        ctx.launch, y = launch, torch.empty_like(x)
        ctx.save_for_backward(x)
        launch("leaky_forward", [x, y], x.numel())
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        (x,) = ctx.saved_tensors
        dx = torch.empty_like(x)
        ctx.launch("leaky_backward", [x, dy.contiguous(), dx], x.numel())
        return dx, None


class Trained(NamedTuple):
    trace: list[float]  # Each step's loss, then the size of each layer's last gradient.
    ahead: int  # The steps that the GPU had not finished when the host had queued them all.


def train(launch: Launch | None, steps: int) -> Trained:
    """Without `launch`, the activation is PyTorch's own."""
    torch.manual_seed(0)
    layers = torch.nn.ModuleList(
        torch.nn.Linear(WIDTH, WIDTH, device="cuda") for _ in range(LAYERS)
    )
    inputs = torch.randn(BATCH, WIDTH, device="cuda")
    trace, ends = [], []
    for _ in range(steps):
        layers.zero_grad()
        x = inputs
        for layer in layers:
            x = layer(x)
            x = LeakyReLU.apply(x, launch) if launch else torch.nn.functional.leaky_relu(x, SLOPE)
        loss = x.square().mean()
        loss.backward()
        with torch.no_grad():  # `torch.optim` would take seconds to import its compiler.
            for parameter in layers.parameters():
                parameter -= parameter.grad
        trace.append(loss.detach())
        ends.append(torch.cuda.current_stream().record_event())
    ahead = sum(not end.query() for end in ends)
    trace += [layer.weight.grad.norm() for layer in layers]
    return Trained(torch.stack(trace).tolist(), ahead)
