"""Logits that exist, as a source."""

from collections.abc import Sequence

import torch
from torch import Tensor

from alignkit._torch.gradients import empty_gradient
from alignkit._torch.offload.call import Call
from alignkit._torch.offload.lattices import Nodes
from alignkit._torch.offload.rows import RowGradient


def _indices(tensor: Tensor, rows: Tensor) -> tuple[Tensor, ...]:
    """Where these rows are on each axis but the last."""
    indices = []
    for size in reversed(tensor.shape[1:-1]):
        indices.append(rows % max(size, 1))
        rows = rows // max(size, 1)
    return rows, *reversed(indices)


def _selected(table: Tensor, rows: Tensor) -> Tensor:
    """A GPU's gather takes as long for a narrow element as for a wide one, so half precision goes in pairs."""
    if table.itemsize == 2 and table.shape[1] % 2 == table.storage_offset() % 2 == 0 and not table.is_neg():
        return table.view(-1).view(torch.int32).view(-1, table.shape[1] // 2).index_select(0, rows).view(table.dtype)
    return table.index_select(0, rows)


class Logits:
    def __init__(self, call: Call) -> None:
        self._logits, self.shape = call.first, tuple(call.first.shape)
        # A tile has a copy of its rows and their softmax, and in half precision two conversions.
        self.tile_size = call.tile_size(3 * call.accumulator.itemsize * self.shape[-1])

    def rows(self, nodes: Nodes) -> Tensor:
        if self._logits.is_contiguous() and len(nodes.rows):
            return _selected(self._logits.flatten(0, -2), nodes.rows)
        return self._logits[_indices(self._logits, nodes.rows)]

    def gradients(self, gradient: RowGradient, wanted: Sequence[bool]) -> list[Tensor]:
        result = empty_gradient(self._logits, has_rows=True).zero_()
        table = result.flatten(0, -2) if result.is_contiguous() else result
        for nodes, weights in gradient.tiles(self.tile_size):
            table[_indices(table, nodes.rows)] = gradient.spread(nodes, weights, self.rows(nodes)).to(table.dtype)
        return [result]
