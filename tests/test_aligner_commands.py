"""`alignkit align` and `alignkit align-corpus`, with their files read back by other people's parsers."""

import html
import json
import os
import sys

import numpy
import pytest
import soundfile
from alignkit import __main__
from speech_support import character_model, speak, transformers
from support import python

TEXT = 'She said "a <b> --> c" & left.\n\nCafé [1] done'
LINES = [each for each in TEXT.splitlines() if each]


@pytest.fixture
def run(tiny_model, tmp_path, monkeypatch, capfd):
    """Runs a command in this process, in an empty folder. Returns its status, its output and its errors."""
    monkeypatch.chdir(tmp_path)

    def run(command, *arguments):
        capfd.readouterr()
        monkeypatch.setattr(
            sys, "argv", ["alignkit", command, "--model", str(tiny_model), "--device", "cpu", *map(str, arguments)]
        )
        with pytest.raises(SystemExit) as stop:
            __main__.main()
        output, errors = capfd.readouterr()
        code = stop.value.code
        return (1, output, errors + code + "\n") if isinstance(code, str) else (code, output, errors)

    return run


def record(name, text, *parts):
    """Writes emissions, a transcript, and audio whose samples tell their own time. Returns the spoken spans."""
    emissions, spans = speak(*parts)
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    numpy.save(f"{name}.npy", emissions)
    soundfile.write(f"{name}.wav", numpy.arange(len(emissions) * 160) / 8000 / 100, 8000)
    with open(f"{name}.txt", "w", encoding="utf-8") as file:
        file.write(text)
    return spans


@pytest.fixture
def expected(run):
    record("a b", TEXT, 0.5, "she said a b c and left", 1.0, "cafe one done")
    status, output, errors = run("align", "a b.npy", "a b.txt")
    assert (status, errors) == (0, "")
    return json.loads(output)


def timed(units):
    return [(each["start"], each["end"], each["text"]) for each in units]


def test_json(expected):
    assert expected["version"] == 1
    assert [list(each) for each in expected["words"]] == [["text", "start", "end", "score", "estimated"]] * 11
    assert [each["text"] for each in expected["words"] if each["estimated"]] == ["-->", "&", "[1]"]
    assert [(each["text"], each["first_word"], each["word_count"]) for each in expected["lines"]] == [
        (LINES[0], 0, 8),
        (LINES[1], 8, 3),
    ]
    assert expected["tokens"][0] == {
        "text": "S",
        "start": 0.5,
        "end": 0.52,
        "score": pytest.approx(1, abs=1e-3),
        "word": 0,
    }


def test_textgrid(run, expected):
    assert run("align", "a b.npy", "a b.txt", "-o", "out.TextGrid") == (0, "", "")
    grid = pytest.importorskip("praatio.textgrid").openTextgrid("out.TextGrid", False, "error")
    assert grid.maxTimestamp == expected["duration"]
    for name in ("words", "lines", "tokens"):
        assert [tuple(each) for each in grid.getTier(name).entries] == timed(expected[name])


@pytest.mark.parametrize(("options", "level"), [([], "lines"), (["--level", "word"], "words")])
def test_subtitles(run, expected, options, level):
    cues = pytest.importorskip("srt").parse(run("align", "a b.npy", "a b.txt", "--format", "srt", *options)[1])
    assert [(each.start.total_seconds(), each.end.total_seconds(), each.content) for each in cues] == timed(
        expected[level]
    )
    run("align", "a b.npy", "a b.txt", "-o", "out.vtt", *options)
    cues = pytest.importorskip("webvtt").read("out.vtt")
    assert [(float(each.start[6:]), float(each.end[6:]), html.unescape(each.text)) for each in cues] == timed(
        expected[level]
    )


def test_ctm(run, expected):
    run("align", "a b.npy", "a b.txt", "-o", "out.json", "--format", "ctm")
    rows = numpy.loadtxt("out.json", str, encoding="utf-8").tolist()
    assert {tuple(row[:2]) for row in rows} == {("a_b", "1")}
    assert [
        (float(start), round(float(start) + float(length), 3), text) for _, _, start, length, text, _ in rows
    ] == timed(expected["words"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_transcripts_as_people_save_them(run, expected, tmp_path, encoding, line_end):
    (tmp_path / "other.txt").write_bytes(f"\n \n{TEXT}\t\n\n".replace("\n", line_end).encode(encoding))
    assert json.loads(run("align", "a b.npy", "other.txt")[1]) == expected


def test_a_plot_and_saved_emissions(run, expected, tmp_path):
    status, output, errors = run("align", "a b.wav", "a b.txt", "--plot", "p.png", "--save-emissions", "e.npy")
    assert status == 0 and errors.startswith("alignkit: warning: the transcript does not seem to match")
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    assert (
        timed(json.loads(run("align", "e.npy", "a b.txt")[1])["words"])[:-1] == timed(json.loads(output)["words"])[:-1]
    )
    assert run("align", "a b.wav", "a b.txt", "--emissions", "a b.npy", "--plot", "p.svg")[0] == 0
    assert "Café" in (tmp_path / "p.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["none.wav", "a.txt"], "cannot read none.wav: No such file"),
        (["a.txt", "a.txt"], "cannot decode a.txt"),
        (["empty.wav", "a.txt"], "empty.wav has no audio"),
        (["text.npy", "a.txt"], "cannot read text.npy as a NumPy array"),
        (["a.wav", "none.txt"], "cannot read none.txt"),
        (["a.wav", "empty.txt"], "empty.txt is empty"),
        (["a.wav", "a.wav"], "a.wav is not text"),
        (["a.wav", "long.txt"], "too long for the audio"),
        (["a.wav", "a.txt", "--model", "./none"], "there is no such folder"),
        (["a.wav", "a.txt", "--model", "."], "cannot load the model"),
        (["a.wav", "a.txt", "--model", "whisper"], "whisper is not a CTC model"),
        (["a.wav", "a.txt", "--model", "headless"], "headless is not a CTC model"),
        (["a.wav", "a.txt", "--device", "cuda:99"], "device is cuda:99"),
        (["a.wav", "a.txt", "--language", "xx"], "language is 'xx'"),
        (["a.wav", "a.txt", "--plot", "none/p.png"], "there is no folder none"),
        (["a.wav", "a.txt", "--plot", "p.doc"], "its extension must be"),
        (["a.wav", "a.txt", "-o", "a.txt"], "it is also an input"),
        (["a.npy", "a.txt", "--clips", "clips"], "need audio"),
        (["a.wav", "a.txt", "--clips", "."], "manifest.jsonl was not written by alignkit"),
        (["a.wav", "a.txt", "--min-score", "2"], "not a score"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_file(run, tmp_path, arguments, message):
    record("a", "hello", "hello", 0.5)
    soundfile.write("empty.wav", numpy.zeros(0), 8000)
    for name, text in {
        "empty.txt": " \n",
        "long.txt": "word " * 99,
        "text.npy": "text",
        "manifest.jsonl": "{}",
    }.items():
        (tmp_path / name).write_text(text)
    transformers.WhisperConfig().save_pretrained("whisper")
    (tmp_path / "headless").mkdir()
    character_model(tmp_path / "headless", kind="Wav2Vec2Model")
    before = sorted(tmp_path.rglob("*"))
    status, output, errors = run("align", "-o", "out.json", *arguments)
    assert (bool(status), output, errors.count("\n")) == (True, "", 1)
    assert message in errors and sorted(tmp_path.rglob("*")) == before


def entries(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_clips(run, tmp_path):
    text = "The first sentence is\nwrapped here. Jinxed quiz by Zug. No. "
    text += "A long one goes on,\nand then on and on again. Yes it ends now."
    parts = [
        "the first sentence is wrapped here",
        "no",
        "a long one goes on",
        "and then on and on again",
        "zzz zzz",
        "yes it ends now",
    ]
    spans = record("a", text, 1.0, *[each for part in parts for each in (part, 0.8)])
    options = ["align", "a.wav", "a.txt", "--emissions", "a.npy", "--clips", "clips"]
    assert run(*options, "--max-seconds", 2.8)[0] == 0
    clips, rejected = (entries(tmp_path / "clips" / name) for name in ("manifest.jsonl", "rejected.jsonl"))
    assert [each["text"] for each in clips] == [
        "The first sentence is wrapped here.",
        "A long one goes on,",
        "and then on and on again.",
        "Yes it ends now.",
    ]
    assert [each["reason"] for each in rejected] == ["not spoken", "shorter than 1 s", "speech that the text lacks"]
    assert rejected[0]["text"] == "Jinxed quiz by Zug."
    for clip, (start, end) in zip(clips, [spans[index] for index in (0, 2, 3, 5)], strict=True):
        samples, rate = soundfile.read(clip["audio_filepath"])
        assert clip["duration"] == len(samples) / rate and clip["score"] > 0.99
        assert start - 0.4 < 100 * samples[0] < start - 0.1 and end + 0.1 < 100 * samples[-1] < end + 0.4

    record("other/a", "yes it ends now", "yes it ends now", 0.5)
    run("align", "other/a.wav", "other/a.txt", "--emissions", "other/a.npy", "--clips", "clips")
    run(*options, "--split", "line")
    clips = entries(tmp_path / "clips" / "manifest.jsonl")
    assert sorted(each["text"] for each in clips) == ["The first sentence is", "yes it ends now"]
    assert sorted(each["audio_filepath"] for each in clips) == sorted(map(str, (tmp_path / "clips").glob("*.wav")))


def corpus(names):
    for name in names:
        record(f"corpus/{name}", "hello there", "hello there", 0.5)


def results(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def test_a_folder_with_bad_files_and_a_rerun(run, tmp_path):
    corpus(["a", "b.1", "deep/a", "broken", "alone"])
    (tmp_path / "corpus/broken.wav").write_text("not audio")
    (tmp_path / "corpus/alone.txt").unlink()
    status, _, errors = run("align-corpus", "corpus", "-o", "corpus/out")
    assert status == 1 and "cannot decode corpus/broken.wav" in errors and "cannot read corpus/alone.txt" in errors
    assert results(tmp_path / "corpus/out") == ["a.json", "b.1.json", "deep/a.json"]
    corpus(["broken", "alone"])
    (tmp_path / "corpus/out/a.json").write_text("kept")
    status, _, errors = run("align-corpus", "corpus", "-o", "corpus/out")
    assert status == 0 and "2 aligned, 3 already done, 0 failed" in errors
    assert (tmp_path / "corpus/out/a.json").read_text() == "kept"
    run("align-corpus", "corpus", "-o", "corpus/out", "--overwrite")
    assert len(json.loads((tmp_path / "corpus/out/a.json").read_text())["words"]) == 2


def test_a_manifest(run, tmp_path):
    corpus(["x/a", "y/a"])
    lines = [
        {"audio_filepath": "x/a.wav", "text": "hello\u2028there"},
        {"audio_filepath": str(tmp_path / "corpus/y/a.npy"), "text": "hello there"},
        {"audio_filepath": "x/a.wav", "text": "again"},
        {"audio_filepath": "x/a.wav", "text": "hi", "offset": 0.25, "duration": 0.5},
        {"audio_filepath": "x/a.wav"},
    ]
    text = "\r\n".join([*(json.dumps(each, ensure_ascii=False) for each in lines), "", "{broken"])
    (tmp_path / "corpus/list.jsonl").write_text(text, "utf-8-sig")
    status, _, errors = run("align-corpus", "corpus/list.jsonl", "-o", "out")
    assert (
        status == 1
        and 'line 5: it must be an object with the string "text"' in errors
        and "line 7: it is not JSON" in errors
    )
    assert results(tmp_path / "out") == ["x/a-2.json", "x/a.json", "x/a_00000250.json", "y/a.json"]
    assert json.loads((tmp_path / "out/x/a_00000250.json").read_text())["duration"] == 0.5


@pytest.mark.parametrize("names", [("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_NTASKS")])
def test_each_rank_takes_its_share(run, tmp_path, monkeypatch, names):
    corpus("abcde")
    monkeypatch.setenv(names[1], "2")
    for rank, done in [("1", "bd"), ("0", "abcde")]:
        monkeypatch.setenv(names[0], rank)
        assert run("align-corpus", "corpus", "-o", "out", "--format", "ctm", "--clips", "clips")[0] == 0
        assert results(tmp_path / "out") == [f"{name}.ctm" for name in done]
        listed = entries(tmp_path / "clips/manifest.jsonl") + entries(tmp_path / "clips/rejected.jsonl")
        assert {each["source"][-5] for each in listed} == set(done)


@pytest.mark.slow
def test_under_torchrun_a_bad_file_stops_no_other_rank(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    corpus("ab")
    (tmp_path / "corpus/a.wav").write_text("not audio")
    record("corpus/b", "hello " * 900, 600.0)
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "-m"]
    arguments = ["align-corpus", tmp_path / "corpus", "-o", tmp_path / "out", "--model", tiny_model, "--device", "cpu"]
    assert python(*launcher, "alignkit", *arguments, check=False).returncode == 1
    assert results(tmp_path / "out") == ["b.json"]


@pytest.mark.slow
def test_a_missing_package_says_what_to_install():
    program = "import sys; sys.modules['soundfile'] = None; from alignkit.__main__ import main; main()"
    errors = python("-c", program, "align", "a.wav", "a.txt", check=False).stderr
    assert errors == 'alignkit: error: the package soundfile is missing: run `pip install "alignkit[align]"`\n'
