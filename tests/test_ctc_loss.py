"""The CTC loss: against the reference and PyTorch, its documented behaviour, and inputs on which others fail."""

import random
import re
from math import log

import pytest
import torch
from alignkit.torch import CTCLoss, ctc_loss
from support import (
    DTYPES,
    INF,
    NAN,
    assert_close,
    check,
    ctc,
    differentiate,
    on_reference,
    relative_error,
    same_bits,
    time_major,
)

# Ordinary items, and every kind of degenerate one.
FRAMES = [19, 0, 4, 1, 17, 0, 2, 12, 1]
LABELS = [5, 0, 0, 3, 9, 2, 1, 1, 1]
WEIGHTS = torch.tensor([1.0, 2.0, -0.5, 3.0, 0.25, 1.0, -2.0, 0.0, 1.0])
OPTIONS = {"blank": 0, "reduction": "none"}
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
# The table has a slot per class for the first, and a slot per label for the second.
each_table = pytest.mark.parametrize("classes", [4, 70])


def run(problem, upstream=None, **options):
    return differentiate(ctc_loss, [problem.logits], problem.batch, upstream, **{**OPTIONS, **options})


def check_loss(problem, upstream=None, **options):
    return check(ctc_loss, [problem.logits], problem.batch, upstream, **{**OPTIONS, **options})


@pytest.fixture(params=[4, 70])
def problem(backend, request):
    return ctc([17, 5, 12], [6, 0, 3], request.param, spare=(1, 1)).to(backend)


@each_dtype
@each_table
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("is_time_major", [False, True])
@pytest.mark.parametrize("is_concatenated", [False, True])
def test_conformance(device, dtype, classes, fused, is_time_major, is_concatenated):
    problem = ctc(FRAMES, LABELS, classes, dtype, blank=2, spare=(2, 1)).to(device)
    problem = problem.concatenated() if is_concatenated else problem
    problem.logits = time_major(problem.logits) if is_time_major else problem.logits
    _, gradient = check_loss(problem, WEIGHTS, blank=2, fused_log_softmax=fused)
    assert gradient.stride() == problem.logits.stride()


@each_dtype
@pytest.mark.parametrize("classes", [2, 31, 32, 33, 64, 65, 255, 256, 257, 513, 1024, 1025, 5000, 250_000])
def test_classes_on_both_sides_of_block_boundaries(device, dtype, classes):
    check_loss(ctc([9, 5], [4, 2], classes, dtype, blank=-1, scale=2).to(device), blank=-1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("labels", "classes"),
    [(31, 5), (32, 40), (33, 5), (255, 5), (256, 300), (257, 5), (511, 9), (512, 9), (1023, 9), (1024, 9)],
)
def test_labels_on_both_sides_of_block_boundaries(device, dtype, labels, classes):
    problem = ctc([labels * 3 // 2 + 5, labels * 3 // 2, 9], [labels, labels - 1, 3], classes, dtype).to(device)
    loss, _ = check_loss(problem)
    assert loss.isfinite().all()
    assert torch.equal(ctc_loss(problem.logits, *problem.batch, **OPTIONS), loss)


def test_many_items(device):
    frames, labels = (
        [random.Random(b + seed).randrange(most) for b in range(2500)] for seed, most in ((0, 9), (9999, 4))
    )
    check_loss(
        ctc(frames, labels, 3).concatenated().to(device), reduction="mean_volume", zero_infinity=True, upstream=1000.0
    )


def pytorchs(logits, targets, frames, labels, *, blank, reduction):
    return torch.nn.functional.ctc_loss(
        logits.log_softmax(-1).transpose(0, 1), targets, frames, labels, blank, reduction
    )


@pytest.mark.parametrize(("ours", "theirs"), [("none", "none"), ("sum", "sum"), ("mean_per_label", "mean")])
@each_table
def test_pytorch_agrees_in_float64(backend, ours, theirs, classes):
    problem = ctc([40, 31, 9], [12, 7, 0], classes, torch.float64, blank=3).concatenated()
    expected = differentiate(pytorchs, [problem.logits.nan_to_num()], problem.batch, blank=3, reduction=theirs)
    for got, wanted in zip(run(problem.to(backend), blank=3, reduction=ours), expected, strict=True):
        assert_close(got, wanted)


def test_pytorch_agrees_on_real_emissions(device, emissions):
    for log_probs, labels in emissions:
        batch = labels[None], torch.tensor([len(log_probs)]), torch.tensor([len(labels)])
        loss, gradient = differentiate(ctc_loss, [log_probs[None].float().to(device)], batch, **OPTIONS)
        exact_loss, exact_gradient = differentiate(pytorchs, [log_probs[None].double()], batch, **OPTIONS)
        # These losses are near 0, where float32 resolves each frame's probability to one part in 2^23.
        assert float(loss) == pytest.approx(float(exact_loss), rel=1e-6, abs=len(log_probs) * 2.0**-23)
        assert_close(gradient, exact_gradient, at_least=0.2)


@pytest.mark.parametrize("fused", [True, False])
def test_gradcheck(backend, fused):
    problem = ctc([6, 4], [3, 1], 3, torch.float64).to(backend)
    logits = problem.logits.nan_to_num().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: ctc_loss(x, *problem.batch, **OPTIONS, fused_log_softmax=fused), logits)


def test_raw_scores_have_the_true_derivative(backend):
    scores = torch.full((1, 1, 2), log(0.5), device=backend)
    loss, gradient = differentiate(ctc_loss, [scores], [[[1]]], blank=0, fused_log_softmax=False)
    assert_close(loss, log(2))
    assert gradient.flatten().tolist() == [0, -1]


@pytest.mark.parametrize("zero_infinity", [False, True])
def test_an_impossible_item(backend, zero_infinity):
    logits, upstream = torch.zeros(2, 2, 3, device=backend), torch.tensor([NAN, 1])
    loss, gradient = differentiate(
        ctc_loss, [logits], [[[1, 1], [1, 2]]], upstream, **OPTIONS, zero_infinity=zero_infinity
    )
    assert_close(loss, [0 if zero_infinity else INF, 2 * log(3)])
    assert not gradient[0].any()
    assert_close(gradient[1], torch.tensor([[1, -2, 1], [1, 1, -2]]) / 3)


@pytest.mark.parametrize("mask", [-INF, -1e30])
def test_masks(backend, mask):
    logits = torch.zeros(3, 2, 3, device=backend)
    logits[:2, :, 2] = mask
    logits[2, 1] = -INF
    loss, gradient = differentiate(ctc_loss, [logits], [[[1], [2], [1]]], **OPTIONS)
    assert_close(loss, [log(4 / 3), INF, INF])
    assert_close(gradient[0], [[1 / 6, -1 / 6, 0]] * 2)
    assert not gradient[1:].any()


@pytest.mark.parametrize(("frames", "labels", "expected"), [(2, 0, 2 * log(3)), (0, 0, 0.0), (0, 1, INF)])
def test_empty_axes(backend, frames, labels, expected):
    loss, gradient = differentiate(ctc_loss, [torch.zeros(1, frames, 3, device=backend)], [[[1] * labels]], blank=0)
    assert_close(loss, expected)
    assert gradient.shape == (1, frames, 3)


def test_empty_batch(backend):
    logits = torch.zeros(0, 4, 3, device=backend)
    assert differentiate(ctc_loss, [logits], [[], [], []], **OPTIONS)[0].shape == (0,)
    assert ctc_loss(logits, [], [], [], blank=0) == 0


def test_padding_never_affects_a_result(problem):
    expected = run(problem, torch.tensor([1, INF, NAN]))
    assert not expected[1][~problem.nodes].any()
    assert not expected[1][1:][problem.nodes[1:]].isfinite().any()
    problem.logits[~problem.nodes] = 1e30
    assert same_bits(run(problem, torch.tensor([1, INF, NAN])), expected)


@pytest.mark.parametrize("poison", [NAN, INF])
@pytest.mark.parametrize("skip_nan", [False, True])
@pytest.mark.parametrize("fused", [True, False])
def test_a_diverged_item_shows_and_leaves_the_others_untouched(problem, poison, skip_nan, fused):
    expected_loss, expected_gradient = run(problem, fused_log_softmax=fused)
    problem.logits[0, 3, problem.targets[0, 5]] = poison
    loss, gradient = run(problem, skip_nan=skip_nan, zero_infinity=True, fused_log_softmax=fused)
    assert loss[0].isnan()
    assert torch.equal(gradient[0].isnan().all(-1), problem.nodes[0] & (not skip_nan))
    assert not gradient[0].nan_to_num().any()
    assert torch.equal(loss[1:], expected_loss[1:])
    assert torch.equal(gradient[1:], expected_gradient[1:])


def test_raw_scores_of_unused_classes_are_not_read(problem):
    expected = run(problem, fused_log_softmax=False)
    problem.logits[1, :, 1:] = NAN
    assert same_bits(run(problem, fused_log_softmax=False), expected)


def test_small_entries_survive_loss_scaling(backend):
    logits = torch.tensor([[[0, 0, -20]]], dtype=torch.float16, device=backend)
    assert differentiate(ctc_loss, [logits], [[[1]]], blank=0)[1][0, 0, 2] == 0
    _, scaled = differentiate(ctc_loss, [logits], [[[1]]], 65536.0, blank=0)
    assert scaled.flatten().tolist() == pytest.approx([32768, -32768, 32768 * torch.e**-20], rel=1e-3)


def test_a_class_axis_with_gaps_and_a_repeated_backward_pass(problem):
    _, expected = run(problem, reduction="sum")
    logits = problem.logits.mT.contiguous().mT.requires_grad_()
    loss = ctc_loss(logits, *problem.batch, blank=0, reduction="sum")
    for _ in range(2):
        assert_close(torch.autograd.grad(loss, logits, retain_graph=True)[0], expected)


@pytest.mark.slow
@pytest.mark.parametrize(("frames", "labels"), [(6000, 1500), (5600, 5000)])
def test_float32_accuracy_on_long_inputs(device, frames, labels):
    problem = ctc([frames], [labels], 32)
    exact = differentiate(pytorchs, [problem.logits.double()], problem.batch, **OPTIONS)
    loss, gradient = run(problem.to(device))
    assert relative_error(loss, exact[0]) < 1e-6
    assert relative_error(gradient, exact[1]) < 2e-6


@each_table
def test_repeated_labels_give_repeatable_bits(device, classes):
    problem = ctc([200, 170], [60, 33], classes).to(device)
    problem.targets = problem.targets % 3 + 1
    first = check_loss(problem)
    assert all(same_bits(run(problem), first) for _ in range(20))


def test_module(problem):
    assert torch.equal(CTCLoss(**OPTIONS)(problem.logits, *problem.batch), run(problem)[0])


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (([[1], [3]],), "targets[1][0] is 3, but labels must be at least 0 and below 3"),
        (([[1], [-100]],), "targets[1][0] is -100"),
        (([1, 2, 0], [4, 4], [1, 2]), "targets[1][1] is 0, but that is the blank"),
        (([[1], [2]], [4, 5]), "logit_lengths[1] is 5, but must be between 0 and 4"),
        (([[1], [2]], [4, 4], [2, 1]), "target_lengths[0] is 2, but must be between 0 and 1"),
        (([1, 2, 1], [4, 4], [1, 1]), "concatenated targets have 3 labels, but target_lengths sums to 2"),
        (([[1]],), "targets has 1 items, but logits has 2"),
    ],
)
def test_bad_batches(backend, batch, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        ctc_loss(
            torch.zeros(2, 4, 3, device=backend),
            *(torch.tensor(each, device=backend) for each in batch),
            blank=0,
            validate=True,
        )


def test_bad_shape():
    with pytest.raises(ValueError, match=re.escape("logits has shape [4, 3], but must be [B, T, V]")):
        ctc_loss(torch.zeros(4, 3), [[1]], blank=0)


@pytest.mark.gpu
@each_table
@pytest.mark.parametrize("is_concatenated", [False, True])
def test_a_gpu_marks_bad_items_and_warns_later(classes, is_concatenated):
    problem = ctc([17, 5, 12], [6, 2, 3], classes).to("cuda")
    problem = problem.concatenated() if is_concatenated else problem
    problem.labels[1] = 1 << 40
    loss, gradient = run(problem)
    assert loss.isnan().tolist() == [is_concatenated, True, is_concatenated]
    assert torch.equal(gradient.flatten(1).any(1), ~loss.isnan())
    with pytest.warns(RuntimeWarning, match=re.escape("target_lengths[1] is 1099511627776")):
        run(ctc([3], [1], 3).to("cuda"))


@pytest.mark.gpu
def test_a_graph_replays_with_other_lengths():
    problems = [ctc(frames, labels, 40).to("cuda") for frames, labels in [([400, 90], [300, 20]), ([7, 400], [0, 300])]]
    logits, batch = problems[0].logits.clone().requires_grad_(), [each.clone() for each in problems[0].batch]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = ctc_loss(logits, *batch, blank=0)
        (gradient,) = torch.autograd.grad(loss, logits)
    for problem in problems:
        for static, new in zip([logits.detach(), *batch], [problem.logits, *problem.batch], strict=True):
            static.copy_(new)
        graph.replay()
        assert same_bits([loss.detach(), gradient], run(problem, reduction="mean_batch"))


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.gpu_memory(gib=20)
def test_over_two_to_the_31_logits():
    logits = torch.randn(513, 128, 32_771, dtype=torch.float16, device="cuda")
    targets = torch.randint(1, 32_771, (513, 31), device="cuda")
    results = differentiate(ctc_loss, [logits], [targets], **OPTIONS)
    for item in ([0], [-1]):
        for got, wanted in zip(
            results, on_reference(ctc_loss, [logits[item]], [targets[item]], **OPTIONS), strict=True
        ):
            assert_close(got[item], wanted)


@pytest.mark.parametrize("shape", [(2, 0), (0,)], ids=["padded", "concatenated"])
@pytest.mark.parametrize("blank", [0, 3])
def test_a_batch_without_any_label(device, shape, blank):
    logits, targets = torch.randn(2, 5, 4, device=device), torch.empty(shape, dtype=torch.long, device=device)
    _, gradient = differentiate(ctc_loss, [logits], (targets, [5, 5], [0, 0]), blank=blank, reduction="sum")
    assert_close(gradient, logits.softmax(-1) - torch.eye(4, device=device)[blank])
