"""The CTC loss, log-softmax included."""

from argparse import Namespace
from collections.abc import Callable, Iterator

import torch
from alignkit.torch import ctc_loss
from torch import Tensor

from benchmarks.measure import (
    MIB,
    falling_lengths,
    graph_milliseconds,
    milliseconds,
    peak_bytes,
    relative_error,
    require_close,
    training_step,
)
from benchmarks.report import Report, Row, against, figure

Loss = Callable[[Tensor], Tensor]

# B, T, U, V.
WORKLOADS = {
    "wav2vec2": (32, 750, 220, 32),
    "bpe": (64, 400, 100, 1025),
    "hanzi": (32, 250, 30, 5000),
    "ocr": (256, 64, 20, 100),
}


def pytorch_loss(targets: Tensor, frames: Tensor, labels: Tensor) -> Loss:
    return lambda x: torch.nn.functional.ctc_loss(
        x.log_softmax(-1).transpose(0, 1), targets, frames, labels, reduction="sum"
    )


def inputs(sizes: tuple[int, int, int, int], settings: Namespace) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The logits; and on the host, the targets and both lengths."""
    items, most_frames, most_labels, classes = sizes
    frames = falling_lengths(max(most_frames // settings.shrink, 8), items)
    labels = falling_lengths(max(most_labels // settings.shrink, 2), items)
    logits = torch.randn(items, int(frames[0]), classes, device=settings.device)
    return logits, torch.randint(1, classes, (items, int(labels[0]))), frames, labels


def problem(sizes: tuple[int, int, int, int], settings: Namespace) -> tuple[Tensor, Loss, dict[str, Loss]]:
    """The logits, our loss, and the peers'."""
    logits, targets, frames, labels = inputs(sizes, settings)
    batch = [each.to(settings.device) for each in (targets, frames, labels)]
    # PyTorch reads lengths on the host, so it gets them there.
    peers = {"torch": pytorch_loss(batch[0], frames, labels)}
    if settings.device == "cuda":
        # cuDNN's conditions: full-length inputs, and concatenated int32 targets on the host.
        concatenated = targets[torch.arange(targets.shape[1]) < labels[:, None]].int()
        peers["cuDNN"] = pytorch_loss(concatenated, torch.full_like(frames, logits.shape[1]), labels)
    return logits, lambda x: ctc_loss(x, *batch, blank=0, reduction="sum"), peers


def speed(settings: Namespace) -> Iterator[Row]:
    for name, sizes in WORKLOADS.items():
        logits, ours, peers = problem(sizes, settings)
        step = training_step(ours, logits)
        for got, exact in zip(step(), training_step(peers["torch"], logits.double())(), strict=True):
            require_close(name, got.detach(), exact, 1e-5)
        time = milliseconds(step, settings.device)
        row = {"Workload": f"`{name}`", "alignkit": figure(time)}
        steps = {peer: training_step(loss, logits) for peer, loss in peers.items()}
        row |= {peer: against(milliseconds(each, settings.device), time) for peer, each in steps.items()}
        if settings.device == "cuda":
            row["alignkit in a CUDA graph"] = figure(graph_milliseconds(training_step(ours, logits)))
            row["`logits.sum()`, for scale"] = figure(milliseconds(training_step(torch.sum, logits), "cuda"))
            row["Peak MiB: alignkit / torch"] = " / ".join(
                figure(peak_bytes(each) / MIB) for each in (step, steps["torch"])
            )
        yield row


def on_the_calling_thread(settings: Namespace) -> Iterator[Row]:
    """Autograd hands a GPU's backward pass to another thread, and waking it can take longer than these losses do."""
    for name, sizes in WORKLOADS.items():
        logits, ours, peers = problem(sizes, settings)
        with torch.autograd.set_multithreading_enabled(False):
            time, *others = (milliseconds(training_step(loss, logits), "cuda") for loss in (ours, *peers.values()))
        row = {"Workload": f"`{name}`", "alignkit": figure(time)}
        yield row | {peer: against(other, time) for peer, other in zip(peers, others, strict=True)}


def accuracy(settings: Namespace) -> Iterator[Row]:
    logits, ours, peers = problem((1, 6000, 1500, 32), settings)
    exact, row = training_step(peers["torch"], logits.double())(), {"T": str(logits.shape[1])}
    for name, loss in {"alignkit": ours, "torch": peers["torch"]}.items():
        row[name] = " / ".join(f"{error:.1e}" for error in map(relative_error, training_step(loss, logits)(), exact))
    yield row


def run(settings: Namespace, report: Report) -> None:
    report.table("Forward + backward in f32, ms (and times alignkit's)", speed(settings))
    if settings.device == "cuda":
        report.table("The same under `set_multithreading_enabled(False)`", on_the_calling_thread(settings))
    report.table("Error of f32 against PyTorch's f64: loss / gradient", accuracy(settings))
