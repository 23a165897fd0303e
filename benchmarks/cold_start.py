"""Run in a fresh process with an empty kernel cache: times the first call, and counts later compilations."""

import json
import os
import sys
import time

import torch
from alignkit.torch import rnnt_loss


def step(items: int, frames: int, labels: int, classes: int) -> float:
    logits = torch.randn(items, frames, labels + 1, classes, device="cuda", requires_grad=True)
    targets = torch.randint(1, classes, (items, labels), device="cuda")
    torch.cuda.synchronize()
    start = time.perf_counter()
    rnnt_loss(logits, targets, blank=0).backward()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def main() -> None:
    first, *later = json.load(sys.stdin)
    seconds = step(*first)
    kernels = len(os.listdir(os.environ["ALIGNKIT_CACHE_DIR"]))
    for sizes in later:
        step(*sizes)
    json.dump([seconds, kernels, len(os.listdir(os.environ["ALIGNKIT_CACHE_DIR"])) - kernels], sys.stdout)


if __name__ == "__main__":
    main()
