"""The path for devices without alignkit's kernels, forced on a device that has them."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from alignkit._core import thread_count
from alignkit._torch.offload.switch import forced
from alignkit.torch import ctc_loss
from torch import Tensor

from benchmarks import joint, rnnt
from benchmarks.measure import MIB, kernel_milliseconds, milliseconds, peak_bytes, require_close, training_step
from benchmarks.report import Report, Row, against, figure

# Returns the loss and the gradients.
Step = Callable[[], Sequence[Tensor]]
# For the difference from alignkit's own kernels, in the L2 norm.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 2e-2}


@dataclass
class Case:
    name: str
    dtype: str
    step: Step
    peer_name: str
    peer: Step | None

    def offloaded(self) -> Sequence[Tensor]:
        with forced():
            return self.step()


def cases(settings: Namespace) -> Iterator[Case]:
    torchaudio = rnnt.find_peers(settings).get("torchaudio")
    for dtype in ("f32", "f16"):
        problem = rnnt.workload("libri", rnnt.DTYPES[dtype], settings)
        yield Case("`rnnt_loss`", dtype, problem.step(rnnt.ours), "torchaudio", torchaudio and problem.step(torchaudio))
    logits, batch = problem.logits[:, :, 0].float(), problem.batch

    def pytorch(logits: Tensor) -> Tensor:
        targets, frames, labels = batch
        time_major = logits.log_softmax(2).transpose(0, 1)
        return torch.nn.functional.ctc_loss(time_major, targets, frames, labels, reduction="sum")

    step = training_step(lambda logits: ctc_loss(logits, *batch, blank=0, reduction="sum"), logits)
    yield Case("`ctc_loss`", "f32", step, "PyTorch", training_step(pytorch, logits))
    for inputs, dtype, dropout in [
        ("untrained", "f16", 0.0),
        ("peaked", "f16", 0.0),
        (f"untrained, dropout {joint.DROPOUT}", "bf16", joint.DROPOUT),
    ]:
        layers = joint.random_problem("libri", rnnt.DTYPES[dtype], inputs == "peaked", settings)
        peer = layers.aligned().unfused(torchaudio) if torchaudio and not dropout else None
        yield Case(f"`joint_rnnt_loss`, {inputs}", dtype, layers.fused(dropout), "Joiner + torchaudio", peer)


def mebibytes(step: Step) -> str:
    """The peak beside the inputs and their gradients."""
    gradients = sum(each.nbytes for each in step()[1:])
    return figure((peak_bytes(step) - gradients) / MIB)


def speed(settings: Namespace) -> Iterator[Row]:
    time_of = partial(milliseconds, device=settings.device, seconds=0.25)
    for case in cases(settings):
        # Both paths draw dropout's seed in the same way.
        results = [(torch.manual_seed(0), step())[1] for step in (case.offloaded, case.step)]
        for actual, expected in zip(*results, strict=True):
            require_close(case.name, actual, expected, TOLERANCES[rnnt.DTYPES[case.dtype]])
        del results, actual, expected
        time = time_of(case.offloaded)
        row = {"Operation": case.name, "Dtype": case.dtype, "Offloaded": figure(time)}
        row["With alignkit's kernels"] = figure(time_of(case.step))
        row["Peer"] = f"{case.peer_name}: {against(time_of(case.peer), time)}" if case.peer else "not run"
        if settings.device == "cuda":
            peer = mebibytes(case.peer) if case.peer else "not run"
            row["MiB: offloaded / peer"] = f"{mebibytes(case.offloaded)} / {peer}"
        yield row


def stages(settings: Namespace) -> Iterator[Row]:
    frames, labels = rnnt.workload_lengths("libri", settings)
    scores = torch.randn(int((frames * (labels + 1)).sum()), 2)
    on_host = rnnt.Problem(scores, (torch.ones(len(frames), int(labels.max()), dtype=torch.int32), frames, labels))
    sweep = milliseconds(on_host.step(partial(rnnt.ours, fused_log_softmax=False)), "cpu", seconds=0.1)
    for case in cases(settings):
        if "rnnt" not in case.name:
            continue
        times = kernel_milliseconds(case.offloaded, repeats=2)
        copies = sum(time for name, time in times.items() if "DtoH" in name or "HtoD" in name)
        row = {"Operation": case.name, "Dtype": case.dtype, "PyTorch's kernels": figure(sum(times.values()) - copies)}
        yield row | {"Copies to and from the host": figure(copies), "The same sweep by itself": figure(sweep)}


def run(settings: Namespace, report: Report) -> None:
    report.table("`libri`, forward + backward, ms (and times the offloaded call's)", speed(settings))
    if settings.device == "cuda":
        report.table(f"Where an offloaded call's time goes, ms, with {thread_count()} threads", stages(settings))
