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
    dtype = torch.float64 if torch.float64 in (am.dtype, lm.dtype) else torch.float32
    am, lm = am.to(dtype) - am.detach().amax(2, keepdim=True), lm.log_softmax(2, dtype=torch.float64)
    classes, states = _classes(symbols, am), lm.exp()
    # The blank follows the columns' labels, and the prior follows their states, so that `am` is read once for each.
    wanted = pad(classes, (0, 1), value=blank % am.shape[2])
    if am_only_scale:
        prior = states.mean((0, 1)) + torch.finfo(dtype).tiny
        states = torch.cat([states, prior.expand(len(am), 1, -1)], 1)
    totals, tiny = am.double().exp() @ states.mT, torch.finfo(torch.float64).tiny
    totals = totals.clamp(min=tiny).log().masked_fill(totals < tiny, torch.nan)
    of_am = am.gather(2, wanted[:, None].expand(-1, am.shape[1], -1)).double()

    # A term with no weight is left out, because zero times a masked score is NaN.
    normaliser = (1.0 - lm_only_scale - am_only_scale) * totals[..., : lm.shape[1]]
    of_am = (1.0 - lm_only_scale) * of_am if lm_only_scale != 1 else torch.zeros_like(of_am)
    if am_only_scale:
        of_am = of_am + am_only_scale * (prior.log()[wanted][:, None] - totals[..., -1:])
    of_lm = _label_and_blank(lm, classes, blank)[:, None]
    of_lm = (1.0 - am_only_scale) * of_lm if am_only_scale != 1 else torch.zeros_like(of_lm)
    label, of_blank = of_am[..., :-1] + of_lm[..., 0] - normaliser, of_am[..., -1:] + of_lm[..., 1] - normaliser
    return label.to(dtype), of_blank.to(dtype)
