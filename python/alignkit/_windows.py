"""Finds a `max_window` for label windows whose values are known."""

from collections.abc import Sequence
from typing import Any

import numpy

from alignkit._arrays import host_integers


def mean_window(encoder_shape: Sequence[int], label_windows: Any, target_lengths: Any) -> int | None:
    """The most frames that an item's tightened windows have on average, or None for shapes that the core will refuse.

    It is rounded up to a power of two, so that batches share compiled programs and the allocator's blocks.
    """
    windows = host_integers("label_windows", label_windows)
    if len(encoder_shape) != 3 or windows.ndim != 3 or windows.shape[2] != 2:
        return None
    frames, (items, labels) = encoder_shape[1], windows.shape[:2]
    lengths = numpy.full(items, labels) if target_lengths is None else host_integers("target_lengths", target_lengths)
    if lengths.shape != (items,):
        return None
    is_label = numpy.arange(labels) < lengths[:, None]
    starts, ends = (numpy.where(is_label, windows[..., which].clip(0, frames), frames) for which in (0, 1))
    widths = numpy.minimum.accumulate(ends[:, ::-1], 1)[:, ::-1] - numpy.maximum.accumulate(starts, 1)
    means = -(-widths.clip(0, None).sum(1) // lengths.clip(1, None))
    return 1 << (int(means.max(initial=1)) - 1).bit_length()
