"""The TDT and multi-blank losses, and the fused TDT joiner."""

import math
import re
from functools import partial

import pytest
import torch
from alignkit.torch import JointTDTLoss, TDTLoss, joint_tdt_loss, multiblank_loss, rnnt_loss, tdt_loss
from paths import loss_of, multiblank_paths, tdt_paths
from support import (
    DTYPES,
    INF,
    NAN,
    assert_close,
    check,
    check_joiner,
    differentiate,
    joiner,
    on_reference,
    relative_error,
    same_bits,
    transducer,
    unfused,
)

FRAMES = [9, 0, 4, 1, 7, 0, 2, 12]
LABELS = [5, 0, 0, 3, 7, 2, 6, 1]
WEIGHTS = torch.tensor([1.0, 2.0, -0.5, 3.0, 0.25, 1.0, -2.0, 0.0])
DURATIONS = [0, 1, 2, 3, 4]
# Each loss with five more columns than there are labels.
LOSSES = {
    "tdt": partial(tdt_loss, blank=0, durations=DURATIONS, reduction="none"),
    "multiblank": partial(multiblank_loss, blank=0, big_blanks={-1: 2, -3: 4, -2: 1, -5: 8, -4: 2}, reduction="none"),
}

each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
each_loss = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


def with_extras(frames, labels, classes, dtype=torch.float32, extras=5, **settings):
    problem = transducer(frames, labels, classes + extras, dtype, **settings)
    problem.targets[problem.targets > 0] = (problem.targets[problem.targets > 0] - 1) % (classes - 1) + 1
    return problem


def run(loss, problem, upstream=None, **options):
    return differentiate(loss, [problem.logits], problem.batch, upstream, **options)


@pytest.mark.parametrize(("frames", "labels"), [(1, 0), (1, 2), (4, 0), (3, 1), (5, 2), (3, 3)])
@pytest.mark.parametrize(
    ("loss", "paths", "jumps"),
    [(tdt_loss, tdt_paths, {"durations": each}) for each in ([0, 1, 2], [1, 2], [0, 2], [0, 1, 5], [3])]
    + [(multiblank_loss, multiblank_paths, {"big_blanks": each}) for each in ({4: 2}, {4: 3, 5: 1, -1: 9}, {})],
)
def test_the_sum_over_all_paths(backend, frames, labels, loss, paths, jumps):
    problem = with_extras([frames], [labels], 4, torch.float64, extras=3)
    target = problem.targets[0].tolist()
    expected = differentiate(lambda x: loss_of(paths(x[0], target, sigma=0.1, **jumps), x), [problem.logits], [])
    for got, wanted in zip(run(loss, problem.to(backend), blank=0, sigma=0.1, **jumps), expected, strict=True):
        assert_close(got, wanted)


@each_loss
def test_gradcheck(backend, loss):
    problem = with_extras([6, 4], [2, 3], 3, torch.float64).to(backend)
    logits = problem.logits.nan_to_num().requires_grad_()
    assert torch.autograd.gradcheck(lambda logits: loss(logits, *problem.batch, sigma=0.05), logits)


@each_dtype
@each_loss
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("options", [{}, {"sigma": 0.3, "clamp": 0.05, "fastemit_lambda": 0.4}], ids="+".join)
@pytest.mark.parametrize("classes", [3, 29, 300, 1025])
def test_conformance(device, dtype, loss, packed, options, classes):
    problem = with_extras(FRAMES, LABELS, classes, dtype, spare=(2, 1), scale=2)
    problem = (problem.packed().concatenated() if packed else problem).to(device)
    results = check(loss, [problem.logits], problem.batch, WEIGHTS, **options)
    assert torch.equal(loss(problem.logits, *problem.batch, **options), results[0])


@each_loss
@pytest.mark.parametrize("labels", [7, 8, 127, 128, 129, 1100])
def test_labels_on_both_sides_of_block_boundaries(device, loss, labels):
    problem = with_extras([19, 1, 40], [labels, labels - 1, 3], 3).to(device)
    check(loss, [problem.logits], problem.batch)


@pytest.mark.parametrize(("dtype", "packed", "delay_penalty"), [(torch.float32, False, 0), (torch.float64, True, 0.2)])
@pytest.mark.parametrize(
    ("durations", "frames", "labels"),
    [(each, 21, labels) for each in (DURATIONS, [0, 1], [0, 4], [0, 1, 5]) for labels in (32, 256, 530)]
    + [(DURATIONS, 150, 100), ([2, 3], 101, 33), ([1, 2, 4], 270, 257)],
    ids=str,
)
def test_durations_across_warps_and_strips(device, dtype, packed, delay_penalty, durations, frames, labels):
    lengths = [frames, frames - 1, 4, 1, 9], [labels, labels - 1, labels, 33, 0]
    problem = with_extras(*lengths, 3, dtype, extras=len(durations))
    problem = (problem.packed().concatenated() if packed else problem).to(device)
    options = {"durations": durations, "sigma": 0.05, "delay_penalty": delay_penalty}
    loss, _ = check(LOSSES["tdt"], [problem.logits], problem.batch, **options)
    assert loss[:2].isfinite().any()
    assert torch.equal(LOSSES["tdt"](problem.logits, *problem.batch, **options), loss)


def test_a_duration_that_is_ruled_out_is_as_good_as_absent(backend):
    problem = with_extras([30, 21], [270, 9], 3).to(backend)
    problem.logits[..., 3 + 2] = -INF
    others = [0, 1, 2, 3, 4, 6, 7]
    loss, gradient = run(LOSSES["tdt"], problem)
    expected = differentiate(LOSSES["tdt"], [problem.logits[..., others]], problem.batch, durations=[0, 1, 3, 4])
    assert_close(loss, expected[0])
    assert_close(gradient[..., others], expected[1])
    assert not gradient[..., 3 + 2].any()


@each_loss
def test_long_inputs_keep_their_digits(device, loss):
    problem = with_extras([1500], [200], 20).to(device)
    expected = on_reference(loss, [problem.logits], problem.batch)
    assert max(map(relative_error, run(loss, problem), expected)) < 1e-5


def test_no_big_blanks_is_the_rnnt_loss(backend):
    problem = transducer(FRAMES, LABELS, 6).to(backend)
    options = {"blank": 0, "reduction": "none", "fastemit_lambda": 0.2, "clamp": 0.3}
    for got, wanted in zip(
        run(multiblank_loss, problem, big_blanks={}, **options), run(rnnt_loss, problem, **options), strict=True
    ):
        assert_close(got, wanted)


def test_a_negative_blank_counts_from_the_tokens(backend):
    problem, loss = with_extras([6], [2], 4).to(backend), LOSSES["tdt"]
    problem.targets -= 1
    assert same_bits(run(loss, problem, blank=-1), run(loss, problem, blank=3))


def test_clamp_and_fastemit_leave_the_durations_alone(backend):
    problem = with_extras([9, 7], [4, 2], 6, scale=3).to(backend)
    (loss, plain), (same, shaped) = (
        run(LOSSES["tdt"], problem),
        run(LOSSES["tdt"], problem, clamp=0.01, fastemit_lambda=1),
    )
    assert torch.equal(loss, same)
    assert torch.equal(shaped[..., 6:], plain[..., 6:])
    assert shaped[..., :6].abs().max() <= 0.01 < shaped[..., 6:].abs().max()


def test_durations_that_miss_the_last_frame_are_impossible(backend):
    logits = torch.zeros(3, 5, 2, 5, device=backend)
    loss, gradient = differentiate(LOSSES["tdt"], [logits], [[[1]] * 3, [5, 4, 2]], durations=[2, 4])
    assert_close(loss, [INF, 2 * math.log(6), INF])
    assert gradient[1].any() and not gradient[::2].any()


@each_loss
@pytest.mark.parametrize("value", [NAN, INF])
@pytest.mark.parametrize("column", [2, -1])
def test_a_diverged_item_leaves_the_others_alone(backend, loss, value, column):
    problem = with_extras([6, 5], [2, 3], 4).to(backend)
    clean = run(loss, problem)
    problem.logits[1, 2, 1, column] = value
    for skip_nan in (False, True):
        values, gradient = run(loss, problem, skip_nan=skip_nan)
        assert same_bits([values[0], gradient[0]], [clean[0][0], clean[1][0]])
        assert values[1].isnan()
        assert not gradient[1].any() if skip_nan else torch.equal(gradient[1].isnan().all(-1), problem.nodes[1])


@pytest.mark.parametrize(
    ("loss", "label", "message"),
    [("tdt", 4, "is 4, but labels must be at least 0 and below 4"), ("multiblank", 6, "is 6, but that is the blank")],
)
def test_an_extra_column_is_no_label(backend, loss, label, message):
    problem = with_extras([6, 5], [2, 3], 4).to(backend)
    problem.targets[1, 2] = label
    with pytest.raises(ValueError, match=re.escape(f"targets[1][2] {message}")):
        run(LOSSES[loss], problem, validate=True)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"durations": [1, 0]}, ValueError, "durations is [1, 0], but must ascend"),
        ({"durations": [1, 1]}, ValueError, "durations is [1, 1], but must ascend"),
        ({"durations": [-1, 1]}, ValueError, "durations is [-1, 1], but must ascend, lie between 0 and"),
        ({"durations": [0]}, ValueError, "include one above 0"),
        ({"durations": []}, ValueError, "durations is []"),
        ({"durations": range(33)}, ValueError, "durations has 33 entries, but the limit is 32"),
        ({"durations": range(9)}, ValueError, "logits has 9 classes, but must have V and then the 9 durations"),
        ({"durations": [0.5]}, TypeError, "durations is [0.5], but must be a sequence of integers"),
        ({"durations": DURATIONS, "blank": 4}, ValueError, "blank is 4, but with 4 classes"),
        ({"durations": DURATIONS, "sigma": -0.1}, ValueError, "sigma is -0.1, but must be between 0 and 10000"),
        ({"big_blanks": {9: 2}}, ValueError, "big_blanks has class 9, but with 9 classes"),
        ({"big_blanks": {0: 2}}, ValueError, "big_blanks has class 0, but that is a blank already"),
        ({"big_blanks": {8: 2, -1: 4}}, ValueError, "big_blanks has class -1, but that is a blank already"),
        ({"big_blanks": {8: 0}}, ValueError, "big_blanks gives class 8 0 frames, but must give between 1 and"),
        ({"big_blanks": [2, 4]}, TypeError, "big_blanks is [2, 4], but must map classes to frames"),
        ({"big_blanks": {8: 2}, "sigma": NAN}, ValueError, "sigma is NaN"),
    ],
)
def test_errors(options, error, message):
    with pytest.raises(error, match=re.escape(message)):
        run(
            tdt_loss if "durations" in options else multiblank_loss, with_extras([6], [2], 4), **{"blank": 0, **options}
        )


def tdt_joiner(frames, labels, classes, depth, dtype=torch.float32, extras=5, **settings):
    problem = joiner(frames, labels, classes + extras, depth, dtype, **settings)
    problem.targets[problem.targets > 0] = (problem.targets[problem.targets > 0] - 1) % (classes - 1) + 1
    return problem


def unfused_in_f64(_, inputs, batch, upstream=None, **options):
    return differentiate(
        unfused, [each.double().nan_to_num() for each in inputs], batch, upstream, loss=tdt_loss, **options
    )


@each_dtype
@pytest.mark.parametrize("classes", [3, 29, 59, 62, 64, 254, 1025])
@pytest.mark.parametrize("depth", [20, 704])
def test_the_fused_joiner(device, dtype, classes, depth):
    problem = tdt_joiner(FRAMES, LABELS, classes, depth, dtype).to(device)
    options = {"durations": DURATIONS, "sigma": 0.05, "clamp": 0.3, "fastemit_lambda": 0.1}
    loss, *_ = check_joiner(joint_tdt_loss, problem, WEIGHTS, oracle=unfused_in_f64, **options)
    options |= {"blank": 0, "activation": "tanh", "reduction": "none"}
    assert torch.equal(joint_tdt_loss(*problem.inputs, *problem.batch, **options), loss)


@each_dtype
@pytest.mark.parametrize("classes", [20, 40])
def test_the_fused_joiner_with_dropout_and_many_tiles(device, dtype, classes):
    problem = tdt_joiner([60, 45], [20, 31], classes, 24, dtype, extras=32).to(device)
    check_joiner(joint_tdt_loss, problem, durations=range(32), dropout=0.2, seed=3, activation="relu")


def test_a_diverged_duration_shows_in_the_fused_joiner(backend):
    problem = tdt_joiner([6], [2], 4, 8).to(backend)
    problem.bias[-2] = NAN
    assert joint_tdt_loss(*problem.inputs, *problem.batch, blank=0, activation="tanh", durations=DURATIONS).isnan()


def test_the_modules(device):
    problem, options = (
        tdt_joiner([9, 7], [4, 2], 6, 8, padding=0).to(device),
        {"blank": 0, "durations": [0, 1, 3], "sigma": 0.1},
    )
    module = JointTDTLoss(8, 6, activation="relu", device=device, **options)
    logits = module.logits(problem.encoder[:, :, None], problem.predictor[:, None])
    assert logits.shape[-1] == 9
    assert_close(
        module(problem.encoder, problem.predictor, *problem.batch), TDTLoss(**options)(logits, *problem.batch).detach()
    )


def full_length(extras):
    problem = with_extras([11, 9, 6], [4, 2, 4], 7, torch.float64, extras)
    return problem.logits.nan_to_num(), [each.clamp(min=0) for each in problem.batch]


@pytest.mark.parametrize("durations", [DURATIONS, [0, 1, 4], [1, 2]], ids=str)
def test_transformers_agrees(durations):
    peer = pytest.importorskip("transformers.loss.loss_tdt")
    logits, batch = full_length(len(durations))
    theirs = differentiate(
        lambda x: peer.tdt_loss(x[..., :7], x[..., 7:], *batch, 0, durations, 0.05, "none"), [logits], []
    )
    ours = differentiate(LOSSES["tdt"], [logits], batch, durations=durations, sigma=0.05)
    # Its gradient is NaN where a node cannot be reached, as without a duration of 0.
    for got, wanted in zip(ours, theirs[: 1 + (0 in durations)], strict=False):
        torch.testing.assert_close(got, wanted.double(), rtol=1e-4, atol=1e-5)
    assert ours[1].isfinite().all()
