"""Reading text as people save it."""

import re
from pathlib import Path

import chardet

from alignkit.aligner._errors import AlignError, first_line

# In a short text a lone accent fits many code pages, so another must beat Windows-1252 by this much confidence.
_WESTERN, _WESTERN_LEAD = "cp1252", 0.05
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0e-\x19]")
# What UTF-8's accented letters and quotation marks look like in Windows-1252.
_MISREAD_UTF8 = re.compile("\xc3[\xa1-\xaa\xac-\xba\xbc-\xbf]|\xe2\u20ac")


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
    """Another code page is only a guess, and is refused unless Windows-1252 gives the same text."""
    refusal = f"{name} is not text in UTF-8, UTF-16 or Windows-1252"
    if not encoding:
        raise AlignError(refusal)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise AlignError(f"{refusal}: it is damaged at byte {error.start}") from None
    if not is_unicode(encoding):
        if text != data.decode(_WESTERN, "replace"):
            raise AlignError(f"{refusal}: it may be {encoding}; save it as UTF-8")
        if _MISREAD_UTF8.search(text):
            raise AlignError(f"{refusal}: it mixes UTF-8 with other bytes")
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
