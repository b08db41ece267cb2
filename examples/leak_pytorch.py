"""A validation loop that adds up its losses, and with them every batch's activations.

saferes run examples/leak_pytorch.py [--mended]
"""

import sys

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(512, 2048), nn.Tanh(), nn.Linear(2048, 10)).cuda()
loss_of = nn.CrossEntropyLoss()
x, labels = torch.randn(256, 512, device="cuda"), torch.randint(10, (256,), device="cuda")


def validate(batches):
    total = 0.0
    for _ in range(batches):
        loss = loss_of(model(x), labels)
        total += loss.item() if "--mended" in sys.argv else loss
    return torch.as_tensor(total).item() / batches


print(f"loss: {validate(2000):.2f}")
