"""A JSON Lines manifest, with the members that NeMo's ASR data sets read."""

import json
import math
import os
import re
import reprlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from alignkit.aligner._entry import Entry
from alignkit.aligner._errors import AlignError
from alignkit.aligner._text import decoded, encoding_of, is_unicode, read_bytes, without_marks

# Each in NeMo's order of preference.
_AUDIO_KEYS = ("audio_filename", "audio_filepath")
_TEXT_KEYS = ("text", "text_filepath", "normalized_text")
_MOST_SECONDS, _LONGEST_PATH = 10**9, 4096


def _first_key(fields: Any, keys: tuple[str, ...], usual: str) -> str:
    key = next((each for each in keys if isinstance(fields, dict) and fields.get(each) is not None), None)
    if key is None or not isinstance(fields[key], str):
        raise ValueError(f'it must be an object with the string "{key or usual}"')
    return key


def _path(fields: dict[str, Any], key: str, manifest: Path) -> Path:
    """Beside the manifest, or else from the working folder."""
    name = fields[key]
    try:
        is_name = len(name) <= _LONGEST_PATH and bool(Path(name).name) and b"\0" not in os.fsencode(name)
    except UnicodeEncodeError:
        is_name = False
    if not is_name:
        raise ValueError(f'"{key}" is {reprlib.repr(name)}, which names no file')
    given = Path(os.path.expanduser(name))
    return given if os.path.exists(given) and not os.path.exists(manifest.parent / given) else manifest.parent / given


def _seconds(fields: dict[str, Any], key: str, least: float) -> float:
    """0 if it is absent, or NaN, as pandas writes an absent one."""
    value = fields.get(key)
    with suppress(ValueError, TypeError, OverflowError):
        if value is None or math.isnan(float(value)):
            return 0.0
        if not isinstance(value, bool) and least <= float(value) < _MOST_SECONDS:
            return float(value)
    raise ValueError(f'"{key}" is {reprlib.repr(value)}, but must be a number of seconds below {_MOST_SECONDS:,}')


def _from_line(manifest: Path, number: int, line: str | bytes) -> Entry:
    place = f"{manifest}, line {number}"
    try:
        fields = json.loads(line if isinstance(line, str) else decoded(line, encoding_of(line), "it"))
        audio_key, text_key = _first_key(fields, _AUDIO_KEYS, "audio_filepath"), _first_key(fields, _TEXT_KEYS, "text")
        audio = _path(fields, audio_key, manifest)
        transcript = _path(fields, text_key, manifest) if text_key == "text_filepath" else fields[text_key]
        # A duration of 0 or less stands for the rest of the file.
        offset, seconds = _seconds(fields, "offset", 0), max(_seconds(fields, "duration", -_MOST_SECONDS), 0)
    except json.JSONDecodeError as error:
        return Entry(place, fault=f"it is not JSON: {error.msg}, at column {error.colno}")
    except RecursionError:
        return Entry(place, fault="it is nested too deeply")
    except ValueError as error:
        return Entry(place, fault=str(error))
    return Entry(f"{place} ({fields[audio_key]})", audio, transcript, offset, seconds or None)


def read_manifest(manifest: Path) -> list[Entry]:
    data = read_bytes(manifest)
    lines: Sequence[str | bytes] = data.splitlines()
    # Unless all of it is Unicode, each line is decoded by itself, so that the bytes of one cannot garble the others.
    if is_unicode(encoding := encoding_of(data)):
        with suppress(UnicodeDecodeError):
            # Other line separators may stand inside a JSON string.
            lines = re.split(r"\r\n?|\n", without_marks(data.decode(encoding)))
    entries = [_from_line(manifest, number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if all(each.fault for each in entries):
        cause = f"{entries[0].label}: {entries[0].fault}" if entries else f"{manifest} is empty"
        raise AlignError(f"the corpus is neither a folder nor a JSON Lines manifest: {cause}")
    return entries
