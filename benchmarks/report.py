"""A results page, printed as it grows."""

import os
import platform
import re
from collections.abc import Iterable
from pathlib import Path

import alignkit
import torch
from alignkit import _core

# A line of a table: each column's header and cell.
Row = dict[str, str]


def older_architecture() -> str:
    """The compute capability whose code the GPU has been told to run, if any."""
    return os.environ.get("ALIGNKIT_ARCHITECTURE", "")


def _hardware(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{model[1] if model else platform.machine()} ({_core.simd_level()}), {torch.get_num_threads()} threads"


class Report:
    def __init__(self, suite: str, device: str) -> None:
        older = older_architecture() if device == "cuda" else ""
        self._name = f"{suite}-sm{older}" if older else f"{suite}-{device}"
        self._lines: list[str] = []
        self._add(f"# `{suite}` on {_hardware(device)}" + (f", with the code for sm_{older}" if older else ""), "")
        self._add(f"alignkit {alignkit.__version__}, PyTorch {torch.__version__}. Written by `python -m benchmarks`;")
        self._add("[docs/benchmarks.md](../../docs/benchmarks.md) gives the workloads and the method.")

    def _add(self, *lines: str) -> None:
        print(*lines, sep="\n", flush=True)
        self._lines += lines

    def table(self, title: str, rows: Iterable[Row]) -> None:
        """Rows share their keys, which become the header."""
        self._add("", f"## {title}", "")
        for index, row in enumerate(rows):
            if index == 0:
                self._add(f"| {' | '.join(row)} |", "|" + "---|" * len(row))
            self._add(f"| {' | '.join(row.values())} |")

    def write(self, folder: Path) -> None:
        if not any(line.startswith("## ") for line in self._lines):
            return  # The suite was not run, and its last figures stand.
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{self._name}.md").write_text("\n".join(self._lines) + "\n")


def figure(value: float) -> str:
    """Three significant digits, or a whole number."""
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def against(peer: float | None, ours: float) -> str:
    """A peer's figure, and how many times ours it is."""
    return "not run" if peer is None else f"{figure(peer)} ({peer / ours:.1f}x)"
