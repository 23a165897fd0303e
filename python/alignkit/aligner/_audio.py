"""Audio as a stream of mono samples, and emissions that stand in for it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy
import soundfile
import soxr
from numpy.typing import NDArray

from alignkit.aligner._errors import AlignError, first_line

Samples: TypeAlias = NDArray[numpy.float32]

AUDIO_SUFFIXES = frozenset({".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff"})
_BLOCK_SAMPLES = 1 << 16


def is_emissions(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def load_emissions(path: Path) -> NDArray[Any]:
    try:
        array = numpy.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise AlignError(f"cannot read {path} as a NumPy array: {first_line(error)}") from None
    return numpy.asarray(array)


def resampled(blocks: Iterator[Samples], rate: float, new_rate: int) -> Iterator[Samples]:
    if rate == new_rate:
        yield from blocks
        return
    stream = soxr.ResampleStream(rate, new_rate, 1, dtype="float32")
    yield from map(stream.resample_chunk, blocks)
    yield stream.resample_chunk(numpy.zeros(0, numpy.float32), last=True)


def mono(channels: NDArray[Any], name: object) -> Samples:
    """From `[samples, channels]`."""
    samples: Samples = channels.mean(1, dtype=numpy.float32)
    if not numpy.isfinite(samples).all():
        raise AlignError(f"{name} has samples that are NaN or infinite")
    return samples


@contextmanager
def _decoding(path: Path) -> Iterator[Any]:
    try:
        # Opened here, so that the system says why if it cannot be.
        with open(path, "rb") as file, soundfile.SoundFile(os.dup(file.fileno())) as sound:
            yield sound
    except OSError as error:
        raise AlignError(f"cannot read {path}: {first_line(error)}") from None
    except soundfile.SoundFileError as error:
        cause = str(getattr(error, "error_string", error)).rstrip(".")
        raise AlignError(f"cannot decode {path} as WAV, FLAC, MP3 or OGG audio: {cause}") from None


@dataclass(frozen=True)
class AudioFile:
    """A file, or `seconds` of it from `offset` on. That length is the header's, and so may be a little off."""

    path: Path
    rate: int
    seconds: float
    offset: float | None = None

    @staticmethod
    def open(path: Path, offset: float | None = None, seconds: float | None = None) -> "AudioFile":
        with _decoding(path) as sound:
            rate, rest = sound.samplerate, sound.frames / sound.samplerate - (offset or 0)
        if rest <= 0:
            raise AlignError(f"{path} has no audio" + (f" after {offset} s" if offset else ""))
        return AudioFile(path, rate, min(rest, seconds or rest), offset)

    def blocks(self) -> Iterator[Samples]:
        left = numpy.inf if self.offset is None else round(self.seconds * self.rate)
        with _decoding(self.path) as sound:
            if self.offset:
                sound.seek(round(self.offset * self.rate))
            while len(block := sound.read(int(min(_BLOCK_SAMPLES, left)), "float32", always_2d=True)):
                left -= len(block)
                yield mono(block, self.path)

    def cut(self, times: list[tuple[float, float]]) -> Iterator[Samples]:
        """Stretches in order, in one pass, since not every format can seek to a sample."""
        blocks, held, position = self.blocks(), numpy.zeros(0, numpy.float32), 0
        for first, end in ((round(start * self.rate), round(end * self.rate)) for start, end in times):
            while position + len(held) < end and (block := next(blocks, None)) is not None:
                passed = min(max(first - position, 0), len(held))
                held, position = numpy.concatenate([held[passed:], block]), position + passed
            yield held[first - position : end - position]
