"""Writing files whole or not at all, and never over an input."""

import os
import stat
import uuid
from collections.abc import Iterable
from pathlib import Path

from alignkit.aligner._errors import AlignError, first_line


def _identity(path: Path) -> tuple[int, int] | None:
    """What all names of one regular file share."""
    if not os.path.isfile(path):
        return None
    status = path.stat()
    return status.st_dev, status.st_ino


class Inputs:
    """The files that a command reads, by whatever name or link they are reached."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._identities = set(map(_identity, set(paths))) - {None}

    def __contains__(self, path: Path) -> bool:
        return _identity(path) in self._identities

    def refuse(self, path: Path) -> None:
        if path in self:
            raise AlignError(f"cannot write {path}: it is also an input")


def check_regular(path: Path) -> None:
    """Reading a pipe or a device may never end."""
    try:
        mode = path.stat().st_mode
    except OSError as error:
        raise AlignError(f"cannot read {path}: {first_line(error)}") from None
    if not stat.S_ISREG(mode):
        raise AlignError(f"cannot read {path}: it is not a regular file")


def check_writable(path: Path, inputs: Inputs) -> None:
    """Finds before the work what would stop `write_whole` after it."""
    if os.path.isdir(path):
        raise AlignError(f"cannot write {path}: it is a folder")
    if not os.path.isdir(path.parent):
        raise AlignError(f"cannot write {path}: there is no folder {path.parent}")
    inputs.refuse(path)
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
