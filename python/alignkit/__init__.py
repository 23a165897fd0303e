"""Fast, exact losses and alignments for speech and handwriting models.

The functions are in `alignkit.torch`, `alignkit.jax` and `alignkit.numpy`, and the drop-ins in `alignkit.compat`.
The results' classes, which all of those share, are also here.
"""

from alignkit import _core, _libraries, _pickles
from alignkit._generated.results import Alignment, ArcPosteriors, Posteriors, TransducerAlignment

__all__ = ["Alignment", "ArcPosteriors", "Posteriors", "TransducerAlignment", "__version__"]
__version__: str = _core.VERSION

_libraries.register_pip_folders()
_pickles.publish(__name__, "_results")
