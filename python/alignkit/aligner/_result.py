"""An aligned transcript. Times are in seconds, in whole milliseconds, and scores run from 0 to 1."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Span:
    """A token, a line or a sentence.

    Attributes:
        words: The positions of the words that it covers, or of the one that a token is part of.
    """

    text: str
    start: float
    end: float
    score: float
    words: range


@dataclass(frozen=True)
class Word:
    """A word as typed. Words never overlap, and each has a length.

    Attributes:
        score: The mean of its tokens' probabilities; 0 if it has no tokens.
        estimated: Whether it was spelled by a guess, matched by a wildcard, or only placed between its neighbours.
        missing: Whether the audio lacks it.
    """

    text: str
    start: float
    end: float
    score: float
    estimated: bool
    missing: bool


@dataclass(frozen=True)
class AlignedText:
    """Attributes:
    score: The mean of all tokens' probabilities, with 0 for those of missing words.
    untranscribed: The start and end of each stretch of speech that the text lacks.
    """

    duration: float
    score: float
    words: list[Word]
    lines: list[Span]
    sentences: list[Span]
    tokens: list[Span]
    untranscribed: list[tuple[float, float]]
