"""PyTorch's CTC loss: `torch.nn.functional.ctc_loss` and `torch.nn.CTCLoss`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from alignkit._generated.torch import ctc_loss_for_drop_ins
from alignkit._torch.tensors import as_scores
from alignkit.compat._errors import like_peer
from alignkit.compat._shared import CTC_REDUCTIONS, as_indices, ctc_lengths, native_reduction
from alignkit.torch._scripting import is_scripting, refuse_scripted_call

__all__ = ["CTCLoss", "ctc_loss"]


@like_peer(RuntimeError, logits="log_probs", logit_lengths="input_lengths")
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The loss of log-probabilities `[T, B, V]`, or `[T, V]` for one item.

    As in PyTorch, the gradient is `exp(log_probs) - posterior`, which is right only behind a log-softmax.
    """
    is_batched = as_scores("log_probs", log_probs).dim() == 3
    if not is_batched and log_probs.dim() != 2:
        raise ValueError(f"log_probs has shape {list(log_probs.shape)}, but must be [T, B, V] or [T, V]")
    scores = log_probs.transpose(0, 1) if is_batched else log_probs[None]
    labels = as_indices("targets", targets if is_batched else torch.atleast_2d(torch.as_tensor(targets)))
    loss = ctc_loss_for_drop_ins(
        scores,
        labels,
        ctc_lengths("input_lengths", input_lengths),
        ctc_lengths("target_lengths", target_lengths),
        blank=blank,
        fused_log_softmax=False,
        reduction=native_reduction(reduction, CTC_REDUCTIONS),
        zero_infinity=bool(zero_infinity),
        has_pytorch_gradient=True,
        allows_blank_label=True,
    )
    return loss if is_batched else loss.reshape(())


class CTCLoss(torch.nn.CTCLoss):
    """`ctc_loss` as a module."""

    def forward(self, log_probs: Tensor, targets: Tensor, input_lengths: Any, target_lengths: Any) -> Tensor:
        if is_scripting():
            return refuse_scripted_call()
        return ctc_loss(
            log_probs, targets, input_lengths, target_lengths, self.blank, self.reduction, self.zero_infinity
        )
