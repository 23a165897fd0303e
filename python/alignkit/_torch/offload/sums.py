"""Sums by index, in a fixed order where PyTorch has a way."""

from torch import Tensor


def add_rows(totals: Tensor, indices: Tensor, rows: Tensor) -> None:
    """`totals[indices] += rows`, for indices that may repeat."""
    if totals.device.type == "cuda":
        # This sorts the indices, where `index_add_` would race with atomics.
        totals.index_put_((indices,), rows, accumulate=True)
    else:
        totals.index_add_(0, indices, rows)
