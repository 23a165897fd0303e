"""The PyTorch front end."""

from alignkit.torch._ctc import Alignment, ctc_align, ctc_loss
from alignkit.torch._joint import joint_rnnt_loss, joint_tdt_loss
from alignkit.torch._jumps import multiblank_loss, tdt_loss
from alignkit.torch._modules import CTCLoss, JointRNNTLoss, JointTDTLoss, RNNTLoss, TDTLoss
from alignkit.torch._pruned import ArcPosteriors, prune, prune_ranges, pruned_rnnt_loss, simple_rnnt_loss
from alignkit.torch._rnnt import Posteriors, rnnt_lattice_loss, rnnt_logprobs, rnnt_loss, rnnt_posteriors
from alignkit.torch._rnnt_align import TransducerAlignment, rnnt_align, tdt_align

__all__ = [
    "Alignment",
    "ArcPosteriors",
    "CTCLoss",
    "JointRNNTLoss",
    "JointTDTLoss",
    "Posteriors",
    "RNNTLoss",
    "TDTLoss",
    "TransducerAlignment",
    "ctc_align",
    "ctc_loss",
    "joint_rnnt_loss",
    "joint_tdt_loss",
    "multiblank_loss",
    "prune",
    "prune_ranges",
    "pruned_rnnt_loss",
    "rnnt_align",
    "rnnt_lattice_loss",
    "rnnt_logprobs",
    "rnnt_loss",
    "rnnt_posteriors",
    "simple_rnnt_loss",
    "tdt_align",
    "tdt_loss",
]
