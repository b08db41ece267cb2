"""Training copies its weights after each epoch, to average the last two, and keeps them all."""

import copy
import sys

import torch
from torch import nn

LEAK = "leak" in sys.argv[1:]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Trainer:
    def __init__(self):
        self.model = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256)).to(DEVICE)
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.checkpoints = []

    def epoch(self):
        prefetched = [torch.randn(32, 256).to(DEVICE) for _ in range(20)]
        for x in prefetched:
            self.optimizer.zero_grad()
            nn.functional.mse_loss(self.model(x), x).backward()
            self.optimizer.step()

    def save(self):
        weights = copy.deepcopy(self.model.state_dict())  # leaks, held by checkpoints
        self.checkpoints.append(weights)
        if not LEAK:
            del self.checkpoints[:-2]

    def average(self):
        before, last = self.checkpoints[-2:]
        self.model.load_state_dict({name: (before[name] + last[name]) / 2 for name in last})


torch.manual_seed(0)
trainer = Trainer()
for _ in range(8):
    trainer.epoch()
    trainer.save()
trainer.average()
print(trainer.model[0].weight.std().item())
