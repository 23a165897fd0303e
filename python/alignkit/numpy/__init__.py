"""The NumPy front end, on the CPU. A loss also takes `return_grad=True`, and then returns `(loss, gradient)`."""

from alignkit._functions import Functions as _Functions
from alignkit._results import Alignment, ArcPosteriors, Posteriors, TransducerAlignment
from alignkit.numpy._engine import NumPyEngine as _NumPyEngine
from alignkit.numpy._losses import with_return_grad as _with_return_grad

__all__ = [
    "Alignment",
    "ArcPosteriors",
    "Posteriors",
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

_FUNCTIONS = _Functions(_NumPyEngine())

ctc_align = _FUNCTIONS.ctc_align
ctc_loss = _with_return_grad(_FUNCTIONS.ctc_loss)
joint_rnnt_loss = _with_return_grad(_FUNCTIONS.joint_rnnt_loss)
joint_tdt_loss = _with_return_grad(_FUNCTIONS.joint_tdt_loss)
multiblank_loss = _with_return_grad(_FUNCTIONS.multiblank_loss)
prune = _FUNCTIONS.prune
prune_ranges = _FUNCTIONS.prune_ranges
pruned_rnnt_loss = _with_return_grad(_FUNCTIONS.pruned_rnnt_loss)
rnnt_align = _FUNCTIONS.rnnt_align
rnnt_lattice_loss = _with_return_grad(_FUNCTIONS.rnnt_lattice_loss)
rnnt_logprobs = _FUNCTIONS.rnnt_logprobs
rnnt_loss = _with_return_grad(_FUNCTIONS.rnnt_loss)
rnnt_posteriors = _FUNCTIONS.rnnt_posteriors
simple_rnnt_loss = _with_return_grad(_FUNCTIONS.simple_rnnt_loss)
tdt_align = _FUNCTIONS.tdt_align
tdt_loss = _with_return_grad(_FUNCTIONS.tdt_loss)
