"""The JAX front end. Options are static: under `jit`, close over them or name them in `static_argnames`."""

from alignkit._functions import Functions as _Functions
from alignkit._results import Alignment, ArcPosteriors, Posteriors, TransducerAlignment
from alignkit.jax._engine import JaxEngine as _JaxEngine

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

_FUNCTIONS = _Functions(_JaxEngine())

ctc_align = _FUNCTIONS.ctc_align
ctc_loss = _FUNCTIONS.ctc_loss
joint_rnnt_loss = _FUNCTIONS.joint_rnnt_loss
joint_tdt_loss = _FUNCTIONS.joint_tdt_loss
multiblank_loss = _FUNCTIONS.multiblank_loss
prune = _FUNCTIONS.prune
prune_ranges = _FUNCTIONS.prune_ranges
pruned_rnnt_loss = _FUNCTIONS.pruned_rnnt_loss
rnnt_align = _FUNCTIONS.rnnt_align
rnnt_lattice_loss = _FUNCTIONS.rnnt_lattice_loss
rnnt_logprobs = _FUNCTIONS.rnnt_logprobs
rnnt_loss = _FUNCTIONS.rnnt_loss
rnnt_posteriors = _FUNCTIONS.rnnt_posteriors
simple_rnnt_loss = _FUNCTIONS.simple_rnnt_loss
tdt_align = _FUNCTIONS.tdt_align
tdt_loss = _FUNCTIONS.tdt_loss
