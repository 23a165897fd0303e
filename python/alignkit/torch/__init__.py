"""The PyTorch front end."""

from alignkit._results import Alignment, ArcPosteriors, Posteriors, TransducerAlignment
from alignkit.torch._ctc import ctc_align, ctc_loss
from alignkit.torch._joint import joint_rnnt_loss, joint_tdt_loss
from alignkit.torch._jumps import multiblank_loss, tdt_loss
from alignkit.torch._modules import CTCLoss, JointRNNTLoss, JointTDTLoss, RNNTLoss, TDTLoss
from alignkit.torch._pruned import prune, prune_ranges, pruned_rnnt_loss, simple_rnnt_loss
from alignkit.torch._rnnt import rnnt_lattice_loss, rnnt_logprobs, rnnt_loss, rnnt_posteriors
from alignkit.torch._rnnt_align import rnnt_align, tdt_align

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
