"""The other transducers: TDT, its fused joiner, and the pruned recipe."""

import importlib
import importlib.util
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from alignkit import torch as alignkit
from torch import Tensor
from torch.nn.functional import linear

from benchmarks import joint, rnnt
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

DURATIONS = [0, 1, 2, 3, 4]
BAND = 5
tdt: rnnt.Loss = partial(alignkit.tdt_loss, blank=0, durations=DURATIONS, reduction="sum")


def transformers_tdt(logits: Tensor, *batch: Tensor) -> Tensor:
    peer, split = importlib.import_module("transformers.loss.loss_tdt"), -len(DURATIONS)
    loss: Tensor = peer.tdt_loss(
        logits[..., :split], logits[..., split:], *(each.long() for each in batch), 0, DURATIONS, 0.0, "sum"
    )
    return loss


def tdt_speed(settings: Namespace) -> Iterator[Row]:
    device, (items, frames, labels, classes) = settings.device, rnnt.WORKLOADS["parakeet"]
    lengths = [
        falling_lengths(max(size // settings.shrink, 2), items if device == "cuda" else rnnt.CPU_ITEMS)
        for size in (frames, labels)
    ]
    for dtype_name in ("f32", "bf16"):
        plain = rnnt.random_problem(lengths[0], lengths[1], classes, rnnt.DTYPES[dtype_name], device)
        extended = torch.cat([plain.logits, torch.randn_like(plain.logits[..., : len(DURATIONS)])], -1)
        problem = replace(plain, logits=extended)
        first = rnnt.Problem(extended[:1].double(), (plain.batch[0][:1], plain.batch[1][:1], plain.batch[2][:1]))
        error = relative_error(problem.step(tdt)()[1][:1], first.step(tdt)()[1])
        if not error <= rnnt.TOLERANCES[extended.dtype]:
            raise SystemExit(f"the TDT gradient is off by {error:.1e}, so it is not timed")
        time = milliseconds(problem.step(tdt), device)
        row = {"Dtype": dtype_name, "`tdt_loss`": figure(time), "Gradient against f64": f"{error:.1e}"}
        row["Over `rnnt_loss`"] = f"{time / milliseconds(plain.step(rnnt.ours), device):.2f}x"
        has_peer = dtype_name == "f32" and importlib.util.find_spec("transformers")
        if has_peer:
            require_close("transformers", transformers_tdt(extended, *plain.batch), tdt(extended, *plain.batch), 1e-4)
        row["transformers"] = against(
            milliseconds(problem.step(transformers_tdt), device, 1) if has_peer else None, time
        )
        row["`tdt_align`"] = figure(
            milliseconds(partial(alignkit.tdt_align, extended, *plain.batch, blank=0, durations=DURATIONS), device)
        )
        row["`rnnt_align`"] = figure(
            milliseconds(partial(alignkit.rnnt_align, plain.logits, *plain.batch, blank=0), device)
        )
        yield row


def with_durations(problem: joint.Problem) -> joint.Problem:
    """With untrained rows for the durations."""
    encoder, predictor, weight, bias = problem.inputs
    rows = torch.randn_like(weight[: len(DURATIONS)]) / weight.shape[1] ** 0.5
    return replace(
        problem, inputs=[encoder, predictor, torch.cat([weight, rows]), torch.cat([bias, bias[: len(DURATIONS)]])]
    )


def fused_tdt(problem: joint.Problem) -> joint.Step:
    loss = partial(
        alignkit.joint_tdt_loss, blank=0, activation=problem.activation, durations=DURATIONS, reduction="sum"
    )
    return problem.step(lambda *inputs: loss(*inputs, *problem.batch))


def joint_tdt_speed(settings: Namespace) -> Iterator[Row]:
    for name in ("parakeet", "multilingual"):
        for is_peaked in (False, True):
            plain = joint.random_problem(name, torch.bfloat16, is_peaked, settings)
            problem = with_durations(plain)
            actual, exact = (
                fused_tdt(problem.items([0], torch.bfloat16))(),
                problem.items([0], torch.float64).unfused(tdt)(),
            )
            for got, wanted in zip(actual, exact, strict=True):
                require_close(f"the fused TDT joiner on {name}", got, wanted, joint.TOLERANCES[torch.bfloat16])
            time, other = milliseconds(fused_tdt(problem), "cuda"), milliseconds(plain.fused(), "cuda")
            row = {"Workload": f"`{name}`", "Inputs": "peaked" if is_peaked else "untrained"}
            row |= {"`joint_tdt_loss`": figure(time), "Over `joint_rnnt_loss`": f"{time / other:.2f}x"}
            sizes = (problem.mebibytes(fused_tdt(problem)), plain.mebibytes(plain.fused()))
            yield row | {"MiB: TDT / RNN-T": " / ".join(map(figure, sizes))}


def pruned_recipe(problem: joint.Problem) -> joint.Step:
    """Two projections for the simple loss, with k2's usual smoothing; then the joiner and its loss in the bands."""
    targets, *lengths = problem.batch
    projections = [torch.randn_like(problem.inputs[2]) / problem.inputs[2].shape[1] ** 0.5 for _ in range(2)]

    def loss(encoder: Tensor, predictor: Tensor, weight: Tensor, bias: Tensor, *projections: Tensor) -> Tensor:
        addends = linear(encoder, projections[0]), linear(predictor, projections[1])
        simple, posteriors = alignkit.simple_rnnt_loss(
            *addends, targets, *lengths, blank=0, lm_only_scale=0.25, return_posteriors=True, reduction="sum"
        )
        starts = alignkit.prune_ranges(posteriors, lengths[0], lengths[1], band=BAND)
        hidden = getattr(torch, problem.activation)(torch.add(*alignkit.prune(encoder, predictor, starts, band=BAND)))
        return 0.5 * simple + alignkit.pruned_rnnt_loss(
            linear(hidden, weight, bias), starts, targets, *lengths, blank=0, reduction="sum"
        )

    return replace(problem, inputs=problem.inputs + projections).step(loss)


def pruned_speed(settings: Namespace) -> Iterator[Row]:
    device = settings.device
    for name in ("libri", "parakeet", "chars"):
        step = pruned_recipe(
            joint.random_problem(name, torch.float16 if device == "cuda" else torch.float32, False, settings)
        )
        if not all(each.isfinite().all() for each in step()):
            raise SystemExit(f"the pruned recipe on {name} is not finite, so it is not timed")
        row = {"Workload": f"`{name}`", "alignkit": figure(milliseconds(step, device))}
        if device == "cuda":
            row |= {"In a CUDA graph": figure(graph_milliseconds(step)), "Peak MiB": figure(peak_bytes(step) / MIB)}
        yield row


def run(settings: Namespace, report: Report) -> None:
    report.table("TDT on `parakeet` with durations 0 to 4, ms (and times alignkit's)", tdt_speed(settings))
    if settings.device == "cuda":
        report.table("The fused TDT joiner in bf16, ms", joint_tdt_speed(settings))
    report.table(f"The pruned recipe with a band of {BAND}, joiner included, ms", pruned_speed(settings))
