"""Tiny untrained models, emissions that a perfect one would give, and files to align."""

import io
import json
import os
import string
from types import SimpleNamespace

import av
import numpy
import pytest
import soundfile
import torch

transformers = pytest.importorskip("transformers")

CHARACTERS = ["<pad>", "<s>", "</s>", "<unk>", "|", *string.ascii_uppercase, "'"]
PIECES = [
    "<unk>",
    "\u2581",
    ",",
    "\u2581the",
    "\u2581cat",
    "\u2581s",
    "at",
    "\u2581on",
    *string.ascii_lowercase,
    "<blank>",
]
TINY = {
    "hidden_size": 16,
    "num_hidden_layers": 0,
    "num_attention_heads": 1,
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 1,
}


def save_model(folder, tokenizer, rate=16000, strides=(5, 8, 8), kind="Wav2Vec2ForCTC"):
    """Each of its frames depends on nearby samples alone."""
    torch.manual_seed(0)
    convolutions = {
        "conv_dim": (8, 8, 8),
        "conv_stride": strides,
        "conv_kernel": [each + 2 for each in strides],
        "feat_extract_norm": "layer",
    }
    config = transformers.Wav2Vec2Config(
        **TINY, **convolutions, vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id
    )
    extractor = transformers.Wav2Vec2FeatureExtractor(
        sampling_rate=rate, do_normalize=False, return_attention_mask=True
    )
    for part in (getattr(transformers, kind)(config), extractor, tokenizer):
        part.save_pretrained(folder)
    return folder


def character_model(folder, **options):
    """20 ms frames, and blank 0."""
    (folder / "vocab.json").write_text(json.dumps({name: index for index, name in enumerate(CHARACTERS)}))
    return save_model(folder, transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json")), **options)


def piece_model(folder):
    """8 kHz, 80 ms frames, no delimiter, and the blank last."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    pieces = Tokenizer(models.Unigram([(name, -1.0) for name in PIECES], unk_id=0))
    pieces.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=pieces, unk_token="<unk>", pad_token="<blank>")
    return save_model(folder, tokenizer, 8000, (10, 8, 8))


def peaked(frames, names=CHARACTERS):
    """From each frame's class."""
    logits = 16.0 * (numpy.array([names.index(each) for each in frames])[:, None] == numpy.arange(len(names)))
    return torch.tensor(logits).log_softmax(-1).half().numpy()


def speak(*parts):
    """Emissions for pieces of text and pauses in seconds; and the time from each text's first letter to its last."""
    frames, spans = [], []
    for part in parts:
        if isinstance(part, str):
            own = [name for letter in part.upper().replace(" ", "|") for name in (letter, "<pad>", "<pad>")]
            spans.append((0.02 * len(frames), 0.02 * (len(frames) + len(own) - 2)))
            frames += [*own, "|", "<pad>"]
        else:
            frames += ["<pad>"] * round(part / 0.02)
    return peaked(frames), spans


def record(name, text, *parts):
    """Writes emissions, a transcript, and audio whose samples tell their own time. Returns the spoken spans."""
    emissions, spans = speak(*parts)
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    numpy.save(f"{name}.npy", emissions)
    soundfile.write(f"{name}.wav", numpy.arange(len(emissions) * 160) / 8000 / 100, 8000)
    with open(f"{name}.txt", "w", encoding="utf-8") as file:
        file.write(text)
    return spans


def entries(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def corpus(names):
    for name in names:
        record(f"corpus/{name}", "hello there", "hello there", 0.5)


def results(folder):
    return sorted(
        path.relative_to(folder).as_posix()
        for path in folder.rglob("*")
        if path.is_file() and ".origins" not in path.parts
    )


def encoded(samples, rate, format, codec, *, new_rate=None, layout="mono", **options):
    """A media file's bytes. With `pipe=True` the muxer cannot go back to complete its header."""
    file = io.BytesIO()
    target = SimpleNamespace(write=file.write) if options.pop("pipe", False) else file
    with av.open(target, "w", format) as media:
        stream = media.add_stream(codec, new_rate or rate, options, layout=layout)
        frame = av.AudioFrame.from_ndarray(numpy.asarray(samples, "float32")[None], "flt", "mono")
        frame.rate, frame.pts = rate, 0
        media.start_encoding()
        media.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()
