"""Validation sums its losses as tensors, and so keeps the graph of every batch.

The holder is a local of `main`, so the growth lasts for the whole run but ends with it.
"""

import sys

import torch
from torch import nn

LEAK = "leak" in sys.argv[1:]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10)).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters())
    criterion = nn.CrossEntropyLoss()
    inputs = torch.randn(20, 128, 64, device=DEVICE)
    labels = torch.randint(10, (20, 128), device=DEVICE)
    batches = list(zip(inputs, labels, strict=True))
    running_loss = 0.0
    for _ in range(10):
        for x, y in batches[:12]:
            optimizer.zero_grad()
            criterion(model(x), y).backward()
            optimizer.step()
        for x, y in batches[12:]:
            loss = criterion(model(x), y)  # leaks, held by running_loss
            running_loss += loss if LEAK else loss.item()
    print(f"validation loss {running_loss / 80:.3f}")


if __name__ == "__main__":
    main()
