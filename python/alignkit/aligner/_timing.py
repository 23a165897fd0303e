"""From the frames at which a model emits tokens to the times of words, lines and sentences."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from statistics import fmean

import numpy

from alignkit.aligner._result import AlignedText, Span, Word
from alignkit.aligner._scores import Placement, Scores
from alignkit.aligner._transcript import Transcript
from alignkit.aligner._vocabulary import Reading, Vocabulary

# In milliseconds. A token is emitted inside its sound, so a word reaches beyond its first and last tokens.
_LEAD, _TAIL = 70, 60
# A shorter gap between two words' tokens is no pause, and the first word gets a third of it.
_LEAST_PAUSE = 160
# For a word that was not found: the most for each character, and the least in all if its neighbours can spare it.
_PER_CHARACTER, _LEAST_LENGTH = 100, 10
_LEAST_UNTRANSCRIBED_FRAMES = 4

_Times = list[tuple[int, int]]


def _widened(spans: _Times, duration: int) -> _Times:
    starts, ends = [max(start - _LEAD, 0) for start, _ in spans], [min(end + _TAIL, duration) for _, end in spans]
    for index, ((_, end), (start, _)) in enumerate(pairwise(spans)):
        if start - end < _LEAST_PAUSE:
            ends[index] = starts[index + 1] = end + (start - end) // 3
    return list(zip(starts, ends, strict=True))


def _untranscribed(scores: Scores, found: Sequence[Placement]) -> _Times:
    """In frames."""
    edges = [0, *(frame for each in found for frame in (each.spans[0][0], each.spans[-1][1])), len(scores.table)]
    speech = [
        first + numpy.flatnonzero(scores.is_speech[first:end])
        for first, end in zip(edges[::2], edges[1::2], strict=True)
    ]
    return [
        (int(each[0]), int(each[-1]) + 1)
        for each in speech
        if len(each) >= _LEAST_UNTRANSCRIBED_FRAMES * scores.repeats
    ]


def _with_the_rest(words: list[str], known: dict[int, tuple[int, int]], duration: int) -> _Times:
    """Puts the words without a time after the word before them, or at the beginning, before the first."""
    times = dict(known)
    for is_known, group in groupby(range(len(words)), known.__contains__):
        if is_known:
            continue
        run = list(group)
        first, end = known.get(run[0] - 1, (0, 0))[1], known.get(run[-1] + 1, (duration, duration))[0]
        characters = numpy.cumsum([0, *(len(words[index]) for index in run)])
        length = min(end - first, _PER_CHARACTER * int(characters[-1]))
        edges = (end - length if run[0] == 0 else first) + characters * length // characters[-1]
        times.update(zip(run, pairwise(edges.tolist()), strict=True))
    return [times[index] for index in range(len(words))]


def _with_lengths(times: _Times, is_found: Sequence[bool], duration: int) -> _Times:
    """Gives every word a length. A few that have none borrow it from the word after them, and many get less."""
    ends, least = [0], []
    for is_kept, group in groupby(is_found):
        count = len(list(group))
        least += [1 if is_kept else max(min(_LEAST_LENGTH, 2 * _LEAST_LENGTH // count), 1)] * count
    pushed = []
    for (start, end), length in zip(times, least, strict=True):
        start = max(start, ends[-1])
        ends.append(max(end, start + length))
        pushed.append((start, ends[-1]))
    limit = max(duration, sum(least))
    for index in reversed(range(len(pushed))):
        end = min(pushed[index][1], limit)
        limit = min(pushed[index][0], end - least[index])
        pushed[index] = (limit, end)
    return pushed


def timed(
    transcript: Transcript,
    readings: Sequence[Sequence[Reading]],
    placements: Sequence[Placement],
    scores: Scores,
    vocabulary: Vocabulary,
    seconds: float,
) -> AlignedText:
    """`readings` and `placements` have an entry for every word."""
    duration = int(1000 * seconds)

    def milliseconds(frame: int) -> int:
        return min(round(1000 * frame * scores.frame_seconds), duration)

    found = {index: each for index, each in enumerate(placements) if each.spans}
    spans = [(milliseconds(each.spans[0][0]), milliseconds(each.spans[-1][1])) for each in found.values()]
    times = _with_the_rest(transcript.words, dict(zip(found, _widened(spans, duration), strict=True)), duration)
    times = _with_lengths(times, [bool(each.spans) for each in placements], duration)

    words, tokens, evidence = [], [], []
    for index, (text, own, placement, (start, end)) in enumerate(
        zip(transcript.words, readings, placements, times, strict=True)
    ):
        reading, confidences = placement.reading, scores.confidences(placement)
        is_estimated, is_missing = reading is None or reading.is_guess, reading is None and bool(own)
        words.append(
            Word(text, start / 1000, end / 1000, round(fmean(confidences or [0]), 4), is_estimated, is_missing)
        )
        evidence.append(confidences or [0.0] * (max(len(own[0].classes), 1) if own else 0))
        for token, frames, confidence in zip(
            reading.classes if reading else (), placement.spans, confidences, strict=False
        ):
            first, last = (min(max(milliseconds(frame), start), end) / 1000 for frame in frames)
            tokens.append(Span(vocabulary.names[token], first, last, round(confidence, 4), range(index, index + 1)))

    def score(run: range) -> float:
        return round(fmean([each for index in run for each in evidence[index]] or [0]), 4)

    def span(text: str, run: range) -> Span:
        return Span(text, words[run[0]].start, words[run[-1]].end, score(run), run)

    return AlignedText(
        max(duration / 1000, words[-1].end),
        score(range(len(words))),
        words,
        list(map(span, transcript.line_texts, transcript.lines)),
        [span(" ".join(transcript.words[run.start : run.stop]), run) for run in transcript.sentences],
        tokens,
        [
            (milliseconds(first) / 1000, milliseconds(end) / 1000)
            for first, end in _untranscribed(scores, [*found.values()])
        ],
    )
