"""The joiner's dropout mask: the numbers that `Dropout` in `ops/joint/options.rs` draws, in PyTorch's int64.

Sums and products wrap as unsigned ones do. Only a right shift differs, since it copies the sign.
"""

import math

import torch
from torch import Tensor

from alignkit import _core

_LEVELS = 1 << 15
_WORD = (1 << 32) - 1


def _signed(value: int) -> int:
    return (value + (1 << 63)) % (1 << 64) - (1 << 63)


def _xorshift(x: Tensor, bits: int) -> Tensor:
    return x ^ ((x >> bits) & ((1 << 64 - bits) - 1))


def _split_mix(state: Tensor) -> Tensor:
    x = _xorshift(state + _signed(0x9E3779B97F4A7C15), 30) * _signed(0xBF58476D1CE4E5B9)
    return _xorshift(_xorshift(x, 27) * _signed(0x94D049BB133111EB), 31)


class Dropout:
    def __init__(self, chance: float, seed: Tensor, items: int, depth: int, device: torch.device) -> None:
        self._depth, self._drop_below = depth, min(math.floor(chance * _LEVELS + 0.5), _LEVELS - 1)
        steps = torch.arange(items, device=device) * _core.SEED_STEP
        self._item_keys = _split_mix(seed.to(device).reshape(1) + (steps << 32))
        self._quads = torch.arange((depth + 3) // 4, device=device) * 0x9E3779B9
        self._multipliers = torch.tensor([0xCD9E8D57, 0x85EBCA6B], device=device)

    def kept(self, items: Tensor, frames: Tensor, columns: Tensor) -> Tensor:
        """`[nodes, D]`: whether each activation of these nodes is kept."""
        keys = _split_mix(self._item_keys.index_select(0, items) ^ (frames << 32 | columns))[:, None]
        product = (keys + self._quads).bitwise_and_(_WORD).mul_(0xD2511F53)
        mixed = (product ^ keys).bitwise_right_shift_(32).bitwise_xor_(product).bitwise_and_(_WORD)
        # Each of two more products folds its high word onto its low one, whose halves are then two draws.
        halves = (mixed[:, :, None] * self._multipliers).view(torch.int16).unflatten(2, (2, 4))
        draws = (halves[..., :2] ^ halves[..., 2:]).flatten(1)[:, : self._depth]
        return torch.ge(draws & (_LEVELS - 1), self._drop_below)
