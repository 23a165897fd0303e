"""The fused joiner's activations, alignments, log-probabilities and label windows, each against its plain loss."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from alignkit import torch as native
from torch import Tensor

from benchmarks import joint, rnnt
from benchmarks.joint import Problem
from benchmarks.measure import milliseconds, require_close
from benchmarks.report import Report, Row, figure
from benchmarks.variants import DURATIONS

ACTIVATIONS = ["gelu", "silu", "mish", "leaky_relu"]
# T, U, V and D of nine minutes of speech for Parakeet TDT.
LONG = (7048, 2868, 8193, 640)
# Two seconds, in its frames.
WINDOW = 25


def training_step(problem: Problem, loss: Callable[..., Tensor], **options: Any) -> joint.Step:
    return problem.step(lambda *inputs: loss(*inputs, *problem.batch, blank=0, **options))


def evaluation(problem: Problem, function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    return partial(function, *problem.inputs, *problem.batch, blank=0, activation=problem.activation, **options)


def problems(settings: Namespace, is_peaked: bool) -> Iterator[tuple[Row, Problem]]:
    dtype = torch.bfloat16 if settings.device == "cuda" else torch.float32
    for name in rnnt.WORKLOADS if settings.device == "cuda" else ["libri", "chars"]:
        yield {"Workload": f"`{name}`"}, joint.random_problem(name, dtype, is_peaked, settings)


def activations(settings: Namespace) -> Iterator[Row]:
    for is_peaked in (False, True):
        for row, problem in problems(settings, is_peaked):
            # An activation would change how many nodes are live, so every node is, unless the inputs are peaked.
            options, times = {} if is_peaked else {"skip_below": 0.0}, {}
            for activation in ["tanh", *ACTIVATIONS]:
                step = training_step(problem, native.joint_rnnt_loss, activation=activation, **options)
                times[activation] = milliseconds(step, settings.device)
            row |= {"Inputs": "peaked" if is_peaked else "untrained", "tanh, ms": figure(tanh := times.pop("tanh"))}
            yield row | {name: f"{time / tanh - 1:+.0%}" for name, time in times.items()}


def with_durations(problem: Problem) -> Problem:
    encoder, predictor, weight, bias = problem.inputs
    rows = torch.randn_like(weight[: len(DURATIONS)]) * weight.std()
    return replace(problem, inputs=[encoder, predictor, torch.cat([weight, rows]), torch.cat([bias, 0 * rows[:, 0]])])


def alignments(settings: Namespace) -> Iterator[Row]:
    for row, plain in problems(settings, True):
        for name, problem, own in [("RNN-T", plain, {}), ("TDT", with_durations(plain), {"durations": DURATIONS})]:
            loss = evaluation(problem, native.joint_tdt_loss if own else native.joint_rnnt_loss, **own)
            align = evaluation(problem, native.joint_tdt_align if own else native.joint_rnnt_align, **own)
            if not bool((align().score <= 1e-3 - loss(reduction="none")).all()):
                raise SystemExit(f"a best path of {row} is more likely than all paths, so it is not timed")
            of_loss, time = milliseconds(loss, settings.device), milliseconds(align, settings.device)
            row |= {f"{name} loss": figure(of_loss), f"{name} alignment": f"{figure(time)} ({time / of_loss:.2f}x)"}
        yield row


def in_two_steps(*arguments: Any, **options: Any) -> Tensor:
    return native.rnnt_lattice_loss(
        *native.joint_rnnt_logprobs(*arguments, **options), *arguments[-2:], reduction="sum"
    )


def log_probabilities(settings: Namespace) -> Iterator[Row]:
    for row, problem in problems(settings, True):
        step = training_step(problem, in_two_steps, activation=problem.activation)
        for got, wanted in zip(step(), problem.fused()(), strict=True):
            require_close(f"the two steps of {row}", got, wanted, joint.TOLERANCES[problem.inputs[0].dtype])
        fused = milliseconds(problem.fused(), settings.device)
        yield row | {"`joint_rnnt_loss`": figure(fused), "In two steps": figure(milliseconds(step, settings.device))}


def windows(problem: Problem, device: str) -> Iterator[Row]:
    """For one recording and a TDT's joiner."""
    best = evaluation(problem, native.joint_tdt_align, durations=DURATIONS)()
    around = torch.stack([best.frames - WINDOW // 2, best.frames + WINDOW // 2 + 1], -1)
    losses = []
    cases: dict[str, dict[str, Any]] = {
        "None": {},
        f"{WINDOW} frames": {"label_windows": around},
        f"{WINDOW} frames, with `max_window`": {"label_windows": around, "max_window": WINDOW},
    }
    for name, given in cases.items():
        step = training_step(
            problem, native.joint_tdt_loss, activation=problem.activation, durations=DURATIONS, **given
        )
        losses.append(float(step()[0].detach()))
        if not losses[0] * (1 - 1e-4) <= losses[-1] <= -float(best.score) * (1 + 1e-4):
            raise SystemExit("the windows' paths are not between the best one and all, so they are not timed")
        align = evaluation(problem, native.joint_tdt_align, durations=DURATIONS, **given)
        row = {"Windows": name, "Loss": f"{losses[-1]:.6g}", "ms": figure(milliseconds(step, device))}
        yield row | {"MiB": figure(problem.mebibytes(step)), "Alignment, ms": figure(milliseconds(align, device))}


def run(settings: Namespace, report: Report) -> None:
    report.table("Forward + backward with each activation", activations(settings))
    report.table("Without a gradient, peaked, ms", alignments(settings))
    report.table("`joint_rnnt_logprobs` and `rnnt_lattice_loss`, forward + backward, ms", log_probabilities(settings))
    if settings.device == "cuda":
        frames, labels = (torch.tensor([size // settings.shrink]) for size in LONG[:2])
        problem = with_durations(joint.untrained(frames, labels, *LONG[2:], "relu", "cuda")).to(torch.bfloat16)
        report.table("`long`, untrained, forward + backward", windows(problem, "cuda"))
