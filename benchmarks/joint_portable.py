"""The fused joiner's code for other GPUs than Hopper, beside the code that this GPU runs by itself."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from itertools import product

import torch

from benchmarks import joint
from benchmarks.measure import first_seconds, in_new_process, milliseconds, with_no_kernels
from benchmarks.report import Report, Row, figure, older_architecture

# Its code fits the least shared memory of any GPU from Ampere on.
ARCHITECTURE = "86"
CASES = list(product(("libri", "parakeet", "emformer", "chars"), (False, True)))


def times(settings: Namespace) -> list[float]:
    found = []
    for name, is_peaked in CASES:
        problem = joint.random_problem(name, torch.float16, is_peaked, settings)
        joint.check(name, problem)
        found.append(milliseconds(problem.fused(), "cuda"))
    return found


def speed(settings: Namespace) -> Iterator[Row]:
    portable = in_new_process(partial(times, settings), ALIGNKIT_ARCHITECTURE=ARCHITECTURE)
    for (name, is_peaked), own, other in zip(CASES, times(settings), portable, strict=True):
        row = {"Workload": f"`{name}`", "Inputs": "peaked" if is_peaked else "untrained", "Own code": figure(own)}
        yield row | {f"Code for sm_{ARCHITECTURE}": f"{figure(other)} ({other / own:.2f}x)"}


def first_step_seconds(settings: Namespace) -> float:
    return first_seconds(joint.random_problem("small-batch", torch.bfloat16, False, settings).fused())


def first_step(settings: Namespace) -> Iterator[Row]:
    yield {"Own code": figure(with_no_kernels(partial(first_step_seconds, settings)))}


def run(settings: Namespace, report: Report) -> None:
    if settings.device != "cuda" or older_architecture():
        print("this suite needs a GPU that runs its own code, so it is not run")
        return
    report.table("Forward + backward in f16, ms (and times the own code's)", speed(settings))
    report.table("The first step of `small-batch` in bf16, with no kernel compiled, s", first_step(settings))
