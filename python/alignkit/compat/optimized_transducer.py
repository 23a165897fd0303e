"""The `optimized_transducer` package's loss, on packed logits."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from alignkit import torch as native
from alignkit.compat._errors import like_peer
from alignkit.compat._shared import BATCH_REDUCTIONS, intact, native_reduction

__all__ = ["transducer_loss"]


def _raw_arc_scores(
    scores: Tensor, targets: Tensor, frames: Tensor, labels: Tensor, blank: int, longest: int
) -> tuple[Tensor, Tensor]:
    """`rnnt_logprobs` without its softmax. Padding repeats other scores, and so is to be ignored."""
    # The core checks the labels and the lengths on a stand-in, before they are used as indices.
    stand_in = scores.new_zeros(scores.shape[-1]).expand(scores.shape)
    native.rnnt_loss(stand_in, targets, frames, labels, blank=blank, fused_log_softmax=False, validate=True)
    targets, frames, widths = (each.to(scores.device).long() for each in (targets, frames, labels + 1))
    t, u = torch.arange(longest, device=scores.device), torch.arange(targets.shape[1] + 1, device=scores.device)
    rows = ((frames * widths).cumsum(0) - frames * widths)[:, None, None] + t[:, None] * widths[:, None, None] + u
    classes = pad(targets, (0, 1)).clamp(0, scores.shape[1] - 1)[:, None].expand_as(rows)
    pairs = scores[rows.clamp(max=len(scores) - 1), torch.stack([classes, torch.full_like(rows, blank)])]
    return pairs[0], pairs[1]


@like_peer(RuntimeError, AssertionError)
def transducer_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    from_log_softmax: bool,
    one_sym_per_frame: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """The loss of `[sum of T_b * (U_b + 1), V]` logits, or of log-probabilities. They are left unchanged.

    `one_sym_per_frame` is the modified topology with no label in the last frame, and waits for a GPU.
    """
    batch, reduction = (targets, logit_lengths, target_lengths), native_reduction(reduction, BATCH_REDUCTIONS)
    if not one_sym_per_frame:
        return native.rnnt_loss(
            logits, *batch, blank=blank, fused_log_softmax=not from_log_softmax, reduction=reduction
        )
    longest = max([0, *intact("logit_lengths", logit_lengths).tolist()])
    if from_log_softmax:
        label_scores, blank_scores = _raw_arc_scores(logits, *batch, blank, longest)
    else:
        label_scores, blank_scores = native.rnnt_logprobs(logits, *batch, blank=blank, max_logit_length=longest)
    is_last = torch.arange(1, longest + 1, device=logits.device) == logit_lengths.to(logits.device)[:, None]
    label_scores = label_scores.masked_fill(is_last[..., None], -torch.inf)
    return native.rnnt_lattice_loss(label_scores, blank_scores, *batch[1:], topology="modified", reduction=reduction)
