"""CTC forced alignment."""

import importlib.util
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

import torch
from alignkit.torch import Alignment, ctc_align
from torch import Tensor

from benchmarks.measure import MIB, falling_lengths, milliseconds, peak_bytes, resident_peak_bytes
from benchmarks.report import Report, Row, against, figure

# Each takes one item's log-probs and targets, and returns each frame's class first.
Peer = Callable[[Tensor, Tensor], tuple[Tensor, ...]]

CLASSES = 32
# B, T, U.
WORKLOADS = {
    "batch": (64, 750, 220),
    "10min": (1, 30_000, 9_000),
    "1hour": (1, 180_000, 54_000),
    "10hours": (1, 1_800_000, 540_000),
}


def find_peers(device: str) -> dict[str, Peer]:
    peers: dict[str, Peer] = {}
    if importlib.util.find_spec("torchaudio"):
        peers["torchaudio"] = importlib.import_module("torchaudio.functional").forced_align
    if device == "cpu" and importlib.util.find_spec("hirschberg_viterbi"):
        peers["hirschberg-viterbi"] = importlib.import_module("hirschberg_viterbi").hirschberg_viterbi
    return peers


def can_run(peer: str, name: str, device: str) -> bool:
    """On a CPU, torchaudio crashes once T * (2U + 1) passes 2^31. Ten hours would take any peer half an hour."""
    return name != "10hours" and (name, peer, device) != ("1hour", "torchaudio", "cpu")


def path_score(log_probs: Tensor, path: Tensor) -> float:
    return float(log_probs[0].gather(1, path.long().view(-1, 1)).double().sum())


def checked_scores(result: Alignment[Tensor], items: list[tuple[Tensor, Tensor]]) -> list[float]:
    """Each path's score summed in f64, once it is seen to spell its target and to have the reported score."""
    scores = []
    for b, (log_probs, targets) in enumerate(items):
        path = result.labels[b, : log_probs.shape[1]]
        spelled, score = path.unique_consecutive(), path_score(log_probs, path)
        if not torch.equal(spelled[spelled != 0], targets[0].long()) or abs(float(result.score[b]) / score - 1) > 1e-6:
            raise SystemExit(f"the path of item {b} is wrong, so it is not timed")
        scores.append(score)
    return scores


def time_peer(peer: Peer, items: list[tuple[Tensor, Tensor]], best: list[float], device: str) -> float:
    """Item by item. A run of over two seconds is timed once."""
    start = time.perf_counter()
    paths = [peer(*item)[0] for item in items]
    seconds = time.perf_counter() - start
    if any(
        path_score(item[0], path) > score + 1e-9 * abs(score)
        for item, path, score in zip(items, paths, best, strict=True)
    ):
        raise SystemExit("a peer found a better path")
    return 1000 * seconds if seconds > 2 else milliseconds(lambda: [peer(*item) for item in items], device)


def speed(settings: Namespace) -> Iterator[Row]:
    device, peers = settings.device, find_peers(settings.device)
    for name, (count, most_frames, most_labels) in WORKLOADS.items():
        if name == "10hours" and device == "cpu":
            continue
        frames, labels = (
            falling_lengths(max(size // settings.shrink, 2), count) for size in (most_frames, most_labels)
        )
        log_probs = torch.randn(count, int(frames[0]), CLASSES, device=device).log_softmax(-1)
        targets = torch.randint(1, CLASSES, (count, int(labels[0])), dtype=torch.int32, device=device)
        items = [(log_probs[b : b + 1, : frames[b]], targets[b : b + 1, : labels[b]]) for b in range(count)]
        step = partial(ctc_align, log_probs, targets, frames.to(device), labels.to(device), blank=0)
        memory = peak_bytes(step) if device == "cuda" else resident_peak_bytes(step)
        best = checked_scores(step(), items)
        ours = milliseconds(step, device, at_least=1 if name == "10hours" else 3)
        row = {
            "Workload": f"`{name}`",
            "alignkit": figure(ours),
            "Peak MiB": "not measured" if memory is None else figure(memory / MIB),
        }
        for peer, function in peers.items():
            row[peer] = against(time_peer(function, items, best, device) if can_run(peer, name, device) else None, ours)
        yield row


def run(settings: Namespace, report: Report) -> None:
    report.table("Alignment of f32 log-probs, ms (and times alignkit's)", speed(settings))
