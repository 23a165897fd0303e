"""The PyTorch front end."""

from alignkit.torch._modules import RNNTLoss
from alignkit.torch._rnnt import Posteriors, rnnt_lattice_loss, rnnt_logprobs, rnnt_loss, rnnt_posteriors

__all__ = ["Posteriors", "RNNTLoss", "rnnt_lattice_loss", "rnnt_logprobs", "rnnt_loss", "rnnt_posteriors"]
