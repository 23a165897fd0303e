"""Reading text as people save it, and writing files whole or not at all."""

import codecs
import os
import uuid
from pathlib import Path

from alignkit.aligner._errors import AlignError, first_line

_MARKED_ENCODINGS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
]
# Those that no text file holds.
_CONTROL_CHARACTERS = frozenset(map(chr, [*range(9), *range(14, 26)]))


def _encodings(data: bytes) -> list[str]:
    for mark, encoding in _MARKED_ENCODINGS:
        if data.startswith(mark):
            return [encoding]
    if b"\0" in data:
        # Spaces, line ends and Latin letters have a high byte of zero.
        return ["utf-16-be" if data[::2].count(0) > data[1::2].count(0) else "utf-16-le"]
    return ["utf-8", "cp1252"]


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise AlignError(f"cannot read {path}: {first_line(error)}") from None
    for encoding in _encodings(data):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if _CONTROL_CHARACTERS.isdisjoint(text):
            # Joined files have byte order marks inside, and DOS ended files with Ctrl-Z.
            return text.replace("\ufeff", "").rstrip("\x1a")
    raise AlignError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252")


def check_writable(path: Path, inputs: list[Path]) -> None:
    """Finds before the work what would stop `write_whole` after it."""
    if os.path.isdir(path):
        raise AlignError(f"cannot write {path}: it is a folder")
    if not os.path.isdir(path.parent):
        raise AlignError(f"cannot write {path}: there is no folder {path.parent}")
    if os.path.isfile(path) and any(os.path.exists(each) and path.samefile(each) for each in inputs):
        raise AlignError(f"cannot write {path}: it is also an input")
    if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        raise AlignError(f"cannot write {path}: permission denied")


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise AlignError(f"cannot make the folder {path}: {first_line(error)}") from None


def write_whole(path: Path, content: str | bytes) -> None:
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # A pipe or a device.
            return
        try:
            with partial.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise AlignError(f"cannot write {path}: {first_line(error)}") from None
