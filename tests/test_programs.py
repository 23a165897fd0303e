"""The training example and the benchmark command, run as a user runs them."""

import re
import shutil

import pytest
import soundfile
from support import ROOT, python

pytestmark = pytest.mark.slow
EXAMPLE = ROOT / "examples" / "train_transducer.py"
SPEECH = ROOT / "examples" / "speech"


@pytest.mark.parametrize("kind", [[], ["--tdt"]], ids=["rnnt", "tdt"])
def test_the_example_learns_its_own_clips(device, kind):
    output = python(EXAMPLE, "--device", device, *kind).stdout
    first, last = map(float, re.search(r"([\d.]+) at first, ([\d.]+) at last", output).groups())
    assert last < first / 100
    assert "heard: every path counts" in output


def test_training_follows_one_curve_fused_and_unfused(device, tmp_path):
    arguments = ["--device", device, "--steps", "20", "--plot", tmp_path / "curves.png"]
    output = python(EXAMPLE.with_name("compare_joiners.py"), *arguments).stdout
    assert 0 < float(re.search(r"at most (\S+) in all", output)[1]) < 1e-3
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_the_example_reads_files_as_people_save_them(tmp_path):
    samples, rate = soundfile.read(SPEECH / "1.flac")
    soundfile.write(tmp_path / "a.WAV", samples.repeat(3)[:, None].repeat(2, 1), 3 * rate)
    for name, encoding in [("a", "utf-16"), ("b", "utf-8-sig"), ("c", "cp1252")]:
        (tmp_path / f"{name}.txt").write_bytes("Café  path\r\ncounts\r\n".encode(encoding))
    for name in "bcd":
        shutil.copy(SPEECH / "1.flac", tmp_path / f"{name}.flac")
    result = python("-X", "utf8", EXAMPLE, tmp_path, "--steps", "1", "--device", "cpu")
    assert result.stdout.count("said:  café path counts\n") == 3
    assert "skipping d.flac: there is no d.txt" in result.stderr


@pytest.mark.parametrize(
    ("files", "message"), [([], "has no audio file"), (["a.wav", "a.txt"], "a.wav cannot be decoded")]
)
def test_the_example_names_what_is_wrong(tmp_path, files, message):
    for name in files:
        (tmp_path / name).write_text("words")
    result = python(EXAMPLE, tmp_path, check=False)
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_the_benchmark_writes_its_figures(tmp_path):
    python("-m", "benchmarks", "--device", "cpu", "--shrink", "50", "--output", tmp_path)
    assert re.search(r"\| `libri` \| f32 \| [\d.]+ \|", (tmp_path / "rnnt-cpu.md").read_text())
    assert re.search(r"\| `chars` \| peaked \| f32 \| [\d.]+ \|", (tmp_path / "joint-cpu.md").read_text())
    assert re.search(r"\| `libri` \| [\d.]+ \|", (tmp_path / "variants-cpu.md").read_text())
    assert re.search(r"\| `ocr` \| [\d.]+ \|", (tmp_path / "ctc-cpu.md").read_text())
    assert re.search(r"\| `1hour` \| [\d.]+ \|", (tmp_path / "align-cpu.md").read_text())
