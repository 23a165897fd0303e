"""Label and blank log-probabilities, each `[B, T, U + 1]`, of the joiners whose arcs the core does not give out."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from alignkit.compat._shared import moved


def _classes(symbols: Tensor, scores: Tensor) -> Tensor:
    """Each column's label, `[B, U + 1]`, kept inside the classes. The core reports one that is not."""
    return pad(moved(symbols, scores.device).long(), (0, 1)).clamp(0, scores.shape[-1] - 1)


def _label_and_blank(scores: Tensor, classes: Tensor, blank: int) -> Tensor:
    """The scores of `classes`, and of the blank, side by side in the last axis."""
    return scores.gather(-1, torch.stack([classes, torch.full_like(classes, blank % scores.shape[-1])], -1))


def banded_scores(
    logits: Tensor, starts: Tensor, symbols: Tensor, blank: int, is_hat: bool = False
) -> tuple[Tensor, Tensor]:
    """From logits `[B, T, band, V]`. They are -inf outside the bands."""
    device, dtype = logits.device, torch.promote_types(logits.dtype, torch.float32)
    width, band, starts = symbols.shape[1] + 1, logits.shape[2], moved(starts, device)[..., None]
    columns = (starts + torch.arange(band, device=device)).clamp(0, width - 1)
    classes = _classes(symbols, logits).gather(1, columns.flatten(1)).view_as(columns)
    if is_hat:
        is_blank = torch.arange(logits.shape[3], device=device) == blank % logits.shape[3]
        of_blank, rest = logits[..., blank].to(dtype), logits.masked_fill(is_blank, -torch.inf).log_softmax(-1, dtype)
        of_label = rest.gather(3, classes[..., None])[..., 0] + logsigmoid(-of_blank)
        pairs = torch.stack([of_label, logsigmoid(of_blank)], -1)
    else:
        pairs = _label_and_blank(logits.log_softmax(-1, dtype=dtype), classes, blank)
    # Every column outside a band reads one more row, of -inf.
    rows = torch.arange(width, device=device) - starts
    rows = rows.where((rows >= 0) & (rows < band), band)[..., None].expand(-1, -1, -1, 2)
    nodes = pad(pairs, (0, 0, 0, 1), value=-torch.inf).gather(2, rows)
    return nodes[..., 0], nodes[..., 1]


def additive_scores(
    am: Tensor, lm: Tensor, symbols: Tensor, blank: int, lm_only_scale: float, am_only_scale: float
) -> tuple[Tensor, Tensor]:
    """Of the logits `am[:, :, None] + lm[:, None]`, mixed with those of `lm` alone and of `am` with a prior.

    Each node's sum over the classes is a product of the two sides' probabilities. In float32 that would underflow where
    they disagree by 87; in float64 it does at 708, and such a node is NaN.
    """
    dtype, classes = torch.float64 if torch.float64 in (am.dtype, lm.dtype) else torch.float32, _classes(symbols, am)
    am, lm = am.log_softmax(-1, dtype=torch.float64), lm.log_softmax(-1, dtype=torch.float64)
    tiny, of_states = torch.finfo(torch.float64).tiny, lm.exp()

    def of_frames(scores: Tensor) -> Tensor:
        label = scores.gather(2, classes[:, None].expand(-1, scores.shape[1], -1))
        return torch.stack([label, scores[..., blank, None].expand_as(label)], -1)

    totals, of_lm = (am.exp() @ of_states.mT)[..., None], _label_and_blank(lm, classes, blank)[:, None]
    joint = (of_frames(am) + of_lm - totals.clamp(min=tiny).log()).masked_fill(totals < tiny, torch.nan)
    # A term with no weight is left out, because zero times a masked score is NaN.
    scale = 1.0 - lm_only_scale - am_only_scale
    nodes = scale * joint if scale else torch.zeros_like(joint)
    if lm_only_scale:
        nodes = nodes + lm_only_scale * of_lm
    if am_only_scale:
        prior = (of_states.mean((0, 1)) + torch.finfo(dtype).tiny).log()
        nodes = nodes + am_only_scale * of_frames((am + prior).log_softmax(-1))
    nodes = nodes.to(dtype)
    return nodes[..., 0], nodes[..., 1]
