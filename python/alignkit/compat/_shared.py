"""What the PyTorch drop-ins have in common."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

# For libraries whose "mean" is over the items.
BATCH_REDUCTIONS = {"none": "none", "sum": "sum", "mean": "mean_batch"}
# For those whose "mean" first divides each item's loss by its labels.
LABEL_REDUCTIONS = {**BATCH_REDUCTIONS, "mean": "mean_per_label"}


def native_reduction(name: Any, names: Mapping[str, str]) -> str:
    if name not in names:
        raise ValueError(f"reduction is {name!r}, but must be one of {', '.join(map(repr, names))}")
    return names[name]


def native_clamp(clamp: float) -> float | None:
    """The peers turn the bound off with 0 or less."""
    return clamp if clamp > 0 else None


def as_indices(value: Any) -> Any:
    """For peers that take labels or lengths of any dtype."""
    return value.long() if isinstance(value, Tensor) and value.dtype not in (torch.int32, torch.int64) else value
