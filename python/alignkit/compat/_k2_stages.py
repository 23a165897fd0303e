"""k2's losses in two stages: the arcs' scores `px` and `py`, and the recursion that sums the paths.

    p[s, t] = logaddexp(p[s - 1, t] + px[s - 1, t], p[s, t - 1] + py[s, t - 1])

`py` is `[B, U + 1, T]`, and `px` is `[B, U, T + 1]`. If `px` is `[B, U, T]`, its arcs also lead to the next frame.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from alignkit import torch as native
from alignkit._generated.torch import rnnt_logprobs_for_drop_ins
from alignkit.compat._errors import like_peer
from alignkit.compat._k2_boundary import Boundary, check_on_host, is_end_frame
from alignkit.compat._k2_scores import additive_scores, banded_scores
from alignkit.compat._shared import check_axes, intact

like_k2 = partial(
    like_peer,
    AssertionError,
    IndexError,
    RuntimeError,
    band="s_range",
    blank="termination_symbol",
    encoder="am",
    encoder_logits="am",
    hat="use_hat_loss",
    logit_lengths="boundary[:, 3]",
    predictor="lm",
    predictor_logits="lm",
    starts="ranges",
    target_lengths="boundary[:, 2]",
    targets="symbols",
    topology="rnnt_type",
)

_TOPOLOGIES = ("regular", "modified", "constrained")


def _check_scores(name: str, scores: Tensor, *axes: str) -> None:
    check_axes(name, scores, *axes)
    if not intact(name, scores).is_floating_point():
        raise TypeError(f"{name} is {str(scores.dtype).removeprefix('torch.')}, but must be floating-point")


def _check_symbols(symbols: Tensor, items: int, labels: int | None = None) -> None:
    check_axes("symbols", symbols, "B", "U")
    expected = [items, symbols.shape[1] if labels is None else labels]
    if list(intact("symbols", symbols).shape) != expected:
        raise ValueError(f"symbols has shape {list(symbols.shape)}, but must be {expected}")


def _marked(scores: tuple[Tensor, Tensor], is_bad: Tensor) -> tuple[Tensor, Tensor]:
    label, blank = (each.masked_fill(is_bad, torch.nan) for each in scores)
    return label, blank


def _bad_items(scores: Tensor, symbols: Tensor, blank: int) -> Tensor:
    """`[B, 1, 1]`. The core checks the labels and the blank on a stand-in: it raises, or on a GPU gives NaN."""
    stand_in = scores.new_zeros(scores.shape[-1]).expand(len(scores), 1, symbols.shape[1] + 1, -1)
    return rnnt_logprobs_for_drop_ins(stand_in, symbols, blank=blank, allows_blank_label=True)[1][..., :1].isnan()


def _as_px_and_py(scores: tuple[Tensor, Tensor], boundary: Tensor | None, rnnt_type: str) -> tuple[Tensor, Tensor]:
    if not isinstance(rnnt_type, str) or rnnt_type not in _TOPOLOGIES:
        raise ValueError(f"rnnt_type is {rnnt_type!r}, but must be one of {', '.join(map(repr, _TOPOLOGIES))}")
    px, py = scores[0][..., :-1].mT, scores[1].mT.contiguous()
    items, labels, frames = px.shape
    check_on_host(boundary, items, frames, labels)
    if rnnt_type == "regular":
        # No label follows the last blank.
        px = pad(px, (0, 1), value=-torch.inf)
        px = px if boundary is None else px.masked_fill(is_end_frame(boundary, frames, px.device)[:, None], -torch.inf)
    elif rnnt_type == "constrained":
        px = px + py[:, 1:]
    return px.contiguous(), py


def get_rnnt_logprobs(
    lm: Tensor,
    am: Tensor,
    symbols: Tensor,
    termination_symbol: int,
    rnnt_type: str = "regular",
    boundary: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`px` and `py` of the sum of `lm`, `[B, U + 1, V]`, and `am`, `[B, T, V]`."""
    return get_rnnt_logprobs_smoothed(lm, am, symbols, termination_symbol, 0.0, 0.0, boundary, rnnt_type)


@like_k2()
def get_rnnt_logprobs_smoothed(
    lm: Tensor,
    am: Tensor,
    symbols: Tensor,
    termination_symbol: int,
    lm_only_scale: float = 0.1,
    am_only_scale: float = 0.1,
    boundary: Tensor | None = None,
    rnnt_type: str = "regular",
) -> tuple[Tensor, Tensor]:
    """`get_rnnt_logprobs`, mixed with each side's own scores."""
    _check_scores("lm", lm, "B", "U + 1", "V")
    _check_scores("am", am, "B", "T", "V")
    if (len(lm), lm.shape[2]) != (len(am), am.shape[2]):
        raise ValueError(f"lm has shape {list(lm.shape)} and am {list(am.shape)}, but B and V must be the same")
    _check_symbols(symbols, len(lm), lm.shape[1] - 1)
    is_bad = _bad_items(am, symbols, termination_symbol)
    scores = additive_scores(am, lm, symbols, termination_symbol, lm_only_scale, am_only_scale)
    return _as_px_and_py(_marked(scores, is_bad), boundary, rnnt_type)


@like_k2()
def get_rnnt_logprobs_joint(
    logits: Tensor,
    symbols: Tensor,
    termination_symbol: int,
    rnnt_type: str = "regular",
    boundary: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`px` and `py` of logits `[B, T, U + 1, V]`."""
    check_axes("logits", logits, "B", "T", "U + 1", "V")
    _check_symbols(symbols, len(logits), logits.shape[2] - 1)
    scores = rnnt_logprobs_for_drop_ins(logits, symbols, blank=termination_symbol, allows_blank_label=True)
    return _as_px_and_py(scores, boundary, rnnt_type)


@like_k2()
def get_rnnt_logprobs_pruned(
    logits: Tensor,
    symbols: Tensor,
    ranges: Tensor,
    termination_symbol: int,
    boundary: Tensor | None = None,
    rnnt_type: str = "regular",
) -> tuple[Tensor, Tensor]:
    """`px` and `py` of logits `[B, T, band, V]` in the columns `ranges`, and -inf elsewhere."""
    _check_scores("logits", logits, "B", "T", "s_range", "V")
    check_axes("ranges", ranges, "B", "T", "s_range")
    if intact("ranges", ranges).shape != logits.shape[:3] or not logits.shape[2]:
        raise ValueError(f"ranges has shape {list(ranges.shape)}, but must be {list(logits.shape[:3])}, and not empty")
    _check_symbols(symbols, len(logits))
    is_bad = _bad_items(logits, symbols, termination_symbol)
    scores = banded_scores(logits, ranges[:, :, 0], symbols, termination_symbol)
    return _as_px_and_py(_marked(scores, is_bad), boundary, rnnt_type)


@like_k2(label_scores="px", blank_scores="py")
def mutual_information_recursion(
    px: Tensor, py: Tensor, boundary: Tensor | None = None, return_grad: bool = False
) -> Any:
    """Each item's log-sum over its paths, `[B]`. With `return_grad`, `(sums, (px_grad, py_grad))`."""
    _check_scores("px", px, "B", "U", "T + 1")
    _check_scores("py", py, "B", "U + 1", "T")
    items, width, frames = py.shape
    if px.shape not in [(items, width - 1, frames), (items, width - 1, frames + 1)]:
        raise ValueError(f"px has shape {list(px.shape)}, which does not suit py's {list(py.shape)}")
    label, blank, box = pad(px.mT, (0, 1)), py.mT, Boundary.within(boundary, py.mT, width - 1)
    lengths, topology, is_end = box.lengths, "modified", None
    if px.shape[2] != frames:
        # These paths may end in labels, and ours end in a blank. So each item gets one more frame, whose blank is free.
        topology, is_end = "regular", is_end_frame(boundary, frames, py.device)[..., None]
        blank = pad(blank, (0, 0, 0, 1)).masked_fill(is_end, 0.0)
        # A negative length stays negative, for the core to find.
        lengths = (None if box.frames is None else box.frames + (box.frames >= 0), box.labels)
    scores = [box.from_first_column(box.from_first_frame(each), 2) for each in (label, blank)]
    sums = -native.rnnt_lattice_loss(scores[0], scores[1], *lengths, topology=topology, reduction="none")
    if not return_grad:
        return sums
    posteriors = native.rnnt_posteriors(scores[0].detach(), scores[1].detach(), *lengths, topology=topology)
    label, blank = box.restored(posteriors.label), box.restored(posteriors.blank)
    blank = blank if is_end is None else blank.masked_fill(is_end, 0.0)
    return sums, (label[..., :-1].mT.contiguous(), blank[:, :frames].mT.contiguous())


@like_k2()
def joint_mutual_information_recursion(
    px: Sequence[Tensor], py: Sequence[Tensor], boundary: Tensor | None = None
) -> Tensor:
    """The recursion of the sums of N terms, split into each term's share: `[N, B]`.

    A share is the term's expected score, with the posteriors held constant. The first also gets the paths' entropy.
    """
    if not len(px) or len(px) != len(py):
        raise ValueError(f"px has {len(px)} terms and py {len(py)}, but they must have as many, and at least one")
    terms = [torch.stack([intact(name, term) for term in each]) for name, each in [("px", px), ("py", py)]]
    sums, posteriors = mutual_information_recursion(terms[0].detach().sum(0), terms[1].detach().sum(0), boundary, True)
    # An arc that no path takes may hold anything.
    of_px, of_py = (
        (weights * scores.where(weights != 0, 0.0)).sum((2, 3))
        for weights, scores in zip(posteriors, terms, strict=True)
    )
    shares: Tensor = of_px + of_py
    return shares + pad((sums - shares.detach().sum(0))[None], (0, 0, 0, len(px) - 1))
