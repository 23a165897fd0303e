"""Rows picked from a table, with a gradient that is accurate in half precision."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding, embedding_bag


class _HalfPrecisionRows(torch.autograd.Function):
    """An embedding's gradient is added up in its own dtype, in which 256 + 1 can be 256. A bag's sum is float32."""

    generate_vmap_rule = True

    @staticmethod
    def forward(table: Tensor, indices: Tensor) -> Tensor:
        return embedding(indices, table)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.count = inputs[0].shape[0]
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        indices, places = ctx.saved_tensors[0].sort(stable=True)
        firsts = torch.searchsorted(indices, torch.arange(ctx.count, device=indices.device))
        return embedding_bag(places, upstream.contiguous(), firsts, mode="sum"), None


_half_precision_rows: Any = _HalfPrecisionRows.apply


def rows_of(table: Tensor, indices: Tensor) -> Tensor:
    """`table[indices]`. Unlike that of indexing, its gradient is both fast and deterministic."""
    is_half = table.dtype in (torch.float16, torch.bfloat16)
    rows: Tensor = _half_precision_rows(table, indices) if is_half else embedding(indices, table)
    return rows
