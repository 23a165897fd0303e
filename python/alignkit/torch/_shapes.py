"""What the core's plans would report, on symbolic sizes. Bad input is left for the real call to refuse."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from alignkit import _core
from alignkit.torch._tensors import Batch

Inputs: TypeAlias = tuple[Any, ...]
Options: TypeAlias = dict[str, Any]
# The dtype and shape of each output, and the bytes of the workspace if a backward call takes it.
Shapes: TypeAlias = tuple[list[tuple[torch.dtype, Sequence[int]]], int]


def _accumulator(scores: Tensor) -> torch.dtype:
    return torch.float64 if scores.dtype == torch.float64 else torch.float32


def _items(scores: Tensor, batch: Batch) -> int:
    return next((each for each in batch[1:] if each is not None), scores).shape[0]


def _loss(scores: Tensor, batch: Batch, options: Options) -> tuple[torch.dtype, list[int]]:
    return _accumulator(scores), [_items(scores, batch)] if options["reduction"] == "none" else []


def _batch_bytes(items: int, labels: int) -> int:
    return items * _core.BYTES_PER_ITEM + labels * _core.BYTES_PER_LABEL


def _rnnt_workspace(
    scores: Tensor, batch: Batch, *, lattice: bool, beta: bool, row_sums: bool, extras: int | None = None
) -> int:
    targets = batch[0]
    nodes, labels = (scores.numel(), 0) if targets is None else (math.prod(scores.shape[:-1]), targets.numel())
    per_node = _core.rnnt_bytes_per_node(scores.dtype, lattice, beta, row_sums, extras)
    return _batch_bytes(_items(scores, batch), labels) + nodes * per_node


def rnnt_loss(inputs: Inputs, batch: Batch, options: Options, with_gradient: bool) -> Shapes:
    logits = inputs[0]
    jumps = options.get("durations", options.get("big_blanks"))
    extras = None if jumps is None else len(jumps)
    row_sums = (with_gradient and options.get("fused_log_softmax", True)) or jumps is not None
    workspace = _rnnt_workspace(logits, batch, lattice=True, beta=with_gradient, row_sums=row_sums, extras=extras)
    return [_loss(logits, batch, options)], workspace


def rnnt_logprobs(inputs: Inputs, batch: Batch, options: Options, with_gradient: bool) -> Shapes:
    logits = inputs[0]
    shape = list(logits.shape[:-1])
    if logits.dim() == 2 and (targets := batch[0]) is not None:
        frames, labels = options["max_logit_length"], options["max_target_length"]
        shape = [
            _items(logits, batch),
            0 if frames is None else frames,
            (targets.shape[-1] if labels is None else labels) + 1,
        ]
    workspace = _rnnt_workspace(logits, batch, lattice=False, beta=False, row_sums=with_gradient)
    return [(_accumulator(logits), shape)] * 2, workspace


def rnnt_lattice_loss(inputs: Inputs, batch: Batch, options: Options, with_gradient: bool) -> Shapes:
    scores = inputs[0]
    workspace = _rnnt_workspace(scores, batch, lattice=True, beta=with_gradient, row_sums=False)
    return [_loss(scores, batch, options)], workspace


def rnnt_posteriors(inputs: Inputs, batch: Batch, options: Options, with_gradient: bool) -> Shapes:
    scores = inputs[0]
    real = _accumulator(scores)
    return [*[(real, scores.shape)] * 4, (real, scores.shape[:1])], 0


def rnnt_align(inputs: Inputs, batch: Batch, options: Options, with_gradient: bool) -> Shapes:
    logits, labels = inputs[0], options["max_target_length"]
    if labels is None:
        labels = logits.shape[2] - 1 if logits.dim() == 4 else 0 if batch[0] is None else batch[0].shape[-1]
    items = _items(logits, batch)
    return [(torch.int64, [items, labels]), (_accumulator(logits), [items]), (torch.int64, [items, labels])], 0


def joint_rnnt_loss(inputs: Inputs, batch: Batch, options: Options, with_gradient: bool) -> Shapes:
    encoder, predictor = inputs[:2]
    items, frames, width = (*encoder.shape, 0, 0)[:2] + (*predictor.shape, 0, 0)[1:2]
    dtype = getattr(torch, options["compute_dtype"] or "", encoder.dtype)
    logits = encoder.new_empty((), dtype=dtype).expand(items, frames, width, 1)
    return rnnt_loss((logits,), batch, options, with_gradient)


def simple_rnnt_loss(inputs: Inputs, batch: Batch, options: Options, with_gradient: bool, outputs: int = 1) -> Shapes:
    encoder, predictor = inputs
    (items, frames, classes), width = (*encoder.shape, 0, 0, 0)[:3], (*predictor.shape, 0, 0)[1]
    nodes = encoder.new_empty(()).expand(items, frames, width, 1)
    workspace = _rnnt_workspace(nodes, batch, lattice=True, beta=with_gradient or outputs > 1, row_sums=with_gradient)
    has_prior = bool(options["am_only_scale"] > 0)
    per_row, per_class, per_element = _core.simple_workspace_terms(encoder.dtype, encoder.is_cuda, has_prior)
    workspace += items * (frames + width) * per_row + classes * per_class + encoder.numel() * per_element
    return [_loss(encoder, batch, options), *[(_accumulator(encoder), nodes.shape[:3])] * (outputs - 1)], workspace


def prune_ranges(inputs: Inputs, batch: Batch, options: Options, with_gradient: bool) -> Shapes:
    return [(torch.int64, inputs[0].shape[:2])], 0


def prune(inputs: Inputs, batch: Batch, options: Options, with_gradient: bool) -> Shapes:
    predictor, starts = inputs
    return [(predictor.dtype, [*starts.shape, options["band"], predictor.shape[-1]])], 0


def pruned_rnnt_loss(inputs: Inputs, batch: Batch, options: Options, with_gradient: bool) -> Shapes:
    logits, labels = inputs[0], 0 if batch[0] is None else batch[0].shape[-1]
    if options["max_target_length"] is not None:
        labels = torch.sym_min(labels, options["max_target_length"])
    items, frames = (*logits.shape, 0, 0)[:2]
    outputs, workspace = rnnt_loss(
        (logits.new_empty(()).expand(items, frames, labels + 1, 1),), batch, options, with_gradient
    )
    return outputs, workspace + items * frames * torch.int32.itemsize


def ctc_loss(inputs: Inputs, batch: Batch, options: Options, with_gradient: bool) -> Shapes:
    logits = inputs[0]
    items, frames, classes = (*logits.shape, 0, 0, 0)[:3]
    labels = 0 if batch[0] is None else batch[0].numel()
    per_column, per_node, per_slot, per_row = _core.ctc_workspace_terms(logits.dtype, logits.is_cuda, with_gradient)
    columns = labels + items
    per_frame = columns * per_node + torch.sym_min(columns, items * classes) * per_slot + items * per_row
    return [_loss(logits, batch, options)], _batch_bytes(items, labels) + columns * per_column + frames * per_frame


def ctc_align(inputs: Inputs, batch: Batch, options: Options, with_gradient: bool) -> Shapes:
    scores = inputs[0]
    items, frames = (*scores.shape, 0, 0)[:2]
    real, labels = _accumulator(scores), options["max_target_length"]
    if labels is None:
        labels = 0 if batch[0] is None else batch[0].shape[-1]
    outputs: list[tuple[torch.dtype, Sequence[int]]] = [
        (torch.int64, [items, frames]),
        (real, [items, frames]),
        (real, [items]),
    ]
    outputs += [(torch.int64, [items, labels])] * 2
    if options["return_trellis"]:
        outputs += [(dtype, [items, frames, 2 * labels + 1]) for dtype in (real, torch.int8)]
    return outputs, 0
