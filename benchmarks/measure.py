"""Time and memory, as a user of PyTorch sees them."""

import multiprocessing
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar
from unittest.mock import patch

import torch
from torch import Tensor

MIB = 1 << 20
# A dry run divides the time that each figure is given by this.
haste = 1
Result = TypeVar("Result")


def milliseconds(step: Callable[[], object], device: str, at_least: int = 3, seconds: float = 0.4) -> float:
    """The median wall-clock time after warm-up, with a device synchronisation after each step."""

    def once() -> float:
        start = time.perf_counter()
        step()
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    seconds /= haste
    warm_up = once()
    while warm_up < seconds / 4:
        warm_up += once()
    times: list[float] = []
    while len(times) < at_least or sum(times) < seconds * (0.5 if device == "cuda" else 4):
        times.append(once())
    return 1000 * statistics.median(times)


def in_new_process(work: Callable[[], Result], **variables: str) -> Result:
    """What `work` returns in a fresh process that has these environment variables too."""
    with patch.dict(os.environ, variables), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work).result()


def with_no_kernels(work: Callable[[], Result]) -> Result:
    """What `work` returns in a fresh process that has to compile every kernel."""
    with tempfile.TemporaryDirectory() as cache:
        # NVRTC has a cache of its own, which would make the start less cold.
        return in_new_process(work, ALIGNKIT_CACHE_DIR=cache, CUDA_CACHE_DISABLE="1")


def first_seconds(step: Callable[[], object]) -> float:
    """The wall-clock time of one step on a GPU, without warm-up."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    step()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def peak_bytes(step: Callable[[], object]) -> int:
    """The most GPU memory that `step` asks for above what is already allocated."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    step()
    return int(torch.cuda.memory_stats()["requested_bytes.all.peak"] - before)


def resident_peak_bytes(step: Callable[[], object]) -> int | None:
    """How far `step` raises the process's resident memory, where Linux can tell."""

    def high_water_mark() -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return None
    before = high_water_mark()
    step()
    return high_water_mark() - before


def graph_milliseconds(step: Callable[[], object], seconds: float = 0.4) -> float:
    """The time of `step` replayed from a CUDA graph, which leaves out nearly all host time."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return milliseconds(graph.replay, "cuda", seconds=seconds)


def kernel_milliseconds(step: Callable[[], object], repeats: int = 10) -> dict[str, float]:
    """The GPU time that each kernel takes in one `step`, by the kernel's name. This slows all later launches."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True) as profile:
        for _ in range(repeats):
            step()
        torch.cuda.synchronize()
    return {each.key: each.device_time_total / repeats / 1000 for each in profile.key_averages()}


def training_step(loss: Callable[[Tensor], Tensor], logits: Tensor) -> Callable[[], tuple[Tensor, Tensor]]:
    """Forward and backward of a scalar `loss`. The gradient is returned and not kept, as inside a model."""
    logits = logits.detach().requires_grad_()

    def step() -> tuple[Tensor, Tensor]:
        value = loss(logits)
        return value, torch.autograd.grad(value, logits)[0]

    return step


def relative_error(actual: Tensor, expected: Tensor) -> float:
    """In the L2 norm, a slice at a time so that huge tensors need no float64 copy."""
    pairs = list(zip(torch.atleast_1d(actual.detach()), torch.atleast_1d(expected.detach()), strict=True))
    error = sum(float((a.double() - b.double()).square().sum()) for a, b in pairs)
    return float((error / sum(float(b.double().square().sum()) for _, b in pairs)) ** 0.5)


def require_close(what: str, actual: Tensor, expected: Tensor, tolerance: float) -> None:
    if not (error := relative_error(actual, expected)) <= tolerance:
        raise SystemExit(f"{what} is off by {error:.1e}, more than {tolerance:.0e}, so it is not timed")


def falling_lengths(longest: int, items: int) -> Tensor:
    """From the longest to 60% of it in equal steps."""
    return torch.linspace(longest, 0.6 * longest, items).round().int()
