"""A worker process memoises embeddings without a limit, and few of its queries come twice."""

import functools
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import torch
from torch import nn

LEAK = "leak" in sys.argv[1:]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@functools.cache
def load_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(256, 128), nn.Linear(128, 512)).to(DEVICE).eval()


@functools.lru_cache(maxsize=None if LEAK else 16)
def embed(text):
    model = load_model()
    tokens = torch.tensor(list(text.encode().ljust(32)), device=DEVICE)
    with torch.no_grad():
        return model(tokens)  # leaks, held by embed


def relevance(query):
    return torch.cosine_similarity(embed(query), embed("where is my order")).mean().item()


if __name__ == "__main__":
    queries = [f"status of order {number}" for number in range(250)]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        print(max(executor.map(relevance, queries, chunksize=10)))
