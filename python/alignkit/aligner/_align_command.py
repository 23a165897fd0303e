"""`alignkit align`."""

import io
import os
import sys
from argparse import Namespace
from pathlib import Path

import numpy

from alignkit.aligner._aligner import Pipeline, as_transcript
from alignkit.aligner._audio import AudioFile, is_emissions, load_emissions
from alignkit.aligner._clips import ClipFolder
from alignkit.aligner._cutting import Rules
from alignkit.aligner._entry import Entry
from alignkit.aligner._errors import AlignError
from alignkit.aligner._files import Inputs, check_writable, write_whole
from alignkit.aligner._formats import dumps, format_of, unknown_extension
from alignkit.aligner._work import Work


def clip_folder(settings: Namespace, inputs: Inputs) -> ClipFolder | None:
    if settings.min_seconds > settings.max_seconds:
        raise AlignError(f"--min-seconds is {settings.min_seconds:g}, but --max-seconds only {settings.max_seconds:g}")
    rules = Rules(settings.split, settings.min_seconds, settings.max_seconds, settings.min_score)
    return ClipFolder(settings.clips, rules, inputs) if settings.clips else None


def _check_outputs(settings: Namespace, inputs: Inputs, clips: ClipFolder | None) -> None:
    outputs = [each for each in (settings.output, settings.plot, settings.save_emissions) if each]
    if len({os.path.realpath(each) for each in outputs}) < len(outputs):
        raise AlignError("two of -o, --plot and --save-emissions name the same file")
    for path in outputs:
        check_writable(path, inputs)
        if clips and os.path.realpath(path) in map(os.path.realpath, clips.lists):
            raise AlignError(f"cannot write {path}: --clips writes that file too")
    if settings.save_emissions and not is_emissions(settings.save_emissions):
        raise AlignError(f"--save-emissions is {settings.save_emissions}, but must end in .npy")
    if is_emissions(settings.audio) and (settings.plot or settings.clips):
        raise AlignError(
            f"--plot and --clips need audio, but {settings.audio} holds emissions; give it with --emissions"
        )


def run(settings: Namespace) -> int:
    audio = None if is_emissions(settings.audio) else AudioFile.open(settings.audio)
    saved: Path | None = settings.emissions or (None if audio else settings.audio)
    emissions = load_emissions(saved) if saved else None
    transcript = as_transcript(settings.transcript)
    if settings.output == Path("-"):
        settings.output = None
    inputs = Inputs(each for each in (settings.audio, settings.transcript, settings.emissions) if each)
    clips, files = clip_folder(settings, inputs), dict[Path, str | bytes]()
    _check_outputs(settings, inputs, clips)
    if not settings.format and (message := unknown_extension(settings.output)):
        print(f"alignkit: warning: {message}", file=sys.stderr)
    if settings.plot and audio:
        from alignkit.aligner import _plot

        picture_format = _plot.picture_format(settings.plot)

    pipeline = Pipeline(settings.model, settings.device, settings.language, settings.blank, progress=True)
    if emissions is not None:
        log_probs, seconds = pipeline.checked(emissions, saved)
        if audio and abs(seconds - (length := audio.measure())) > 0.5:
            raise AlignError(f"{saved} covers {seconds:.1f} s, but {audio.path} lasts {length:.1f} s")
    elif audio:
        log_probs, seconds = pipeline.listen(audio.blocks(), audio.rate, audio.estimate)
    result = pipeline.place(log_probs, seconds, transcript)
    if message := pipeline.mismatch(result, log_probs):
        print(f"alignkit: warning: {message}", file=sys.stderr)

    if settings.plot and audio:
        if settings.plot_start >= result.duration:
            raise AlignError(f"--plot-start is {settings.plot_start:g}, but the audio lasts {result.duration:g} s")
        files[settings.plot] = _plot.draw(result, audio, settings.plot_start, picture_format)
    if settings.save_emissions:
        numpy.save(encoded := io.BytesIO(), log_probs)
        files[settings.save_emissions] = encoded.getvalue()
    if clips and audio:
        work = Work.of(Entry(str(audio.path), audio.path, name=audio.path.stem), transcript, pipeline)
        clips.add(clips.find(work), work, result)
        print(clips.write_lists(), file=sys.stderr)
    for path, content in files.items():
        write_whole(path, content)
    text = dumps(result, settings.format or format_of(settings.output), level=settings.level, name=settings.audio.stem)
    if settings.output:
        write_whole(settings.output, text)
    else:
        # These formats are UTF-8, whatever the terminal's encoding is.
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
        sys.stdout.flush()
    return 0
