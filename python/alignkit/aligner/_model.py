"""A Hugging Face CTC model, run over overlapping windows."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy
import torch
import transformers
from numpy.typing import NDArray

from alignkit.aligner._audio import Samples
from alignkit.aligner._errors import AlignError, first_line
from alignkit.aligner._scores import INSIDE
from alignkit.aligner._vocabulary import Vocabulary
from alignkit.torch import ctc_align

# Each window keeps the frames of its middle, and the rest is their context.
_KEPT_SECONDS, _CONTEXT_SECONDS = 20.0, 2.0
_BATCH_SECONDS = {"cpu": 30.0, "cuda": 300.0}
_MOST_PADDING = 0.1
# Two lengths that differ by a whole number of frames at any usual frame rate.
_PROBE_SECONDS = (0.64, 1.92)
_MOST_CHARACTER_NAMES_OF_OTHER_LENGTHS = 4


@dataclass(frozen=True)
class Window:
    """`kept` is the frames that it adds to its recording."""

    samples: Samples
    kept: slice


@contextmanager
def _quietly() -> Iterator[None]:
    """Loading reports weights that only training uses."""
    logging: Any = transformers.logging
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if not sys.stderr.isatty():
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, ordinal = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (ordinal or "0").isdigit()):
        raise AlignError(f"device is {name!r}, but must be auto, cpu, cuda or cuda:N")
    if kind == "cuda" and int(ordinal or 0) >= torch.cuda.device_count():
        raise AlignError(f"device is {name}, but PyTorch sees {torch.cuda.device_count()} GPUs; run `alignkit info`")
    return torch.device(name)


def _load(name: str) -> tuple[Any, Any, Any, set[str]]:
    """The network, its feature extractor, its tokenizer, and the weights that the checkpoint lacks."""
    library: Any = transformers
    if not os.path.isdir(name) and (os.path.isabs(name) or name.startswith(".") or os.path.exists(name)):
        raise AlignError(f"cannot load the model {name}: there is no such folder")
    try:
        config = library.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if type(config) not in library.MODEL_FOR_CTC_MAPPING:
            raise AlignError(f"{name} is not a CTC model: it is of the type {config.model_type}")
        network, report = library.AutoModelForCTC.from_pretrained(name, dtype=torch.float32, output_loading_info=True)
        if any("head" in key for key in report["missing_keys"]):
            raise AlignError(f"{name} is not a CTC model: it has no trained output layer")
        extractor = library.AutoFeatureExtractor.from_pretrained(name)
        return network, extractor, library.AutoTokenizer.from_pretrained(name), set(report["missing_keys"])
    except AlignError:
        raise
    except Exception as error:  # The hub, the file formats and each model's class raise their own kinds.
        raise AlignError(f"cannot load the model {name}: {first_line(error)}") from error


def _blank(name: str, chosen: str | int | None, config: Any, tokenizer: Any, classes: int) -> int:
    """A token's text is preferred to its number. Most configurations have no blank, and use the padding for it."""
    if chosen is not None:
        index: int = tokenizer.get_vocab().get(chosen, int(chosen) if str(chosen).isdecimal() else -1)
        if not 0 <= index < classes:
            raise AlignError(f"blank is {chosen!r}, but must be a token of {name}, or a number below {classes}")
        return index
    stated = (getattr(config, "blank_token_id", None), config.pad_token_id, tokenizer.pad_token_id)
    blank: int | None = next((each for each in stated if each is not None), None)
    if blank is None or not 0 <= blank < classes:
        raise AlignError(
            f"{name} has no blank: it states {blank}, which is not one of its {classes} classes; name one with --blank"
        )
    return blank


def _vocabulary(tokenizer: Any, blank: int, classes: int) -> Vocabulary:
    indices = {name: index for name, index in tokenizer.get_vocab().items() if index < classes}
    delimiter = indices.get(getattr(tokenizer, "word_delimiter_token", None) or " ", indices.get(" "))
    names = {index: name for name, index in indices.items()}
    special = {
        *tokenizer.all_special_ids,
        *(index for name, index in indices.items() if name[:1] + name[-1:] in ("<>", "[]")),
    }
    long_names = sum(len(name) > 1 for index, name in names.items() if index not in special)

    def to_pieces(word: str) -> list[int]:
        return [each for each in tokenizer.encode(word, add_special_tokens=False) if each != delimiter]

    has_pieces = long_names > _MOST_CHARACTER_NAMES_OF_OTHER_LENGTHS or "\u2581" in "".join(indices)
    return Vocabulary(names, blank, special, delimiter, to_pieces if has_pieces else None)


class AcousticModel:
    def __init__(self, name: str, device: str, blank: str | int | None) -> None:
        self.device = _device(device)
        with _quietly():
            network, self._extractor, tokenizer, self._untrained = _load(name)
        self._network, self.rate = network.eval().to(self.device), int(self._extractor.sampling_rate)
        # Configurations state the frame rate in many ways, or not at all, so it is measured.
        lengths = [round(seconds * self.rate) for seconds in _PROBE_SECONDS]
        short, long = (self._logits([numpy.sin(numpy.arange(each, dtype=numpy.float32))])[0] for each in lengths)
        self.frame_samples, self.classes = round((lengths[1] - lengths[0]) / (len(long) - len(short))), long.shape[1]
        self.frame_seconds = self.frame_samples / self.rate
        blank = _blank(name, blank, network.config, tokenizer, self.classes)
        self.vocabulary = _vocabulary(tokenizer, blank, self.classes)
        # Without a mask, padding changes the results a little, and only a GPU gains by a batch.
        self._may_pad = self.device.type == "cuda" or getattr(self._extractor, "return_attention_mask", False)

    @cached_property
    def digest(self) -> str:
        """The same for the same weights, classes and blank, whatever the model's name, folder or device."""
        settings = (self.rate, self.frame_samples, getattr(self._extractor, "do_normalize", None))
        digest = hashlib.sha256(repr((settings, sorted(self.vocabulary.names.items()), self.vocabulary.blank)).encode())
        for name, weights in self._network.named_parameters():
            # What the checkpoint lacks is drawn at random on each load.
            if name not in self._untrained:
                digest.update(weights.detach().cpu().contiguous().numpy().data)
        return digest.hexdigest()

    @torch.inference_mode()
    def _logits(self, clips: Sequence[Samples]) -> torch.Tensor:
        inputs = self._extractor(list(clips), sampling_rate=self.rate, padding=True, return_tensors="pt")
        logits: torch.Tensor = self._network(**inputs.to(self.device)).logits
        return logits

    def windows(self, blocks: Iterable[Samples]) -> Iterator[Window]:
        """They begin on whole frames, so their kept frames are those that one long window would have."""
        kept, context = (round(seconds / self.frame_seconds) for seconds in (_KEPT_SECONDS, _CONTEXT_SECONDS))
        held, before, size = numpy.zeros(0, numpy.float32), 0, (kept + 2 * context) * self.frame_samples
        for block in blocks:
            held = numpy.concatenate([held, block])
            while len(held) > size:
                yield Window(held[:size], slice(before, kept + context))
                held, before = held[kept * self.frame_samples :], context
        yield Window(held, slice(before, None))

    def _batches(self, windows: Iterable[Window]) -> Iterator[list[Window]]:
        batch: list[Window] = []
        for window in windows:
            lengths = [len(each.samples) for each in (*batch, window)]
            fits = max(lengths) * len(lengths) <= _BATCH_SECONDS[self.device.type] * self.rate
            if batch and not (fits and max(lengths) <= min(lengths) * (1 + _MOST_PADDING * self._may_pad)):
                yield batch
                batch = []
            batch.append(window)
        yield from filter(None, [batch])

    def log_probs(self, windows: Iterable[Window], advance: Callable[[float], object]) -> Iterator[NDArray[Any]]:
        """Of each window's kept frames, in float16. Similar neighbours share a batch. `advance` gets seconds."""
        least = round(_PROBE_SECONDS[0] * self.rate) // 4
        for batch in self._batches(windows):
            clips = [numpy.pad(each.samples, (0, max(least - len(each.samples), 0))) for each in batch]
            longest = max(map(len, clips))
            for window, rows in zip(batch, self._logits(clips).log_softmax(-1).half().cpu().numpy(), strict=True):
                padding = -(-(longest - len(window.samples)) // self.frame_samples)
                kept = rows[: max(len(rows) - padding, 0)][window.kept]
                advance(len(kept) * self.frame_seconds)
                yield kept

    def find_path_on_device(self, table: NDArray[Any], labels: list[int]) -> tuple[list[int], list[int]]:
        path = ctc_align(
            torch.from_numpy(table).to(self.device)[None], torch.tensor([labels], device=self.device), blank=INSIDE
        )
        return path.starts[0].tolist(), path.ends[0].tolist()
