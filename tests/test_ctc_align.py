"""CTC forced alignment: against the reference and torchaudio, its documented behaviour, and its memory budget."""

import os
import random
import re
from math import log

import pytest
import torch
from alignkit.torch import ctc_align
from alignkit.torch._tensors import reference_backend
from support import DTYPES, INF, NAN, assert_close, ctc, python, same_bits, time_major

FRAMES = [19, 0, 4, 1, 17, 0, 2, 150, 1]
LABELS = [5, 0, 0, 3, 9, 2, 1, 40, 1]


def align(problem, **options):
    return ctc_align(problem.logits, *problem.batch, **{"blank": 0, **options})


def fields(alignment):
    return [value for value in vars(alignment).values() if value is not None]


def check(problem, **options):
    """Asserts that the path is exactly the reference's, and its scores nearly."""
    with reference_backend():
        expected = align(problem.to("cpu"), **options)
    actual = align(problem, **options)
    for got, wanted in zip(fields(actual), fields(expected), strict=True):
        assert got.dtype == wanted.dtype
        if got.is_floating_point() and options.get("fused_log_softmax"):
            assert_close(got, wanted, at_least=1.0)
        else:
            torch.testing.assert_close(got.cpu(), wanted, rtol=0, atol=0, equal_nan=True)
    return actual


def least_budget(problem, **options):
    with pytest.raises(ValueError, match="max_workspace_bytes is 0, but this alignment needs at least") as error:
        align(problem, max_workspace_bytes=0, **options)
    return int(str(error.value).split()[-1])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("classes", [3, 300])
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("trellis", [False, True])
def test_conformance(device, dtype, classes, fused, trellis):
    problem = ctc(FRAMES, LABELS, classes, dtype, blank=2, spare=(2, 1)).to(device)
    check(problem, blank=2, fused_log_softmax=fused, return_trellis=trellis)


@pytest.mark.parametrize("labels", [31, 32, 127, 128, 129, 255, 256, 257, 511, 512, 513, 639, 640, 641, 1300])
def test_labels_on_both_sides_of_block_boundaries(device, labels):
    """One item has hardly a frame to spare, so that its path runs along the edge of every cone."""
    problem = ctc([labels + 1, 2 * labels + 1, labels * 3 // 2], [labels] * 3, 900).to(device)
    problem.targets[0] = torch.arange(labels) % 7 + 1
    assert check(problem).score.isfinite().all()


@pytest.mark.parametrize("seed", range(60))
def test_random_problems_full_of_ties(device, seed):
    pick = random.Random(seed)
    torch.manual_seed(seed)
    items, classes = pick.randint(1, 4), pick.choice([2, 3, 6, 70])
    blank = pick.randrange(-classes, classes)
    frames = [pick.randint(0, pick.choice([5, 300, 1100])) for _ in range(items)]
    labels = [pick.randint(0, pick.choice([3, count // 3, count * 3 // 4])) for count in frames]
    problem = ctc(frames, labels, classes, pick.choice(DTYPES), blank, (pick.choice([0, 300]), pick.randint(0, 2)))
    problem.logits = problem.logits.round()
    problem.logits[torch.rand(problem.logits.shape) < pick.choice([0, 0.01])] = pick.choice([-INF, -2e4])
    options = {"blank": blank, "fused_log_softmax": pick.random() < 0.3, "return_trellis": pick.random() < 0.3}
    if pick.random() < 0.4:
        problem, options["max_target_length"] = problem.concatenated(), max(labels) + 1
    problem = problem.to(device)
    problem.logits = time_major(problem.logits) if pick.random() < 0.4 else problem.logits
    check(problem, max_workspace_bytes=pick.choice([None, least_budget(problem, **options)]), **options)


@pytest.mark.parametrize("scale", [1e-44, 1e-38, 1e-20, 1e3])
def test_scores_of_both_signs_and_any_size_decide_the_path(device, scale):
    """The smallest are subnormal, or zeros of either sign."""
    problem = ctc([150, 90], [40, 7], 5)
    problem.logits = (problem.logits.double() * scale).float()
    check(problem.to(device), return_trellis=True)


@pytest.mark.gpu
@pytest.mark.slow
def test_the_code_of_gpus_that_are_slow_in_float64():
    command = ["-m", "pytest", __file__, "-m", "gpu", "-k", "conformance or ties or both_signs or no_path"]
    assert " passed" in python(*command, env={**os.environ, "ALIGNKIT_ARCHITECTURE": "86"}).stdout


@pytest.mark.parametrize("items", [1, 40])
def test_the_budget_never_changes_the_result(device, items):
    """With many items a GPU also takes its wider tiles."""
    frames, labels = (9000, 2500) if items == 1 else (2200, 1100)
    problem = ctc([frames - 9 * b for b in range(items)], [labels - 25 * b for b in range(items)], 9).to(device)
    problem.logits = problem.logits.round()
    expected, least = fields(align(problem)), least_budget(problem)
    for budget in (least, least * 5 // 4, 2 * least, 4 * least):
        assert same_bits(fields(align(problem, max_workspace_bytes=budget)), expected)
    with reference_backend():
        first = ctc_align(problem.logits[:1].cpu(), problem.targets[:1].cpu(), blank=0)
    assert same_bits([each[:1].cpu() for each in expected], fields(first))


def test_the_fields_of_a_known_path(backend):
    path = [0, 1, 1, 0, 1, 2, 2]
    log_probs = torch.full((1, 9, 3), -5.0, device=backend)
    log_probs[0, range(7), path] = -0.5
    result = ctc_align(log_probs, [[1, 1, 2, -1]], [7], [3], blank=0, return_trellis=True)
    assert result.labels.tolist() == [[*path, -1, -1]]
    assert result.frame_scores.tolist() == [[-0.5] * 7 + [0, 0]]
    assert result.score.tolist() == [-3.5]
    assert (result.starts.tolist(), result.ends.tolist()) == ([[1, 4, 5, -1]], [[3, 5, 7, -1]])
    states = [0, 1, 1, 2, 3, 5, 5]
    assert result.trellis[0, range(7), states].tolist() == [-0.5 * (t + 1) for t in range(7)]
    assert result.backpointers[0, range(7), states].tolist() == [0, 1, 0, 1, 1, 2, 0]
    for padding in (slice(7, None), (slice(None), slice(7, None))):
        assert (result.trellis[0][padding] == -INF).all()
        assert (result.backpointers[0][padding] == -1).all()


def test_ties_never_cost_score(backend):
    log_probs = torch.zeros(1, 3, 3, device=backend)
    log_probs[0, 1, 2] = -1
    result = ctc_align(log_probs, [[1, 2]], blank=0)
    assert result.score == 0
    assert result.labels.tolist() == [[1, 0, 2]]


def test_ties_prefer_staying_and_end_on_the_last_label(backend):
    assert ctc_align(torch.zeros(1, 6, 3, device=backend), [[1, 2]], blank=0).labels.tolist() == [[1, 2, 2, 2, 2, 2]]


@pytest.mark.parametrize("mask", [-INF, -1e30])
def test_no_path(backend, mask):
    log_probs = torch.zeros(3, 4, 3, device=backend)
    log_probs[..., 2] = mask
    result = ctc_align(log_probs, [[1, 2, 1], [1, 1, 1], [1, 1, 0]], None, [3, 3, 2], blank=0)
    assert result.score.tolist() == [-INF, -INF, 0]
    assert all((each[:2] == -1).all() for each in (result.labels, result.starts, result.ends))
    assert result.labels[2].tolist() == [1, 0, 1, 1]


def test_no_items_of_a_billion_frames(backend):
    empty = torch.empty(0, 10**9, 3, device=backend)
    assert ctc_align(empty, torch.empty(0, 2, dtype=torch.long), blank=0).labels.shape == (0, 10**9)


def test_empty_inputs(backend):
    log_probs = torch.zeros(3, 2, 3, device=backend)
    result = ctc_align(log_probs, [[1]] * 3, [2, 0, 0], [0, 0, 1], blank=-1, fused_log_softmax=True)
    assert_close(result.score, [-2 * log(3), 0, -INF])
    assert result.labels.tolist() == [[2, 2], [-1, -1], [-1, -1]]
    assert ctc_align(log_probs[:, :0], [[]] * 3, blank=0).score.tolist() == [0] * 3
    assert ctc_align(log_probs[:0], [], [], [], blank=0, return_trellis=True).trellis.shape == (0, 2, 1)


@pytest.mark.parametrize("poison", [NAN, INF])
def test_a_diverged_item_leaves_the_others_untouched(backend, poison):
    problem = ctc([9, 7], [3, 2], 5).to(backend)
    expected = fields(align(problem))
    problem.logits[0, 8, 4] = poison
    result = align(problem)
    assert result.score[0].isnan()
    assert (result.labels[0] == -1).all()
    assert same_bits([each[1] for each in fields(result)], [each[1] for each in expected])


def test_bad_input(backend):
    log_probs = torch.zeros(2, 4, 3, device=backend)
    with pytest.raises(ValueError, match=re.escape("targets[1][0] is 3")):
        ctc_align(log_probs, torch.tensor([[1], [3]], device=backend), blank=0, validate=True)
    with pytest.raises(ValueError, match=re.escape("target_lengths[0] is 2, but must be between 0 and 1")):
        ctc_align(log_probs, [1, 2, 1], None, [2, 1], blank=0, max_target_length=1)
    with pytest.raises(ValueError, match=re.escape("log_probs has shape [4, 3], but must be [B, T, V]")):
        ctc_align(log_probs[0], [[1]], blank=0)
    with pytest.raises(ValueError, match="max_workspace_bytes is -1"):
        ctc_align(log_probs, [[1], [2]], blank=0, max_workspace_bytes=-1)


def test_torchaudio_finds_no_better_path_on_real_emissions(device, emissions):
    torchaudio = pytest.importorskip("torchaudio")
    pad = torch.nn.utils.rnn.pad_sequence
    log_probs, targets = (pad(each, batch_first=True).to(device) for each in zip(*emissions, strict=True))
    lengths = ([len(tensor) for tensor in each] for each in zip(*emissions, strict=True))
    result = ctc_align(log_probs, targets, *lengths, blank=0)
    for b, (log_probs, labels) in enumerate(emissions):
        theirs = torchaudio.functional.forced_align(log_probs[None].float(), labels[None])[1].double().sum()
        assert float(result.frame_scores[b].double().sum()) == pytest.approx(float(theirs), rel=1e-6)


@pytest.mark.slow
def test_a_trellis_of_over_two_to_the_31_states(device):
    """The planted path is the only one without a penalty."""
    labels = torch.arange(18_000) % 30 + 1
    path = torch.stack([labels, labels, labels * 0, labels * 0], 1).flatten()
    log_probs = -1 - torch.rand(1, len(path), 32)
    log_probs[0, torch.arange(len(path)), path] = -0.25
    result = ctc_align(log_probs.to(device), labels[None], blank=0, max_workspace_bytes=16 << 20)
    assert torch.equal(result.labels[0].cpu(), path)
    assert result.score == -0.25 * len(path)


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="uses an interval timer")
def test_ctrl_c_stops_a_long_run():
    """Left alone the run would take hours, and the alarm would kill it first."""
    script = """
import signal, torch
from alignkit.torch import ctc_align

def interrupt(*_):
    raise KeyboardInterrupt

log_probs, targets = torch.zeros(4).expand(1, 20_000_000, 4), torch.ones(1, 1, dtype=torch.long).expand(1, 3_000_000)
signal.signal(signal.SIGVTALRM, interrupt)
signal.setitimer(signal.ITIMER_VIRTUAL, 1.5)
signal.alarm(120)
try:
    ctc_align(log_probs, targets, blank=0)
except KeyboardInterrupt:
    print(ctc_align(log_probs[:, :2], [[1]], blank=0).labels.tolist())
"""
    assert python("-c", script).stdout.strip() == "[[1, 1]]"


@pytest.mark.gpu
def test_a_gpu_marks_bad_items_and_warns_later():
    problem = ctc([9, 7], [3, 2], 5).to("cuda")
    problem.targets[1, 1] = 1 << 20
    result = align(problem, return_trellis=True)
    assert result.score.isnan().tolist() == [False, True]
    assert (result.labels[1] == -1).all()
    with pytest.warns(RuntimeWarning, match=re.escape("targets[1][1] is 1048576")):
        align(ctc([3], [1], 3).to("cuda"))


@pytest.mark.gpu
def test_a_graph_replays_with_other_lengths():
    problems = [ctc(frames, labels, 40).to("cuda") for frames, labels in [([700, 90], [300, 20]), ([7, 700], [0, 300])]]
    static, graph = problems[0].to("cpu").to("cuda"), torch.cuda.CUDAGraph()
    budget = least_budget(static)
    with torch.cuda.graph(graph):
        result = align(static, max_workspace_bytes=budget)
    for problem in problems:
        for old, new in zip(vars(static).values(), vars(problem).values(), strict=True):
            old.copy_(new)
        graph.replay()
        assert same_bits(fields(result), fields(align(problem)))


@pytest.mark.gpu
def test_memory_stays_within_the_budget():
    problem = ctc([40_000], [12_000], 8).to("cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    results = sum(each.nbytes for each in fields(align(problem, max_workspace_bytes=4 << 20)))
    assert torch.cuda.memory_stats()["requested_bytes.all.peak"] - before - results <= 4 << 20
