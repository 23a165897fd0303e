"""A corpus's recordings: from a folder, or from a JSON Lines manifest."""

import json
import math
import os
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from alignkit.aligner._audio import AUDIO_SUFFIXES
from alignkit.aligner._errors import AlignError
from alignkit.aligner._files import read_text


@dataclass(frozen=True)
class Entry:
    """`name` is that of its results, with folders and without an extension. One with a `fault` cannot be aligned."""

    label: str
    audio: Path = Path()
    transcript: str | Path = ""
    offset: float | None = None
    seconds: float | None = None
    name: str = ""
    fault: str | None = None


def _from_folder(folder: Path, outputs: list[Path]) -> list[Entry]:
    entries, skipped = [], {os.path.realpath(each) for each in outputs}
    for place, folders, files in os.walk(
        folder, followlinks=True, onerror=lambda error: entries.append(Entry(error.filename, fault=error.strerror))
    ):
        # That also keeps a link from leading round in a circle.
        skipped.add(os.path.realpath(place))
        folders[:] = sorted(
            each for each in folders if each[0] != "." and os.path.realpath(Path(place, each)) not in skipped
        )
        paths = sorted(Path(place, each) for each in files if each[0] != ".")
        texts = {unicodedata.normalize("NFC", each.stem): each for each in paths if each.suffix.lower() == ".txt"}
        for audio in (each for each in paths if each.suffix.lower() in AUDIO_SUFFIXES):
            text = texts.get(unicodedata.normalize("NFC", audio.stem), audio.with_suffix(".txt"))
            entries.append(Entry(str(audio), audio, text))
    if not entries:
        raise AlignError(f"{folder} has no audio files")
    return entries


def _seconds(fields: dict[str, Any], key: str) -> float | None:
    value = fields.get(key)
    if value is not None and (type(value) not in (int, float) or not 0 <= value < math.inf):
        raise ValueError(f'"{key}" is {json.dumps(value)}, but must be a number of seconds')
    return value


def _from_line(manifest: Path, number: int, line: str) -> Entry:
    place = f"{manifest}, line {number}"
    try:
        fields = json.loads(line)
        for key in ("audio_filepath", "text"):
            if not (isinstance(fields, dict) and isinstance(fields.get(key), str)):
                raise ValueError(f'it must be an object with the string "{key}"')
        if not Path(fields["audio_filepath"]).name or "\0" in fields["audio_filepath"]:
            raise ValueError('"audio_filepath" names no file')
        offset = _seconds(fields, "offset")
        seconds = None if offset is None else _seconds(fields, "duration")
    except json.JSONDecodeError as error:
        return Entry(place, fault=f"it is not JSON: {error.msg}, at column {error.colno}")
    except ValueError as error:
        return Entry(place, fault=str(error))
    given = Path(os.path.expanduser(fields["audio_filepath"]))
    audio = given if os.path.exists(given) and not os.path.exists(manifest.parent / given) else manifest.parent / given
    return Entry(f"{place} ({given})", audio, fields["text"], offset, seconds)


def _from_manifest(manifest: Path) -> list[Entry]:
    # Other line separators may stand inside a JSON string.
    lines = enumerate(re.split(r"\r\n?|\n", read_text(manifest)), 1)
    entries = [_from_line(manifest, number, line) for number, line in lines if line.strip()]
    if all(each.fault for each in entries):
        cause = f"{entries[0].label}: {entries[0].fault}" if entries else f"{manifest} is empty"
        raise AlignError(f"the corpus is neither a folder nor a JSON Lines manifest: {cause}")
    return entries


def _named(entries: list[Entry], root: Path | None) -> list[Entry]:
    """By the audio's path below `root`, or below the folder that has all that exists."""
    paths = [Path(os.path.abspath(each.audio)) for each in entries]
    folders = [path.parent for path in paths if os.path.isfile(path)]
    root = Path(os.path.abspath(root or os.path.commonpath(folders or [Path.cwd()])))
    stems = []
    for entry, path in zip(entries, paths, strict=True):
        below = path.relative_to(root) if path.parent.is_relative_to(root) else Path(path.name)
        stems.append((below.parent / below.stem).as_posix() + (f"_{1000 * entry.offset:08.0f}" if entry.offset else ""))
    # Some file systems ignore case.
    named, seen = [], Counter[str]()
    for entry, stem in zip(entries, stems, strict=True):
        name = stem
        while seen[name.casefold()]:
            seen[stem.casefold()] += 1
            name = f"{stem}-{seen[stem.casefold()]}"
        seen[name.casefold()] += 1
        named.append(replace(entry, name=name))
    return named


def find_entries(corpus: Path, outputs: list[Path]) -> list[Entry]:
    """In an order that every rank finds alike. The folders `outputs` are not searched."""
    if os.path.isdir(corpus):
        return _named(_from_folder(corpus, outputs), corpus)
    return _named(_from_manifest(corpus), None)
