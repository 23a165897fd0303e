"""The documented behaviour, on every back end."""

from math import comb, log

import pytest
import torch
from alignkit.torch import RNNTLoss, rnnt_lattice_loss, rnnt_logprobs, rnnt_loss, rnnt_posteriors
from support import DTYPES, INF, NAN, TOPOLOGIES, assert_close, differentiate, same_bits, transducer

each_topology = pytest.mark.parametrize("topology", TOPOLOGIES)


def run(problem, upstream=None, **options):
    options = {"blank": 0, "reduction": "none", **options}
    return differentiate(rnnt_loss, [problem.logits], problem.batch, upstream, **options)


@pytest.fixture
def problem(backend):
    return transducer([7, 5, 6], [4, 0, 2], 6, spare=(1, 1)).to(backend)


@pytest.mark.parametrize(
    ("topology", "paths", "scores"),
    [("regular", comb(7, 3), 8), ("modified", comb(5, 3), 5), ("constrained", comb(5, 3), 8)],
)
def test_topologies_count_their_paths(backend, topology, paths, scores):
    loss = rnnt_loss(torch.zeros(1, 5, 4, 3, device=backend), [[1, 1, 2]], blank=0, topology=topology)
    assert_close(loss, scores * log(3) - log(paths))


def test_negative_blank_counts_from_the_end(backend):
    problem = transducer([5], [3], 6, blank=4).to(backend)
    assert same_bits(run(problem, blank=-2), run(problem, blank=4))


@pytest.mark.parametrize(
    "convert",
    [
        torch.Tensor.tolist,
        torch.Tensor.int,
        torch.Tensor.cpu,
        lambda x: x.cpu().numpy(),
        lambda x: torch.stack([x, x + 99], -1)[..., 0],
    ],
    ids=["list", "int32", "host", "numpy", "strided"],
)
@pytest.mark.parametrize("which", [(0,), (1,), (2,), (0, 1, 2)], ids=str)
def test_labels_and_lengths_in_any_form(problem, convert, which):
    batch = [convert(each) if index in which else each for index, each in enumerate(problem.batch)]
    assert same_bits(differentiate(rnnt_loss, [problem.logits], batch, blank=0, reduction="none"), run(problem))


def test_long_host_targets(device):
    problem = transducer([3] * 600, [4] * 600, 9)
    on_device = problem.to(device)
    assert same_bits(
        differentiate(rnnt_loss, [on_device.logits], problem.batch, blank=0, reduction="none"), run(on_device)
    )


def test_no_lengths_means_full(backend):
    problem = transducer([4, 4], [2, 2], 5).to(backend)
    assert same_bits(
        differentiate(rnnt_loss, [problem.logits], [problem.targets], blank=0, reduction="none"), run(problem)
    )


@pytest.mark.parametrize("width", [4, 9])
def test_targets_have_their_own_padding(problem, width):
    expected = run(problem)
    problem.targets = torch.nn.functional.pad(problem.targets, (0, 9), value=-1)[:, :width]
    assert same_bits(run(problem), expected)


def test_padding_never_affects_a_result(problem):
    expected = run(problem)
    assert not expected[1][~problem.nodes].any()
    for filler in (0, INF, -INF, 1e30):
        problem.logits[~problem.nodes] = filler
        assert same_bits(run(problem), expected)


def test_packed_equals_padded(problem):
    loss, gradient = run(problem)
    for packed in (problem.packed(), problem.packed().concatenated()):
        packed_loss, packed_gradient = run(packed)
        assert_close(packed_loss, loss)
        assert_close(packed_gradient, gradient[problem.nodes])
    assert same_bits(run(problem.concatenated()), [loss, gradient])


@pytest.mark.parametrize("classes", [6, 77])
@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize(
    "restride",
    [
        lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
        lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
        lambda x: x.transpose(2, 3).contiguous().transpose(2, 3),
        lambda x: x.repeat_interleave(2, 1)[:, ::2],
        lambda x: x.repeat_interleave(2, 3)[..., ::2],
        lambda x: torch.cat([x.flatten()[:1], x.flatten()])[1:].view_as(x),
    ],
    ids=["time-major", "label-major", "class-strided", "frame-step", "class-step", "offset"],
)
def test_any_strides(backend, restride, inplace, classes):
    problem = transducer([7, 5, 6], [4, 0, 2], classes).to(backend)
    expected = run(problem)
    problem.logits = restride(problem.logits)
    for got, wanted in zip(run(problem, inplace=inplace), expected, strict=True):
        assert_close(got, wanted)


def test_broadcast_logits(backend):
    row = torch.randn(2, 1, 3, 5, device=backend)
    batch = [[[1, 2], [3, 4]]]
    expected = differentiate(rnnt_loss, [row.repeat(1, 4, 1, 1)], batch, blank=0)
    assert same_bits(differentiate(rnnt_loss, [row.expand(2, 4, 3, 5)], batch, blank=0), expected)


@pytest.mark.parametrize(
    ("reduction", "weights"),
    [
        ("sum", [1, 1, 1]),
        ("mean_batch", [1 / 3] * 3),
        ("mean_volume", [1 / 6] * 3),
        ("mean_per_label", [1 / 12, 1 / 3, 1 / 6]),
    ],
)
def test_reductions(problem, reduction, weights):
    losses, gradient = run(problem, torch.tensor(weights))
    loss, reduced_gradient = run(problem, reduction=reduction)
    assert loss.shape == ()
    assert_close(loss, losses.cpu() @ torch.tensor(weights, dtype=torch.float32))
    assert_close(reduced_gradient, gradient)


def test_default_reduction_and_a_batch_without_labels(backend):
    logits = torch.zeros(2, 3, 1, 2, device=backend)
    assert_close(rnnt_loss(logits, [[], []], blank=0), 3 * log(2))
    assert_close(rnnt_loss(logits, [[], []], blank=0, reduction="mean_volume"), 6 * log(2))


def test_raw_scores_have_the_true_derivative(backend):
    scores = torch.full((1, 1, 2, 3), 2.5, device=backend)
    loss, gradient = differentiate(rnnt_loss, [scores], [[[1]]], blank=0, fused_log_softmax=False)
    assert_close(loss, -5.0)
    assert_close(gradient, [[[[0, -1, 0], [-1, 0, 0]]]])


@each_topology
def test_the_loss_is_logprobs_then_the_lattice_loss(problem, topology):
    def composed(logits, *batch):
        scores = rnnt_logprobs(logits, *batch, blank=0)
        return rnnt_lattice_loss(*scores, *batch[1:], topology=topology, reduction="none")

    for got, wanted in zip(
        differentiate(composed, [problem.logits], problem.batch), run(problem, topology=topology), strict=True
    ):
        assert_close(got, wanted)


def test_logprobs_are_the_log_softmax_or_zero(problem):
    label_scores, blank_scores = rnnt_logprobs(problem.logits, *problem.batch, blank=0)
    log_probs = problem.logits.double().log_softmax(-1)
    labels = torch.nn.functional.pad(problem.targets, (0, 1), value=-1)[:, None].expand_as(problem.nodes)
    expected = log_probs.gather(-1, labels.clamp(min=0)[..., None])[..., 0]
    assert_close(label_scores, expected.where(problem.nodes & (labels >= 0), 0))
    assert_close(blank_scores, log_probs[..., 0].where(problem.nodes, 0))


def test_packed_logprobs_take_their_size_from_host_lengths(problem):
    padded = rnnt_logprobs(problem.logits, *problem.batch, blank=0)
    packed = problem.packed().concatenated()
    scores = rnnt_logprobs(packed.logits, packed.targets, packed.frames.cpu(), packed.labels.tolist(), blank=0)
    for got, wanted in zip(scores, padded, strict=True):
        assert_close(got, wanted[:, :7, :5])


def test_logprobs_skip_no_row_with_an_upstream_gradient(problem):
    _, _, gradient = differentiate(rnnt_logprobs, [problem.logits], problem.batch, [0.0, 1e-20], blank=0)
    assert (gradient[..., 0] > 0).equal(problem.nodes)


@each_topology
def test_posteriors_conserve_probability(problem, topology):
    result = rnnt_posteriors(*problem.arc_scores(), *problem.batch[1:], topology=topology)
    assert_close(result.label.sum((1, 2)), problem.labels)
    assert_close(result.blank.sum((1, 2)), problem.frames - (topology != "regular") * problem.labels)
    assert_close(result.log_beta[:, 0, 0], -result.loss)
    assert_close((result.log_alpha + result.log_beta + result.loss[:, None, None]).exp(), result.label + result.blank)
    assert (result.log_alpha[~problem.nodes] == -INF).all()


@pytest.mark.parametrize("topology", ["regular", "modified"])
def test_fastemit_scales_only_the_gradient_through_labels(problem, topology):
    loss, gradient = run(problem, topology=topology, fused_log_softmax=False)
    fast_loss, fast_gradient = run(problem, topology=topology, fused_log_softmax=False, fastemit_lambda=0.5)
    assert torch.equal(fast_loss, loss)
    assert_close(fast_gradient, torch.cat([gradient[..., :1], 1.5 * gradient[..., 1:]], -1))


@each_topology
def test_delay_penalty_is_added_to_label_arcs(problem, topology):
    label_scores, blank_scores = rnnt_logprobs(problem.logits, *problem.batch, blank=0)
    earliness = (problem.frames[:, None] - 1) / 2 - torch.arange(8, device=problem.frames.device)
    scores = label_scores + 0.3 * earliness[..., None], blank_scores
    expected = rnnt_lattice_loss(*scores, *problem.batch[1:], topology=topology, reduction="none")
    assert_close(run(problem, topology=topology, delay_penalty=0.3)[0], expected)


@each_topology
def test_skip_below_drops_exactly_the_idle_rows(backend, topology):
    problem = transducer([30], [12], 5, scale=2).to(backend)
    posteriors = rnnt_posteriors(*rnnt_logprobs(problem.logits, *problem.batch, blank=0), topology=topology)
    occupancy = posteriors.label + posteriors.blank
    if topology == "constrained":
        occupancy[..., 1:] += posteriors.label[..., :-1]
    loss, everything = run(problem, topology=topology, skip_below=0)
    skipping_loss, gradient = run(problem, topology=topology, skip_below=1e-3)
    assert torch.equal(skipping_loss, loss)
    assert everything[(occupancy < 1e-3) & (occupancy > 1e-20)].any(-1).all()
    assert torch.equal(gradient, everything * (occupancy >= 1e-3)[..., None])
    problem.logits = problem.logits.double()
    assert same_bits(run(problem, topology=topology, skip_below=1e-3), run(problem, topology=topology, skip_below=0))


@pytest.mark.parametrize("upstream", [INF, -INF, NAN])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("clamp", [None, 0.1])
def test_overflowed_upstream_gradients_show(backend, upstream, dtype, clamp):
    problem = transducer([3, 1], [1, 2], 4, dtype, spare=(1, 0)).to(backend)
    _, gradient = run(problem, upstream, topology="modified", clamp=clamp)
    assert not gradient[0, 0, 0].isfinite().any()
    assert not gradient[~problem.nodes].any()
    assert not gradient[1].any()


def test_float16_gradients_overflow_and_do_not_saturate(backend):
    logits = torch.zeros(1, 1, 1, 2, dtype=torch.float16, device=backend)
    assert differentiate(rnnt_loss, [logits], [[[]]], 1e6, blank=0)[1].flatten().tolist() == [-INF, INF]


@pytest.mark.parametrize("zero_infinity", [False, True])
@pytest.mark.parametrize("mask", [-INF, -1e30, -10_050])
def test_an_impossible_item_leaves_the_others_untouched(problem, zero_infinity, mask):
    expected_loss, expected_gradient = run(problem)
    problem.logits[0, :, 1, problem.targets[0, 1]] = mask
    loss, gradient = run(problem, zero_infinity=zero_infinity)
    assert loss[0] == (0 if zero_infinity else INF)
    assert not gradient[0].any()
    assert same_bits([loss[1:], gradient[1:]], [expected_loss[1:], expected_gradient[1:]])
    assert run(problem, zero_infinity=zero_infinity, reduction="sum")[0].isinf() != zero_infinity


@pytest.mark.parametrize("fused", [True, False])
def test_the_mask_threshold_applies_after_the_softmax(backend, fused):
    logits = torch.zeros(2, 1, 1, 101, device=backend)
    shift = log(100) if fused else 0
    logits[:, 0, 0, 0] = torch.tensor([-9999.5, -10_000.5]) + shift
    assert_close(rnnt_loss(logits, [[], []], blank=0, reduction="none", fused_log_softmax=fused), [9999.5, INF])


@pytest.mark.parametrize("classes", [3, 200])
def test_a_row_of_minus_infinity_has_no_arcs(backend, classes):
    logits = torch.zeros(1, 2, 2, classes, device=backend)
    logits[0, 0, 1] = -INF
    loss, gradient = differentiate(rnnt_loss, [logits], [[[1]]], blank=0, skip_below=0)
    assert_close(loss, 3 * log(classes))
    assert gradient.isfinite().all()
    assert not gradient[0, 0, 1].any()
    _, blank_scores, gradient = differentiate(rnnt_logprobs, [logits], [[[1]]], blank=0)
    assert blank_scores[0, 0, 1] == -INF
    assert not gradient[0, 0, 1].any()


@pytest.mark.parametrize(
    ("score", "frames", "expected"), [(-9000, 10_000, 9e7), (-9000, 90_000, INF), (1e4, 5000, -5e7), (1e30, 3, INF)]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_exponents_never_wrap(backend, score, frames, expected, dtype):
    scores = torch.full((1, frames, 1), score, dtype=dtype, device=backend)
    loss, _, gradient = differentiate(rnnt_lattice_loss, [scores, scores], [])
    assert_close(loss, expected)
    assert_close(gradient, torch.full_like(gradient, 0 if expected == INF else -1), torch.float16)


@pytest.mark.parametrize("poison", [NAN, INF])
@pytest.mark.parametrize("skip_nan", [False, True])
@pytest.mark.parametrize(("classes", "column"), [(6, 5), (203, 0), (203, 100), (203, 202)])
def test_a_diverged_item_shows_and_leaves_the_others_untouched(backend, poison, skip_nan, classes, column):
    problem = transducer([7, 5, 6], [4, 0, 2], classes, spare=(1, 1)).to(backend)
    expected_loss, expected_gradient = run(problem)
    problem.logits[0, 0, 3, column] = poison
    loss, gradient = run(problem, skip_nan=skip_nan, zero_infinity=True, clamp=5)
    assert loss[0].isnan()
    assert torch.equal(gradient[0].isnan().all(-1), problem.nodes[0] & (not skip_nan))
    assert not gradient[0].nan_to_num().any()
    assert torch.equal(loss[1:], expected_loss[1:])
    assert_close(gradient[1:], expected_gradient[1:])


@pytest.mark.parametrize("skip_nan", [False, True])
def test_a_diverged_item_through_logprobs_and_the_lattice_loss(problem, skip_nan):
    def composed(logits, *batch):
        return rnnt_lattice_loss(
            *rnnt_logprobs(logits, *batch, blank=0), *batch[1:], skip_nan=skip_nan, reduction="none"
        )

    problem.logits[2, 1, 1, 4] = NAN
    for got, wanted in zip(
        differentiate(composed, [problem.logits], problem.batch), run(problem, skip_nan=skip_nan), strict=True
    ):
        assert_close(got, wanted)
    scores = rnnt_logprobs(problem.logits, *problem.batch, blank=0)
    assert rnnt_posteriors(*scores, *problem.batch[1:]).blank.isnan().any(-1).any(-1).tolist() == [False, False, True]


def test_inplace_writes_the_gradient_over_the_logits(problem):
    _, expected = run(problem)
    _, gradient = run(problem, inplace=True)
    assert gradient.data_ptr() == problem.logits.data_ptr()
    assert same_bits([gradient], [expected])


def test_inplace_makes_autograd_refuse_saved_uses(problem):
    source = problem.logits.nan_to_num().requires_grad_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        rnnt_loss(source.tanh(), *problem.batch, blank=0, inplace=True).backward()
    loss = rnnt_loss(source + 1, *problem.batch, blank=0, inplace=True)
    loss.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inplace_on_one_of_several_views(problem):
    _, expected = run(problem, reduction="sum")
    source = torch.stack([problem.logits] * 2).requires_grad_()
    rnnt_loss(source.clone().unbind()[1], *problem.batch, blank=0, inplace=True, reduction="sum").backward()
    assert_close(source.grad[1], expected)


def test_backward_can_be_repeated_and_outlives_the_targets(problem):
    logits = problem.logits.requires_grad_()
    loss = rnnt_loss(logits, *problem.batch, blank=0)
    first = torch.autograd.grad(loss, logits, retain_graph=True)
    for each in problem.batch:
        each.fill_(1 << 20)
    assert same_bits(torch.autograd.grad(loss, logits), first)


def test_repeatable_bits(device):
    problem = transducer([90, 70, 81], [40, 33, 17], 150).to(device)
    first = run(problem, reduction="mean_volume")
    assert all(same_bits(run(problem, reduction="mean_volume"), first) for _ in range(20))


def test_the_loss_is_the_same_without_a_gradient(problem):
    loss = rnnt_loss(problem.logits, *problem.batch, blank=0, reduction="none")
    assert not loss.requires_grad
    assert torch.equal(loss, run(problem)[0])


def test_module(problem):
    module = RNNTLoss(blank=0, topology="modified", reduction="sum")
    assert torch.equal(module(problem.logits, *problem.batch), run(problem, topology="modified", reduction="sum")[0])
    module.reduction = "none"
    assert module(problem.logits, *problem.batch).shape == (3,)
    assert "topology='modified'" in repr(module)
    with pytest.raises(TypeError, match="fast_emit"):
        RNNTLoss(blank=0, fast_emit=0.1)
