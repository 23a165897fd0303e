"""An aligned transcript as JSON, a Praat TextGrid, CTM, SubRip or WebVTT."""

import html
import json
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

from alignkit._align_options import LEVELS, SUFFIXES
from alignkit.aligner._errors import AlignError
from alignkit.aligner._files import write_whole
from alignkit.aligner._result import AlignedText, Span, Word

FORMAT_VERSION = 1
_Units: TypeAlias = Sequence[Span | Word]


def _units(result: AlignedText, level: str) -> _Units:
    units: _Units = getattr(result, f"{level}s")
    # A token may have lost its time to the missing words before it.
    return [each for each in units if each.end > each.start]


def _json(result: AlignedText) -> str:
    def fields(unit: Span | Word, **more: Any) -> dict[str, Any]:
        return {"text": unit.text, "start": unit.start, "end": unit.end, "score": unit.score, **more}

    def runs(spans: list[Span]) -> list[dict[str, Any]]:
        return [fields(each, first_word=each.words[0], word_count=len(each.words)) for each in spans]

    lists: dict[str, list[Any]] = {
        "words": [fields(each, estimated=each.estimated) for each in result.words],
        "lines": runs(result.lines),
        "sentences": runs(result.sentences),
        "tokens": [fields(each, word=each.words[0]) for each in result.tokens],
        "missing_words": [index for index, each in enumerate(result.words) if each.missing],
        "untranscribed": [{"start": start, "end": end} for start, end in result.untranscribed],
    }
    members = [f'"version": {FORMAT_VERSION}', f'"duration": {result.duration}', f'"score": {result.score}']
    # An entry to a line, for people and for `grep`.
    for name, entries in lists.items():
        rows = ",".join(f"\n    {json.dumps(each, ensure_ascii=False)}" for each in entries)
        members.append(f'"{name}": [{rows}\n  ]' if rows else f'"{name}": []')
    return "{\n  " + ",\n  ".join(members) + "\n}\n"


def _textgrid(result: AlignedText, levels: Sequence[str]) -> str:
    extent = ["xmin = 0", f"xmax = {result.duration}"]
    lines = [
        'File type = "ooTextFile"',
        'Object class = "TextGrid"',
        "",
        *extent,
        "tiers? <exists>",
        f"size = {len(levels)}",
        "item []:",
    ]
    for number, level in enumerate(levels, 1):
        intervals, reached = [], 0.0
        for unit in _units(result, level):
            intervals += [(reached, unit.start, ""), (unit.start, unit.end, unit.text.replace('"', '""'))]
            reached = unit.end
        intervals = [each for each in (*intervals, (reached, result.duration, "")) if each[1] > each[0]]
        header = ['class = "IntervalTier"', f'name = "{level}s"', *extent, f"intervals: size = {len(intervals)}"]
        lines += [f"    item [{number}]:", *(" " * 8 + each for each in header)]
        for index, (start, end, text) in enumerate(intervals, 1):
            members = [f"xmin = {start}", f"xmax = {end}", f'text = "{text}"']
            lines += [f"        intervals [{index}]:", *(" " * 12 + each for each in members)]
    return "\n".join(lines) + "\n"


def _ctm(units: _Units, name: str) -> str:
    def field(text: str) -> str:
        return "_".join(text.split()) or "_"

    return "".join(
        f"{field(name)} 1 {each.start:.3f} {each.end - each.start:.3f} {field(each.text)} {each.score:.3f}\n"
        for each in units
    )


def _cue_times(unit: Span | Word, point: str) -> str:
    def clock(seconds: float) -> str:
        total = round(1000 * seconds)
        return f"{total // 3_600_000:02}:{total // 60_000 % 60:02}:{total // 1000 % 60:02}{point}{total % 1000:03}"

    return f"{clock(unit.start)} --> {clock(unit.end)}"


def format_of(path: Path | None) -> str:
    return next((name for name, suffix in SUFFIXES.items() if path and path.suffix.lower() == suffix.lower()), "json")


def unknown_extension(path: Path | None) -> str | None:
    """A warning, if `format_of` would choose JSON for a file whose name promises something else."""
    if path is None or path.suffix.lower() in ("", SUFFIXES[format_of(path)].lower()):
        return None
    return f"{path.suffix} is not a known format, so {path} is JSON; the formats are {', '.join(SUFFIXES.values())}"


def dumps(result: AlignedText, format: str = "json", *, level: str | None = None, name: str = "audio") -> str:
    """`result` as the text of a file.

    Args:
        format: "json", "textgrid", "ctm", "srt" or "vtt".
        level: "token", "word", "line" or "sentence". JSON always has all. By default a TextGrid has a tier of words,
            of lines and of tokens, CTM has words, and subtitles have lines.
        name: The recording's, for CTM.
    """
    for argument, value, known in [("format", format, SUFFIXES), ("level", level or "word", LEVELS)]:
        if value not in known:
            raise AlignError(f"{argument} is {value!r}, but must be one of {', '.join(known)}")
    if format == "json":
        return _json(result)
    if format == "textgrid":
        return _textgrid(result, [level] if level else ["word", "line", "token"])
    if format == "ctm":
        return _ctm(_units(result, level or "word"), name)
    cues = _units(result, level or "line")
    if format == "srt":
        return "".join(f"{number}\n{_cue_times(each, ',')}\n{each.text}\n\n" for number, each in enumerate(cues, 1))
    return "WEBVTT\n\n" + "".join(
        f"{_cue_times(each, '.')}\n{html.escape(each.text, quote=False)}\n\n" for each in cues
    )


def save(
    result: AlignedText, path: str | os.PathLike[str], format: str | None = None, *, level: str | None = None
) -> None:
    """Writes `dumps` as a UTF-8 file, whole or not at all. The format follows the extension, or else is JSON.

    An unknown extension gets a warning.
    """
    file = Path(path)
    if not format and (message := unknown_extension(file)):
        warnings.warn(message, stacklevel=2)
    write_whole(file, dumps(result, format or format_of(file), level=level, name=file.stem))
