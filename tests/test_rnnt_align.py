"""The transducers' alignments."""

import math
from functools import partial

import pytest
import torch
from alignkit.torch import rnnt_align, tdt_align
from alignkit.torch._tensors import reference_backend
from paths import rnnt_paths, tdt_paths
from support import DTYPES, INF, NAN, TOPOLOGIES, assert_close, transducer

KINDS = {each: (rnnt_align, rnnt_paths, {"topology": each}) for each in TOPOLOGIES}
KINDS |= {f"tdt{each}": (tdt_align, tdt_paths, {"durations": each, "sigma": 0.2}) for each in ([0, 1, 2], [1, 3])}

each_kind = pytest.mark.parametrize(("align", "paths", "options"), KINDS.values(), ids=KINDS)


def problem_of(frames, labels, dtype=torch.float32, extras=3, **settings):
    problem = transducer(frames, labels, 6 + extras, dtype, scale=2, **settings)
    problem.targets[problem.targets > 5] = 1
    return problem


@each_kind
@pytest.mark.parametrize(("frames", "labels"), [(1, 0), (1, 1), (4, 0), (4, 2), (6, 2), (3, 3), (2, 3)])
def test_the_best_of_all_paths(backend, align, paths, options, frames, labels):
    problem = problem_of([frames], [labels], torch.float64)
    every = paths(problem.logits[0], problem.targets[0].tolist(), **options)
    score, emitted = max(every, key=lambda path: path[0], default=(-INF, [(-1, -1)] * labels))
    problem = problem.to(backend)
    result = align(problem.logits, *problem.batch, blank=0, **options)
    assert_close(result.score[0], score)
    assert list(zip(result.frames[0].tolist(), result.durations[0].tolist(), strict=True)) == emitted


@each_kind
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("packed", [False, True])
def test_conformance(device, align, paths, options, dtype, packed):
    problem = problem_of([9, 0, 4, 1, 300, 0, 2, 170], [5, 0, 0, 3, 140, 2, 6, 31], dtype, spare=(1, 2))
    with reference_backend():
        expected = align(problem.logits.double(), *problem.batch, blank=0, **options)
    problem = (problem.packed().concatenated() if packed else problem).to(device)
    actual = align(problem.logits, *problem.batch, blank=0, max_target_length=142, **options)
    assert_close(actual.score, expected.score)
    assert expected.score[4].isfinite() and expected.score[1] == 0 and expected.score[5] == -INF
    assert torch.equal(actual.frames.cpu(), expected.frames)
    assert torch.equal(actual.durations.cpu(), expected.durations)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("durations", [[0, 1, 2, 3, 4], [0, 3], [1, 2, 4], [0, 1, 5]], ids=str)
def test_durations_across_warps_and_strips(device, dtype, durations):
    frames = [24, 40 if 0 in durations else 270, 3, 90]
    problem = problem_of(frames, [530, 256, 255, 32], dtype, extras=len(durations))
    align = partial(tdt_align, blank=0, durations=durations, sigma=0.05)
    with reference_backend():
        expected = align(problem.logits.double(), *problem.batch)
    actual = align(problem.logits.to(device), *problem.batch)
    assert expected.score.isfinite().sum() >= 2
    assert_close(actual.score, expected.score)
    assert torch.equal(actual.frames.cpu(), expected.frames)
    assert torch.equal(actual.durations.cpu(), expected.durations)


def test_thirty_two_durations(device):
    problem = problem_of([90, 70], [9, 4], extras=32)
    align = partial(tdt_align, blank=0, durations=range(32))
    with reference_backend():
        expected = align(problem.logits, *problem.batch)
    assert torch.equal(align(problem.logits.to(device), *problem.batch).durations.cpu(), expected.durations)
    assert expected.durations.max() > 1


@pytest.mark.parametrize(("topology", "frames", "arcs"), [("regular", [0, 0], 7), ("modified", [0, 1], 5)])
def test_ties_go_to_the_blank(backend, topology, frames, arcs):
    result = rnnt_align(torch.zeros(1, 5, 3, 3, device=backend), [[1, 2]], blank=0, topology=topology)
    assert result.frames.tolist() == [frames]
    assert_close(result.score, [-arcs * math.log(3)])


@each_kind
def test_items_without_a_path(backend, align, paths, options):
    problem = problem_of([8, 8, 8], [2, 2, 2]).to(backend)
    problem.logits[0, :, 1, problem.targets[0, 1]] = -INF
    problem.logits[1, 3, 1, -1] = NAN
    result = align(problem.logits, *problem.batch, blank=0, **options)
    assert result.score[0] == -INF and result.score[1].isnan() and result.score[2].isfinite()
    assert (result.frames >= 0).tolist() == (result.durations >= 0).tolist() == [[False] * 2] * 2 + [[True] * 2]


def test_packed_logits_take_their_width_from_lengths_on_the_host(device):
    problem = problem_of([5, 6], [1, 3]).packed().concatenated()
    assert rnnt_align(problem.logits.to(device), *problem.batch, blank=0).frames.shape == (2, 3)


def test_a_bad_label(backend):
    logits, targets = torch.zeros(1, 3, 2, 3, device=backend), torch.tensor([[3]], device=backend)
    with pytest.raises(ValueError, match=r"targets\[0\]\[0\] is 3"):
        rnnt_align(logits, targets, blank=0, validate=True)
