"""The JAX front end. Options are static: under `jit`, close over them or name them in `static_argnames`."""

from alignkit import _pickles
from alignkit._generated.jax import *  # noqa: F403
from alignkit._generated.jax import __all__ as __all__

_pickles.publish(__name__)
