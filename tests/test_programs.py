"""The training example and the benchmark command, run as a user runs them."""

import os
import re
import shutil
import sys

import pytest
import soundfile
import torch
from support import ROOT, python

pytestmark = pytest.mark.slow
EXAMPLE = ROOT / "examples" / "train_transducer.py"
SPEECH = ROOT / "examples" / "speech"
ONE_STEP = """
import os, pathlib, torch, train_transducer as example
settings = example.command_line("").parse_args()
with example.process_group(settings):
    model, *corpus = example.set_up(settings)
    losses = example.train(model, *corpus, settings)
gradients = [each.grad for each in model.parameters()]
torch.save([losses, gradients], pathlib.Path(__file__).with_name(os.environ.get("RANK", "alone")))
"""


@pytest.mark.parametrize("kind", [[], ["--tdt"]], ids=["rnnt", "tdt"])
def test_the_example_learns_its_own_clips(device, kind):
    output = python(EXAMPLE, "--device", device, *kind).stdout
    first, last = map(float, re.search(r"([\d.]+) at first, ([\d.]+) at last", output).groups())
    assert last < first / 100
    assert "heard: every path counts" in output


def test_the_example_reports_its_word_error_rate():
    distance = pytest.importorskip("torchaudio").functional.edit_distance
    output = python(EXAMPLE, "--device", "cpu", "--steps", "40").stdout
    said, heard = ([text.split() for text in re.findall(f"{name}: (.*)", output)] for name in ("said", "heard"))
    errors, words = sum(map(distance, said, heard)), sum(map(len, said))
    assert errors > 0 and f"{errors / words:.1%} ({errors} of {words} words)" in output


def test_training_follows_one_curve_fused_and_unfused(device, tmp_path):
    arguments = ["--device", device, "--steps", "20", "--plot", tmp_path / "curves.png"]
    output = python(EXAMPLE.with_name("compare_joiners.py"), *arguments).stdout
    assert float(re.search(r"at most (\S+) in all", output)[1]) < 1e-3
    # The curves may agree to the last bit. Only the unfused joiner counts its live nodes.
    assert re.search(r"live nodes: [1-9]\d*% at first", output)
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def torchrun(processes, *arguments, **options):
    return python(
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={processes}",
        *arguments,
        **options,
    )


@pytest.mark.parametrize("batch_size", [1, 3])
def test_two_processes_get_the_gradients_of_one(tmp_path, batch_size):
    program = tmp_path / "step.py"
    program.write_text(ONE_STEP)
    arguments = [program, "--device", "cpu", "--steps", "1", "--batch-size", batch_size]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(EXAMPLE.parent), *sys.path])}
    python(*arguments, env=environment)
    torchrun(2, *arguments, env=environment)
    for rank in "01":
        torch.testing.assert_close(torch.load(tmp_path / rank), torch.load(tmp_path / "alone"), rtol=1e-4, atol=1e-6)


def test_the_example_runs_under_torchrun(device):
    processes = 2 if device == "cpu" else torch.cuda.device_count()
    assert torchrun(processes, EXAMPLE, "--device", device, "--steps", "3").stdout.count("at first") == 1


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


def test_the_chart_has_the_least_ratio_of_each_row(tmp_path):
    script = "from benchmarks import chart; print([bar for bar in chart.speed_ups('cuda') if bar[1] == 'hanzi'])"
    row = re.search(r"\| `hanzi` .*", (ROOT / "benchmarks" / "results" / "ctc-cuda.md").read_text())[0]
    least = min(map(float, re.findall(r"([\d.]+)x\)", row)))
    assert f"'hanzi', {least}," in python("-c", script).stdout
    python("-m", "benchmarks.chart", tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_the_benchmark_writes_its_figures(tmp_path):
    python("-m", "benchmarks", "--device", "cpu", "--shrink", "50", "--output", tmp_path)
    assert re.search(r"\| `libri` \| f32 \| [\d.]+ \|", (tmp_path / "rnnt-cpu.md").read_text())
    assert re.search(r"\| `chars` \| peaked \| f32 \| [\d.]+ \|", (tmp_path / "joint-cpu.md").read_text())
    assert re.search(r"\| `libri` \| [\d.]+ \|", (tmp_path / "variants-cpu.md").read_text())
    assert re.search(r"\| `ocr` \| [\d.]+ \|", (tmp_path / "ctc-cpu.md").read_text())
    assert re.search(r"\| `1hour` \| [\d.]+ \|", (tmp_path / "align-cpu.md").read_text())
    assert re.search(r"\| `k2.rnnt_loss` \| `libri` \| [\d.]+ \|", (tmp_path / "drop-ins-cpu.md").read_text())
    assert re.search(r"\| RNN-T, V=1025 \| .* \| [-+][\d.]+% \|", (tmp_path / "step-cpu.md").read_text())
    assert re.search(r"\| `rnnt_loss` \| f16 \| [\d.]+ \|", (tmp_path / "other-devices-cpu.md").read_text())
    assert "## Fused joiner by D" in (tmp_path / "scaling-cpu.md").read_text()
    assert sys.version_info < (3, 11) or "| `hanzi` |" in (tmp_path / "jax-cpu.md").read_text()
