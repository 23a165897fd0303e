"""A corpus's recordings, from a folder or a manifest, and the names of their results."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from alignkit._align_options import SUFFIXES
from alignkit.aligner._entry import Entry, offset_suffix
from alignkit.aligner._errors import AlignError
from alignkit.aligner._manifest import read_manifest

# Such a file is always a recording, and fails if it has no transcript.
_USUAL_AUDIO = frozenset({".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff"})
# Such a file is one if it has a transcript that none of the above takes, as audio taken from a video would.
_OTHER_MEDIA = re.compile(
    r"\.(3g[p2a]|aac|e?ac3|aifc|amr|ape|asf|au|avi|awb|bwf|caf|dts|flv|gsm|m2ts|m4[abrv]|mk[av]|mov|mp[24acg]|mpeg|mpga"
    r"|mts|mxf|nist|ogv|ra|rf64|rm|shn|snd|sph|spx|ts|tta|voc|w64|wave|web[am]|wm[av]|wv)"
)
_CLIP = re.compile(r".*_\d{8,}-\d{8,}\.wav")
_WRITTEN_SUFFIXES = frozenset({*SUFFIXES.values(), ".jsonl", ".partial"})


@dataclass
class Corpus:
    """`passed_over` has each file or folder that is not part of any entry, and why."""

    entries: list[Entry] = field(default_factory=list)
    passed_over: list[tuple[Path, str]] = field(default_factory=list)


def _stem(path: Path) -> str:
    return unicodedata.normalize("NFC", path.stem)


def _add_files(corpus: Corpus, paths: list[Path], is_output: bool) -> None:
    """Of one folder. If results go there too, they are neither recordings nor worth a mention."""
    visible = [each for each in paths if each.name[0] != "."]
    texts = {_stem(each): each for each in visible if each.suffix.lower() == ".txt"}
    if is_output:
        paths = [
            each
            for each in paths
            if each.suffix not in _WRITTEN_SUFFIXES and (_stem(each) in texts or not _CLIP.fullmatch(each.name))
        ]
    usual = {_stem(each) for each in visible if each.suffix.lower() in _USUAL_AUDIO}
    reasons, used = {}, set()
    for path in paths:
        suffix, text = path.suffix.lower(), texts.get(_stem(path))
        if path.name[0] == ".":
            reasons[path] = "it is hidden"
        elif suffix in _USUAL_AUDIO or (_OTHER_MEDIA.fullmatch(suffix) and text and _stem(path) not in usual):
            corpus.entries.append(Entry(str(path), path, text or path.with_suffix(".txt")))
            used.add(text)
        elif _OTHER_MEDIA.fullmatch(suffix):
            reasons[path] = "its transcript goes with another file" if text else "it has no transcript"
        else:
            reasons[path] = "it has no audio" if suffix == ".txt" else "its extension is not one of audio or video"
    corpus.passed_over += [(path, reason) for path, reason in reasons.items() if path not in used]


def _from_folder(folder: Path, outputs: list[Path]) -> Corpus:
    corpus, written, searched = Corpus(), {os.path.realpath(each) for each in outputs}, set()

    def to_search(place: str, names: list[str]) -> Iterator[str]:
        for name in sorted(names):
            path = Path(place, name)
            if (real := os.path.realpath(path)) in written:
                if any(path.rglob("*.txt")):
                    corpus.passed_over.append((path, "it is an output folder"))
            elif real in searched:
                corpus.passed_over.append((path, "it leads to a folder that was already searched"))
            elif name[0] != ".":
                yield name
            elif name not in (".origins", ".recordings"):
                corpus.passed_over.append((path, "it is hidden"))

    def report(error: OSError) -> None:
        corpus.entries.append(Entry(error.filename, fault=error.strerror))

    for place, folders, files in os.walk(folder, followlinks=True, onerror=report):
        searched.add(os.path.realpath(place))
        folders[:] = to_search(place, folders)
        _add_files(corpus, sorted(Path(place, each) for each in files), os.path.realpath(folder) in written)
    if not corpus.entries:
        example = "; {} was passed over, as {}".format(*corpus.passed_over[0]) if corpus.passed_over else ""
        raise AlignError(f"{folder} has no audio files{example}")
    return corpus


def _named(entries: list[Entry], root: Path | None) -> Iterator[Entry]:
    """By the audio's path below `root`, or below the folder that has all that exists."""
    paths = [Path(os.path.abspath(each.audio)) for each in entries]
    folders = [path.parent for path in paths if os.path.isfile(path)]
    root = Path(os.path.abspath(root or os.path.commonpath(folders or [Path.cwd()])))
    seen, occurrences = Counter[str](), Counter[tuple[str, float]]()
    for entry, path in zip(entries, paths, strict=True):
        below = path.relative_to(root) if path.parent.is_relative_to(root) else Path(path.name)
        name = stem = (below.parent / below.stem).as_posix() + offset_suffix(entry.offset)
        # Some file systems ignore case.
        while seen[name.casefold()]:
            seen[stem.casefold()] += 1
            name = f"{stem}-{seen[stem.casefold()]}"
        seen[name.casefold()] += 1
        occurrences[source := (os.path.realpath(path), entry.offset)] += 1
        yield replace(entry, name=name, occurrence=occurrences[source])


def find_corpus(path: Path, outputs: list[Path]) -> Corpus:
    """In an order that every rank finds alike. The folders `outputs` are not searched."""
    is_folder = os.path.isdir(path)
    corpus = _from_folder(path, outputs) if is_folder else Corpus(read_manifest(path))
    return replace(corpus, entries=list(_named(corpus.entries, path if is_folder else None)))
