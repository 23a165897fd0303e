"""A folder of clips with its manifest.

Each recording has a record in `.recordings`, from which `manifest.jsonl` and `rejected.jsonl` are put together. So
several recordings and ranks can fill one folder, and a run can be resumed.
"""

import hashlib
import io
import json
import os
from pathlib import Path
from typing import Any

import soundfile

from alignkit.aligner._audio import AudioFile
from alignkit.aligner._cutting import Rules, cut
from alignkit.aligner._errors import AlignError, first_line
from alignkit.aligner._files import make_folder, write_whole
from alignkit.aligner._result import AlignedText

RECORD_VERSION = 1
_LISTS = {"clips": "manifest.jsonl", "rejected": "rejected.jsonl"}


class ClipFolder:
    def __init__(self, folder: Path, rules: Rules) -> None:
        self.folder, self._rules, self._records = folder.absolute(), rules, folder.absolute() / ".recordings"
        for name in _LISTS.values():
            if os.path.exists(folder / name) and not os.path.exists(self._records):
                raise AlignError(f"{folder / name} was not written by alignkit; choose another folder for the clips")

    def _read(self, path: Path) -> dict[str, Any]:
        try:
            record: dict[str, Any] = json.loads(path.read_bytes())
            is_known = record["version"] == RECORD_VERSION and record.keys() >= {"source", *_LISTS}
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise AlignError(
                f"cannot read {path}: {first_line(error)}; delete it to cut that recording again"
            ) from None
        if not is_known:
            raise AlignError(f"{path} is not a record that this version of alignkit knows")
        return record

    def _record_of(self, name: str) -> Path:
        return self._records / f"{name}.json"

    def has(self, name: str) -> bool:
        return os.path.exists(self._record_of(name))

    def free_name(self, audio: Path) -> str:
        """The file's own, unless another recording here has it."""
        source = os.path.realpath(audio)
        if self.has(audio.stem) and self._read(self._record_of(audio.stem))["source"] != source:
            return f"{audio.stem}-{hashlib.sha256(os.fsencode(source)).hexdigest()[:8]}"
        return audio.stem

    def add(self, name: str, audio: AudioFile, result: AlignedText) -> None:
        """Replaces any earlier clips of `name`, which may have folders in it."""
        record, source, pieces = self._record_of(name), os.path.realpath(audio.path), cut(result, self._rules)
        make_folder(record.parent)
        make_folder((self.folder / name).parent)
        earlier = {each["audio_filepath"] for each in self._read(record)["clips"]} if self.has(name) else set()
        kept, clips, offset = [each for each in pieces if each.reason is None], [], audio.offset or 0
        for piece, samples in zip(kept, audio.cut([(each.start, each.end) for each in kept]), strict=True):
            # Named by their times, so that no record ever names a file with other speech in it.
            file, encoded = f"{name}_{1000 * piece.start:08.0f}-{1000 * piece.end:08.0f}.wav", io.BytesIO()
            soundfile.write(encoded, samples.clip(-1, 1), audio.rate, "PCM_16", format="WAV")
            write_whole(self.folder / file, encoded.getvalue())
            entry = {"audio_filepath": file, "duration": round(len(samples) / audio.rate, 4), "text": piece.text}
            clips.append(
                entry | {"score": piece.score, "source": source, "source_start": round(offset + piece.start, 3)}
            )
        rejected = [
            {"text": each.text, "reason": each.reason, "score": each.score, "source": source}
            | {"source_start": round(offset + each.start, 3), "duration": round(each.end - each.start, 3)}
            for each in pieces
            if each.reason
        ]
        write_whole(
            record, json.dumps({"version": RECORD_VERSION, "source": source, "clips": clips, "rejected": rejected})
        )
        for file in earlier - {each["audio_filepath"] for each in clips}:
            if Path(file).parent == Path(name).parent:
                (self.folder / file).unlink(missing_ok=True)

    def write_lists(self) -> str:
        """Returns a summary."""
        make_folder(self._records)
        listed: list[Path] | None = None
        # Another rank may add a record meanwhile, and have its lists replaced by these.
        while listed != (listed := sorted(self._records.rglob("*.json"))):
            records = list(map(self._read, listed))
            lists = {key: [entry for record in records for entry in record[key]] for key in _LISTS}
            for entry in lists["clips"]:
                entry["audio_filepath"] = str(self.folder / entry["audio_filepath"])
            for key, name in _LISTS.items():
                write_whole(
                    self.folder / name, "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in lists[key])
                )
        return "; ".join(f"{len(lists[key])} {key} in {self.folder / name}" for key, name in _LISTS.items())
