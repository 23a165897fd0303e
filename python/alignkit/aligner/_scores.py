"""What each frame costs as a token, a pause or speech that the text lacks. The frame's best class costs nothing."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy
from numpy.typing import NDArray

from alignkit.aligner._vocabulary import Reading, Vocabulary

# The columns before those of the tokens.
INSIDE, PAUSE, UNTRANSCRIBED, OUTSIDE, WILDCARD_SPEECH, WILDCARD_PAUSE, FIRST_TOKEN = range(7)

# Costs are in nats. Models are far too sure of themselves, so past this a wrong token costs little more.
_WRONG_TOKEN = 8.0
# For each frame of speech. Before and after the text it is less, which keeps the first and last words with the rest.
_UNTRANSCRIBED, _OUTSIDE = 1.5, 1.0
# A little above untranscribed speech, so that a wildcard leaves a long stretch to that.
_WILDCARD = 1.52
# For a delimiter inside a word, and for each second of blanks there, which keeps a word from spreading into a pause.
_INNER_DELIMITER, _INNER_SECOND = 1.5, 2.5
# Likewise inside a wildcard, which may stand for several words.
_WILDCARD_DELIMITER, _WILDCARD_SECOND = 0.4, 4.0
_BLOCK_FRAMES = 1 << 12


@dataclass
class Placement:
    """Where a word was found: each token's first frame and end, or one pair for a wildcard. It may have none."""

    reading: Reading | None = None
    spans: list[tuple[int, int]] = field(default_factory=list)


class Scores:
    """Words need a frame between them, which a model without a delimiter does not leave. Its frames count twice."""

    def __init__(
        self, log_probs: NDArray[Any], frame_seconds: float, vocabulary: Vocabulary, classes: Iterable[int]
    ) -> None:
        self.repeats = 2 if vocabulary.delimiter is None else 1
        self.frame_seconds, self._log_probs = frame_seconds / self.repeats, log_probs
        self.columns = {each: column for column, each in enumerate(sorted(set(classes)), FIRST_TOKEN)}
        self.table = numpy.empty((len(log_probs) * self.repeats, FIRST_TOKEN + len(self.columns)), numpy.float32)
        for first in range(0, len(log_probs), _BLOCK_FRAMES):
            block = self._block(log_probs[first : first + _BLOCK_FRAMES].astype(numpy.float32), vocabulary)
            self.table[first * self.repeats :][: len(block) * self.repeats] = block.repeat(self.repeats, 0)
        self.is_speech = self.table[:, PAUSE] < -_UNTRANSCRIBED

    def _block(self, log_probs: NDArray[numpy.float32], vocabulary: Vocabulary) -> NDArray[numpy.float32]:
        scores = (log_probs - log_probs.max(1, keepdims=True)).clip(-10 * _WRONG_TOKEN)
        scores = numpy.maximum(scores, 0.1 * scores - 0.9 * _WRONG_TOKEN)
        pause, blank = scores[:, vocabulary.pauses].max(1), scores[:, vocabulary.blank].copy()
        block = numpy.empty((len(scores), FIRST_TOKEN + len(self.columns)), numpy.float32)
        block[:, FIRST_TOKEN:] = scores[:, list(self.columns)]
        scores[:, vocabulary.pauses] = -_WRONG_TOKEN
        block[:, INSIDE] = numpy.maximum(blank, pause - _INNER_DELIMITER) - _INNER_SECOND * self.frame_seconds
        block[:, PAUSE] = pause
        block[:, UNTRANSCRIBED] = numpy.maximum(pause, -_UNTRANSCRIBED)
        block[:, OUTSIDE] = numpy.maximum(pause, -_OUTSIDE)
        block[:, WILDCARD_SPEECH] = scores.max(1) - _WILDCARD
        in_wildcard = numpy.maximum(blank, pause - _WILDCARD_DELIMITER)
        block[:, WILDCARD_PAUSE] = in_wildcard - _WILDCARD_SECOND * self.frame_seconds
        return block

    def columns_of(self, reading: Reading) -> list[int]:
        return [self.columns[each] for each in reading.classes] or [WILDCARD_SPEECH]

    def confidences(self, placement: Placement) -> list[float]:
        """Each token's highest probability in its frames."""
        pairs = zip(placement.reading.classes if placement.reading else (), placement.spans, strict=False)
        peaks = [
            self._log_probs[first // self.repeats : -(-end // self.repeats), each].max() for each, (first, end) in pairs
        ]
        confidences: list[float] = numpy.exp(peaks, dtype=float).clip(max=1).tolist()
        return confidences
