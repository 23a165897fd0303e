"""The PyTorch front end."""

from alignkit.torch._ctc import Alignment, ctc_align, ctc_loss
from alignkit.torch._joint import joint_rnnt_loss
from alignkit.torch._modules import CTCLoss, JointRNNTLoss, RNNTLoss
from alignkit.torch._rnnt import Posteriors, rnnt_lattice_loss, rnnt_logprobs, rnnt_loss, rnnt_posteriors

__all__ = [
    "Alignment",
    "CTCLoss",
    "JointRNNTLoss",
    "Posteriors",
    "RNNTLoss",
    "ctc_align",
    "ctc_loss",
    "joint_rnnt_loss",
    "rnnt_lattice_loss",
    "rnnt_logprobs",
    "rnnt_loss",
    "rnnt_posteriors",
]
