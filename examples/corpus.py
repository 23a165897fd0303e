"""A folder of audio files with transcripts, as log-mel features and text."""

import codecs
import sys
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import soundfile
import torch
from torch import Tensor

MEL_BANDS = 64
_AUDIO_SUFFIXES = {".flac", ".mp3", ".ogg", ".opus", ".wav"}
_WINDOW_SECONDS, _HOP_SECONDS, _HIGHEST_HERTZ = 0.025, 0.010, 8000


class CorpusError(Exception):
    """The folder cannot be trained on."""


@dataclass(frozen=True)
class Clip:
    name: str
    features: Tensor
    text: str


def log_mel(samples: Tensor, rate: int) -> Tensor:
    """`[frames, MEL_BANDS]`, normalised. Windows are set in seconds and bands in hertz, so any rate works."""
    window = torch.hann_window(round(_WINDOW_SECONDS * rate))
    size, hop = 2 * len(window), round(_HOP_SECONDS * rate)
    power = torch.stft(samples, size, hop, len(window), window, pad_mode="constant", return_complex=True).abs() ** 2
    mels = torch.log1p(torch.fft.rfftfreq(size, 1 / rate) / 700)
    spacing = torch.log1p(torch.tensor(_HIGHEST_HERTZ / 700)) / (MEL_BANDS + 1)
    triangles = (1 - (mels / spacing - torch.arange(1, MEL_BANDS + 1)[:, None]).abs()).clamp(min=0)
    features: Tensor = (triangles @ power + 1e-5).log().T
    return (features - features.mean(0)) / (features.std(0, correction=0) + 1e-3)


def read_text(path: Path) -> str:
    """With single spaces, from UTF-8, UTF-16 with a byte order mark, or Windows-1252."""
    data = path.read_bytes()
    is_utf_16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ["utf-16"] if is_utf_16 else ["utf-8-sig", "cp1252"]:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return " ".join(unicodedata.normalize("NFC", text).split())
    raise CorpusError(f"{path} is not in a known text encoding; save it as UTF-8")


def read_samples(audio: Path) -> tuple[Tensor, int]:
    """The mean of the channels, and its rate."""
    try:
        channels, rate = soundfile.read(audio, dtype="float32", always_2d=True)
    except soundfile.SoundFileError as error:
        raise CorpusError(f"{audio} cannot be decoded: {error}") from None
    samples = torch.from_numpy(channels).mean(1)
    if len(samples) == 0 or not samples.isfinite().all():
        raise CorpusError(f"{audio} has no samples, or some that are not finite")
    return samples, rate


def clip_files(folder: Path) -> list[tuple[Path, Path]]:
    """Each audio file with its transcript."""
    if not folder.is_dir():
        raise CorpusError(f"{folder} is not a folder")
    files = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    transcripts = {path.stem: path for path in files if path.suffix.lower() == ".txt"}
    clips = []
    for audio in (path for path in files if path.suffix.lower() in _AUDIO_SUFFIXES):
        if audio.stem in transcripts:
            clips.append((audio, transcripts[audio.stem]))
        else:
            print(f"skipping {audio.name}: there is no {audio.stem}.txt", file=sys.stderr)
    if not clips:
        raise CorpusError(f"{folder} has no audio file with a transcript, such as a.wav with a.txt")
    return clips


def load_corpus(folder: Path) -> list[Clip]:
    pairs = clip_files(folder)
    return [Clip(audio.name, log_mel(*read_samples(audio)), read_text(text).lower()) for audio, text in pairs]
