"""`alignkit align-corpus`."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray
from tqdm import tqdm

from alignkit._align_options import SUFFIXES
from alignkit.aligner._align_command import clip_folder
from alignkit.aligner._aligner import Pipeline, as_transcript, mismatch
from alignkit.aligner._audio import AudioFile, Samples, is_emissions, load_emissions
from alignkit.aligner._corpus import Entry, find_entries
from alignkit.aligner._errors import AlignError, first_line
from alignkit.aligner._files import make_folder, write_whole
from alignkit.aligner._formats import dumps
from alignkit.aligner._ranks import Rank
from alignkit.aligner._transcript import Transcript

# Clips up to this long are decoded whole, and wait until there is enough to sort into batches.
_LONGEST_CLIP_SECONDS, _WAITING_SECONDS = 60.0, 600.0


class _Clip(NamedTuple):
    entry: Entry
    transcript: Transcript
    audio: AudioFile
    samples: Samples


class _Job:
    def __init__(self, settings: Namespace, rank: Rank) -> None:
        self.settings, self.clips = settings, clip_folder(settings)
        self.pipeline = Pipeline(settings.model, rank.device(settings.device), settings.language, progress=True)
        self.waiting: list[_Clip] = []
        self.aligned = self.failed = 0

    def output_of(self, entry: Entry) -> Path:
        return Path(self.settings.output, entry.name + SUFFIXES[self.settings.format])

    def is_finished(self, entry: Entry) -> bool:
        return (
            not entry.fault and os.path.isfile(self.output_of(entry)) and (not self.clips or self.clips.has(entry.name))
        )

    @contextmanager
    def reporting(self, entry: Entry) -> Iterator[None]:
        """One entry's failure, even for lack of memory, does not stop the rest."""
        try:
            yield
        except (AlignError, OSError, MemoryError, RuntimeError) as error:
            self.failed += 1
            tqdm.write(f"alignkit: error: {entry.label}: {first_line(error)}", file=sys.stderr)

    def finish(
        self, entry: Entry, transcript: Transcript, audio: AudioFile | None, heard: tuple[NDArray[Any], float]
    ) -> None:
        result, output = self.pipeline.place(*heard, transcript), self.output_of(entry)
        if message := mismatch(result):
            tqdm.write(f"alignkit: warning: {entry.label}: {message}", file=sys.stderr)
        if self.clips and audio:
            self.clips.add(entry.name, audio, result)
        make_folder(output.parent)
        write_whole(output, dumps(result, self.settings.format, level=self.settings.level, name=entry.name))
        self.aligned += 1

    def take(self, entry: Entry) -> None:
        with self.reporting(entry):
            if entry.fault:
                raise AlignError(entry.fault)
            transcript = as_transcript(entry.transcript)
            if is_emissions(entry.audio):
                if self.clips:
                    raise AlignError("--clips needs audio, not emissions")
                return self.finish(
                    entry, transcript, None, self.pipeline.checked(load_emissions(entry.audio), entry.audio)
                )
            audio = AudioFile.open(entry.audio, entry.offset, entry.seconds)
            if audio.seconds > _LONGEST_CLIP_SECONDS:
                return self.finish(
                    entry, transcript, audio, self.pipeline.listen(audio.blocks(), audio.rate, audio.seconds)
                )
            self.waiting.append(
                _Clip(entry, transcript, audio, numpy.concatenate([numpy.zeros(0, numpy.float32), *audio.blocks()]))
            )
        if sum(each.audio.seconds for each in self.waiting) >= _WAITING_SECONDS:
            self.flush()

    def flush(self) -> None:
        clips, self.waiting = self.waiting, []
        inputs = [(each.samples, each.audio.rate) for each in clips]
        try:
            together = self.pipeline.listen_to_clips(inputs) if clips else []
        except (MemoryError, RuntimeError):
            together = []  # One by one, each then succeeds or is reported.
        for index, (entry, transcript, audio, samples) in enumerate(clips):
            with self.reporting(entry):
                log_probs = together[index] if together else self.pipeline.listen_to_clips([inputs[index]])[0]
                self.finish(entry, transcript, audio, (log_probs, len(samples) / audio.rate))


def run(settings: Namespace) -> int:
    rank = Rank.of_this_process()
    job, outputs = _Job(settings, rank), [each for each in (settings.output, settings.clips) if each]
    # Shared out before the finished ones are dropped, since ranks look at different moments.
    own = find_entries(settings.corpus, outputs)[rank.index :: rank.count]
    remaining = [each for each in own if settings.overwrite or not job.is_finished(each)]
    if remaining:
        job.pipeline.model  # noqa: B018 - a model that cannot be loaded is one error, and not one for each entry.
    for folder in outputs:
        make_folder(folder)
    for entry in tqdm(remaining, unit="file", leave=False, disable=None if rank.local == 0 else True):
        job.take(entry)
    job.flush()
    summary = f"{job.aligned} aligned, {len(own) - len(remaining)} already done, {job.failed} failed"
    summary += f"; {job.clips.write_lists()}" if job.clips else ""
    print(f"rank {rank.index} of {rank.count}: {summary}" if rank.count > 1 else summary, file=sys.stderr)
    rank.wait_for_the_others()
    return 1 if job.failed else 0
