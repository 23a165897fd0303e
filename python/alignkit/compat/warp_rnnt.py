"""The `warp_rnnt` package's loss, of log-probabilities. Here it also runs on a CPU."""

import torch
from torch import Tensor

from alignkit._generated.torch import rnnt_loss_for_drop_ins
from alignkit.compat._errors import like_peer
from alignkit.compat._shared import BATCH_REDUCTIONS, check_axes, divided, intact, native_reduction

__all__ = ["rnnt_loss"]


@like_peer(
    AssertionError,
    RuntimeError,
    logits="log_probs",
    targets="labels",
    logit_lengths="frames_lengths",
    target_lengths="labels_lengths",
)
def rnnt_loss(
    log_probs: Tensor,
    labels: Tensor,
    frames_lengths: Tensor,
    labels_lengths: Tensor,
    average_frames: bool = False,
    reduction: str | None = "none",
    blank: int = 0,
    gather: bool = False,
    fastemit_lambda: float = 0.0,
    compact: bool = False,
) -> Tensor:
    """The loss of log-probabilities `[B, T, U + 1, V]`, with their true derivative.

    With `compact` they are `[sum of T_b * (U_b + 1), V]`, and the labels are concatenated. `gather` changes nothing,
    since only two scores of each node are ever read. With neither, `blank=-1` says that the caller has gathered them:
    the last axis is each node's blank and label. `average_frames` divides each item's loss by its frames.
    """
    name = native_reduction("none" if reduction is None else reduction, BATCH_REDUCTIONS)
    if compact:
        check_axes("log_probs", log_probs, "nodes", "V")
        labels = intact("labels", labels).reshape(-1)
    else:
        check_axes("log_probs", log_probs, "B", "T", "U + 1", "V")
        if blank == -1 and not gather:
            if log_probs.shape[3] != 2:
                raise ValueError(
                    f"log_probs has {log_probs.shape[3]} classes, but with blank=-1 must have two for each node: "
                    "the blank's and the label's"
                )
            labels, blank = torch.ones_like(labels), 0
    loss = rnnt_loss_for_drop_ins(
        log_probs,
        labels,
        frames_lengths,
        labels_lengths,
        blank=blank,
        fused_log_softmax=False,
        fastemit_lambda=fastemit_lambda,
        reduction="none" if average_frames else name,
        allows_blank_label=True,
    )
    if not average_frames:
        return loss
    loss = divided(loss, frames_lengths)
    return loss if name == "none" else loss.sum() if name == "sum" else loss.sum() / max(len(loss), 1)
