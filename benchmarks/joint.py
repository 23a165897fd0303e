"""The fused joiner, against a joiner in PyTorch followed by a peer's loss."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from alignkit.torch import joint_rnnt_loss
from torch import Tensor
from torch.nn.functional import linear, pad

from benchmarks import rnnt
from benchmarks.measure import (
    MIB,
    falling_lengths,
    graph_milliseconds,
    milliseconds,
    peak_bytes,
    relative_error,
    require_close,
)
from benchmarks.report import Report, Row, against, figure

# D and the activation.
JOINERS = {
    "libri": (512, "tanh"),
    "parakeet": (640, "relu"),
    "chars": (320, "tanh"),
    "multilingual": (640, "relu"),
    "emformer": (1024, "relu"),
    "small-batch": (640, "relu"),
}
# B, T, U, V.
SHAPES = rnnt.WORKLOADS | {
    "emformer": (16, 300, 70, 4097),
    "small-batch": (4, 200, 60, 1025),
    "huge": (128, 880, 450, 1025),
}
# On a CPU the others would take many minutes, or repeat these.
CPU_WORKLOADS = ("libri", "parakeet", "chars")
TOLERANCES = {torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 4e-2}
DROPOUT = 0.2

Step = Callable[[], list[Tensor]]


def joiner(encoder: Tensor, predictor: Tensor, weight: Tensor, bias: Tensor, activation: str) -> Tensor:
    return linear(getattr(torch, activation)(encoder[:, :, None] + predictor[:, None]), weight, bias)


@dataclass
class Problem:
    inputs: list[Tensor]
    batch: tuple[Tensor, ...]
    activation: str

    def step(self, loss: Callable[..., Tensor]) -> Step:
        """Forward and backward. It returns the loss and the four gradients."""
        inputs = [each.detach().requires_grad_() for each in self.inputs]

        def step() -> list[Tensor]:
            value = loss(*inputs)
            return [value, *torch.autograd.grad(value, inputs)]

        return step

    def fused(self, dropout: float = 0.0) -> Step:
        loss = partial(joint_rnnt_loss, blank=0, activation=self.activation, dropout=dropout, reduction="sum")
        return self.step(lambda *inputs: loss(*inputs, *self.batch))

    def unfused(self, loss: rnnt.Loss = rnnt.ours, join: Callable[..., Tensor] = joiner) -> Step:
        return self.step(lambda *inputs: loss(join(*inputs, self.activation), *self.batch))

    def aligned(self) -> "Problem":
        """With V padded to a multiple of 8, without which cuBLAS is several times slower."""
        encoder, predictor, weight, bias = self.inputs
        spare = -len(bias) % 8
        return replace(
            self, inputs=[encoder, predictor, pad(weight, (0, 0, 0, spare)), pad(bias, (0, spare), value=-1e4)]
        )

    def to(self, dtype: torch.dtype) -> "Problem":
        return replace(self, inputs=[each.to(dtype) for each in self.inputs])

    def items(self, chosen: list[int], dtype: torch.dtype) -> "Problem":
        inputs = [each[chosen] for each in self.inputs[:2]] + self.inputs[2:]
        return Problem(inputs, tuple(each[chosen] for each in self.batch), self.activation).to(dtype)

    def nodes(self) -> int:
        return int((self.batch[1].long() * (self.batch[2] + 1)).sum())

    def live_share(self) -> float:
        live = 0
        for b in range(len(self.batch[1])):
            item = self.items([b], self.inputs[0].dtype)
            encoder, predictor, weight, bias = item.inputs
            live += rnnt.Problem(joiner(encoder, predictor, weight, bias, self.activation), item.batch).live_nodes()
        return live / self.nodes()

    def product_milliseconds(self) -> float:
        """Of one matrix product over the valid nodes."""
        weight = self.aligned().inputs[2]
        hidden = torch.randn(self.nodes(), weight.shape[1], dtype=weight.dtype, device=weight.device)
        return milliseconds(partial(linear, hidden, weight), weight.device.type)

    def mebibytes(self, step: Step) -> float:
        return (peak_bytes(step) - sum(each.nbytes for each in self.inputs)) / MIB


def untrained(frames: Tensor, labels: Tensor, classes: int, depth: int, activation: str, device: str) -> Problem:
    encoder, predictor = (
        torch.randn(len(frames), int(size), depth, device=device) for size in (frames[0], labels[0] + 1)
    )
    weight = torch.randn(classes, depth, device=device) / depth**0.5
    targets = torch.randint(1, classes, (len(frames), int(labels[0])), dtype=torch.int32)
    batch = tuple(each.to(device) for each in (targets, frames, labels))
    return Problem([encoder, predictor, weight, torch.zeros(classes, device=device)], batch, activation)


def random_problem(name: str, dtype: torch.dtype, is_peaked: bool, settings: Namespace) -> Problem:
    # The share of live nodes varies with the draw, and timing dropout uses up an unknown number of seeds.
    torch.manual_seed(0)
    items, most_frames, most_labels, classes = SHAPES[name]
    items = items if settings.device == "cuda" else rnnt.CPU_ITEMS
    frames, labels = (falling_lengths(max(size // settings.shrink, 2), items) for size in (most_frames, most_labels))
    problem = untrained(frames, labels, classes, *JOINERS.get(name, JOINERS["parakeet"]), settings.device)
    if is_peaked:
        (encoder, _, weight, _), targets = problem.inputs, problem.batch[0].cpu()
        spoken = torch.zeros(encoder.shape[:2], dtype=torch.int32)
        for b, (frame_count, label_count) in enumerate(zip(frames.tolist(), labels.tolist(), strict=True)):
            spoken[b, torch.randperm(frame_count)[:label_count].sort().values] = targets[b, :label_count]
        encoder += weight[spoken.to(settings.device)].sign()
    return problem.to(dtype)


def check(name: str, problem: Problem) -> None:
    """The gradients of the longest and the shortest item against the unfused computation in float64."""
    results, dtype = problem.fused()(), problem.inputs[0].dtype
    exact = problem.items([0, -1], torch.float64).unfused()()
    actual = problem.items([0, -1], dtype).fused()()
    actual[1:3] = (each[[0, -1]] for each in results[1:3])
    for part, got, wanted in zip(("loss", "encoder", "predictor", "weight", "bias"), actual, exact, strict=True):
        require_close(f"{name}'s {part}", got, wanted, TOLERANCES[dtype])


def dtypes(settings: Namespace) -> dict[str, torch.dtype]:
    return {name: rnnt.DTYPES[name] for name in (("f16", "bf16") if settings.device == "cuda" else ("f32", "bf16"))}


def speed(settings: Namespace, peers: dict[str, rnnt.Loss]) -> Iterator[Row]:
    device = settings.device
    peer_name, peer = ("Apex" if device == "cuda" else "torchaudio"), None
    join = torch.compile(joiner, dynamic=False) if device == "cuda" and peer_name in peers else joiner
    for name in JOINERS if device == "cuda" else CPU_WORKLOADS:
        for is_peaked in (False, True):
            for dtype_name, dtype in dtypes(settings).items():
                problem = random_problem(name, dtype, is_peaked, settings)
                check(name, problem)
                time, product = milliseconds(problem.fused(), device), problem.product_milliseconds()
                row = {"Workload": f"`{name}`", "Inputs": "peaked" if is_peaked else "untrained", "Dtype": dtype_name}
                row |= {"alignkit": figure(time), "Live": f"{(share := problem.live_share()):.0%}"}
                if device == "cuda":
                    row["In a CUDA graph"] = figure(graph_milliseconds(problem.fused()))
                row["In products (limit)"] = f"{time / product:.2f} ({1 + 3 * share:.2f})"
                row[f"With dropout {DROPOUT}"] = f"{milliseconds(problem.fused(DROPOUT), device) / time - 1:+.0%}"
                # The peers lack bf16, so the time of the row before stands for both.
                if dtype != torch.bfloat16:
                    step = problem.aligned().unfused(peers[peer_name], join) if peer_name in peers else None
                    if step:
                        require_close(f"{peer_name} on {name}", step()[0], problem.fused()()[0], 2e-3)
                    peer = step and (milliseconds(step, device), problem.mebibytes(step) if device == "cuda" else 0)
                label = "Compiled joiner + Apex" if device == "cuda" else "Joiner + torchaudio"
                row[label] = against(peer[0] if peer else None, time)
                if device == "cuda":
                    ours = figure(problem.mebibytes(problem.fused()))
                    row["MiB: alignkit / peer"] = f"{ours} / {figure(peer[1]) if peer else 'not run'}"
                yield row


def accuracy(settings: Namespace) -> Iterator[Row]:
    for name in ("libri", "parakeet"):
        for dtype_name, dtype in {"f32": torch.float32, **dtypes(settings)}.items():
            problem = random_problem(name, dtype, False, settings).items([0], dtype)
            exact, row = (
                problem.items([0], torch.float64).unfused()()[1:],
                {"Workload": f"`{name}`", "Dtype": dtype_name},
            )
            for label, step in {"Fused": problem.fused(), "Unfused, with `rnnt_loss`": problem.unfused()}.items():
                row[label] = " / ".join(f"{error:.1e}" for error in map(relative_error, step()[1:], exact))
            yield row


def full_precision(settings: Namespace) -> Iterator[Row]:
    problem = random_problem("libri", torch.float32, False, settings)
    for precision in ("high", "highest"):
        torch.set_float32_matmul_precision(precision)
        time = milliseconds(problem.fused(), "cuda")
        row = {"Products": "TF32" if precision == "high" else "f32", "alignkit": figure(time)}
        yield row | {"Joiner + `rnnt_loss`": against(milliseconds(problem.aligned().unfused(), "cuda"), time)}


def huge(settings: Namespace) -> Iterator[Row]:
    problem = random_problem("huge", torch.bfloat16, False, settings)
    encoder = problem.fused()()[1]
    require_close("the huge problem", encoder[-1:], problem.items([-1], torch.float64).unfused()()[1], 4e-2)
    time = milliseconds(problem.fused(), "cuda")
    yield {"Nodes": f"{problem.nodes():,}", "ms": figure(time), "MiB": figure(problem.mebibytes(problem.fused()))}


def run(settings: Namespace, report: Report) -> None:
    report.table("Forward + backward, ms (and times alignkit's)", speed(settings, rnnt.find_peers(settings)))
    report.table("Error of the gradients against f64: encoder / predictor / weight / bias", accuracy(settings))
    if settings.device == "cuda":
        report.table("`libri` in f32, untrained, ms", full_precision(settings))
        report.table("B={}, T={}, U={}, V={}, D=640 in bf16, untrained".format(*SHAPES["huge"]), huge(settings))
