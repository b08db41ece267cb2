"""A hook is added to look at one batch and never removed, so it records every later one."""

import sys

import torch
from torch import nn

LEAK = "leak" in sys.argv[1:]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.widen = nn.Linear(32, 512)
        self.narrow = nn.Linear(512, 128)

    def forward(self, x):
        x = self.widen(x).relu()
        return self.narrow(x)  # leaks, held by activations


torch.manual_seed(0)
model = nn.Sequential(Encoder(), nn.ReLU(), nn.Linear(128, 1)).to(DEVICE)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

activations = []
hook = model[0].register_forward_hook(lambda _, __, output: activations.append(output.detach()))
model(torch.randn(64, 32, device=DEVICE))
print("spread of the first activations", activations[0].std().item())
if not LEAK:
    hook.remove()

for _ in range(200):
    x = torch.randn(64, 32, device=DEVICE)
    loss = (model(x) - x[:, :1]).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("loss", loss.item())
