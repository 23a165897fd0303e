"""Finds each word's frames: with `ctc_align` over the whole recording, and then more carefully where that struggled."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from statistics import fmean
from typing import Any, TypeAlias

import numpy
from numpy.typing import NDArray

from alignkit.aligner import _repair
from alignkit.aligner._scores import INSIDE, OUTSIDE, UNTRANSCRIBED, Placement, Scores
from alignkit.aligner._vocabulary import Reading
from alignkit.numpy import ctc_align

# From scores `[T, V]` and labels, each label's first frame and end: -1 if there is no path.
PathFinder: TypeAlias = Callable[[NDArray[Any], list[int]], tuple[list[int], list[int]]]

_SURE = 0.6
# The sure words on each side that are searched again with a doubtful one.
_MARGIN = 4


def on_cpu(table: NDArray[Any], labels: list[int]) -> tuple[list[int], list[int]]:
    path = ctc_align(table[None], [labels], blank=INSIDE)
    return path.starts[0].tolist(), path.ends[0].tolist()


def _first_pass(scores: Scores, words: Sequence[Sequence[Reading]], find_path: PathFinder) -> list[Placement] | None:
    """Takes each word's first reading, with a label between words that matches pauses and untranscribed speech."""
    labels, firsts = [OUTSIDE], []
    for readings in words:
        firsts.append(len(labels))
        labels += [*scores.columns_of(readings[0]), UNTRANSCRIBED]
    labels[-1] = OUTSIDE
    # One more frame at each end holds those outer labels, in case the speech leaves them none.
    starts, ends = find_path(numpy.pad(scores.table, ((1, 1), (0, 0))), labels)
    if starts[0] < 0:
        return None
    spans = [(start - 1, end - 1) for start, end in zip(starts, ends, strict=True)]
    return [
        Placement(readings[0], spans[first : first + max(len(readings[0].classes), 1)])
        for readings, first in zip(words, firsts, strict=True)
    ]


def _doubtful_runs(scores: Scores, placements: list[Placement]) -> Iterator[range]:
    speech = numpy.concatenate([[0], scores.is_speech.cumsum()])
    ends = [0, *(each.spans[-1][1] for each in placements)]
    starts = [*(each.spans[0][0] for each in placements), len(scores.table)]
    has_speech = speech[starts] - speech[ends] > scores.repeats
    is_doubtful = (
        has_speech[:-1] | has_speech[1:] | [fmean(scores.confidences(each) or [0]) < _SURE for each in placements]
    )
    is_near = numpy.convolve(is_doubtful, numpy.ones(2 * _MARGIN + 1))[_MARGIN:-_MARGIN] > 0
    for is_taken, run in groupby(range(len(placements)), is_near.item):
        if is_taken:
            indices = list(run)
            yield range(indices[0], indices[-1] + 1)


def place(scores: Scores, words: Sequence[Sequence[Reading]], find_path: PathFinder) -> list[Placement] | None:
    """Of words that each have a reading. None if the frames cannot hold them."""
    placements = _first_pass(scores, words, find_path)
    if placements is None:
        return None
    for run in list(_doubtful_runs(scores, placements)):
        first = placements[run.start - 1].spans[-1][1] if run.start else 0
        end = placements[run.stop].spans[0][0] if run.stop < len(words) else len(scores.table)
        if better := _repair.search(scores, words[run.start : run.stop], range(first, end)):
            placements[run.start : run.stop] = better
    return placements
