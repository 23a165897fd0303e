"""The transducers' alignments."""

from collections.abc import Sequence

from torch import Tensor

from alignkit._results import TransducerAlignment
from alignkit.torch import _shapes
from alignkit.torch._jumps import DURATION_OPTIONS
from alignkit.torch._operator import Operator
from alignkit.torch._tensors import Integers, as_scores, longest_concatenated

_OPTIONS = {"blank": "int", "max_target_length": "SymInt?"}
_RNNT = Operator("rnnt_align", ("logits",), {**_OPTIONS, "topology": "str"}, None, _shapes.rnnt_align)
_TDT = Operator("tdt_align", ("logits",), {**_OPTIONS, **DURATION_OPTIONS}, None, _shapes.rnnt_align)


def rnnt_align(
    logits: Tensor,
    targets: Integers,
    logit_lengths: Integers | None = None,
    target_lengths: Integers | None = None,
    *,
    blank: int,
    topology: str = "regular",
    max_target_length: int | None = None,
    validate: bool = False,
) -> TransducerAlignment[Tensor]:
    """The best path of each item. Among equal ones, tracing back prefers a blank. Not differentiable.

    Args:
        max_target_length: U of the result for packed logits. Needed for concatenated targets if `target_lengths` is
            on a GPU.

    The other arguments are those of `rnnt_loss`.
    """
    if max_target_length is None and as_scores("logits", logits).dim() == 2:
        max_target_length = longest_concatenated(targets, target_lengths)
    batch = (targets, logit_lengths, target_lengths)
    return TransducerAlignment(*_RNNT.run((logits,), batch, (blank, max_target_length, topology), validate))


def tdt_align(
    logits: Tensor,
    targets: Integers,
    logit_lengths: Integers | None = None,
    target_lengths: Integers | None = None,
    *,
    blank: int,
    durations: Sequence[int],
    sigma: float = 0.0,
    max_target_length: int | None = None,
    validate: bool = False,
) -> TransducerAlignment[Tensor]:
    """`rnnt_align` for the arguments of `tdt_loss`. Among equal arcs of one token, it prefers the shorter."""
    if max_target_length is None and as_scores("logits", logits).dim() == 2:
        max_target_length = longest_concatenated(targets, target_lengths)
    batch = (targets, logit_lengths, target_lengths)
    return TransducerAlignment(*_TDT.run((logits,), batch, (blank, max_target_length, durations, sigma), validate))
