"""The transducer and CTC losses of `speechbrain.nnet.losses`. A length is a fraction of its padded axis."""

from torch import Tensor

from alignkit._generated.torch import ctc_loss_for_drop_ins, rnnt_loss_for_drop_ins
from alignkit.compat._errors import like_peer
from alignkit.compat._shared import (
    BATCH_REDUCTIONS,
    CTC_REDUCTIONS,
    as_indices,
    check_axes,
    ctc_lengths,
    divided,
    intact,
    native_reduction,
)

__all__ = ["ctc_loss", "transducer_loss"]

_CTC_REDUCTIONS = {**CTC_REDUCTIONS, "batchmean": "mean_batch", "batch": "none"}
_NAMES = {"logit_lengths": "input_lens", "target_lengths": "target_lens", "blank": "blank_index"}


def _batch(scores: Tensor, targets: Tensor, input_lens: Tensor, target_lens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The labels, and the lengths in frames and in labels, rounded as SpeechBrain rounds them."""
    check_axes("targets", targets, "B", "U")
    frames, labels = [
        ctc_lengths(name, (intact(name, fractions) * axis).round().int())
        for name, fractions, axis in [
            ("input_lens", input_lens, scores.shape[1]),
            ("target_lens", target_lens, targets.shape[1]),
        ]
    ]
    return as_indices("targets", targets), frames, labels


@like_peer(IndexError, RuntimeError, **_NAMES)
def transducer_loss(
    logits: Tensor,
    targets: Tensor,
    input_lens: Tensor,
    target_lens: Tensor,
    blank_index: int,
    reduction: str = "mean",
    use_torchaudio: bool = False,
) -> Tensor:
    """The loss of logits `[B, T, U + 1, V]`.

    As from SpeechBrain's Numba kernels, the value has each item's loss divided by its frames, while the gradient is
    that of the undivided losses, and for "mean" that of their sum. `use_torchaudio`, which SpeechBrain 1.0 has, gives
    the plain loss and its own gradient.
    """
    check_axes("logits", logits, "B", "T", "U + 1", "V")
    name, batch = native_reduction(reduction, BATCH_REDUCTIONS), _batch(logits, targets, input_lens, target_lens)
    loss = rnnt_loss_for_drop_ins(
        logits, *batch, blank=blank_index, reduction=name if use_torchaudio else "none", allows_blank_label=True
    )
    if use_torchaudio:
        return loss
    value = divided(loss.detach(), batch[1])
    # This is zero, even where a loss is infinite, and has the gradient of the undivided loss.
    carrier = (loss - loss.detach()).nan_to_num(0.0)
    result = (value / len(loss) if reduction == "mean" else value) + carrier
    return result if reduction == "none" else result.sum()


@like_peer(IndexError, RuntimeError, logits="log_probs", **_NAMES)
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lens: Tensor,
    target_lens: Tensor,
    blank_index: int,
    reduction: str = "mean",
) -> Tensor:
    """PyTorch's CTC loss, and its gradient, of log-probabilities `[B, T, V]`. An impossible item counts as 0.

    "batch" is each item's loss over its labels, "mean" the mean of those, and "batchmean" the sum over B.
    """
    check_axes("log_probs", log_probs, "B", "T", "V")
    batch = _batch(log_probs, targets, input_lens, target_lens)
    loss = ctc_loss_for_drop_ins(
        log_probs,
        *batch,
        blank=blank_index,
        fused_log_softmax=False,
        reduction=native_reduction(reduction, _CTC_REDUCTIONS),
        zero_infinity=True,
        has_pytorch_gradient=True,
        allows_blank_label=True,
    )
    return divided(loss, batch[2]) if reduction == "batch" else loss
