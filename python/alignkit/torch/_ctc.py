"""The CTC functions. B is items, T frames, U labels and V classes, blank included."""

from torch import Tensor

from alignkit._results import Alignment
from alignkit.torch import _shapes
from alignkit.torch._operator import LOSS_OPTIONS, Operator
from alignkit.torch._tensors import Integers, longest_concatenated

_LOSS_OPTIONS = {"blank": "int", "fused_log_softmax": "bool", **LOSS_OPTIONS}
_ALIGN_OPTIONS = {
    "blank": "int",
    "fused_log_softmax": "bool",
    "max_workspace_bytes": "int?",
    "max_target_length": "SymInt?",
    "return_trellis": "bool",
}

_LOSS = Operator("ctc_loss", ("logits",), _LOSS_OPTIONS, 1, _shapes.ctc_loss)
# For the drop-in: raw scores get the gradient `exp(score) - posterior`.
LOSS_WITH_PYTORCH_GRADIENT = Operator(
    "ctc_loss_with_pytorch_gradient", ("log_probs",), _LOSS_OPTIONS, 1, _shapes.ctc_loss
)
# For the drop-in of `transformers`: `ignore_index` and the blank are dropped from the targets.
LOSS_WITH_IGNORE_INDEX = Operator(
    "ctc_loss_with_ignore_index", ("logits",), {**_LOSS_OPTIONS, "ignore_index": "int"}, 1, _shapes.ctc_loss
)
_ALIGN = Operator("ctc_align", ("log_probs",), _ALIGN_OPTIONS, None, _shapes.ctc_align)


def ctc_loss(
    logits: Tensor,
    targets: Integers,
    logit_lengths: Integers | None = None,
    target_lengths: Integers | None = None,
    *,
    blank: int,
    fused_log_softmax: bool = True,
    reduction: str = "mean_batch",
    zero_infinity: bool = False,
    skip_nan: bool = False,
    validate: bool = False,
) -> Tensor:
    """The CTC loss: minus the log of the summed probability of every alignment.

    Args:
        logits: `[B, T, V]`; float16, bfloat16, float32 or float64. Pass time-major ones as `logits.transpose(0, 1)`,
            which is read in place.
        fused_log_softmax: If false, `logits` is taken as scores, normalised or not, and the gradient is their true
            derivative.

    The other arguments and the result are those of `rnnt_loss`.
    """
    options = (blank, fused_log_softmax, reduction, zero_infinity, skip_nan)
    return _LOSS.run((logits,), (targets, logit_lengths, target_lengths), options, validate)[0]


def ctc_align(
    log_probs: Tensor,
    targets: Integers,
    logit_lengths: Integers | None = None,
    target_lengths: Integers | None = None,
    *,
    blank: int,
    fused_log_softmax: bool = False,
    max_workspace_bytes: int | None = None,
    return_trellis: bool = False,
    max_target_length: int | None = None,
    validate: bool = False,
) -> Alignment[Tensor]:
    """The best CTC path of each item: exact at any length, and the same on a CPU and a GPU. Not differentiable.

    Args:
        log_probs: `[B, T, V]`, normalised or not.
        fused_log_softmax: Whether `log_probs` holds logits instead.
        max_workspace_bytes: The most memory to use beside the results. Less costs recomputation and gives the same
            path. Default: 256 MiB, or the least that the problem needs if that is more.
        return_trellis: Also returns every state's score and back-pointer.
        max_target_length: U of the result. Needed for concatenated targets if `target_lengths` is on a GPU.

    The other arguments are those of `rnnt_loss`.
    """
    if max_target_length is None:
        max_target_length = longest_concatenated(targets, target_lengths)
    options = (blank, fused_log_softmax, max_workspace_bytes, max_target_length, return_trellis)
    return Alignment(*_ALIGN.run((log_probs,), (targets, logit_lengths, target_lengths), options, validate))
