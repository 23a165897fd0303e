"""The fused joiner's activations, alignments, log-probabilities and label windows, each against its plain loss."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from alignkit import torch as native
from torch import Tensor

from benchmarks import joint
from benchmarks.joint import Problem
from benchmarks.measure import milliseconds, require_close
from benchmarks.report import Report, Row, figure
from benchmarks.variants import DURATIONS

ACTIVATIONS = ["gelu", "silu", "mish", "leaky_relu"]
# T, U, V and D of nine minutes of speech for Parakeet TDT.
LONG = (7048, 2868, 8193, 640)
# Two seconds, in its frames.
WINDOW = 25


def problems(settings: Namespace, is_peaked: bool) -> Iterator[tuple[Row, Problem]]:
    dtype = torch.bfloat16 if settings.device == "cuda" else torch.float32
    for name in joint.JOINERS if settings.device == "cuda" else ["libri", "chars"]:
        yield {"Workload": f"`{name}`"}, joint.random_problem(name, dtype, is_peaked, settings)


def activations(settings: Namespace) -> Iterator[Row]:
    for is_peaked in (False, True):
        for row, problem in problems(settings, is_peaked):
            # An activation would change how many nodes are live, so every node is, unless the inputs are peaked.
            options = {"blank": 0, "reduction": "sum"} | ({} if is_peaked else {"skip_below": 0.0})
            times = {}
            for activation in ["tanh", *ACTIVATIONS]:
                loss = partial(native.joint_rnnt_loss, activation=activation, **options)
                step = problem.step(lambda *inputs, loss=loss, batch=problem.batch: loss(*inputs, *batch))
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
            arguments, options = (*problem.inputs, *problem.batch), {"blank": 0, "activation": plain.activation, **own}
            loss = partial(native.joint_tdt_loss if own else native.joint_rnnt_loss, *arguments, **options)
            align = partial(native.joint_tdt_align if own else native.joint_rnnt_align, *arguments, **options)
            if not bool((align().score <= 1e-3 - loss(reduction="none")).all()):
                raise SystemExit(f"a best path of {row} is more likely than all paths, so it is not timed")
            of_loss, time = milliseconds(loss, settings.device), milliseconds(align, settings.device)
            row |= {f"{name} loss": figure(of_loss), f"{name} alignment": f"{figure(time)} ({time / of_loss:.2f}x)"}
        yield row


def in_two_steps(problem: Problem, *inputs: Tensor) -> Tensor:
    scores = native.joint_rnnt_logprobs(*inputs, *problem.batch, blank=0, activation=problem.activation)
    return native.rnnt_lattice_loss(*scores, *problem.batch[1:], reduction="sum")


def log_probabilities(settings: Namespace) -> Iterator[Row]:
    for row, problem in problems(settings, True):
        step = problem.step(partial(in_two_steps, problem))
        for got, wanted in zip(step(), problem.fused()(), strict=True):
            require_close(f"the two steps of {row}", got, wanted, joint.TOLERANCES[problem.inputs[0].dtype])
        fused = milliseconds(problem.fused(), settings.device)
        yield row | {"`joint_rnnt_loss`": figure(fused), "In two steps": figure(milliseconds(step, settings.device))}


def windows(problem: Problem, device: str) -> Iterator[Row]:
    """For one recording and a TDT's joiner."""
    options = {"blank": 0, "activation": problem.activation, "durations": DURATIONS}
    best = native.joint_tdt_align(*problem.inputs, *problem.batch, **options)
    around = torch.stack([best.frames - WINDOW // 2, best.frames + WINDOW // 2 + 1], -1)
    losses = []
    for name, given in {
        "None": {},
        f"{WINDOW} frames": {"label_windows": around},
        f"{WINDOW} frames, with `max_window`": {"label_windows": around, "max_window": WINDOW},
    }.items():
        step = problem.step(lambda *x, given=given: native.joint_tdt_loss(*x, *problem.batch, **options, **given))
        losses.append(float(step()[0].detach()))
        if not losses[0] * (1 - 1e-4) <= losses[-1] <= -float(best.score) * (1 + 1e-4):
            raise SystemExit("the windows' paths are not between the best one and all, so they are not timed")
        align = partial(native.joint_tdt_align, *problem.inputs, *problem.batch, **options, **given)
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
