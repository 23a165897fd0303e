"""The JAX front end, beside optax and the PyTorch front end."""

import importlib
import importlib.util
import operator
import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy
import torch
from torch import Tensor

from benchmarks import ctc, rnnt
from benchmarks.measure import milliseconds, require_close, training_step
from benchmarks.report import Report, Row, against, figure

STEPS_IN_A_ROW = 20


def compiled(function: Callable[..., Any], tensors: list[Tensor], device: str) -> Callable[[], Any]:
    jax = importlib.import_module("jax")
    return partial(jax.jit(function), *(jax.numpy.array(jax.dlpack.from_dlpack(each.to(device))) for each in tensors))


def compiled_step(loss: Callable[..., Any], tensors: list[Tensor], device: str) -> Callable[[], Any]:
    """The value and the gradient of the summed loss."""
    jax = importlib.import_module("jax")
    return compiled(jax.value_and_grad(lambda *arrays: loss(*arrays).sum()), tensors, device)


def repeated(step: Callable[[], Any], count: int) -> Any:
    for _ in range(count - 1):
        step()
    return step()


def jax_milliseconds(step: Callable[[], Any], count: int = 1) -> float:
    """For each of `count` steps in a row, with JAX's own wait after the last."""
    jax = importlib.import_module("jax")
    return milliseconds(lambda: jax.block_until_ready(repeated(step, count)), "cpu") / count


def checked_time(name: str, step: Callable[[], Any], expected: tuple[Tensor, Tensor], tolerance: float) -> float:
    loss, gradient = step()
    require_close(name, torch.tensor(float(loss)), expected[0].cpu(), tolerance)
    require_close(name, torch.tensor(numpy.asarray(gradient[-1], "float32")), expected[1][-1].cpu(), tolerance)
    return jax_milliseconds(step)


def ctc_speed(settings: Namespace) -> Iterator[Row]:
    ours, drop_in = importlib.import_module("alignkit.jax"), importlib.import_module("alignkit.compat.optax")
    optax = importlib.import_module("optax") if importlib.util.find_spec("optax") else None
    for name, sizes in ctc.WORKLOADS.items():
        logits, targets, frames, labels = ctc.inputs(sizes, settings)
        expected = training_step(ctc.pytorch_loss(targets.to(settings.device), frames, labels), logits.double())()
        tensors = [logits, targets.int(), frames, labels]
        step = compiled_step(lambda *arrays: ours.ctc_loss(*arrays, blank=0, reduction="sum"), tensors, settings.device)
        time = checked_time(name, step, expected, 1e-5)
        masks = [(torch.arange(int(each.max())) >= each[:, None]).float() for each in (frames, labels)]
        tensors = [logits, masks[0], targets.int(), masks[1]]
        peer = (
            checked_time(name, compiled_step(optax.ctc_loss, tensors, settings.device), expected, 5e-2)
            if optax
            else None
        )
        own = checked_time(name, compiled_step(drop_in.ctc_loss, tensors, settings.device), expected, 1e-5)
        yield {
            "Workload": f"`{name}`",
            "alignkit": figure(time),
            "optax": against(peer, time),
            "The optax drop-in": against(own, time),
        }


def rnnt_speed(settings: Namespace) -> Iterator[Row]:
    ours = importlib.import_module("alignkit.jax")
    # Two frameworks' copies of `multilingual` do not fit one GPU.
    for name in ("libri", "parakeet", "chars"):
        for dtype_name in ("f32", "bf16"):
            problem = rnnt.workload(name, rnnt.DTYPES[dtype_name], settings)
            tensors = [problem.logits, *problem.batch]
            step = compiled_step(
                lambda *arrays: ours.rnnt_loss(*arrays, blank=0, reduction="sum"), tensors, settings.device
            )
            own = problem.step(rnnt.ours)
            times = {"A step": (checked_time(name, step, own(), 1e-5), milliseconds(own, settings.device))}
            if settings.device == "cuda":
                times[f"Each of {STEPS_IN_A_ROW} in a row"] = (
                    jax_milliseconds(step, STEPS_IN_A_ROW),
                    milliseconds(partial(repeated, own, STEPS_IN_A_ROW), "cuda") / STEPS_IN_A_ROW,
                )
                times["`-logits`, for scale"] = (
                    jax_milliseconds(compiled(operator.neg, [problem.logits], "cuda")),
                    milliseconds(problem.logits.neg, "cuda"),
                )
            yield {"Workload": f"`{name}`", "Dtype": dtype_name} | {
                what: f"{figure(time)} / {figure(other)} ({time / other:.2f})" for what, (time, other) in times.items()
            }


def run(settings: Namespace, report: Report) -> None:
    if not importlib.util.find_spec("jax"):
        print("JAX is not installed, so this suite is not run")
        return
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    torch.cuda.empty_cache()
    version = importlib.import_module("jax").__version__
    report.table(f"CTC in f32 under `jit` in JAX {version}, ms (and times alignkit's)", ctc_speed(settings))
    report.table("RNN-T from JAX / from PyTorch, ms (and their ratio)", rnnt_speed(settings))
