"""Says which devices' calls are offloaded, at no cost to the eager calls of the others."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from alignkit import _core
from alignkit._environment import forces_offload

_OLDEST_CAPABILITY = (7, 5)
_is_forced = False
# The eager path calls this, and asks `is_offloaded` only after it has raised.
forward = _core.forward


@cache
def _lacks_kernels(ordinal: int) -> bool:
    # PyTorch for ROCm calls AMD's GPUs "cuda", and gives them capabilities too.
    return torch.version.hip is not None or torch.cuda.get_device_capability(ordinal) < _OLDEST_CAPABILITY


def is_offloaded(device: torch.device) -> bool:
    if device.type == "cuda":
        # A program may be traced for a GPU on a machine that has none.
        return _is_forced or (torch.cuda.is_available() and _lacks_kernels(device.index))
    return _is_forced if device.type == "cpu" else device.type != "meta"


# This has the compiler call the function instead of tracing it.
is_offloaded._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _forward_unless_offloaded(name: str, scores: tuple[Any, ...], *arguments: Any, **named: Any) -> Any:
    if isinstance(scores[0], torch.Tensor) and is_offloaded(scores[0].device):
        raise NotImplementedError(f"calls on {scores[0].device} are offloaded")
    return _core.forward(name, scores, *arguments, **named)


def _set(is_forced: bool) -> None:
    global _is_forced, forward
    _is_forced = is_forced
    # The core refuses other devices by itself, but would take an AMD GPU for an NVIDIA one in the same machine.
    forward = _forward_unless_offloaded if is_forced or torch.version.hip is not None else _core.forward


@contextmanager
def forced(is_forced: bool = True) -> Iterator[None]:
    """Offloads the calls on every device, for the tests. A backward pass must be inside the block too."""
    before = _is_forced
    _set(is_forced)
    try:
        yield
    finally:
        _set(before)


_set(forces_offload())
