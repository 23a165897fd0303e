"""Turns a caller's arguments into tensors, and tensors into what the core takes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import torch
from torch import Tensor

# A tensor, a list, a list of lists or a NumPy array.
Integers: TypeAlias = Tensor | Sequence[Any] | Any

DTYPE_NAMES = {
    dtype: str(dtype).removeprefix("torch.") for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)
}
DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}

_uses_reference = False


@contextmanager
def reference_backend() -> Iterator[None]:
    """Runs CPU tensors on the scalar f64 reference. A backward pass must be inside the block too."""
    global _uses_reference
    before, _uses_reference = _uses_reference, True
    try:
        yield
    finally:
        _uses_reference = before


def runner(scores: Tensor) -> int:
    """The current stream on a GPU; on the host a thread count, or 0 for the reference."""
    if scores.is_cuda:
        # The public `current_stream()` builds a Stream object, which takes as long as a kernel launch.
        return torch._C._cuda_getCurrentRawStream(scores.get_device())
    return 0 if _uses_reference else torch.get_num_threads()


def describe(name: str, tensor: Tensor) -> tuple[str, int, str, int, Sequence[int], Sequence[int]]:
    if not (tensor.is_cuda or tensor.is_cpu):
        raise ValueError(f"{name} is on {tensor.device}, but alignkit runs on NVIDIA GPUs and CPUs")
    return name, tensor.data_ptr(), DTYPE_NAMES[tensor.dtype], tensor.get_device(), tensor.shape, tensor.stride()


def as_scores(name: str, value: Tensor) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} is a {type(value).__name__}, but must be a tensor")
    if value.layout != torch.strided or value.is_nested:
        raise TypeError(f"{name} is a sparse or nested tensor, but must be a dense one")
    return value


def as_integers(name: str, value: Integers | None, scores: Tensor) -> Tensor | None:
    """A tensor on the host or beside `scores`. The core checks its dtype, shape and values."""
    if value is None:
        return None
    if isinstance(value, Tensor):
        return value if value.is_cpu or value.device == scores.device else value.to(scores.device)
    try:
        tensor = torch.tensor(value, device="cpu")
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} must be a tensor or a rectangular list of integers: {error}") from None
    return tensor if tensor.numel() else tensor.long()


def with_contiguous_rows(logits: Tensor) -> Tensor:
    return logits if logits.dim() == 0 or logits.stride(-1) == 1 else logits.contiguous()


def empty_gradient(scores: Tensor) -> Tensor:
    """In the scores' own memory order where that keeps rows contiguous, so that autograd need not copy it."""
    gradient = torch.empty_like(scores)
    return gradient if gradient.stride(-1) == 1 else scores.new_empty(scores.shape)
