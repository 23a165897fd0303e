"""The aligner on real speech: its word times, and an hour of joined clips."""

import json
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import numpy
from alignkit.aligner import Aligner

from benchmarks.report import Report, Row, figure

RATE, SECONDS = 16000, 3600
# Runs the command, and then prints the seconds in all and in the network, and the most resident MiB.
_MEASURED = """
import re, time
start = time.perf_counter()
from alignkit import __main__
from alignkit.aligner._model import AcousticModel
spent, logits = [], AcousticModel._logits
def timed(*arguments):
    before = time.perf_counter()
    result = logits(*arguments)
    result.max().item()
    spent.append(time.perf_counter() - before)
    return result
AcousticModel._logits = timed
try:
    __main__.main()
finally:
    # `getrusage` would count the parent's peak too.
    kibibytes = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    print(time.perf_counter() - start, sum(spent), kibibytes / 1024)
"""


def word_times(folder: Path, device: str) -> Iterator[Row]:
    aligner, errors, paths = Aligner(device=device), [], sorted(folder.glob("timings/*.words.tsv"))
    for path in paths:
        name = path.name.removesuffix(".words.tsv")
        words = aligner.align(folder / f"{name}.flac", folder / f"{name}.txt").words
        for word, line in zip(words, path.read_text().splitlines(), strict=True):
            start, end, _ = line.split("\t")
            errors.append((1000 * abs(word.start - float(start)), 1000 * abs(word.end - float(end))))
    if errors:
        starts, ends = (figure(fmean(each)) for each in zip(*errors, strict=True))
        yield {"Clips": str(len(paths)), "Words": str(len(errors)), "Starts": starts, "Ends": ends}


def join(folder: Path, seconds: float, audio: Path, transcript: Path) -> list[tuple[float, float]]:
    """Random clips with gaps of up to 2 s, a line of text for each. Returns where they lie."""
    import soundfile  # The other suites run without it.

    generator, clips, spans, lines = numpy.random.default_rng(0), sorted(folder.glob("*.flac")), [], []
    with soundfile.SoundFile(audio, "w", RATE, 1) as file:
        while file.frames < seconds * RATE:
            clip, start = clips[generator.integers(len(clips))], file.frames / RATE
            file.write(soundfile.read(clip)[0])
            spans.append((start, file.frames / RATE))
            lines.append(" ".join(clip.with_suffix(".txt").read_text().split()))
            file.write(numpy.zeros(generator.integers(2 * RATE)))
    transcript.write_text("\n".join(lines))
    return spans


def long_recording(folder: Path, device: str, seconds: float) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        audio, transcript, output = (Path(scratch, name) for name in ("joined.flac", "joined.txt", "joined.json"))
        spans = join(folder, seconds, audio, transcript)
        command = [
            sys.executable,
            "-c",
            _MEASURED,
            "align",
            str(audio),
            str(transcript),
            "-o",
            str(output),
            "--device",
            device,
        ]
        total, network, mebibytes = map(float, subprocess.check_output(command).split())
        result = json.loads(output.read_text())
    pairs = zip(spans, result["lines"], strict=True)
    outside = max(max(start - line["start"], line["end"] - end, 0) for (start, end), line in pairs)
    yield {
        "Audio, s": figure(result["duration"]),
        "Words": f"{len(result['words']):,}",
        "Furthest outside its clip, ms": f"{1000 * outside:.0f}",
        "Whole command, s": figure(total),
        "Outside the model": f"{1 - network / total:.1%}",
        "Peak host MiB": figure(mebibytes),
    }


def run(settings: Namespace, report: Report) -> None:
    if not settings.speech:
        print("--speech was not given, so this suite is not run")
        return
    report.table("Mean distance from the given word times, ms", word_times(settings.speech, settings.device))
    report.table("The clips joined", long_recording(settings.speech, settings.device, SECONDS / settings.shrink))
