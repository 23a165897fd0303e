"""torchaudio's RNN-T loss, forced alignment and CUDA CTC decoder."""

from dataclasses import dataclass

import torch
from torch import Tensor

from alignkit import _pickles
from alignkit import torch as native
from alignkit._generated.torch import rnnt_loss_for_drop_ins
from alignkit.compat._cuda_ctc_decoder import CUCTCDecoder, CUCTCHypothesis, cuda_ctc_decoder
from alignkit.compat._errors import like_peer
from alignkit.compat._shared import BATCH_REDUCTIONS, as_indices, intact, native_clamp, native_reduction
from alignkit.torch._scripting import is_scripting, refuse_scripted_call

__all__ = [
    "CUCTCDecoder",
    "CUCTCHypothesis",
    "RNNTLoss",
    "TokenSpan",
    "cuda_ctc_decoder",
    "forced_align",
    "merge_tokens",
    "rnnt_loss",
]


@like_peer(RuntimeError)
def rnnt_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = -1,
    clamp: float = -1,
    reduction: str = "mean",
    fused_log_softmax: bool = True,
) -> Tensor:
    """The loss of logits `[B, T, U + 1, V]`. "mean" is over the items."""
    return rnnt_loss_for_drop_ins(
        logits,
        targets,
        logit_lengths,
        target_lengths,
        blank=blank,
        clamp=native_clamp(clamp),
        reduction=native_reduction(reduction, BATCH_REDUCTIONS),
        allows_blank_label=True,
        fused_log_softmax=bool(fused_log_softmax),
    )


class RNNTLoss(torch.nn.Module):
    """`rnnt_loss` as a module."""

    def __init__(
        self, blank: int = -1, clamp: float = -1.0, reduction: str = "mean", fused_log_softmax: bool = True
    ) -> None:
        super().__init__()
        self.blank, self.clamp, self.reduction, self.fused_log_softmax = blank, clamp, reduction, fused_log_softmax

    def forward(self, logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor) -> Tensor:
        if is_scripting():
            return refuse_scripted_call()
        options = (self.blank, self.clamp, self.reduction, self.fused_log_softmax)
        return rnnt_loss(logits, targets, logit_lengths, target_lengths, *options)


@like_peer(RuntimeError, logits="log_probs", logit_lengths="input_lengths")
def forced_align(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | None = None,
    target_lengths: Tensor | None = None,
    blank: int = 0,
) -> tuple[Tensor, Tensor]:
    """Each frame's label and its log-probability, both `[B, T]`. It waits for a GPU, to raise if there is no path."""
    lengths = as_indices("input_lengths", input_lengths), as_indices("target_lengths", target_lengths)
    alignment = native.ctc_align(log_probs, targets, *lengths, blank=blank, validate=True)
    # Queued before the wait, so that a GPU does not idle for them.
    results = alignment.labels.to(torch.as_tensor(targets).dtype), alignment.frame_scores.to(log_probs.dtype)
    for item, score in enumerate(alignment.score.tolist()):
        if score != score:
            raise ValueError(f"log_probs[{item}] holds NaN or +inf, so it has no best path")
        if score == -torch.inf:
            raise ValueError(
                f"item {item} has no path: its targets length is too long for CTC, which needs a frame for each label "
                "and one between repeats, or log_probs masks a class that it needs"
            )
    return results


@dataclass
class TokenSpan:
    """A run of frames with one token, from `start` to before `end`, and the mean of their scores."""

    token: int
    start: int
    end: int
    score: float

    def __len__(self) -> int:
        return self.end - self.start


def merge_tokens(tokens: Tensor, scores: Tensor, blank: int = 0) -> list[TokenSpan]:
    """The runs of one item's frame labels, less the blanks and any padding."""
    if tokens.dim() != 1 or scores.shape != tokens.shape:
        raise ValueError(f"tokens has shape {list(tokens.shape)} and scores {list(scores.shape)}, but both must be [T]")
    runs, counts = intact("tokens", tokens).cpu().unique_consecutive(return_counts=True)
    sums = torch.zeros(len(runs), dtype=torch.float64)
    sums.index_add_(0, torch.repeat_interleave(counts), intact("scores", scores).detach().cpu().double())
    spans = zip(runs.tolist(), counts.tolist(), counts.cumsum(0).tolist(), sums.tolist(), strict=True)
    return [
        TokenSpan(token, end - count, end, total / count)
        for token, count, end, total in spans
        if token not in (blank, -1)
    ]


_pickles.publish(__name__)
