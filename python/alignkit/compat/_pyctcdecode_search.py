"""pyctcdecode's input and beams, around `ctc_decode`."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy
from numpy.typing import ArrayLike, NDArray

from alignkit import Scorer
from alignkit.numpy import ctc_decode

WordFrames = tuple[str, tuple[int, int]]
_LEAST_PROBABILITY = 1e-15
# Half precision rounds a sum of probabilities by less than this.
_SUM_TOLERANCE = 0.01
# One call's padded input and hypotheses have about this many elements at most, unless one item needs more.
_BATCH_ELEMENTS = 1 << 23


@dataclass
class Beam:
    """A text. Its scores are summed over the token sequences that write it, and its frames are the best one's."""

    text: str
    logit_score: float
    lm_score: float
    tokens: NDArray[numpy.int64]
    frames: NDArray[numpy.int64]


def kept_log_probs(name: str, logits: ArrayLike, texts: list[str], token_min_logp: float) -> NDArray[Any]:
    """From probabilities or logits, with -inf for every class that its frame rules out, be it the blank."""
    given = numpy.asarray(logits)
    if given.ndim != 2 or given.shape[1] != len(texts):
        raise ValueError(f"{name} has shape {list(given.shape)}, but must be [T, {len(texts)}], with the blank")
    if given.dtype.kind in "cOSU":
        raise TypeError(f"{name} is {given.dtype}, but must hold real numbers")
    scores: NDArray[Any] = given.astype(numpy.float64 if given.dtype == numpy.float64 else numpy.float32)
    top = scores.max(1, keepdims=True)
    if not numpy.isfinite(top).all():
        raise ValueError(f"frame {numpy.isfinite(top).argmin()} of {name} holds NaN or +inf, or nothing but -inf")
    if (scores >= 0).all() and (abs(scores.sum(1) - 1) < _SUM_TOLERANCE).all():
        scores = numpy.log(scores.clip(_LEAST_PROBABILITY, 1))
    else:
        scores -= top
        scores = (scores - numpy.log(numpy.exp(scores).sum(1, keepdims=True))).clip(math.log(_LEAST_PROBABILITY), 0)
    is_kept = scores >= token_min_logp
    is_kept[numpy.arange(len(scores)), scores.argmax(1)] = True
    scores[~is_kept] = -math.inf
    # Classes that write the same, such as two kinds of padding, are one.
    firsts: dict[str, int] = {}
    for index, text in enumerate(texts):
        if (first := firsts.setdefault(text, index)) != index:
            scores[:, first], scores[:, index] = numpy.logaddexp(scores[:, first], scores[:, index]), -math.inf
    return numpy.asarray(scores)


def _batches(items: list[NDArray[Any]], width: int) -> Iterator[list[NDArray[Any]]]:
    start = longest = 0
    for index, item in enumerate(items):
        longest = max(longest, len(item))
        if index > start and (index + 1 - start) * longest * width > _BATCH_ELEMENTS:
            yield items[start:index]
            start, longest = index, len(item)
    if items:
        yield items[start:]


def _merged(found: Any, item: int, texts: list[str], beam_prune_logp: float) -> list[Beam]:
    beams: dict[str, Beam] = {}
    rows = zip(*(each[item].tolist() for each in (found.lengths, found.acoustic_score, found.score)), strict=True)
    for place, (length, acoustic_score, score) in enumerate(rows):
        if score == -math.inf:
            break
        tokens, frames = found.tokens[item, place, :length], found.frames[item, place, :length]
        text = " ".join("".join([texts[token] for token in tokens.tolist()]).split())
        if beam := beams.get(text):
            beam.logit_score = float(numpy.logaddexp(beam.logit_score, acoustic_score))
            beam.lm_score = float(numpy.logaddexp(beam.lm_score, score))
        else:
            beams[text] = Beam(text, acoustic_score, score, tokens, frames)
    ranked = sorted(beams.values(), key=lambda beam: -beam.lm_score)
    return [beam for beam in ranked if beam.lm_score >= ranked[0].lm_score + beam_prune_logp]


def search(
    items: list[NDArray[Any]], texts: list[str], scorer: Scorer | None, beam_width: int, beam_prune_logp: float
) -> Iterator[list[Beam]]:
    """Each item's distinct texts, the best first, from its `kept_log_probs`."""
    for batch in _batches(items, len(texts) + beam_width):
        lengths = [len(item) for item in batch]
        padded = numpy.zeros((len(batch), max(lengths), len(texts)), numpy.result_type(*{each.dtype for each in batch}))
        for rows, item in zip(padded, batch, strict=True):
            rows[: len(item)] = item
        found = ctc_decode(
            padded,
            lengths,
            blank=texts.index(""),
            beam=beam_width,
            nbest=beam_width,
            scorer=scorer,
            fused_log_softmax=False,
            beam_threshold=-beam_prune_logp,
            token_threshold=-math.inf,
        )
        yield from (_merged(found, item, texts, beam_prune_logp) for item in range(len(batch)))


def word_frames(beam: Beam, texts: list[str], best_classes: list[int]) -> list[WordFrames]:
    """A word ends after its last token, which lasts for as long as it stays the best class."""
    tokens, frames = beam.tokens.tolist(), [*beam.frames.tolist(), len(best_classes)]
    owners = [index for index, token in enumerate(tokens) for _ in texts[token]]
    words = []
    for word in re.finditer(r"\S+", "".join([texts[token] for token in tokens])):
        last = owners[word.end() - 1]
        end = frames[last] + 1
        while end < frames[last + 1] and best_classes[end] == tokens[last]:
            end += 1
        words.append((word[0], (frames[owners[word.start()]], end)))
    return words
