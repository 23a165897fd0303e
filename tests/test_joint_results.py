"""The joiner's alignments and log-probabilities, against those of its logits."""

from functools import partial

import pytest
import torch
from alignkit import torch as native
from alignkit.torch import joint_rnnt_logprobs, joint_rnnt_loss, rnnt_lattice_loss, rnnt_logprobs
from operations import flat
from support import (
    ACTIVATIONS,
    DTYPES,
    INF,
    JOINER_TOLERANCES,
    NAN,
    TOPOLOGIES,
    assert_close,
    check_joiner,
    differentiate,
    joiner,
    relative_error,
    same_bits,
    unfused,
)

PLAIN = {"blank": 0, "activation": "tanh"}


def of_logits(_, scores, batch, upstream, **options):
    scores, batch = [each.cpu().double() for each in scores], [each.cpu() for each in batch]
    return differentiate(unfused, scores, batch, upstream, loss=rnnt_logprobs, **options)


def upstreams(problem, scale=1.0):
    return [scale * torch.randn(*problem.encoder.shape[:2], problem.predictor.shape[1]) for _ in range(2)]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(("rnnt", {"topology": each}) for each in TOPOLOGIES),
        ("rnnt", {"hat": True}),
        ("tdt", {"durations": [0, 1, 2, 4], "sigma": 0.05}),
    ],
)
def test_alignments_are_those_of_the_logits(backend, name, options):
    problem = joiner([90, 45, 0, 3, 2], [40, 7, 0, 0, 5], 16, 10, torch.float64, spare=(1, 2), padding=0)
    problem.targets = problem.targets % 11 + 1
    expected = unfused(*problem.inputs, *problem.batch, loss=getattr(native, f"{name}_align"), **PLAIN, **options)
    problem = problem.to(backend)
    actual = getattr(native, f"joint_{name}_align")(*problem.inputs, *problem.batch, **PLAIN, **options)
    assert (actual.frames.tolist(), actual.durations.tolist()) == (
        expected.frames.tolist(),
        expected.durations.tolist(),
    )
    assert_close(actual.score, expected.score)


@pytest.mark.parametrize("topology", ["regular", "modified"])
def test_an_alignment_wider_than_a_block(device, topology):
    problem = joiner([1300, 700], [1100, 40], 5, 4, torch.float64)
    options = {**PLAIN, "topology": topology}
    # Open windows make the sweep go by moves.
    given = torch.tensor([0, 1300]).expand(2, 1100, 2)
    expected = native.joint_rnnt_align(*problem.inputs, *problem.batch, label_windows=given, **options)
    problem = problem.to(device)
    actual = native.joint_rnnt_align(*problem.inputs, *problem.batch, **options)
    assert actual.frames.tolist() == expected.frames.tolist()
    assert_close(actual.score, expected.score)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("activation", ["tanh", "gelu"])
@pytest.mark.parametrize("classes", [29, 150])
def test_log_probabilities_are_those_of_the_logits(device, dtype, activation, classes):
    problem = joiner([40, 25, 0, 3], [12, 7, 0, 0], classes, 70, dtype, spare=(1, 2), padding=0)
    check_joiner(joint_rnnt_logprobs, problem.to(device), upstreams(problem), of_logits, activation=activation)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_lattice_loss_of_them_is_the_fused_loss(backend, activation):
    problem = joiner([20, 11], [6, 3], 9, 12, torch.float64).to(backend)
    options = {"blank": 0, "activation": activation, "dropout": 0.2, "seed": 7}

    def in_two_steps(*arguments):
        return rnnt_lattice_loss(*joint_rnnt_logprobs(*arguments, **options), *arguments[-2:])

    expected = differentiate(joint_rnnt_loss, problem.inputs, problem.batch, **options)
    torch.testing.assert_close(differentiate(in_two_steps, problem.inputs, problem.batch), expected)


@pytest.mark.parametrize("classes", [40, 70])
def test_float16_keeps_each_items_gradient_in_range(device, classes):
    problem = joiner([30, 30], [8, 8], classes, 32, torch.float16, padding=0)
    upstream = upstreams(problem, torch.tensor([300, 0.01])[:, None, None])
    expected = of_logits(None, problem.inputs, problem.batch, upstream, **PLAIN)
    problem = problem.to(device)
    actual = differentiate(joint_rnnt_logprobs, problem.inputs, problem.batch, upstream, **PLAIN)
    for item in range(2):
        assert relative_error(actual[2][item], expected[2][item]) < JOINER_TOLERANCES[torch.float16]


@pytest.mark.parametrize("cause", ["frame", "upstream"])
def test_an_item_diverges_only_through_a_node_that_has_a_gradient(backend, cause):
    problem = joiner([6, 5], [2, 3], 5, 4).to(backend)
    clean = upstreams(problem)
    for each in clean:
        each[0, 2] = 0
    run = partial(differentiate, joint_rnnt_logprobs, problem.inputs, problem.batch, **PLAIN)
    expected = run(clean)
    if cause == "frame":
        problem.encoder[0, 2] = NAN
        spared = run(clean)
        assert spared[1][0, 2, :3].isnan().all() and same_bits(spared[2:], expected[2:])
    clean[1][0, 2, 0] = 1 if cause == "frame" else INF
    _, _, encoder, predictor, weight, bias = run(clean)
    assert all(each.isnan().all() for each in (encoder[0], predictor[0, :3], weight, bias))
    assert_close(encoder[1], expected[2][1])
    assert not predictor[0, 3].any()


def test_a_backward_pass_leaves_nothing_for_the_next(device):
    problem = joiner([6, 5], [2, 3], 5, 4, torch.float16).to(device)
    upstream = [each.to(device) for each in upstreams(problem)]
    inputs = [each.requires_grad_() for each in problem.inputs]
    scores = joint_rnnt_logprobs(*inputs, *problem.batch, **PLAIN)
    first, _, _, last = (
        torch.autograd.grad(scores, inputs, [scale * each for each in upstream], retain_graph=True)
        for scale in (1, 1000, NAN, 1)
    )
    assert same_bits(first, last)


def test_an_alignment_ignores_what_needs_a_gradient(device):
    problem = joiner([6, 5], [2, 3], 5, 4).to(device)
    found = native.joint_rnnt_align(*(each.requires_grad_() for each in problem.inputs), *problem.batch, **PLAIN)
    assert not any(each.requires_grad for each in flat(found))
