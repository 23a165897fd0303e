"""The `forward` methods of NeMo's `RNNTLoss` and `CTCLoss` in a fused model. They read the options at each call."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from alignkit._fuse import layers
from alignkit._fuse.classes import full_name
from alignkit._fuse.state import Unfusable, fusion_of
from alignkit._generated import torch as native
from alignkit.compat._errors import like_peer
from alignkit.compat._nemo_options import big_blanks_of, ignores_durations, with_options_of
from alignkit.compat._shared import CTC_REDUCTIONS, as_indices, native_reduction

_NUMBA_HOMES = ("nemo.collections.asr.parts.numba.rnnt_loss.rnnt_pytorch", "alignkit.compat.nemo")
_PYTORCH_HOME = "nemo.collections.asr.losses.rnnt_pytorch"
_KINDS = {
    name: kind
    for kind in ("RNNT", "TDT", "MultiblankRNNT")
    for name in (*(f"{home}.{kind}LossNumba" for home in _NUMBA_HOMES), f"{_PYTORCH_HOME}.{kind}LossPytorch")
}
_NAMES = {"logits": "log_probs", "logit_lengths": "input_lengths"}


@dataclass(frozen=True)
class Joiner:
    """The fused loss's inputs, which a joint hands to the loss in place of its logits."""

    encoder: Tensor
    predictor: Tensor
    weight: Tensor
    bias: Tensor | None
    options: dict[str, Any]

    def of_items(self, items: slice) -> "Joiner":
        return replace(self, encoder=self.encoder[items], predictor=self.predictor[items])

    def of_classes(self, classes: slice) -> "Joiner":
        return replace(self, weight=self.weight[classes], bias=None if self.bias is None else self.bias[classes])


def kind_of(loss: Any) -> str:
    """Which lattice an `RNNTLoss` sums over."""
    name = full_name(type(loss._loss))
    if name not in _KINDS:
        raise Unfusable(f"its loss is a {name}")
    layers.require_no_hooks(loss._loss, "its loss")
    return _KINDS[name]


def _of_logits(inner: Any, kind: str, logits: Tensor, batch: list[Tensor]) -> Tensor:
    function: Callable[..., Tensor] = native.rnnt_loss_for_drop_ins
    options: dict[str, Any] = {"allows_blank_label": True}
    if kind == "MultiblankRNNT":
        function, options = native.multiblank_loss, {"big_blanks": big_blanks_of(inner), "sigma": inner.sigma}
    elif kind == "TDT" and ignores_durations(inner):
        logits = logits[..., : logits.shape[-1] - len(inner.durations)]
    elif kind == "TDT":
        function, options = native.tdt_loss, {"durations": list(inner.durations), "sigma": inner.sigma}
    return with_options_of(inner, function, logits, *batch, reduction="none", **options)


def _of_joiner(inner: Any, has_durations: bool, joiner: Joiner, batch: list[Tensor]) -> Tensor:
    function: Callable[..., Tensor] = native.joint_tdt_loss if has_durations else native.joint_rnnt_loss
    options = {"durations": list(inner.durations), "sigma": inner.sigma} if has_durations else {}
    tensors = (joiner.encoder, joiner.predictor, joiner.weight, joiner.bias, *batch)
    return with_options_of(inner, function, *tensors, reduction="none", **options, **joiner.options)


def _of_tdt_joiner(inner: Any, joiner: Joiner, batch: list[Tensor], group_size: int) -> Tensor:
    """NeMo draws `omega` for each group of items. Neighbouring groups that draw alike share one call here."""
    draws = [ignores_durations(inner) for _ in range(0, len(joiner.encoder), group_size)]
    if not any(draws):
        return _of_joiner(inner, True, joiner, batch)
    of_tokens = joiner.of_classes(slice(len(joiner.weight) - len(inner.durations)))
    losses, items = [], slice(0)
    for is_plain, run in itertools.groupby(draws):
        items = slice(items.stop, items.stop + group_size * len(list(run)))
        part = (of_tokens if is_plain else joiner).of_items(items)
        losses.append(_of_joiner(inner, not is_plain, part, [each[items] for each in batch]))
    return torch.cat(losses)


@like_peer(**_NAMES)
def transducer_loss(loss: Any, scores: Tensor | Joiner, *tensors: Tensor, group_size: int | None = None) -> Tensor:
    """What `loss` gives for these labels and lengths, with no float32 copy of the logits and no wait for a GPU."""
    kind, inner = kind_of(loss), loss._loss
    batch = list(map(as_indices, ("targets", "input_lengths", "target_lengths"), tensors))
    if not isinstance(scores, Joiner):
        losses = _of_logits(inner, kind, scores, batch)
    elif kind == "TDT":
        losses = _of_tdt_joiner(inner, scores, batch, group_size or max(len(scores.encoder), 1))
    else:
        losses = _of_joiner(inner, False, scores, batch)
    reduced: Tensor = loss.reduce(losses, batch[2])
    return reduced


def transducer_forward(
    loss: Any,
    stock: Callable[..., Tensor],
    log_probs: Any,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
) -> Tensor:
    try:
        kind_of(loss)
    except Unfusable as reason:
        fusion_of(loss).warn_of_own_loss(reason)
        batch = {"targets": targets, "input_lengths": input_lengths, "target_lengths": target_lengths}
        return stock(loss, log_probs=log_probs, **batch)
    return transducer_loss(loss, log_probs, targets, input_lengths, target_lengths)


@like_peer(RuntimeError, **_NAMES)
def ctc_forward(
    loss: Any, stock: object, log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor
) -> Tensor:
    losses = native.ctc_loss_for_drop_ins(
        log_probs,
        *map(as_indices, ("targets", "input_lengths", "target_lengths"), (targets, input_lengths, target_lengths)),
        blank=loss.blank,
        fused_log_softmax=False,
        reduction=native_reduction(loss.reduction, CTC_REDUCTIONS),
        zero_infinity=bool(loss.zero_infinity),
        has_pytorch_gradient=True,
        allows_blank_label=True,
    )
    reduced: Tensor = loss.reduce(losses, target_lengths) if loss._apply_reduction else losses
    return reduced
