"""Each drop-in beside the native function that it calls."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from alignkit import torch as alignkit
from alignkit.compat import (
    apex,
    k2,
    nemo,
    optimized_transducer,
    speechbrain,
    torchaudio,
    transformers,
    warp_rnnt,
    warprnnt_pytorch,
)
from alignkit.compat.torch import ctc_loss as compat_ctc_loss
from torch import Tensor
from torch.nn.functional import pad

from benchmarks import ctc, rnnt, variants
from benchmarks.measure import milliseconds, require_close, training_step
from benchmarks.report import Report, Row, figure

Step = Callable[[], Any]


def compared(name: str, workload: str, drop_in: Step, native: Step, device: str) -> Row:
    require_close(name, drop_in()[0].flatten(), native()[0].flatten(), 1e-3)
    time, own = milliseconds(drop_in, device), milliseconds(native, device)
    row = {"Drop-in": f"`{name}`", "Workload": f"`{workload}`", "Its time": figure(time)}
    return row | {"Native": figure(own), "Ratio": f"{time / own:.2f}"}


def of_ctc(settings: Namespace) -> Iterator[Row]:
    device = settings.device
    logits, targets, frames, labels = (each.to(device) for each in ctc.inputs(ctc.WORKLOADS["bpe"], settings))
    batch, log_probs = (targets, frames, labels), logits.log_softmax(-1)

    def native(scores: Tensor, is_fused: bool = True) -> Tensor:
        return alignkit.ctc_loss(scores, *batch, blank=0, fused_log_softmax=is_fused, reduction="mean_per_label")

    step = training_step(lambda scores: compat_ctc_loss(scores, *batch), log_probs.transpose(0, 1))
    yield compared("torch.ctc_loss", "bpe", step, training_step(native, log_probs), device)
    fractions = frames / logits.shape[1], labels / targets.shape[1]
    step = training_step(lambda scores: speechbrain.ctc_loss(scores, targets, *fractions, 0), log_probs)
    yield compared("speechbrain.ctc_loss", "bpe", step, training_step(native, log_probs), device)
    ignoring = targets.masked_fill(torch.arange(targets.shape[1], device=device) >= labels[:, None], -100)
    step = training_step(lambda scores: transformers.ForCTCLoss(scores, ignoring, frames, 0), logits)
    yield compared("transformers.ForCTCLoss", "bpe", step, training_step(native, logits), device)
    step = partial(torchaudio.forced_align, log_probs, *batch)
    yield compared(
        "torchaudio.forced_align", "bpe", step, lambda: [alignkit.ctc_align(log_probs, *batch, blank=0).labels], device
    )


def of_transducers(settings: Namespace) -> Iterator[Row]:
    problem, device = rnnt.workload("libri", torch.float32, settings), settings.device
    _, frames, labels = problem.batch
    boundary = pad(torch.stack([labels, frames], 1).long(), (2, 0))
    of_items = apex.TransducerLoss()

    def in_stages(logits: Tensor, targets: Tensor, *_: Tensor) -> Any:
        scores = k2.get_rnnt_logprobs_joint(logits, targets, 0, boundary=boundary)
        return -k2.mutual_information_recursion(*scores, boundary).sum()

    losses: dict[str, rnnt.Loss] = {
        "torchaudio.rnnt_loss": partial(torchaudio.rnnt_loss, blank=0, reduction="sum"),
        "apex.TransducerLoss": lambda *tensors: of_items(*tensors, 0).sum(),
        "nemo.RNNTLossNumba": nemo.RNNTLossNumba(0, "sum"),
        "warprnnt_pytorch.RNNTLoss": warprnnt_pytorch.RNNTLoss(0, "sum"),
        "k2.get_rnnt_logprobs_joint, with the recursion": in_stages,
        "k2.rnnt_loss": lambda logits, targets, *_: k2.rnnt_loss(logits, targets, 0, boundary, reduction="sum"),
        "transformers.ParakeetForRNNTLoss": partial(
            transformers.ParakeetForRNNTLoss, blank_token_id=0, reduction="sum"
        ),
    }
    for name, loss in losses.items():
        yield compared(name, "libri", problem.step(loss), problem.step(rnnt.ours), device)

    fractions = frames / problem.logits.shape[1], labels / problem.batch[0].shape[1]
    step = problem.step(lambda logits, targets, *_: speechbrain.transducer_loss(logits, targets, *fractions, 0, "sum"))
    per_frame = problem.step(lambda *each: (alignkit.rnnt_loss(*each, blank=0, reduction="none") / frames).sum())
    yield compared("speechbrain.transducer_loss", "libri", step, per_frame, device)

    # The logits serve as log-probabilities, which need not be normalised.
    step = problem.step(partial(warp_rnnt.rnnt_loss, reduction="sum"))
    raw = problem.step(partial(alignkit.rnnt_loss, blank=0, fused_log_softmax=False, reduction="sum"))
    yield compared("warp_rnnt.rnnt_loss", "libri", step, raw, device)

    def of_slices(logits: Tensor, targets: Tensor, frames: Tensor, labels: Tensor) -> Tensor:
        tokens, durations = logits[..., : -len(variants.DURATIONS)], logits[..., -len(variants.DURATIONS) :]
        return transformers.ParakeetForTDTLoss(
            tokens, durations, targets, frames, labels, 0, variants.DURATIONS, 0, "sum"
        )

    problem.batch[0].clamp_(max=problem.logits.shape[-1] - len(variants.DURATIONS) - 1)
    losses = {
        "nemo.TDTLossNumba": nemo.TDTLossNumba(0, variants.DURATIONS, "sum"),
        "transformers.ParakeetForTDTLoss": of_slices,
    }
    for name, loss in losses.items():
        yield compared(name, "libri", problem.step(loss), problem.step(variants.tdt), device)

    items = zip(problem.logits, frames.tolist(), labels.tolist(), strict=True)
    problem.logits = torch.cat([logits[:t, : u + 1].flatten(0, 1) for logits, t, u in items])
    loss = partial(optimized_transducer.transducer_loss, blank=0, from_log_softmax=False, reduction="sum")
    yield compared("optimized_transducer.transducer_loss", "libri", problem.step(loss), problem.step(rnnt.ours), device)


def of_recipe(settings: Namespace) -> Iterator[Row]:
    problem = variants.recipe_problem("libri", settings)
    step = variants.recipe_step(problem, partial(variants.k2_recipe, k2, torch.positive))
    yield compared(
        "k2.rnnt_loss_pruned, whole recipe",
        "libri",
        step,
        variants.recipe_step(problem, variants.our_recipe),
        settings.device,
    )


def run(settings: Namespace, report: Report) -> None:
    rows = (row for part in (of_ctc, of_transducers, of_recipe) for row in part(settings))
    report.table("Forward + backward in f32 (the recipe in f16 on a GPU), ms", rows)
