"""Fast, exact losses and alignments for speech and handwriting models.

The functions are in `alignkit.torch`, `alignkit.jax` and `alignkit.numpy`, and the drop-ins in `alignkit.compat`.
"""

from alignkit import _core, _libraries

__all__ = ["__version__"]
__version__: str = _core.VERSION

_libraries.register_pip_folders()
