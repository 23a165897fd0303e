"""Fast, exact losses and alignments for speech and handwriting models.

The functions are in `alignkit.torch`, `alignkit.jax` and `alignkit.numpy`, and the drop-ins in `alignkit.compat`.
What needs no framework is here: the results' classes, and what decoders take.
"""

from alignkit import _core, _libraries, _pickles
from alignkit._generated.results import Alignment, ArcPosteriors, Hypotheses, Posteriors, TransducerAlignment
from alignkit._scorer import LanguageModel, Scorer
from alignkit._transcripts import TimedWord, Transcript, transcripts

__all__ = [
    "Alignment",
    "ArcPosteriors",
    "Hypotheses",
    "LanguageModel",
    "Posteriors",
    "Scorer",
    "TimedWord",
    "Transcript",
    "TransducerAlignment",
    "__version__",
    "transcripts",
]
__version__: str = _core.VERSION

_libraries.register_pip_folders()
_pickles.publish(__name__, "_results")
