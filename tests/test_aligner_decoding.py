"""Media files as programs write them and people join them."""

import json

import numpy
import pytest
import soundfile
from alignkit.aligner import Aligner, AlignError
from alignkit.aligner._audio import AudioFile, resampled
from speech_support import encoded
from support import ROOT

RATE = 16000
FORMATS = {
    "a.mp3": ("mp3", "libmp3lame"),
    "a.ogg": ("ogg", "libopus"),
    "a.flac": ("flac", "flac"),
    "a.wav": ("wav", "pcm_s24le"),
    "a.m4a": ("ipod", "aac"),
    "a.mp4": ("mp4", "aac"),
    "a.aac": ("adts", "aac"),
    "a.webm": ("webm", "libopus"),
    "a.mkv": ("matroska", "flac"),
}


def chirp(seconds):
    """No stretch of it is like another."""
    return 0.5 * numpy.sin(2 * numpy.pi * 20 * (2 + numpy.arange(round(seconds * RATE)) / RATE) ** 2)


def samples_of(path, *stretch):
    file = AudioFile.open(path, *stretch)
    return numpy.concatenate(list(file.blocks())), file.rate


@pytest.fixture
def duration(run, tmp_path):
    """Aligns a file, and checks that nothing is said but that the untrained model disagrees with the text."""

    def duration(name, data):
        (tmp_path / name).write_bytes(data)
        (tmp_path / "a.txt").write_text("hello")
        status, output, errors = run("align", name, "a.txt")
        assert status == 0 and all("does not seem to match" in line for line in errors.splitlines())
        return json.loads(output)["duration"]

    return duration


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_is_aligned_quietly(duration, name):
    speech = numpy.concatenate([soundfile.read(each)[0] for each in sorted(ROOT.glob("examples/speech/*.flac"))])
    assert duration(name, encoded(speech, RATE, *FORMATS[name])) == pytest.approx(len(speech) / RATE, abs=0.15)


@pytest.mark.parametrize("name", ["a.mp3", "a.flac", "a.wav", "a.webm"])
def test_a_file_that_was_written_to_a_pipe_is_whole(duration, name):
    # With a variable bit rate, a loud start makes the file seem shorter than it is.
    samples = numpy.concatenate([numpy.random.default_rng(0).normal(0, 0.2, RATE), numpy.zeros(4 * RATE)])
    options = {"flags": "+qscale", "global_quality": "236"} if name == "a.mp3" else {}
    assert duration(name, encoded(samples, RATE, *FORMATS[name], pipe=True, **options)) == pytest.approx(5, abs=0.15)


@pytest.mark.parametrize(
    ("name", "second"),
    [("a.mp3", {}), ("a.mp3", {"new_rate": 44100, "layout": "stereo"}), ("a.ogg", {}), ("a.flac", {}), ("a.aac", {})],
)
def test_joined_files_are_whole(duration, name, second):
    data = encoded(chirp(2), RATE, *FORMATS[name]) + encoded(chirp(3), RATE, *FORMATS[name], **second)
    assert duration(name, data) == pytest.approx(5, abs=0.25)


@pytest.mark.parametrize(
    ("name", "parts"),
    [*((name, [9]) for name in FORMATS), ("a.mp3", [3, 6]), ("a.ogg", [2, 7]), ("a.flac", [5, 4])],
    ids=str,
)
def test_a_stretch_has_the_samples_of_the_whole(tmp_path, name, parts):
    (path := tmp_path / name).write_bytes(b"".join(encoded(chirp(each), RATE, *FORMATS[name]) for each in parts))
    whole, rate = samples_of(path)
    # Matroska's timestamps are whole milliseconds.
    slack = rate // 1000 if name in ("a.webm", "a.mkv") else 0
    for offset in (0.5, 4.5, 7.25):
        part, first = samples_of(path, offset, 1.0)[0], round(offset * rate)
        assert min(abs(part - whole[first + shift :][:rate]).max() for shift in range(-slack, slack + 1)) < 0.02


@pytest.mark.parametrize("rate", [8000, 22050.5, 44100])
def test_resampling_keeps_the_time(rate):
    def tone(rate):
        return numpy.sin(2 * numpy.pi * 200 * numpy.arange(round(10 * rate)) / rate).astype("float32")

    found = numpy.concatenate(list(resampled(iter(numpy.array_split(tone(rate), 3)), rate, RATE)))
    numpy.testing.assert_allclose(found[99:-99], tone(RATE)[99:-99], atol=2e-3)


def test_a_tag_need_not_be_utf8(tmp_path):
    with soundfile.SoundFile(tmp_path / "a.wav", "w", RATE, 1) as file:
        file.title = "cafe au lait"
        file.write(chirp(1))
    data = (tmp_path / "a.wav").read_bytes()
    (tmp_path / "b.wav").write_bytes(data.replace(b"cafe au", "café au".encode("cp1252")))
    assert b"cafe au" in data
    assert numpy.array_equal(samples_of(tmp_path / "b.wav")[0], samples_of(tmp_path / "a.wav")[0])


def test_what_cannot_be_decoded_whole_is_refused(tiny_model, tmp_path):
    flac, aligner = encoded(chirp(5), RATE, "flac", "flac"), Aligner(tiny_model, device="cpu")
    (tmp_path / "whole.flac").write_bytes(flac)
    for name, data, message in [
        ("cut.flac", flac[: len(flac) * 2 // 3], "cannot decode"),
        ("empty.mp3", b"", "is empty"),
        ("slow.wav", encoded(chirp(0.1), 10, "wav", "pcm_s16le"), "10 samples a second"),
        ("list.wav", b"ffconcat version 1.0\nfile whole.flac\n", "cannot decode"),
    ]:
        (tmp_path / name).write_bytes(data)
        with pytest.raises(AlignError, match=message):
            aligner.emissions(tmp_path / name)
