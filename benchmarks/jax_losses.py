"""The JAX front end, beside optax and the PyTorch front end."""

import importlib
import importlib.util
import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

import numpy
import torch
from torch import Tensor

from benchmarks import ctc, rnnt
from benchmarks.measure import milliseconds, require_close, training_step
from benchmarks.report import Report, Row, against, figure


def compiled_step(loss: Callable[..., Any], tensors: list[Tensor], device: str) -> Callable[[], Any]:
    """The value and the gradient of the summed loss, under `jit`."""
    jax = importlib.import_module("jax")
    arrays = [jax.numpy.array(jax.dlpack.from_dlpack(each.to(device))) for each in tensors]
    function = jax.jit(jax.value_and_grad(lambda *arrays: loss(*arrays).sum()))
    return lambda: jax.block_until_ready(function(*arrays))


def checked_time(name: str, step: Callable[[], Any], expected: tuple[Tensor, Tensor], tolerance: float) -> float:
    loss, gradient = step()
    require_close(name, torch.tensor(float(loss)), expected[0].cpu(), tolerance)
    require_close(name, torch.tensor(numpy.asarray(gradient[-1], "float32")), expected[1][-1].cpu(), tolerance)
    # The step waits for its own results.
    return milliseconds(step, "cpu")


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
            time = checked_time(name, step, problem.step(rnnt.ours)(), 1e-5)
            other = milliseconds(problem.step(rnnt.ours), settings.device)
            row = {"Workload": f"`{name}`", "Dtype": dtype_name, "From JAX": figure(time)}
            yield row | {"From PyTorch": figure(other), "Ratio": f"{time / other:.2f}"}


def run(settings: Namespace, report: Report) -> None:
    if not importlib.util.find_spec("jax"):
        print("JAX is not installed, so this suite is not run")
        return
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    torch.cuda.empty_cache()
    version = importlib.import_module("jax").__version__
    report.table(f"CTC in f32 under `jit` in JAX {version}, ms (and times alignkit's)", ctc_speed(settings))
    report.table("RNN-T, ms", rnnt_speed(settings))
