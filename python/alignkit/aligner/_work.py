"""A recording that is ready to be aligned, with all that its results depend on."""

import hashlib
import json
import os
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from alignkit.aligner._aligner import Pipeline
from alignkit.aligner._audio import AudioFile, is_emissions, load_emissions
from alignkit.aligner._entry import Entry
from alignkit.aligner._ledger import Origin, Recording
from alignkit.aligner._transcript import Transcript

# In seconds. Decoders differ in how much of a lossy file's padding they keep.
_LOSSY_SLACK, _LOSSLESS_SLACK = 0.15, 0.002
_LOSSLESS = (".wav", ".flac", ".aif", ".aiff")


@dataclass(frozen=True)
class Work:
    entry: Entry
    transcript: Transcript
    origin: Origin
    pipeline: Pipeline

    @staticmethod
    def of(entry: Entry, transcript: Transcript, pipeline: Pipeline) -> "Work":
        # Encodings and line ends make no difference to a result, but the places of blank lines do.
        text = json.dumps([transcript.line_texts, [each.start for each in transcript.sentences]])
        settings = {
            "duration": entry.seconds,
            "text_digest": hashlib.sha256(text.encode()).hexdigest(),
            "model_digest": pipeline.model.digest,
            "language": pipeline.language,
        }
        recording = Recording(os.path.realpath(entry.audio), entry.offset, entry.occurrence)
        return Work(entry, transcript, Origin.of(recording, entry.name, settings), pipeline)

    def open(self) -> AudioFile:
        return AudioFile.open(self.entry.audio, self.entry.offset, self.entry.seconds)

    def saved_emissions(self) -> tuple[NDArray[Any], float]:
        """Those of an entry that has them in place of audio, as `Pipeline.listen` gives them."""
        entry, frame = self.entry, self.pipeline.model.frame_seconds
        log_probs, _ = self.pipeline.checked(load_emissions(entry.audio), entry.audio)
        kept = log_probs[round(entry.offset / frame) :][: round(entry.seconds / frame) if entry.seconds else None]
        return kept, len(kept) * frame

    def lasts(self, seconds: float) -> bool:
        """Whether that is the length of the entry, or of the whole file if the entry begins at its start."""
        slack = _LOSSLESS_SLACK if self.entry.audio.suffix.lower() in _LOSSLESS else _LOSSY_SLACK
        if is_emissions(self.entry.audio):
            return abs(self.saved_emissions()[1] - seconds) <= 2 * self.pipeline.model.frame_seconds
        stretches = [self.open(), *([] if self.entry.offset else [AudioFile.open(self.entry.audio)])]
        return any(abs(each.estimate - seconds) <= slack for each in stretches) or (
            abs(stretches[0].measure() - seconds) <= slack
        )
