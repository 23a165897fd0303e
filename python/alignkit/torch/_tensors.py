"""Chooses the back end that CPU tensors run on, for the tests."""

from collections.abc import Iterator
from contextlib import contextmanager

from alignkit import _core
from alignkit._torch.offload.switch import forced


@contextmanager
def reference_backend() -> Iterator[None]:
    """Runs CPU tensors on the scalar f64 reference. A backward pass must be inside the block too."""
    before = _core.use_reference(True)
    try:
        with forced(False):
            yield
    finally:
        _core.use_reference(before)
