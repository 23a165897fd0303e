"""The folder in which `align-corpus` keeps a file for each recording."""

import html
import json
import os
import re
from pathlib import Path

from alignkit._align_options import SUFFIXES
from alignkit.aligner._errors import AlignError
from alignkit.aligner._files import Inputs, make_folder, write_whole
from alignkit.aligner._formats import dumps
from alignkit.aligner._ledger import Finding, Ledger, Origin, Slot
from alignkit.aligner._result import AlignedText
from alignkit.aligner._text import read_text
from alignkit.aligner._work import Work

_WITH_LENGTH = ("json", "textgrid")
_STATED_LENGTH = re.compile(r'(?:"duration":|xmax =) (\d+(?:\.\d+)?)')
# A file that was corrected by hand still has this share of its transcript's words.
_LEAST_SHARED_WORDS = 0.6


class ResultFolder:
    def __init__(self, folder: Path, format: str, level: str | None, inputs: Inputs, overwrite: bool) -> None:
        self._folder, self._format, self._inputs, self._overwrite = folder, format, inputs, overwrite
        # JSON holds every level.
        self._level = None if format == "json" else level
        self._ledger = Ledger(folder, SUFFIXES[format])

    def path(self, name: str) -> Path:
        return self._folder / (name + SUFFIXES[self._format])

    def _origin(self, work: Work) -> Origin:
        return work.origin.with_settings({"level": self._level})

    def _examine(self, name: str, work: Work) -> Finding:
        """A file without a record is a recording's own if it has its length, where it states one, and its words."""
        self._inputs.refuse(path := self.path(name))
        if not os.path.lexists(path):
            return Finding.ABSENT
        try:
            content = read_text(path) if path.is_file() else ""
        except AlignError:
            content = ""
        stated = _STATED_LENGTH.search(content) if self._format in _WITH_LENGTH else None
        if stated and not work.lasts(float(stated[1])):
            return Finding.FOREIGN
        words = work.transcript.words
        if self._format == "json":
            try:
                found = [each["text"] for each in json.loads(content)["words"]]
            except (ValueError, LookupError, TypeError):
                found = []
            content, finding = " ".join(map(str, found)), Finding.DONE if found == words else Finding.STALE
        else:
            content, finding = html.unescape(content), Finding.DONE
        wanted, present = (set(re.findall(r"[^\W_]+", each)) for each in (" ".join(words), content))
        # Tokens do not spell the words as they were typed.
        if len(wanted & present) >= _LEAST_SHARED_WORDS * len(wanted) or (self._level == "token" and content):
            return finding
        # With other words, only the length can show that this is no other recording's result.
        is_replaceable = self._format in _WITH_LENGTH or not content
        return Finding.STALE if self._overwrite and is_replaceable else Finding.FOREIGN

    def find(self, work: Work) -> Slot:
        name, is_done = self._ledger.find(self._origin(work), lambda name: self._examine(name, work))
        self._inputs.refuse(self.path(name))
        return Slot(name, is_done and os.path.isfile(self.path(name)))

    def add(self, slot: Slot, work: Work, result: AlignedText) -> str:
        """Returns the name that it got."""
        name = self._ledger.claim(slot, origin := self._origin(work))
        self._inputs.refuse(path := self.path(name))
        make_folder(path.parent)
        write_whole(path, dumps(result, self._format, level=self._level, name=name))
        self._ledger.settle(name, origin)
        return name
