"""The losses whose arcs can cover several frames. V is the tokens, blanks included."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from alignkit.torch import _shapes
from alignkit.torch._operator import GRADIENT_OPTIONS, LOSS_OPTIONS, Operator
from alignkit.torch._tensors import Integers

DURATION_OPTIONS = {"durations": "int[]", "sigma": "float"}
_TDT_OPTIONS = {"blank": "int", **DURATION_OPTIONS, **GRADIENT_OPTIONS, **LOSS_OPTIONS}
_BIG_BLANK_OPTIONS = {"big_blanks": "int[]", "big_blank_frames": "int[]", "sigma": "float"}
_MULTIBLANK_OPTIONS = {"blank": "int", **_BIG_BLANK_OPTIONS, **GRADIENT_OPTIONS, **LOSS_OPTIONS}

_TDT = Operator("tdt_loss", ("logits",), _TDT_OPTIONS, 1, _shapes.rnnt_loss)
_MULTIBLANK = Operator("multiblank_loss", ("logits",), _MULTIBLANK_OPTIONS, 1, _shapes.rnnt_loss)


def tdt_loss(
    logits: Tensor,
    targets: Integers,
    logit_lengths: Integers | None = None,
    target_lengths: Integers | None = None,
    *,
    blank: int,
    durations: Sequence[int],
    sigma: float = 0.0,
    clamp: float | None = None,
    fastemit_lambda: float = 0.0,
    skip_below: float = 1e-8,
    reduction: str = "mean_batch",
    zero_infinity: bool = False,
    skip_nan: bool = False,
    validate: bool = False,
) -> Tensor:
    """The loss of a token-and-duration transducer (TDT).

    Each arc is a token and a duration, which have separate softmaxes. A blank lasts at least one frame; a label may
    last none, but must land before frame T; a path ends with a blank that lands exactly on T.

    Args:
        logits: `[B, T, U + 1, V + len(durations)]`, or packed, with the durations' logits last.
        blank: The blank class. A negative value counts from V.
        durations: The frames that an arc may cover, ascending.
        sigma: Subtracted from each token's log-probability, which favours paths of few arcs.

    The other arguments and the result are those of `rnnt_loss`. Clamp and FastEmit affect the tokens' gradients only.
    """
    options = (blank, durations, sigma, clamp, fastemit_lambda, skip_below, reduction, zero_infinity, skip_nan)
    return _TDT.run((logits,), (targets, logit_lengths, target_lengths), options, validate)[0]


def multiblank_loss(
    logits: Tensor,
    targets: Integers,
    logit_lengths: Integers | None = None,
    target_lengths: Integers | None = None,
    *,
    blank: int,
    big_blanks: Mapping[int, int],
    sigma: float = 0.0,
    clamp: float | None = None,
    fastemit_lambda: float = 0.0,
    skip_below: float = 1e-8,
    reduction: str = "mean_batch",
    zero_infinity: bool = False,
    skip_nan: bool = False,
    validate: bool = False,
) -> Tensor:
    """The loss of a multi-blank transducer: a regular RNN-T with more blanks, which each consume several frames.

    Args:
        logits: `[B, T, U + 1, V]`, or packed.
        big_blanks: The frames that each of those classes consumes. A negative class counts from the end. Like the
            blank, they cannot be labels.
        sigma: Subtracted from every log-probability, which favours paths of few arcs.

    The other arguments and the result are those of `rnnt_loss`.
    """
    if not isinstance(big_blanks, Mapping):
        raise TypeError(f"big_blanks is {big_blanks!r}, but must map classes to frames")
    of_jumps = (blank, list(big_blanks.keys()), list(big_blanks.values()), sigma)
    options = (*of_jumps, clamp, fastemit_lambda, skip_below, reduction, zero_infinity, skip_nan)
    return _MULTIBLANK.run((logits,), (targets, logit_lengths, target_lengths), options, validate)[0]
