"""The command line's arguments."""

import argparse
import math
from pathlib import Path
from typing import NoReturn

from alignkit import __version__
from alignkit._align_options import DEFAULT_MODEL, LEVELS, SUFFIXES


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"alignkit: error: {message}; see `{self.prog} --help`\n")


def _bounded(text: str, limit: float, expected: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value <= limit:
        raise argparse.ArgumentTypeError(f"{text!r} is not {expected}")
    return value


def _seconds(text: str) -> float:
    return _bounded(text, math.inf, "a number of seconds")


def _score(text: str) -> float:
    return _bounded(text, 1, "a score from 0 to 1")


def _add_shared(command: argparse.ArgumentParser, default_format: str | None) -> None:
    add = command.add_argument
    add(
        "--format",
        type=str.lower,
        choices=SUFFIXES,
        default=default_format,
        help=f"default: {default_format or 'by the extension of FILE, or json'}",
    )
    add("--level", choices=LEVELS, help="what a format other than json lists (default: words; lines for subtitles)")
    add(
        "--model",
        default=DEFAULT_MODEL,
        metavar="NAME_OR_FOLDER",
        help="a Hugging Face CTC model (default: %(default)s)",
    )
    add("--device", default="auto", metavar="{auto,cpu,cuda}", help="cuda:N also names a GPU (default: auto)")
    add("--language", default="en", metavar="CODE", help="that in which numbers are spelled out (default: en)")
    add("--blank", metavar="TOKEN", help="the model's blank, by its text or number (default: as it is configured)")
    add = command.add_argument_group("cutting a training set").add_argument
    add("--clips", type=Path, metavar="DIR", help="write clips, manifest.jsonl and rejected.jsonl there")
    add("--split", choices=["sentence", "line"], default="sentence", help="what a clip holds (default: sentence)")
    add("--min-seconds", type=_seconds, default=1.0, metavar="S", help="reject shorter clips (default: 1)")
    add(
        "--max-seconds", type=_seconds, default=30.0, metavar="S", help="cut longer ones again in a pause (default: 30)"
    )
    add("--min-score", type=_score, default=0.7, metavar="P", help="reject clips with a lower score (default: 0.7)")


def parser() -> argparse.ArgumentParser:
    root = _Parser(prog="alignkit", description="Losses and alignments for speech and handwriting.")
    root.add_argument("--version", action="version", version=f"alignkit {__version__}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.")

    align = command("align", "find a time for every word of a recording")
    align.add_argument("audio", type=Path, metavar="AUDIO", help="any audio or video file; or emissions in a .npy file")
    align.add_argument("transcript", type=Path, metavar="TRANSCRIPT", help="a text file")
    align.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: standard output")
    _add_shared(align, None)
    align.add_argument("--plot", type=Path, metavar="FILE", help="draw the spectrogram with the words, for up to 96 s")
    align.add_argument("--plot-start", type=_seconds, default=0.0, metavar="S", help="where the plot begins")
    align.add_argument("--save-emissions", type=Path, metavar="FILE", help="keep the model's output, as .npy")
    align.add_argument("--emissions", type=Path, metavar="FILE", help="use such a file instead of running the model")

    corpus = command("align-corpus", "align every recording of a folder or a manifest")
    corpus.add_argument(
        "corpus",
        type=Path,
        metavar="FOLDER_OR_MANIFEST",
        help="audio with same-named .txt files, or JSON Lines with audio_filepath and text",
    )
    corpus.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FOLDER", help="gets a file for each recording"
    )
    corpus.add_argument("--overwrite", action="store_true", help="also align those whose results are up to date")
    _add_shared(corpus, "json")

    command("info", "show what alignkit finds on this machine, and what is missing")
    return root
