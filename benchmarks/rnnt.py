"""The RNN-T loss."""

import csv
import importlib.util
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from alignkit.torch import rnnt_logprobs, rnnt_loss, rnnt_posteriors
from torch import Tensor

from benchmarks.measure import (
    falling_lengths,
    first_seconds,
    graph_milliseconds,
    in_new_process,
    kernel_milliseconds,
    milliseconds,
    peak_bytes,
    relative_error,
    require_close,
    training_step,
    with_no_kernels,
)
from benchmarks.report import Report, Row, against, figure

# Each takes logits, targets and both lengths, and returns the summed loss.
Loss = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]

# B, T, U, V.
WORKLOADS = {
    "libri": (30, 430, 100, 500),
    "parakeet": (32, 250, 110, 1025),
    "chars": (32, 400, 250, 29),
    "multilingual": (16, 250, 110, 8193),
}
CPU_ITEMS = 4
SKIP_BELOW = 1e-8
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
TOLERANCES = {torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 5e-3}
ours: Callable[..., Tensor] = partial(rnnt_loss, blank=0, reduction="sum")


@dataclass
class Problem:
    logits: Tensor
    batch: tuple[Tensor, ...]

    def step(self, loss: Loss) -> Callable[[], tuple[Tensor, Tensor]]:
        return training_step(lambda logits: loss(logits, *self.batch), self.logits)

    def exact(self) -> tuple[Tensor, Tensor]:
        return Problem(self.logits.double(), self.batch).step(ours)()

    def live_nodes(self) -> int:
        """Those whose logits the backward pass reads."""
        posteriors = rnnt_posteriors(*rnnt_logprobs(self.logits, *self.batch, blank=0), *self.batch[1:])
        return int((posteriors.label + posteriors.blank >= SKIP_BELOW).sum())


def random_problem(frames: Tensor, labels: Tensor, classes: int, dtype: torch.dtype, device: str) -> Problem:
    logits = torch.randn(len(frames), int(frames.max()), int(labels.max()) + 1, classes, dtype=dtype, device=device)
    targets = torch.randint(1, classes, (len(frames), int(labels.max())), dtype=torch.int32, device=device)
    return Problem(logits, (targets, frames.int().to(device), labels.int().to(device)))


def workload_lengths(name: str, settings: Namespace) -> tuple[Tensor, Tensor]:
    items, *sizes, _ = WORKLOADS[name]
    count = items if settings.device == "cuda" else CPU_ITEMS
    frames, labels = (falling_lengths(max(size // settings.shrink, 2), count) for size in sizes)
    return frames, labels


def workload(name: str, dtype: torch.dtype, settings: Namespace) -> Problem:
    return random_problem(*workload_lengths(name, settings), WORKLOADS[name][-1], dtype, settings.device)


def find_peers(settings: Namespace) -> dict[str, Loss]:
    peers: dict[str, Loss] = {}
    if settings.apex and settings.device == "cuda":
        sys.path.append(str(settings.apex.parent))
        apex = importlib.import_module(settings.apex.stem)
        peers["Apex"] = lambda *arguments: apex.rnnt_loss(*arguments).sum(dtype=torch.float32)
    if importlib.util.find_spec("torchaudio"):
        peers["torchaudio"] = partial(
            importlib.import_module("torchaudio.functional").rnnt_loss, blank=0, reduction="sum"
        )
    return peers


def can_run(peer: str, logits: Tensor) -> bool:
    """Neither peer takes bf16, and torchaudio faults the process from 2^31 logits on."""
    return logits.dtype != torch.bfloat16 and (peer != "torchaudio" or logits.numel() < 2**31)


def floor(problem: Problem, reread_nodes: int = 0) -> float:
    """A copy that moves as many bytes as one read of the valid logits and one write of the whole gradient."""
    _, frames, labels = problem.batch
    read = (int((frames * (labels + 1)).sum()) + reread_nodes) * problem.logits.shape[-1]
    source = problem.logits.new_empty((read + problem.logits.numel()) // 2)
    return milliseconds(partial(torch.empty_like(source).copy_, source), source.device.type)


def sweep_milliseconds(settings: Namespace) -> dict[str, float]:
    """Of each workload's sweep kernel, which never sees V or the storage dtype."""
    times = {}
    for name in WORKLOADS:
        step = random_problem(*workload_lengths(name, settings), 2, torch.float32, "cuda").step(ours)
        kernels = kernel_milliseconds(step).items()
        (times[name],) = (time for kernel, time in kernels if kernel.startswith("alignkit_sweep"))
    return times


def check(name: str, problem: Problem) -> None:
    """The longest and the shortest item's gradients, and the loss, against float64."""
    loss, gradient = problem.step(ours)()
    for item in ([0], [-1]):
        targets, frames, labels = (each[item] for each in problem.batch)
        expected = Problem(problem.logits[item], (targets, frames, labels)).exact()[1]
        require_close(f"the gradient of {name}", gradient[item], expected, TOLERANCES[gradient.dtype])
    items = zip(problem.logits.split(1), *(each.split(1) for each in problem.batch), strict=True)
    require_close(
        f"the loss of {name}", loss, torch.stack([ours(x.double(), *batch) for x, *batch in items]).sum(), 1e-6
    )


def speed(settings: Namespace, peers: dict[str, Loss]) -> Iterator[Row]:
    device = settings.device
    if device == "cuda":
        sweeps = in_new_process(partial(sweep_milliseconds, settings))
    for name in WORKLOADS:
        for dtype_name, dtype in DTYPES.items():
            problem = workload(name, dtype, settings)
            check(name, problem)
            time = milliseconds(problem.step(ours), device)
            row = {"Workload": f"`{name}`", "Dtype": dtype_name, "alignkit": figure(time)}
            row["Loss only"] = figure(milliseconds(partial(ours, problem.logits, *problem.batch), device))
            if device == "cuda":
                row["In a CUDA graph"] = figure(graph_milliseconds(problem.step(ours)))
                limit = floor(problem, problem.live_nodes()) + sweeps[name]
                for bound, least in {"Floor": floor(problem), "Limit": limit}.items():
                    row[f"{bound} (alignkit over it)"] = f"{figure(least)} ({time / least:.2f}x)"
            for peer, loss in peers.items():
                # A CPU peer would take minutes on the largest workload, and is slower still in half precision.
                is_bearable = device == "cuda" or (dtype_name == "f32" and name != "multilingual")
                runs = is_bearable and can_run(peer, problem.logits)
                if runs and dtype == torch.float32:
                    require_close(
                        f"{peer} on {name}", problem.step(loss)()[0], ours(problem.logits, *problem.batch), 1e-4
                    )
                row[peer] = against(milliseconds(problem.step(loss), device) if runs else None, time)
            yield row


def memory(settings: Namespace, peers: dict[str, Loss]) -> Iterator[Row]:
    for dtype_name, dtype in {**DTYPES, "f64": torch.float64}.items():
        problem = workload("libri", dtype, settings)
        nodes, gradient = problem.logits[..., 0].numel(), problem.logits.nbytes
        row = {"Dtype": dtype_name, "The gradient": f"{gradient / nodes:,.0f}"}
        losses: dict[str, Loss] = {"alignkit": ours, **{peer: loss for peer, loss in peers.items() if peer == "Apex"}}
        losses["alignkit, in place"] = partial(ours, inplace=True)
        for name, loss in losses.items():
            runs = name not in peers or can_run(name, problem.logits)
            row[name] = f"{peak_bytes(problem.step(loss)) / nodes:,.1f}" if runs else "not run"
        yield row


def accuracy(settings: Namespace, peers: dict[str, Loss]) -> Iterator[Row]:
    for frames, labels in [(430, 100), (2000, 400)]:
        lengths = [torch.tensor([max(size // settings.shrink, 2)]) for size in (frames, labels)]
        problem = random_problem(lengths[0], lengths[1], 128, torch.float32, settings.device)
        exact, row = problem.exact(), {"T": str(int(lengths[0])), "U": str(int(lengths[1]))}
        for name, loss in {"alignkit": ours, **peers}.items():
            errors = map(relative_error, problem.step(loss)(), exact)
            row[name] = " / ".join(f"{error:.1e}" for error in errors)
        yield row


def cold_start(batches: list[list[list[int]]]) -> tuple[float, int, int]:
    """The seconds of the first batch's step, the kernels that it compiles, and those that the others do."""
    seconds, kernels = [], []
    for batch in map(torch.tensor, batches):
        seconds.append(first_seconds(random_problem(batch[:, 0], batch[:, 1], 500, torch.float32, "cuda").step(ours)))
        kernels.append(len(os.listdir(os.environ["ALIGNKIT_CACHE_DIR"])))
    return seconds[0], kernels[0], kernels[-1] - kernels[0]


def real_batches(settings: Namespace, peers: dict[str, Loss]) -> Iterator[Row]:
    with settings.shapes.open(newline="", encoding="utf-8-sig") as file:
        pairs = torch.tensor([[int(row["T"]), int(row["U"])] for row in csv.DictReader(file)])
    batches = [pairs[torch.randint(len(pairs), (int(items),))] for items in torch.randint(4, 41, (40,))]
    seconds, first, later = with_no_kernels(partial(cold_start, [batch.tolist() for batch in batches]))
    totals = dict.fromkeys(["alignkit", *peers.keys() & {"Apex"}], 0.0)
    for batch in batches[:10]:
        problem = random_problem(batch[:, 0], batch[:, 1], 500, torch.float32, "cuda")
        for name in totals:
            totals[name] += milliseconds(problem.step(peers.get(name, ours)), "cuda") / 10
    time = totals.pop("alignkit")
    row = {"First call, cold cache (s)": figure(seconds), "Kernels compiled by it": str(first)}
    row |= {f"Compiled by the next {len(batches) - 1} batches": str(later), "alignkit (mean ms)": figure(time)}
    yield row | {name: against(total, time) for name, total in totals.items()}


def run(settings: Namespace, report: Report) -> None:
    peers = find_peers(settings)
    report.table("Forward + backward, ms (and times alignkit's)", speed(settings, peers))
    report.table("Error of f32 against f64: loss / gradient", accuracy(settings, peers))
    if settings.device == "cuda":
        report.table("Peak memory above the inputs on `libri`, bytes per node", memory(settings, peers))
        if settings.shapes:
            report.table("Batches of real lengths, B from 4 to 40, V=500, f32", real_batches(settings, peers))
