"""From a recording and its transcript to the times of the words."""

import os
import shlex
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy
from numpy.typing import NDArray
from tqdm import tqdm

from alignkit._align_options import DEFAULT_MODEL
from alignkit.aligner import _placing, _timing
from alignkit.aligner._audio import AudioFile, Samples, is_emissions, load_emissions, mono, resampled
from alignkit.aligner._errors import AlignError, MismatchWarning
from alignkit.aligner._result import AlignedText
from alignkit.aligner._scores import Placement, Scores
from alignkit.aligner._spoken import check_language
from alignkit.aligner._text import read_text
from alignkit.aligner._transcript import Transcript
from alignkit.aligner._vocabulary import Reading

if TYPE_CHECKING:
    from alignkit.aligner._model import AcousticModel

PathLike: TypeAlias = str | os.PathLike[str]

_MISMATCH_BELOW = 0.4
# The least share of the frames that a blank takes, even in fast speech.
_BLANK_SHARE = 0.25
# Frames times labels from which a GPU is worth the copy, and the first compilation.
_LARGE_LATTICE = 10**9


def as_transcript(transcript: PathLike) -> Transcript:
    """A string is the text itself."""
    if isinstance(transcript, str):
        return Transcript.parse(transcript, "the transcript")
    return Transcript.parse(read_text(Path(transcript)), f"the transcript {os.fspath(transcript)}")


class Pipeline:
    """The steps behind `Aligner` and the commands. The model is loaded when first needed, after the cheaper checks."""

    def __init__(self, model: PathLike, device: str, language: str, blank: str | int | None, progress: bool) -> None:
        check_language(language)
        self._name, self._device, self.language, self._progress = os.fspath(model), device, language, progress
        self._blank = blank

    @property
    def settings(self) -> tuple[str, str, str, str | int | None, bool]:
        return self._name, self._device, self.language, self._blank, self._progress

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Only an `Aligner` that version 0.1.0 pickled holds a pipeline."""
        vars(self).update(state, language=state["_language"], _blank=None)

    @cached_property
    def model(self) -> "AcousticModel":
        from alignkit.aligner._model import AcousticModel  # PyTorch and transformers take seconds to import.

        return AcousticModel(self._name, self._device, self._blank)

    def listen(self, blocks: Iterator[Samples], rate: float, seconds: float) -> tuple[NDArray[Any], float]:
        """The log-probabilities, and the true length, which `seconds` estimates."""
        model, count = self.model, 0

        def counted() -> Iterator[Samples]:
            nonlocal count
            for block in blocks:
                count += len(block)
                yield block

        bar_format = "{percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} s of audio [{elapsed}<{remaining}]"
        with tqdm(
            total=seconds + 1, bar_format=bar_format, leave=False, disable=None if self._progress else True
        ) as bar:

            def advance(heard: float) -> None:
                # The bar cannot be drawn past its total, and a header may understate that.
                bar.total = max(seconds, count / rate) + 1
                bar.update(heard)

            parts = list(model.log_probs(model.windows(resampled(counted(), rate, model.rate)), advance))
        return numpy.concatenate(parts), count / rate

    def listen_to_clips(self, clips: Sequence[tuple[Samples, int]]) -> list[NDArray[Any]]:
        """In batches. Each clip is samples and their rate."""
        model = self.model
        windows = [
            (index, each)
            for index, (samples, rate) in enumerate(clips)
            for each in model.windows(resampled([samples], rate, model.rate))
        ]
        order = sorted(range(len(windows)), key=lambda index: len(windows[index][1].samples))
        parts = dict(zip(order, model.log_probs((windows[index][1] for index in order), lambda _: None), strict=True))
        return [
            numpy.concatenate([parts[each] for each in own])
            for _, own in groupby(range(len(windows)), lambda index: windows[index][0])
        ]

    def checked(self, emissions: NDArray[Any], name: object) -> tuple[NDArray[Any], float]:
        """As `listen` gives them, from a caller's logits or log-probabilities."""
        scores = emissions[0] if emissions.ndim == 3 and len(emissions) == 1 else emissions
        if scores.dtype.kind != "f" or scores.shape[1:] != (self.model.classes,):
            found = f"{scores.dtype} of shape {list(emissions.shape)}"
            raise AlignError(
                f"{name} is {found}, but emissions of {self._name} are floats of shape [T, {self.model.classes}]"
            )
        top = scores.max(1, keepdims=True)
        if not numpy.isfinite(top).all():
            raise AlignError(f"{name} has a frame with NaN or +inf, or with no finite score")
        totals = numpy.exp(scores - top).sum(1, keepdims=True, dtype=numpy.float32)
        if len(scores) and scores.min() >= 0 and numpy.allclose(scores.sum(1), 1, atol=0.01):
            raise AlignError(f"{name} holds probabilities, but emissions are their logarithms")
        return scores - top - numpy.log(totals).astype(scores.dtype), len(scores) * self.model.frame_seconds

    def _readings(self, transcript: Transcript, frames: int) -> dict[str, list[Reading]] | None:
        """Of each distinct word. None as soon as their tokens outnumber the frames, which bounds the work."""
        known, tokens = dict[str, list[Reading]](), 0
        for word in transcript.words:
            if word not in known:
                known[word] = self.model.vocabulary.readings(word, self.language)
            tokens += max(len(known[word][0].classes), 1) if known[word] else 0
            if tokens > frames:
                return None
        return known

    def _find_path(self, table: NDArray[Any], labels: list[int]) -> tuple[list[int], list[int]]:
        if self.model.device.type == "cuda" and len(labels) * len(table) >= _LARGE_LATTICE:
            # PyTorch also runs on GPUs that our kernels do not: AMD's, older ones, or any without NVRTC.
            with suppress(RuntimeError, ValueError, MemoryError):
                return self.model.find_path_on_device(table, labels)
        return _placing.on_cpu(table, labels)

    def place(self, log_probs: NDArray[Any], seconds: float, transcript: Transcript) -> AlignedText:
        model = self.model
        if not numpy.isfinite(log_probs.max(1)).all():
            raise AlignError(f"the model {self._name} gave NaN for this audio")
        too_long = AlignError(
            f"the transcript is too long for the audio: its {len(transcript.words)} words, with the gaps between them, "
            f"do not fit the {len(log_probs)} frames of {seconds:.2f} s"
        )
        if (known := self._readings(transcript, len(log_probs))) is None:
            raise too_long
        readings = [known[word] for word in transcript.words]
        spoken = [each for each in readings if each]
        if not spoken:
            raise AlignError("the transcript has no words, only punctuation")
        classes = (index for own in known.values() for reading in own for index in reading.classes)
        scores = Scores(log_probs, model.frame_seconds, model.vocabulary, classes)
        if (placed := _placing.place(scores, spoken, self._find_path)) is None:
            raise too_long
        in_order = iter(placed)
        placements = [next(in_order) if each else Placement() for each in readings]
        return _timing.timed(transcript, readings, placements, scores, model.vocabulary, seconds)

    def mismatch(self, result: AlignedText, log_probs: NDArray[Any]) -> str | None:
        """A warning, if the score is low. A CTC model emits its blank far more often than any other class."""
        if result.score >= _MISMATCH_BELOW:
            return None
        message = (
            f"the transcript does not seem to match the audio: its score is {result.score:.2f}, so the times are "
            "unreliable"
        )
        vocabulary, counts = self.model.vocabulary, numpy.bincount(log_probs.argmax(1))
        commonest = int(counts.argmax())
        if commonest in (vocabulary.blank, vocabulary.delimiter) or counts[commonest] < _BLANK_SHARE * len(log_probs):
            return message
        token = vocabulary.names.get(commonest, str(commonest))
        return f"{message}; the model mostly emits {token}, so if that is its blank, give --blank {shlex.quote(token)}"


class Aligner:
    """Holds a model, for aligning many recordings. Bad input raises `AlignError`.

    Args:
        model: The name or folder of a Hugging Face CTC model.
        device: "auto", "cpu", "cuda" or "cuda:N".
        language: That in which numbers are spelled out, such as "en" or "de".
        blank: The blank's text or number, for a model whose configuration names the wrong one.
        progress: Shows a bar on standard error, if that is a terminal.
    """

    def __init__(
        self,
        model: PathLike = DEFAULT_MODEL,
        *,
        device: str = "auto",
        language: str = "en",
        blank: str | int | None = None,
        progress: bool = False,
    ) -> None:
        self._pipeline = Pipeline(model, device, language, blank, progress)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the settings, and its reader loads the model again."""
        return vars(self) | {"_pipeline": self._pipeline.settings}

    def __setstate__(self, state: dict[str, Any]) -> None:
        kept = state["_pipeline"]
        vars(self).update(state, _pipeline=kept if isinstance(kept, Pipeline) else Pipeline(*kept))

    def _listen(self, audio: PathLike | NDArray[Any], sample_rate: float | None) -> tuple[NDArray[Any], float]:
        if isinstance(audio, str | os.PathLike):
            if is_emissions(path := Path(audio)):
                return self._pipeline.checked(load_emissions(path), path)
            file = AudioFile.open(path)
            return self._pipeline.listen(file.blocks(), file.rate, file.estimate)
        array = numpy.asarray(audio)
        if sample_rate is None and array.ndim > 1:
            return self._pipeline.checked(array, "audio, which has no sample_rate,")
        if sample_rate is None or not 1 <= sample_rate < numpy.inf:
            raise AlignError(f"sample_rate is {sample_rate}, but samples need one of at least 1")
        if array.dtype.kind not in "fi" or array.ndim not in (1, 2) or not array.size or array[0].size > len(array):
            raise AlignError(
                f"audio is {array.dtype} of shape {list(array.shape)}, but must be [samples] or [samples, channels]"
            )
        samples = mono(array.reshape(len(array), -1), "audio")
        samples /= -numpy.iinfo(array.dtype).min if array.dtype.kind == "i" else 1
        return self._pipeline.listen(iter([samples]), sample_rate, len(samples) / sample_rate)

    def emissions(self, audio: PathLike | NDArray[Any], *, sample_rate: float | None = None) -> NDArray[Any]:
        """The model's log-probabilities, `[T, V]`. They, or a `.npy` file of them, can stand for the audio."""
        return self._listen(audio, sample_rate)[0]

    def align(
        self, audio: PathLike | NDArray[Any], transcript: PathLike, *, sample_rate: float | None = None
    ) -> AlignedText:
        """A time for every word. It gives a `MismatchWarning` if the text is plainly not that of the audio.

        Args:
            audio: The path of a file; samples, `[samples]` or `[samples, channels]`, with their `sample_rate`; or
                emissions.
            transcript: The text as a string, or a `Path` to read it from.
        """
        parsed = as_transcript(transcript)
        log_probs, seconds = self._listen(audio, sample_rate)
        result = self._pipeline.place(log_probs, seconds, parsed)
        if message := self._pipeline.mismatch(result, log_probs):
            warnings.warn(message, MismatchWarning, stacklevel=2)
        return result


def align(
    audio: PathLike | NDArray[Any],
    transcript: PathLike,
    *,
    model: PathLike = DEFAULT_MODEL,
    device: str = "auto",
    language: str = "en",
    blank: str | int | None = None,
    sample_rate: float | None = None,
    progress: bool = False,
) -> AlignedText:
    """`Aligner.align`, with a model that is loaded for this call."""
    aligner = Aligner(model, device=device, language=language, blank=blank, progress=progress)
    return aligner.align(audio, transcript, sample_rate=sample_rate)
