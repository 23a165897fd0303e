"""k2's transducer losses, which `fast-rnnt` has too.

`boundary` is `[B, 4]`: each item's first column and frame, then its labels' and frames' ends. With `return_grad` a loss
returns `(loss, (px_grad, py_grad))`, the label and blank arcs' posteriors: `[B, U, T + 1]` (`[B, U, T]` unless the
topology is regular) and `[B, U + 1, T]`.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from alignkit import _pickles
from alignkit import torch as native
from alignkit._generated.torch import (
    pruned_rnnt_loss_for_drop_ins,
    rnnt_logprobs_for_drop_ins,
    rnnt_loss_for_drop_ins,
    simple_rnnt_loss_for_drop_ins,
)
from alignkit._torch.tensors import as_scores
from alignkit.compat._k2_boundary import Boundary, check_shape, least_band
from alignkit.compat._k2_scores import banded_scores
from alignkit.compat._k2_stages import (
    get_rnnt_logprobs,
    get_rnnt_logprobs_joint,
    get_rnnt_logprobs_pruned,
    get_rnnt_logprobs_smoothed,
    joint_mutual_information_recursion,
    like_k2,
    mutual_information_recursion,
)
from alignkit.compat._shared import BATCH_REDUCTIONS, check_axes, intact, native_reduction

__all__ = [
    "do_rnnt_pruning",
    "get_rnnt_logprobs",
    "get_rnnt_logprobs_joint",
    "get_rnnt_logprobs_pruned",
    "get_rnnt_logprobs_smoothed",
    "get_rnnt_prune_ranges",
    "joint_mutual_information_recursion",
    "mutual_information_recursion",
    "rnnt_loss",
    "rnnt_loss_pruned",
    "rnnt_loss_simple",
    "rnnt_loss_smoothed",
]

_like_k2 = like_k2(label_scores="px_grad", blank_scores="py_grad")


def _with_delay(loss: Tensor, box: Boundary, delay_penalty: float, reduction: str) -> Tensor:
    """k2 centres the penalty on half of the end frame, wherever an item starts, which moves its loss by a constant."""
    if box.first_frame is None or box.labels is None or delay_penalty <= 0:
        return loss
    extra = (box.first_frame * box.labels.to(loss.device)).to(loss.dtype) * (delay_penalty / 2)
    return loss + (extra if reduction == "none" else extra.sum() if reduction == "sum" else extra.mean())


def _occupancies(label: Tensor, blank: Tensor, box: Boundary, rnnt_type: str) -> tuple[Tensor, Tensor]:
    px_grad = box.restored(label)[..., :-1].mT
    return pad(px_grad, (0, 1)) if rnnt_type == "regular" else px_grad.contiguous(), box.restored(blank).mT.contiguous()


def _posteriors(
    scores: tuple[Tensor, Tensor], box: Boundary, rnnt_type: str, delay_penalty: float
) -> tuple[Tensor, Tensor]:
    """From the arcs' scores. Every path has as many labels, so the penalty's centre does not matter."""
    label, blank = scores
    frames = torch.arange(label.shape[1], dtype=label.dtype, device=label.device)
    delayed = label - max(delay_penalty, 0.0) * (frames - frames.mean())[:, None]
    posteriors = native.rnnt_posteriors(delayed, blank, *box.lengths, topology=rnnt_type)
    return _occupancies(posteriors.label, posteriors.blank, box, rnnt_type)


def _loss(
    function: Callable[..., Tensor], box: Boundary, blank: int, rnnt_type: str, delay_penalty: float, reduction: Any
) -> Tensor:
    name = native_reduction(reduction, BATCH_REDUCTIONS)
    options = {"topology": rnnt_type, "delay_penalty": max(delay_penalty, 0.0), "reduction": name}
    loss = function(*box.lengths, blank=blank, allows_blank_label=True, **options)
    return _with_delay(loss, box, delay_penalty, reduction)


@_like_k2
def rnnt_loss(
    logits: Tensor,
    symbols: Tensor,
    termination_symbol: int,
    boundary: Tensor | None = None,
    rnnt_type: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str | None = "mean",
    return_grad: bool = False,
) -> Any:
    """The loss of logits `[B, T, U + 1, V]`."""
    check_axes("logits", logits, "B", "T", "U + 1", "V")
    box = Boundary.of(boundary, logits, symbols)
    logits, symbols = box.from_first_column(box.from_first_frame(logits), 2), box.from_first_column(symbols)
    loss = _loss(
        partial(rnnt_loss_for_drop_ins, logits, symbols), box, termination_symbol, rnnt_type, delay_penalty, reduction
    )
    if not return_grad:
        return loss
    scores = rnnt_logprobs_for_drop_ins(
        logits.detach(), symbols, *box.lengths, blank=termination_symbol, allows_blank_label=True
    )
    return loss, _posteriors(scores, box, rnnt_type, delay_penalty)


def rnnt_loss_simple(
    lm: Tensor,
    am: Tensor,
    symbols: Tensor,
    termination_symbol: int,
    boundary: Tensor | None = None,
    rnnt_type: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str | None = "mean",
    return_grad: bool = False,
) -> Any:
    """The loss of the sum of `lm`, `[B, U + 1, V]`, and `am`, `[B, T, V]`."""
    options = (boundary, rnnt_type, delay_penalty, reduction, return_grad)
    return rnnt_loss_smoothed(lm, am, symbols, termination_symbol, 0.0, 0.0, *options)


@_like_k2
def rnnt_loss_smoothed(
    lm: Tensor,
    am: Tensor,
    symbols: Tensor,
    termination_symbol: int,
    lm_only_scale: float = 0.1,
    am_only_scale: float = 0.1,
    boundary: Tensor | None = None,
    rnnt_type: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str | None = "mean",
    return_grad: bool = False,
) -> Any:
    """`rnnt_loss_simple`, mixed with each side's own scores. As in k2, the prior of `am` counts the padding of `lm`."""
    check_axes("am", am, "B", "T", "V")
    box, dtype = Boundary.of(boundary, am, symbols), torch.promote_types(am.dtype, as_scores("lm", lm).dtype)
    if am.dtype != lm.dtype:
        am, lm = intact("am", am).to(dtype), intact("lm", lm).to(dtype)
    result = simple_rnnt_loss_for_drop_ins(
        box.from_first_frame(am),
        box.from_first_column(lm),
        box.from_first_column(symbols),
        *box.lengths,
        blank=termination_symbol,
        lm_only_scale=lm_only_scale,
        am_only_scale=am_only_scale,
        prior_counts_padding=True,
        allows_blank_label=True,
        return_posteriors=return_grad,
        topology=rnnt_type,
        delay_penalty=max(delay_penalty, 0.0),
        reduction=native_reduction(reduction, BATCH_REDUCTIONS),
    )
    loss = _with_delay(result if isinstance(result, Tensor) else result[0], box, delay_penalty, str(reduction))
    return (
        loss if isinstance(result, Tensor) else (loss, _occupancies(result[1].label, result[1].blank, box, rnnt_type))
    )


@_like_k2
def get_rnnt_prune_ranges(px_grad: Tensor, py_grad: Tensor, boundary: Tensor, s_range: int) -> Tensor:
    """The columns of each frame's band: `[B, T, band]`. The band is `s_range`, but at most U + 1, and for the regular
    topology wide enough for a path, which waits for a GPU."""
    check_axes("px_grad", px_grad, "B", "U", "T + 1")
    check_axes("py_grad", py_grad, "B", "U + 1", "T")
    items, width, frames = py_grad.shape
    if px_grad.shape not in [(items, width - 1, frames), (items, width - 1, frames + 1)]:
        raise ValueError(
            f"px_grad has shape {list(px_grad.shape)}, which does not suit py_grad's {list(py_grad.shape)}"
        )
    check_shape(boundary, items)
    is_regular = px_grad.shape[2] != frames
    if is_regular:
        least = least_band(boundary)
        if s_range < least:
            warnings.warn(f"s_range is {s_range}, which leaves an item no path, so {least} is used", stacklevel=2)
            s_range = least
    band, topology = min(s_range, width), "regular" if is_regular else "modified"
    posteriors = native.ArcPosteriors(pad(intact("px_grad", px_grad)[..., :frames], (0, 0, 0, 1)).mT, py_grad.mT)
    starts = native.prune_ranges(posteriors, boundary[:, 3], boundary[:, 2], band=band, topology=topology)
    return starts[..., None] + torch.arange(band, device=starts.device)


@_like_k2
def do_rnnt_pruning(am: Tensor, lm: Tensor, ranges: Tensor) -> tuple[Tensor, Tensor]:
    """`am` and `lm` in each frame's band, each `[B, T, band, D]`."""
    check_axes("ranges", ranges, "B", "T", "s_range")
    return native.prune(am, lm, ranges[:, :, 0], band=ranges.shape[2])


@_like_k2
def rnnt_loss_pruned(
    logits: Tensor,
    symbols: Tensor,
    ranges: Tensor,
    termination_symbol: int,
    boundary: Tensor | None = None,
    rnnt_type: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str | None = "mean",
    use_hat_loss: bool = False,
    *,
    return_grad: bool = False,
) -> Any:
    """The loss of logits `[B, T, band, V]` in the columns `ranges`."""
    check_axes("logits", logits, "B", "T", "s_range", "V")
    check_axes("ranges", ranges, "B", "T", "s_range")
    box = Boundary.of(boundary, logits, symbols, is_later_step=True)
    inputs = (*box.band(logits, ranges[:, :, 0]), box.from_first_column(symbols))
    function = partial(pruned_rnnt_loss_for_drop_ins, *inputs, hat=use_hat_loss)
    loss = _loss(function, box, termination_symbol, rnnt_type, delay_penalty, reduction)
    if not return_grad:
        return loss
    scores = banded_scores(inputs[0].detach(), *inputs[1:], termination_symbol, use_hat_loss)
    # A row that is all -inf has no arcs.
    label, blank = (each.nan_to_num(-torch.inf, neginf=-torch.inf) for each in scores)
    return loss, _posteriors((label, blank), box, rnnt_type, delay_penalty)


_pickles.publish(__name__)
