"""The RNN-T functions. B is items, T frames, U labels and V classes, blank included."""

from torch import Tensor

from alignkit._results import Posteriors
from alignkit.torch import _shapes
from alignkit.torch._operator import GRADIENT_OPTIONS, LOSS_OPTIONS, Operator
from alignkit.torch._tensors import Integers, as_scores, longest, longest_concatenated

RNNT_OPTIONS = {"topology": "str", "delay_penalty": "float", **GRADIENT_OPTIONS, **LOSS_OPTIONS}
_SCORES = ("label_scores", "blank_scores")
_LOSS_OPTIONS = {"blank": "int", "fused_log_softmax": "bool", **RNNT_OPTIONS}
_LOGPROBS_OPTIONS = {"blank": "int", "max_logit_length": "SymInt?", "max_target_length": "SymInt?"}

_LOSS = Operator("rnnt_loss", ("logits",), _LOSS_OPTIONS, 1, _shapes.rnnt_loss)
_LOGPROBS = Operator("rnnt_logprobs", ("logits",), _LOGPROBS_OPTIONS, 2, _shapes.rnnt_logprobs)
_LATTICE_LOSS = Operator(
    "rnnt_lattice_loss", _SCORES, {"topology": "str", **LOSS_OPTIONS}, 1, _shapes.rnnt_lattice_loss, has_rows=False
)
_POSTERIORS = Operator("rnnt_posteriors", _SCORES, {"topology": "str"}, None, _shapes.rnnt_posteriors)


def rnnt_loss(
    logits: Tensor,
    targets: Integers,
    logit_lengths: Integers | None = None,
    target_lengths: Integers | None = None,
    *,
    blank: int,
    fused_log_softmax: bool = True,
    inplace: bool = False,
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
    """The RNN-T loss: minus the log of the summed probability of every alignment.

    Args:
        logits: `[B, T, U + 1, V]`, or packed `[sum of T_b * (U_b + 1), V]`; float16, bfloat16, float32 or float64.
        targets: `[B, U]` with any padding, or every item's labels one after another.
        logit_lengths: `[B]`, each item's frames. None means all of them.
        target_lengths: `[B]`, each item's labels. None means all of them.
        blank: The blank class. A negative value counts from the end.
        fused_log_softmax: If false, `logits` is taken as arc scores, normalised or not.
        inplace: Writes the gradient over `logits`, whose contents are unspecified from this call on.
        topology: "regular" (a label keeps its frame), "modified" (it consumes one) or "constrained" (modified, and
            it also pays the next column's blank).
        delay_penalty: Adds `delay_penalty * ((T_b - 1) / 2 - t)` to each label arc.
        clamp: Bounds each item's gradient to `[-clamp, clamp]` before the reduction and the upstream gradient.
        fastemit_lambda: Scales the gradient through label arcs by `1 + fastemit_lambda`. The loss is unchanged.
        skip_below: A row of logits with a lower occupancy gets no gradient. 0 keeps all, as float64 does.
        reduction: "none", "sum", "mean_batch", "mean_volume" (over all labels) or "mean_per_label".
        zero_infinity: Counts an impossible item's loss as 0 instead of infinity. Its gradient is zero either way.
        skip_nan: Gives an item with NaN or +inf scores a zero gradient instead of NaN. Its loss stays NaN.
        validate: On a GPU, waits for the check of labels and lengths and raises. Otherwise a bad item's loss is NaN
            and a later call warns.

    Returns:
        `[B]` for "none" and otherwise a scalar; float32, or float64 for float64 logits.
    """
    options = (
        blank,
        fused_log_softmax,
        topology,
        delay_penalty,
        clamp,
        fastemit_lambda,
        skip_below,
        reduction,
        zero_infinity,
        skip_nan,
    )
    return _LOSS.run((logits,), (targets, logit_lengths, target_lengths), options, validate, inplace)[0]


def rnnt_logprobs(
    logits: Tensor,
    targets: Integers,
    logit_lengths: Integers | None = None,
    target_lengths: Integers | None = None,
    *,
    blank: int,
    max_logit_length: int | None = None,
    max_target_length: int | None = None,
    validate: bool = False,
) -> tuple[Tensor, Tensor]:
    """Each node's label and blank log-probabilities, without a log-softmax copy of the logits. Differentiable.

    Args:
        max_logit_length: T of the result for packed logits. Needed if `logit_lengths` is on a GPU.
        max_target_length: U of the result for packed logits. Default: that of padded targets.

    The other arguments are those of `rnnt_loss`.

    Returns:
        `(label_scores, blank_scores)`, each `[B, T, U + 1]` and zero where no such arc exists; float32, or float64
        for float64 logits.
    """
    if as_scores("logits", logits).dim() == 2:
        if max_logit_length is None:
            max_logit_length = longest("logit_lengths", logit_lengths)
        if max_target_length is None:
            max_target_length = longest_concatenated(targets, target_lengths)
    options = (blank, max_logit_length, max_target_length)
    label_scores, blank_scores = _LOGPROBS.run((logits,), (targets, logit_lengths, target_lengths), options, validate)
    return label_scores, blank_scores


def rnnt_lattice_loss(
    label_scores: Tensor,
    blank_scores: Tensor,
    logit_lengths: Integers | None = None,
    target_lengths: Integers | None = None,
    *,
    topology: str = "regular",
    reduction: str = "mean_batch",
    zero_infinity: bool = False,
    skip_nan: bool = False,
    validate: bool = False,
) -> Tensor:
    """The RNN-T loss of arc scores, normalised or not, that are each `[B, T, U + 1]` and of one dtype.

    The other arguments and the result are those of `rnnt_loss`.
    """
    options = (topology, reduction, zero_infinity, skip_nan)
    return _LATTICE_LOSS.run((label_scores, blank_scores), (None, logit_lengths, target_lengths), options, validate)[0]


def rnnt_posteriors(
    label_scores: Tensor,
    blank_scores: Tensor,
    logit_lengths: Integers | None = None,
    target_lengths: Integers | None = None,
    *,
    topology: str = "regular",
    validate: bool = False,
) -> Posteriors[Tensor]:
    """The posterior of every arc, and both sweeps, for the arguments of `rnnt_lattice_loss`. Not differentiable."""
    batch = (None, logit_lengths, target_lengths)
    return Posteriors(*_POSTERIORS.run((label_scores, blank_scores), batch, (topology,), validate))
