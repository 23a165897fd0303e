"""Reading text as people save it."""

import re
from pathlib import Path

import chardet

from alignkit.aligner._errors import AlignError, first_line

# In a short text a lone accent fits many code pages, so another must beat Windows-1252 by this much confidence.
_WESTERN, _WESTERN_LEAD = "cp1252", 0.05
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0e-\x19]")


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise AlignError(f"cannot read {path}: {first_line(error)}") from None


def encoding_of(data: bytes) -> str:
    """Empty for what is not text. DOS ended files with Ctrl-Z."""
    guesses = chardet.detect_all(
        data.rstrip(b"\x1a"),
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(data) + 1,
        compat_names=False,
    )
    best = max(guesses, key=lambda each: each["confidence"] + _WESTERN_LEAD * (each["encoding"] == _WESTERN))
    return best["encoding"] or ""


def is_unicode(encoding: str) -> bool:
    return encoding.startswith(("ascii", "utf-"))


def decoded(data: bytes, encoding: str, name: object) -> str:
    """Other code pages are refused, since a wrong guess among them gives text that looks no different."""
    refusal = f"{name} is not text in UTF-8, UTF-16 or Windows-1252"
    if not is_unicode(encoding) and encoding != _WESTERN:
        raise AlignError(refusal + (f": it may be {encoding}; save it as UTF-8" if encoding else ""))
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise AlignError(f"{refusal}: it is damaged at byte {error.start}") from None
    if control := _CONTROL_CHARACTER.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise AlignError(f"{refusal}: line {line} has the control character U+{ord(control[0]):04X}")
    return without_marks(text)


def without_marks(text: str) -> str:
    """Joined files have byte order marks inside."""
    return text.replace("\ufeff", "").rstrip("\x1a")


def read_text(path: Path) -> str:
    data = read_bytes(path)
    return decoded(data, encoding_of(data), path)
