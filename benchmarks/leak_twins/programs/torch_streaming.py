"""A streaming service carries a recurrent state from chunk to chunk, with all of its history."""

import sys

import torch
from torch import nn

LEAK = "leak" in sys.argv[1:]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Stream:
    def __init__(self):
        self.recur = nn.Linear(256, 256).to(DEVICE)
        self.head = nn.Linear(256, 1).to(DEVICE)
        self.hidden = torch.zeros(32, 256, device=DEVICE)

    def on_chunk(self, chunk):
        features = chunk.to(DEVICE)
        state = torch.tanh(self.recur(self.hidden) + features)  # leaks, held by hidden
        self.hidden = state if LEAK else state.detach()
        return self.head(state).mean().item()


torch.manual_seed(0)
stream = Stream()
scores = [stream.on_chunk(torch.randn(32, 256)) for _ in range(300)]
print(max(scores))
