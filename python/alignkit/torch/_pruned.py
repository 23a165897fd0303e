"""The pruned RNN-T recipe. B is items, T frames, U labels, V classes with blank, and D the joiner's width."""

from functools import partial
from typing import Any, Literal, overload

from torch import Tensor

from alignkit._results import ArcPosteriors, Posteriors
from alignkit.torch import _shapes
from alignkit.torch._operator import LOSS_OPTIONS, Operator
from alignkit.torch._rnnt import RNNT_OPTIONS
from alignkit.torch._tensors import Integers, as_integers, as_scores, longest_concatenated, stored

_ADDENDS = ("encoder_logits", "predictor_logits")
_SIMPLE_OPTIONS = {
    "blank": "int",
    "lm_only_scale": "float",
    "am_only_scale": "float",
    "prior_counts_padding": "bool",
    "topology": "str",
    "delay_penalty": "float",
    "skip_below": "float",
    **LOSS_OPTIONS,
}
_LOSS_OPTIONS = {
    "blank": "int",
    "hat": "bool",
    "max_target_length": "SymInt?",
    "fused_log_softmax": "bool",
    **RNNT_OPTIONS,
}

_SIMPLE = Operator("simple_rnnt_loss", _ADDENDS, _SIMPLE_OPTIONS, 1, _shapes.simple_rnnt_loss)
_SIMPLE_WITH_POSTERIORS = Operator(
    "simple_rnnt_loss_with_posteriors", _ADDENDS, _SIMPLE_OPTIONS, 3, partial(_shapes.simple_rnnt_loss, outputs=3)
)
_RANGES = Operator("prune_ranges", ("label", "blank"), {"band": "int", "topology": "str"}, None, _shapes.prune_ranges)
_PRUNE = Operator("prune", ("predictor",), {"band": "int"}, 1, _shapes.prune, ("starts",))
_LOSS = Operator("pruned_rnnt_loss", ("logits",), _LOSS_OPTIONS, 1, _shapes.pruned_rnnt_loss, ("starts",))


def _beside(starts: Integers, scores: Tensor) -> Tensor | None:
    tensor = as_integers("starts", starts)
    return tensor if tensor is None or tensor.device == scores.device else stored("starts", tensor).to(scores.device)


@overload
def simple_rnnt_loss(
    encoder_logits: Tensor,
    predictor_logits: Tensor,
    targets: Integers,
    logit_lengths: Integers | None = None,
    target_lengths: Integers | None = None,
    *,
    blank: int,
    return_posteriors: Literal[False] = False,
    lm_only_scale: float = ...,
    am_only_scale: float = ...,
    topology: str = ...,
    delay_penalty: float = ...,
    skip_below: float = ...,
    reduction: str = ...,
    zero_infinity: bool = ...,
    skip_nan: bool = ...,
    validate: bool = ...,
) -> Tensor: ...


@overload
def simple_rnnt_loss(
    encoder_logits: Tensor,
    predictor_logits: Tensor,
    targets: Integers,
    logit_lengths: Integers | None = None,
    target_lengths: Integers | None = None,
    *,
    blank: int,
    return_posteriors: Literal[True],
    lm_only_scale: float = ...,
    am_only_scale: float = ...,
    topology: str = ...,
    delay_penalty: float = ...,
    skip_below: float = ...,
    reduction: str = ...,
    zero_infinity: bool = ...,
    skip_nan: bool = ...,
    validate: bool = ...,
) -> tuple[Tensor, ArcPosteriors[Tensor]]: ...


def simple_rnnt_loss(
    encoder_logits: Tensor,
    predictor_logits: Tensor,
    targets: Integers,
    logit_lengths: Integers | None = None,
    target_lengths: Integers | None = None,
    *,
    blank: int,
    lm_only_scale: float = 0.0,
    am_only_scale: float = 0.0,
    return_posteriors: bool = False,
    topology: str = "regular",
    delay_penalty: float = 0.0,
    skip_below: float = 1e-8,
    reduction: str = "mean_batch",
    zero_infinity: bool = False,
    skip_nan: bool = False,
    validate: bool = False,
) -> Tensor | tuple[Tensor, ArcPosteriors[Tensor]]:
    """The RNN-T loss of the logits `encoder_logits[:, :, None] + predictor_logits[:, None]`, without holding them.

    Args:
        encoder_logits: `[B, T, V]`.
        predictor_logits: `[B, U + 1, V]`, of the same dtype.
        lm_only_scale: The share of each score that is the predictor's own log-probability instead.
        am_only_scale: The share that is the log-probability of the encoder plus a prior: the log of the predictor's
            mean softmax over the batch's valid rows. This alone makes one item's loss depend on the others.
        return_posteriors: Returns `(loss, posteriors)`, for `prune_ranges`. Those are not differentiable.

    The other arguments are those of `rnnt_loss`.
    """
    inputs, batch = (encoder_logits, predictor_logits), (targets, logit_lengths, target_lengths)
    options = (
        blank,
        lm_only_scale,
        am_only_scale,
        False,
        topology,
        delay_penalty,
        skip_below,
        reduction,
        zero_infinity,
        skip_nan,
    )
    return run_simple(inputs, batch, options, return_posteriors, validate)


def run_simple(
    inputs: tuple[Tensor, Tensor],
    batch: tuple[Integers | None, ...],
    options: tuple[Any, ...],
    return_posteriors: bool,
    validate: bool,
) -> Tensor | tuple[Tensor, ArcPosteriors[Tensor]]:
    """`options` follow `_SIMPLE_OPTIONS`."""
    if not return_posteriors:
        return _SIMPLE.run(inputs, batch, options, validate)[0]
    loss, label, of_blank = _SIMPLE_WITH_POSTERIORS.run(inputs, batch, options, validate)
    return loss, ArcPosteriors(label.detach(), of_blank.detach())


def prune_ranges(
    posteriors: ArcPosteriors[Tensor] | Posteriors[Tensor],
    logit_lengths: Integers | None = None,
    target_lengths: Integers | None = None,
    *,
    band: int,
    topology: str = "regular",
    validate: bool = False,
) -> Tensor:
    """Where each frame's band of columns starts: `[B, T]`, int64.

    Each frame prefers the band that holds the most posterior. The starts are then made to begin at 0, to end where
    the band holds the last column, and to rise no faster than a path can follow. If `band` is too narrow for any
    path, `pruned_rnnt_loss` finds that item impossible.
    """
    if not (hasattr(posteriors, "label") and hasattr(posteriors, "blank")):
        raise TypeError(f"posteriors is a {type(posteriors).__name__}, but must have a .label and a .blank")
    batch = (None, logit_lengths, target_lengths)
    return _RANGES.run((posteriors.label, posteriors.blank), batch, (band, topology), validate)[0]


def prune(
    encoder: Tensor, predictor: Tensor, starts: Integers, *, band: int, validate: bool = False
) -> tuple[Tensor, Tensor]:
    """A joiner's two inputs in each frame's band, each `[B, T, band, D]`. Differentiable.

    The first is a view of `encoder`, `[B, T, D]`. The second holds the rows of `predictor`, `[B, U + 1, D]`, from
    each frame's start on, and zeros for a column outside it. It is `pruned_rnnt_loss` that checks the starts.
    """
    frames = _beside(starts, as_scores("predictor", predictor))
    if frames is not None and (as_scores("encoder", encoder).dim() != 3 or encoder.shape[:2] != frames.shape):
        raise ValueError(
            f"encoder has shape {list(encoder.shape)}, but must be [B, T, D] for starts of {list(frames.shape)}"
        )
    (states,) = _PRUNE.run((predictor, frames), (None, None, None), (band,), validate)
    return encoder[:, :, None].expand(-1, -1, band, -1), states


def pruned_rnnt_loss(
    logits: Tensor,
    starts: Integers,
    targets: Integers,
    logit_lengths: Integers | None = None,
    target_lengths: Integers | None = None,
    *,
    blank: int,
    hat: bool = False,
    max_target_length: int | None = None,
    fused_log_softmax: bool = True,
    topology: str = "regular",
    delay_penalty: float = 0.0,
    clamp: float | None = None,
    fastemit_lambda: float = 0.0,
    skip_below: float = 1e-8,
    reduction: str = "mean_batch",
    zero_infinity: bool = False,
    skip_nan: bool = False,
    validate: bool = False,
) -> Tensor:
    """The RNN-T loss over the paths that stay inside each frame's band. An item with none is impossible.

    Args:
        logits: `[B, T, band, V]`, where row j of frame t is node `(t, starts[b, t] + j)`. Rows past U are padding.
        starts: `[B, T]`. Within an item's frames they lie between 0 and its U, and never fall.
        hat: Normalises as a hybrid autoregressive transducer does: the blank's probability is the sigmoid of its
            logit, and the other classes share the rest by their softmax.
        max_target_length: The longest target, which saves memory for concatenated targets with lengths on a GPU.

    The other arguments and the result are those of `rnnt_loss`.
    """
    if max_target_length is None:
        max_target_length = longest_concatenated(targets, target_lengths)
    of_source = (blank, hat, max_target_length, fused_log_softmax)
    of_loss = (topology, delay_penalty, clamp, fastemit_lambda, skip_below, reduction, zero_infinity, skip_nan)
    inputs = (logits, _beside(starts, as_scores("logits", logits)))
    return _LOSS.run(inputs, (targets, logit_lengths, target_lengths), of_source + of_loss, validate)[0]
