"""One size at a time, to show cliffs, and that time and memory grow no faster than the work."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch

from benchmarks import ctc, joint, rnnt
from benchmarks.measure import MIB, falling_lengths, graph_milliseconds, milliseconds, peak_bytes, training_step
from benchmarks.report import Report, Row, figure

Step = Callable[[], object]
Sizes = dict[str, int]
# Timing each of some two hundred points for as long as a workload would take minutes.
SECONDS = 0.05
ITEMS = [1, 2, 4, 16, 64, 160, 512]


@dataclass
class Point:
    ours: Callable[[], Step]
    peer: Step | None
    work: int


@dataclass
class Sweep:
    title: str
    unit: str
    point: Callable[[Sizes, Namespace], Point]
    usual: Sizes
    axes: dict[str, list[int]]


def lengths(sizes: Sizes) -> tuple[torch.Tensor, torch.Tensor]:
    return falling_lengths(sizes["T"], sizes["B"]), falling_lengths(sizes["U"], sizes["B"])


def transducer_peer(settings: Namespace) -> rnnt.Loss | None:
    return rnnt.find_peers(settings).get("Apex" if settings.device == "cuda" else "torchaudio")


def rnnt_point(sizes: Sizes, settings: Namespace) -> Point:
    frames, labels = lengths(sizes)
    dtype = torch.float16 if settings.device == "cuda" else torch.float32
    problem, peer = rnnt.random_problem(frames, labels, sizes["V"], dtype, settings.device), transducer_peer(settings)
    return Point(partial(problem.step, rnnt.ours), problem.step(peer) if peer else None, problem.logits.numel())


def joint_point(sizes: Sizes, settings: Namespace) -> Point:
    dtype = torch.float16 if settings.device == "cuda" else torch.float32
    problem = joint.untrained(*lengths(sizes), sizes["V"], sizes["D"], "relu", settings.device).to(dtype)
    peer = transducer_peer(settings)
    work = problem.nodes() * sizes["V"] * sizes["D"] // 1000
    return Point(problem.fused, problem.aligned().unfused(peer) if peer else None, work)


def ctc_point(sizes: Sizes, settings: Namespace) -> Point:
    whole = Namespace(device=settings.device, shrink=1)
    logits, ours, peers = ctc.problem((sizes["B"], sizes["T"], sizes["U"], sizes["V"]), whole)
    work = sizes["B"] * sizes["T"] * (sizes["V"] + 2 * sizes["U"] + 1)
    return Point(partial(training_step, ours, logits), training_step(peers["torch"], logits), work)


SWEEPS = [
    Sweep(
        "RNN-T",
        "logit",
        rnnt_point,
        {"B": 16, "T": 250, "U": 60, "V": 500},
        {
            "B": ITEMS,
            "T": [1, 25, 100, 249, 250, 1000, 2500],
            "U": [1, 31, 32, 60, 127, 128, 511, 512, 600],
            "V": [2, 7, 8, 29, 64, 65, 129, 255, 500, 519, 521, 1023, 1024, 1025, 1033, 5000],
        },
    ),
    Sweep(
        "Fused joiner",
        "1000 multiply-adds",
        joint_point,
        {"B": 16, "T": 250, "U": 60, "V": 500, "D": 512},
        {
            "B": ITEMS,
            "T": [25, 249, 250, 2500],
            "U": [1, 31, 32, 60, 600],
            "V": [29, 64, 65, 256, 257, 500, 512, 513, 1025, 5000],
            "D": [64, 256, 257, 511, 512, 640, 641, 768, 1024],
        },
    ),
    Sweep(
        "CTC",
        "logit or state",
        ctc_point,
        {"B": 32, "T": 1200, "U": 50, "V": 500},
        {
            "B": [1, 2, 4, 16, 32, 66, 67, 320, 512],
            "T": [100, 399, 400, 1200, 12000],
            "U": [1, 31, 32, 50, 127, 128, 255, 256, 511, 512],
            "V": [2, 29, 51, 52, 64, 65, 255, 500, 1024, 1025, 5000],
        },
    ),
]


def rows(sweep: Sweep, axis: str, settings: Namespace) -> Iterator[Row]:
    device, table = settings.device, dict[str, Row]()
    # A CPU gets a sixteenth of the items, as far as that goes.
    divisors = {"B": 1 if device == "cuda" else 16, "T": settings.shrink, "U": settings.shrink}
    for value in sweep.axes[axis]:
        sizes = {name: max(size // divisors.get(name, 1), 1) for name, size in {**sweep.usual, axis: value}.items()}
        point = sweep.point(sizes, settings)
        time = busy = milliseconds(point.ours(), device, seconds=SECONDS)
        cells = {"ms": figure(time)}
        if point.peer:
            cells["The peer"] = f"{milliseconds(point.peer, device, 1, SECONDS) / time:.1f}x"
        if device == "cuda":
            cells["Peak MiB"] = figure(peak_bytes(point.ours()) / MIB)
            cells["ms in a CUDA graph"] = figure(busy := graph_milliseconds(point.ours(), SECONDS / 4))
        cells[f"ps a {sweep.unit}"] = figure(1e9 * busy / max(point.work, 1))
        for name, cell in cells.items():
            table.setdefault(name, {axis: name})[str(sizes[axis])] = cell
    yield from table.values()


def run(settings: Namespace, report: Report) -> None:
    for sweep in SWEEPS:
        for axis in sweep.axes:
            report.table(f"{sweep.title} by {axis}", rows(sweep, axis, settings))
