"""Normalisers and arc modifiers, with each source and topology that takes them."""

from functools import partial

import pytest
import torch
from alignkit import torch as native
from paths import delayed, hat_scores, loss_of, multiblank_paths, rnnt_paths, tdt_paths
from support import (
    DTYPES,
    INF,
    NAN,
    TOPOLOGIES,
    assert_close,
    check,
    check_joiner,
    differentiate,
    joiner,
    transducer,
    unfused,
)

TARGET = [2, 1, 2]
DURATIONS, BIG_BLANKS = [0, 1, 3], {4: 2, 5: 3}


def assert_sum_of_paths(function, paths_of, device, **options):
    logits = torch.randn(5, 4, 7, dtype=torch.float64)
    expected = differentiate(lambda logits: loss_of(paths_of(logits), logits), [logits], ())
    actual = differentiate(lambda logits: function(logits[None], [TARGET], blank=0, **options), [logits.to(device)], ())
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted)


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize("penalty", [0, 0.3])
def test_a_hat_sums_its_paths(backend, topology, penalty):
    def paths_of(logits):
        return delayed(rnnt_paths(logits, TARGET, topology, hat=True), 5, penalty)

    assert_sum_of_paths(native.rnnt_loss, paths_of, backend, hat=True, topology=topology, delay_penalty=penalty)


def test_delayed_jumps_sum_their_paths(backend):
    def of_durations(logits):
        return delayed(tdt_paths(logits, TARGET, DURATIONS, 0.1), 5, 0.3)

    def of_big_blanks(logits):
        return delayed(multiblank_paths(logits, TARGET, BIG_BLANKS, 0.1), 5, 0.3)

    options = {"sigma": 0.1, "delay_penalty": 0.3}
    assert_sum_of_paths(native.tdt_loss, of_durations, backend, durations=DURATIONS, **options)
    assert_sum_of_paths(native.multiblank_loss, of_big_blanks, backend, big_blanks=BIG_BLANKS, **options)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("classes", "blank"), [(2, 0), (29, -1), (64, 20), (130, 0), (500, 77), (1500, -1)])
def test_a_hat_of_logits_matches_the_reference(device, dtype, classes, blank):
    problem = transducer([9, 6, 1], [4, 2, 0], classes, dtype, blank, spare=(1, 1), scale=3).to(device)
    options = {"blank": blank, "hat": True, "reduction": "none"}
    check(native.rnnt_loss, [problem.logits], problem.batch, [torch.tensor([1.0, -2, 0.5])], **options)
    packed = problem.packed()
    check(native.rnnt_loss, [packed.logits], packed.batch, clamp=0.2, fastemit_lambda=0.1, **options)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("classes", "depth", "blank"), [(2, 8, 1), (29, 128, 0), (50, 72, 40), (200, 72, 131), (700, 24, -1)]
)
def test_a_hat_of_a_joiner_matches_the_reference(device, dtype, classes, depth, blank):
    problem = joiner([12, 7], [5, 2], classes, depth, dtype, blank, spare=(1, 1)).to(device)
    check_joiner(native.joint_rnnt_loss, problem, blank=blank, hat=True, fastemit_lambda=0.1, delay_penalty=0.05)


@pytest.mark.parametrize(
    ("fused", "loss", "options"),
    [
        (native.joint_rnnt_loss, native.rnnt_loss, {"hat": True}),
        (native.joint_tdt_loss, native.tdt_loss, {"durations": DURATIONS, "delay_penalty": 0.2}),
    ],
)
def test_a_joiner_is_its_unfused_logits(backend, fused, loss, options):
    problem = joiner([9, 6], [4, 2], 12, 10, torch.float64, padding=0).to(backend)
    problem.targets = problem.targets % 8 + 1
    check_joiner(
        fused,
        problem,
        oracle=lambda _, *rest, **given: differentiate(partial(unfused, loss=loss), *rest, **given),
        **options,
    )


@pytest.mark.parametrize("scale", [1, 40])
def test_a_hat_of_an_additive_joiner_is_that_of_its_sums(backend, scale):
    problem = joiner([9, 6], [4, 2], 12, 12, torch.float64, padding=0).to(backend)
    addends = [scale * each for each in problem.inputs[:2]]

    def of_sums(encoder, predictor, *batch, **options):
        scores = hat_scores(encoder[:, :, None] + predictor[:, None])
        return native.rnnt_loss(scores, *batch, fused_log_softmax=False, **options)

    actual = differentiate(native.simple_rnnt_loss, addends, problem.batch, blank=0, hat=True)
    for got, wanted in zip(actual, differentiate(of_sums, addends, problem.batch, blank=0), strict=True):
        assert_close(got, wanted, at_least=1)


@pytest.mark.parametrize(("index", "value"), [(0, INF), (0, NAN), (3, INF), (3, NAN)])
def test_any_class_makes_a_hat_diverge(backend, index, value):
    logits = torch.zeros(1, 2, 2, 4, device=backend)
    logits[0, 0, 1, index] = value
    assert native.rnnt_loss(logits, [[1]], blank=0, hat=True).isnan()
    inputs = [logits[:, :1, 0], logits[:, 0]]
    assert native.simple_rnnt_loss(*inputs, [[1]], blank=0, hat=True).isnan()
    layer = [torch.zeros(4, 4, device=backend), logits[0, 0, 1]]
    assert native.joint_rnnt_loss(
        *[each.nan_to_num(0, 0) for each in inputs], *layer, [[1]], blank=0, activation="tanh", hat=True
    ).isnan()


def test_what_a_hat_cannot_mean_is_refused():
    with pytest.raises(ValueError, match="hat is true, but needs fused_log_softmax"):
        native.rnnt_loss(torch.zeros(1, 2, 2, 4), [[1]], blank=0, hat=True, fused_log_softmax=False)
    with pytest.raises(ValueError, match="hat is true, but needs lm_only_scale and am_only_scale to be 0"):
        native.simple_rnnt_loss(*torch.zeros(2, 1, 2, 4), [[1]], blank=0, hat=True, lm_only_scale=0.25)


def test_the_modules_take_them():
    problem = joiner([9, 6], [4, 2], 6, 10, padding=0)
    for module, option in [
        (partial(native.JointRNNTLoss, 10, 6), {"hat": True}),
        (partial(native.JointTDTLoss, 10, 6, durations=DURATIONS), {"delay_penalty": 0.2}),
    ]:
        plain, varied = (module(blank=0, activation="tanh", **options) for options in ({}, option))
        varied.load_state_dict(plain.state_dict())
        arguments = (problem.encoder, problem.predictor, *problem.batch)
        assert plain(*arguments) != varied(*arguments)
