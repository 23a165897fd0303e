"""The speech losses of Hugging Face `transformers`. Assign one to `model.loss_function`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from alignkit._generated.torch import ctc_loss_for_drop_ins, rnnt_loss, tdt_loss
from alignkit.compat._errors import like_peer
from alignkit.compat._shared import CTC_REDUCTIONS, LABEL_REDUCTIONS, as_indices, ctc_lengths, intact, native_reduction

__all__ = ["ForCTCLoss", "ParakeetForRNNTLoss", "ParakeetForTDTLoss"]

TRANSDUCER_REDUCTIONS = {**LABEL_REDUCTIONS, "mean_batch": "mean_batch", "mean_volume": "mean_volume"}
_BATCH_NAMES = ("labels", "logit_lengths", "label_lengths")
ARGUMENT_NAMES = {"targets": "labels", "target_lengths": "label_lengths", "blank": "blank_token_id"}


@like_peer(RuntimeError, **ARGUMENT_NAMES)
def ForCTCLoss(
    logits: Tensor,
    labels: Tensor,
    logit_lengths: Tensor,
    blank_token_id: int,
    reduction: str = "mean",
    zero_infinity: bool = False,
    ignore_index: int = -100,
    **kwargs: Any,
) -> Tensor:
    """The CTC loss of logits `[B, T, V]`. `ignore_index` and the blank are dropped from `labels` wherever they are."""
    if isinstance(labels, Tensor) and labels.dim() == 1:
        labels = labels[None]
    return ctc_loss_for_drop_ins(
        logits,
        as_indices("labels", labels),
        None if logit_lengths is None else ctc_lengths("logit_lengths", logit_lengths),
        blank=blank_token_id,
        reduction=native_reduction(reduction, CTC_REDUCTIONS),
        zero_infinity=zero_infinity,
        ignore_index=blank_token_id if ignore_index is None else int(ignore_index),
    ).float()


@like_peer(RuntimeError, **ARGUMENT_NAMES)
def ParakeetForRNNTLoss(
    logits: Tensor,
    labels: Tensor,
    logit_lengths: Tensor,
    label_lengths: Tensor,
    blank_token_id: int,
    reduction: str = "mean_volume",
    **kwargs: Any,
) -> Tensor:
    """The RNN-T loss of logits `[B, T, U + 1, V]`."""
    batch = map(as_indices, _BATCH_NAMES, (labels, logit_lengths, label_lengths))
    return rnnt_loss(
        logits, *batch, blank=blank_token_id, reduction=native_reduction(reduction, TRANSDUCER_REDUCTIONS)
    ).float()


def _is_plain_view(view: Tensor, base: Tensor) -> bool:
    """Whether reading `base` in place of `view` leaves autograd's results as they are."""
    has_own_gradient = view.requires_grad and (view.grad_fn is None or view.retains_grad or bool(view._backward_hooks))
    return (
        view._base is base
        and view.dtype == base.dtype
        and view.requires_grad == base.requires_grad
        and not has_own_gradient
    )


def _joined(tokens: Tensor, durations: Tensor) -> Tensor:
    """The two side by side: the tensor that they were cut from if there is one, and otherwise a copy."""
    base = None if torch.compiler.is_compiling() else tokens._base
    if (
        base is None
        or not (_is_plain_view(tokens, base) and _is_plain_view(durations, base))
        or (tokens.shape[:-1], tokens.stride()) != (durations.shape[:-1], durations.stride())
        or durations.storage_offset() != tokens.storage_offset() + tokens.shape[-1] * tokens.stride(-1)
    ):
        return torch.cat([intact("token_logits", tokens), intact("duration_logits", durations)], -1)
    shape = (*tokens.shape[:-1], tokens.shape[-1] + durations.shape[-1])
    joined = base.as_strided(shape, tokens.stride(), tokens.storage_offset())
    # The gradient of a plain view is no copy either.
    is_whole = base.is_contiguous() and joined.is_contiguous() and joined.numel() == base.numel()
    return base.view(shape) if is_whole else joined


@like_peer(RuntimeError, IndexError, logits="token_logits", **ARGUMENT_NAMES)
def ParakeetForTDTLoss(
    token_logits: Tensor,
    duration_logits: Tensor,
    labels: Tensor,
    logit_lengths: Tensor,
    label_lengths: Tensor,
    blank_token_id: int,
    durations: Sequence[int],
    sigma: float = 0.0,
    reduction: str = "mean",
    **kwargs: Any,
) -> Tensor:
    """The TDT loss. Logits that are adjacent slices of one tensor are read, and get their gradient, through it."""
    if duration_logits.shape[-1] != len(durations):
        raise ValueError(
            f"duration_logits has {duration_logits.shape[-1]} classes, but there are {len(durations)} durations"
        )
    if token_logits.shape[:-1] != duration_logits.shape[:-1]:
        raise ValueError(
            f"token_logits has shape {list(token_logits.shape)} and duration_logits {list(duration_logits.shape)}, "
            "but only their last axes may differ"
        )
    if list(durations) != sorted(durations):
        duration_logits = duration_logits[..., sorted(range(len(durations)), key=durations.__getitem__)]
    return tdt_loss(
        _joined(token_logits, duration_logits),
        *map(as_indices, _BATCH_NAMES, (labels, logit_lengths, label_lengths)),
        blank=blank_token_id,
        durations=sorted(durations),
        sigma=sigma,
        reduction=native_reduction(reduction, TRANSDUCER_REDUCTIONS),
    ).float()
