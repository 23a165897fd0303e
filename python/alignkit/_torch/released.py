"""Operators that exported programs may hold, and that no function calls: `ctc_loss` has options for both."""

from dataclasses import replace

from alignkit._specs import SPECS
from alignkit._torch.operator import Operator

_CTC = SPECS["ctc_loss"]
_ON_LOG_PROBS = replace(_CTC, inputs=[replace(_CTC.inputs[0], name="log_probs")])
_IGNORING = replace(
    _CTC,
    options=[
        replace(each, is_required=True, is_later=False) if each.name == "ignore_index" else each
        for each in _CTC.options
    ],
)

Operator(_ON_LOG_PROBS, "ctc_loss_with_pytorch_gradient", has_pytorch_gradient=True, ignore_index=None)
Operator(_IGNORING, "ctc_loss_with_ignore_index", has_pytorch_gradient=False)
