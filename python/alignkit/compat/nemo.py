"""NVIDIA NeMo's Numba transducer losses and its Triton log-probabilities. Here they also run on a CPU."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from alignkit import torch as native
from alignkit._generated.torch import rnnt_logprobs_for_drop_ins, rnnt_loss_for_drop_ins
from alignkit.compat._errors import like_peer
from alignkit.compat._nemo_options import big_blanks_of, ignores_durations, with_options_of
from alignkit.torch._scripting import is_scripting, refuse_scripted_call

__all__ = ["MultiblankRNNTLossNumba", "RNNTLossNumba", "TDTLossNumba", "rnnt_logprobs_triton"]

# Any other value means no reduction.
_REDUCTIONS: dict[str | None, str] = {"sum": "sum", "mean": "mean_batch"}


class _Loss(torch.nn.Module):
    def __init__(self, blank: int, reduction: str | None, fastemit_lambda: float, clamp: float) -> None:
        super().__init__()
        self.blank, self.reduction, self.fastemit_lambda = blank, reduction, fastemit_lambda
        self.clamp = max(float(clamp), 0.0)

    def forward(self, acts: Tensor, labels: Tensor, act_lens: Tensor, label_lens: Tensor) -> Tensor:
        if is_scripting():
            return refuse_scripted_call()
        return self._loss(acts, labels, act_lens, label_lens)

    def _loss(self, acts: Tensor, *batch: Tensor) -> Tensor:
        raise NotImplementedError

    def _warm_up(self, device: str | torch.device, losses: Sequence[Callable[..., Tensor]], extras: int = 0) -> bool:
        """Calls each loss on a small item with NeMo's classes: the blank last, and then `extras` more."""
        if torch.device(device).type != "cuda":
            return False
        with torch.inference_mode(False), torch.enable_grad():
            shape = (1, 8, 2, max(abs(self.blank), 1) + 1 + extras)
            acts = torch.zeros(shape, dtype=torch.float32, device=device, requires_grad=True)
            batch = [torch.tensor(each, device=device) for each in ([[int(self.blank == 0)]], [8], [1])]
            for loss in losses:
                torch.autograd.grad(loss(acts, *batch).sum(), acts)
        return True

    @like_peer(
        logits="acts",
        targets="labels",
        logit_lengths="act_lens",
        target_lengths="label_lens",
        big_blanks="big_blank_durations",
    )
    def _run(self, function: Callable[..., Tensor], *tensors: Tensor, **options: Any) -> Tensor:
        return with_options_of(self, function, *tensors, reduction=_REDUCTIONS.get(self.reduction, "none"), **options)


class RNNTLossNumba(_Loss):
    """The RNN-T loss: `[1]` for "sum" and "mean", and otherwise `[B]`."""

    def __init__(
        self, blank: int = 0, reduction: str | None = "mean", fastemit_lambda: float = 0.0, clamp: float = -1
    ) -> None:
        super().__init__(blank, reduction, fastemit_lambda, clamp)

    def warmup(self, device: str | torch.device) -> bool:
        """Compiles the float32 kernels before training begins. False if `device` is no GPU, and so needs none."""
        return self._warm_up(device, [self._loss])

    def _loss(self, acts: Tensor, *batch: Tensor) -> Tensor:
        return self._run(rnnt_loss_for_drop_ins, acts, *batch, allows_blank_label=True).float()


class MultiblankRNNTLossNumba(_Loss):
    """The multi-blank loss. Big blank i is class `blank - 1 - i`."""

    def __init__(
        self,
        blank: int,
        big_blank_durations: Sequence[int],
        reduction: str | None = "mean",
        fastemit_lambda: float = 0.0,
        clamp: float = -1,
        sigma: float = 0.0,
    ) -> None:
        super().__init__(blank, reduction, fastemit_lambda, clamp)
        self.big_blank_durations, self.sigma = big_blank_durations, sigma

    def _loss(self, acts: Tensor, *batch: Tensor) -> Tensor:
        return self._run(native.multiblank_loss, acts, *batch, big_blanks=big_blanks_of(self), sigma=self.sigma)


class TDTLossNumba(_Loss):
    """The TDT loss. With the chance `omega`, drawn from Python's `random`, a call is the plain RNN-T loss of the
    tokens' logits instead, without `sigma`."""

    def __init__(
        self,
        blank: int,
        durations: Sequence[int] | None = None,
        reduction: str | None = "mean",
        fastemit_lambda: float = 0.0,
        clamp: float = -1,
        sigma: float = 0.0,
        omega: float = 0.0,
    ) -> None:
        super().__init__(blank, reduction, fastemit_lambda, clamp)
        self.durations, self.sigma, self.omega = [] if durations is None else durations, sigma, omega

    def warmup(self, device: str | torch.device) -> bool:
        """As `RNNTLossNumba.warmup`, for both losses. It draws no random number."""
        return self._warm_up(device, [self._of_tokens, self._with_durations], len(self.durations))

    def _loss(self, acts: Tensor, *batch: Tensor) -> Tensor:
        return self._of_tokens(acts, *batch) if ignores_durations(self) else self._with_durations(acts, *batch)

    def _of_tokens(self, acts: Tensor, *batch: Tensor) -> Tensor:
        return self._run(native.rnnt_loss, acts[..., : acts.shape[-1] - len(self.durations)], *batch)

    def _with_durations(self, acts: Tensor, *batch: Tensor) -> Tensor:
        return self._run(native.tdt_loss, acts, *batch, durations=list(self.durations), sigma=self.sigma)


@like_peer(logit_lengths="source_lengths", blank="blank_id")
def rnnt_logprobs_triton(
    logits: Tensor,
    targets: Tensor,
    blank_id: int,
    source_lengths: Tensor | None = None,
    target_lengths: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Each node's label and blank log-probabilities: float32 `[B, T, U + 1]`, and zero where no such arc exists."""
    label_scores, blank_scores = rnnt_logprobs_for_drop_ins(
        logits, targets, source_lengths, target_lengths, blank=blank_id, allows_blank_label=True
    )
    return label_scores.float(), blank_scores.float()
