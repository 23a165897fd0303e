"""Turns a caller's arguments into tensors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import torch
from torch import Tensor

from alignkit import _core

# A tensor, a list, a list of lists or a NumPy array.
Integers: TypeAlias = Tensor | Sequence[Any] | Any
# The targets, the logit lengths and the target lengths.
Batch: TypeAlias = tuple[Tensor | None, ...]

BATCH_NAMES = ("targets", "logit_lengths", "target_lengths")


@contextmanager
def reference_backend() -> Iterator[None]:
    """Runs CPU tensors on the scalar f64 reference. A backward pass must be inside the block too."""
    before = _core.use_reference(True)
    try:
        yield
    finally:
        _core.use_reference(before)


def as_scores(name: str, value: Tensor) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} is a {type(value).__name__}, but must be a tensor")
    if value.layout != torch.strided or value.is_nested:
        raise TypeError(f"{name} is a sparse or nested tensor, but must be a dense one")
    return value


def as_integers(name: str, value: Integers | None) -> Tensor | None:
    """The core checks the dtype, the shape and the values."""
    if value is None or isinstance(value, Tensor):
        return value
    try:
        tensor = torch.tensor(value, device="cpu")
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} must be a tensor or a rectangular list of integers: {error}") from None
    return tensor if tensor.numel() else tensor.long()


def longest(name: str, lengths: Integers | None) -> int | None:
    """The largest length, if finding it needs no wait for a GPU."""
    if (tensor := as_integers(name, lengths)) is None or not tensor.is_cpu:
        return None
    return max(int(tensor.max()), 0) if tensor.numel() else 0


def longest_concatenated(targets: Integers, target_lengths: Integers | None) -> int | None:
    """Likewise the longest target, if the targets are concatenated and so do not show it."""
    tensor = as_integers("targets", targets)
    return longest("target_lengths", target_lengths) if tensor is not None and tensor.dim() == 1 else None
