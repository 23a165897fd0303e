"""Bad input is refused with a message that names the cause."""

import re

import pytest
import torch
from alignkit import torch as native
from alignkit.torch import rnnt_lattice_loss, rnnt_logprobs, rnnt_loss, rnnt_posteriors
from support import INF, NAN, differentiate, same_bits, transducer


def raises(kind, message):
    return pytest.raises(kind, match=re.escape(message))


def good(device):
    return {"logits": torch.zeros(2, 3, 3, 4, device=device), "targets": [[1, 2], [3, 1]], "blank": 0}


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"logits": torch.zeros(2, 3, 4)}, ValueError, "logits has shape [2, 3, 4], but must be [B, T, U + 1, V]"),
        ({"logits": torch.zeros(())}, ValueError, "logits has shape []"),
        ({"logits": torch.zeros(2, 3, 0, 4)}, ValueError, "logits has shape [2, 3, 0, 4]"),
        ({"logits": torch.zeros(2, 3, 3, 0)}, ValueError, "blank is 0, but with 0 classes"),
        ({"logits": torch.zeros(2, 3, 3, 4).long()}, TypeError, "logits is int64, but must be float16, bfloat16"),
        ({"logits": torch.zeros(2, 3, 3, 4).cfloat()}, TypeError, "logits is complex64, but must be float16"),
        ({"logits": torch.zeros(2, 3, 3, 4).to_sparse()}, TypeError, "logits is a sparse or nested tensor"),
        ({"logits": [[0.0]]}, TypeError, "logits is a list, but must be a tensor"),
        ({"logits": torch.zeros(18, 4)}, ValueError, "logit_lengths is required with packed logits"),
        ({"targets": None}, ValueError, "targets is required"),
        ({"targets": [[1, 2]]}, ValueError, "targets has 1 items, but logits has 2"),
        ({"targets": [[1], [2]]}, ValueError, "targets has shape [2, 1], but must be [2, 2] to match the logits"),
        ({"targets": [1, 2, 3, 1]}, ValueError, "targets has shape [4], but must be [B, U], or concatenated and"),
        ({"targets": [[1, 2], [3]]}, TypeError, "targets must be a tensor or a rectangular list of integers"),
        ({"targets": "ab"}, TypeError, "targets must be a tensor or a rectangular list of integers"),
        ({"targets": [[1.5, 2], [3, 1]]}, TypeError, "targets is float32, but must be int32 or int64"),
        ({"logit_lengths": torch.ones(2).short()}, TypeError, "logit_lengths is int16, but must be int32 or int64"),
        ({"logit_lengths": [3]}, ValueError, "logit_lengths has shape [1], but must be [2]"),
        ({"target_lengths": 2}, ValueError, "target_lengths has shape [], but must be [2]"),
        ({"blank": 4}, ValueError, "blank is 4, but with 4 classes must be at least -4 and below 4"),
        ({"blank": -5}, ValueError, "blank is -5"),
        ({"blank": 1 << 70}, ValueError, "blank is 1180591620717411303424"),
        ({"blank": 0.0}, TypeError, "blank is 0.0, but must be the index of a class"),
        ({"blank": True}, TypeError, "blank is True"),
        ({"reduction": "mean"}, ValueError, 'choose "mean_batch" (over items), "mean_volume"'),
        ({"reduction": "avg"}, ValueError, 'reduction is "avg", but must be "none", "sum", "mean_batch"'),
        ({"reduction": None}, TypeError, "reduction is None, but must be a string"),
        ({"topology": "mono"}, ValueError, 'topology is "mono", but must be "regular", "modified" or "constrained"'),
        ({"clamp": -1}, ValueError, "clamp is -1, but must be above 0, or None"),
        ({"clamp": NAN}, ValueError, "clamp is NaN"),
        ({"fastemit_lambda": -0.5}, ValueError, "fastemit_lambda is -0.5, but must be finite and at least 0"),
        ({"delay_penalty": INF}, ValueError, "delay_penalty is inf, but must be finite"),
        ({"skip_below": 1.5}, ValueError, "skip_below is 1.5, but must be at least 0 and below 1"),
        ({"zero_infinity": "no"}, TypeError, "zero_infinity is 'no', but must be True or False"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_bad_shape_dtype_or_option(device, change, kind, message):
    arguments = {**good(device), **change}
    if isinstance(arguments["logits"], torch.Tensor):
        arguments["logits"] = arguments["logits"].to(device)
    with raises(kind, message):
        rnnt_loss(**arguments)


def test_blank_is_required():
    with raises(TypeError, "blank"):
        rnnt_loss(torch.zeros(1, 1, 1, 2), [[]])


@pytest.mark.parametrize("shape", [(2, 1, 3, 4), (2, 3, 3, 1)], ids=str)
def test_inplace_refuses_overlapping_views(device, shape):
    logits = torch.ones(shape, device=device, requires_grad=True).expand(2, 3, 3, 4)
    with raises(ValueError, "with inplace=True, logits overlaps itself"):
        rnnt_loss(**{**good(device), "logits": logits}, inplace=True)


@pytest.mark.parametrize("function", [rnnt_lattice_loss, rnnt_posteriors])
def test_arc_scores_must_match(device, function):
    scores = torch.zeros(2, 3, 4, device=device)
    with raises(ValueError, "blank_scores has shape [2, 3, 3], but must be [2, 3, 4]"):
        function(scores, scores[..., 1:])
    with raises(TypeError, "blank_scores is float64, but must be float32"):
        function(scores, scores.double())
    with raises(ValueError, "label_scores has shape [3, 4], but must be [B, T, U + 1]"):
        function(scores[0], scores[0])
    with raises(ValueError, "target_lengths[1] is 4, but must be between 0 and 3"):
        function(scores, scores, None, torch.tensor([3, 4], device=device), validate=True)


def test_packed_logprobs_must_fit_their_result(device):
    problem = transducer([4, 3], [2, 1], 5).packed().to(device)
    with raises(ValueError, "logit_lengths[0] is 4, but must be between 0 and 3"):
        rnnt_logprobs(problem.logits, *problem.batch, blank=0, max_logit_length=3, validate=True)
    with raises(ValueError, "max_logit_length is 9, but must be 3 for these padded logits"):
        rnnt_logprobs(**good(device), max_logit_length=9)


def test_a_request_that_cannot_fit_is_refused_with_its_size(device):
    logits = torch.zeros(2, device=device).expand(1, 1 << 29, 1 << 29, 2)
    targets = torch.ones(1, 1, dtype=torch.long, device=device)
    with pytest.raises((MemoryError, RuntimeError), match=r"allocate .*\d"):
        rnnt_loss(logits, targets, [1], [1], blank=0)


# What to overwrite in [targets, frames, labels], and the message. Each breaks item 1.
FAULTS = [
    (0, (1, 1), 6, "targets[1][1] is 6, but labels must be at least 0 and below 6"),
    (0, (1, 0), -100, "targets[1][0] is -100"),
    (0, (1, 1), (1 << 32) + 1, "targets[1][1] is 4294967297"),
    (0, (1, 1), 0, "targets[1][1] is 0, but that is the blank"),
    (1, 1, 8, "logit_lengths[1] is 8, but must be between 0 and 7"),
    (1, 1, -1, "logit_lengths[1] is -1"),
    (2, 1, 5, "target_lengths[1] is 5, but must be between 0 and 4"),
    (2, 1, -(1 << 40), "target_lengths[1] is -1099511627776"),
]
each_fault = pytest.mark.parametrize(("which", "index", "value", "message"), FAULTS)


def three_items(device):
    return transducer([7, 5, 6], [4, 2, 3], 6).to(device)


@each_fault
def test_bad_label_or_length(backend, which, index, value, message):
    problem = three_items(backend)
    before = problem.logits.clone()
    problem.batch[which][index] = value
    with raises(ValueError, message):
        differentiate(rnnt_loss, [problem.logits], problem.batch, blank=0, inplace=True, validate=backend == "cuda")
    with raises(ValueError, message):
        rnnt_logprobs(problem.logits, *(each.cpu() for each in problem.batch), blank=0)
    assert same_bits([problem.logits], [before])


def test_wrong_totals(backend):
    problem = three_items(backend).packed().concatenated()
    with raises(ValueError, "packed logits have 73 rows, but logit_lengths * (target_lengths + 1) sums to 74"):
        rnnt_loss(problem.logits[1:], *problem.batch, blank=0, validate=True)
    with raises(ValueError, "concatenated targets have 8 labels, but target_lengths sums to 9"):
        rnnt_loss(problem.logits, problem.targets[1:], *problem.batch[1:], blank=0, validate=True)


def expect_warning(message):
    torch.cuda.synchronize()
    with pytest.warns(RuntimeWarning, match=re.escape(message)):
        rnnt_loss(**good("cuda"))
    rnnt_loss(**good("cuda"))


@pytest.mark.gpu
@each_fault
def test_a_gpu_marks_the_bad_item_and_warns_later(which, index, value, message):
    problem = three_items("cuda")
    options = {"blank": 0, "reduction": "none", "zero_infinity": True}
    expected = differentiate(rnnt_loss, [problem.logits], problem.batch, **options)
    problem.batch[which][index] = value
    loss, gradient = differentiate(rnnt_loss, [problem.logits], problem.batch, torch.tensor([1, NAN, 1]), **options)
    expect_warning(message)
    assert loss[1].isnan()
    assert not gradient[1].any()
    assert same_bits([loss[::2], gradient[::2]], [each[::2] for each in expected])

    *scores, gradient = differentiate(rnnt_logprobs, [problem.logits], problem.batch, blank=0)
    expect_warning(message)
    assert all(each.isnan().flatten(1).all(1).tolist() == [False, True, False] for each in scores)
    assert not gradient[1].any()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("which", "value", "message"),
    [(1, 6, "sums to 77"), (1, 4, "sums to 71"), (1, -5, "logit_lengths[1] is -5"), (2, 99, "target_lengths[1] is 99")],
)
def test_a_bad_packed_length_makes_every_item_bad(which, value, message):
    problem = three_items("cuda").packed()
    problem.batch[which][1] = value
    loss, gradient = differentiate(rnnt_loss, [problem.logits], problem.batch, blank=0, reduction="none")
    expect_warning(message)
    assert loss.isnan().all()
    assert not gradient.any()


@pytest.mark.gpu
def test_a_bad_label_in_a_packed_batch_stays_in_its_item():
    problem = three_items("cuda").packed()
    problem.targets[1, 0] = 77
    loss, gradient = differentiate(rnnt_loss, [problem.logits], problem.batch, blank=0, reduction="none")
    expect_warning("targets[1][0] is 77")
    assert loss.isnan().tolist() == [False, True, False]
    assert gradient.any(1).tolist() == [True] * 35 + [False] * 15 + [True] * 24


@pytest.mark.gpu
def test_packed_logprobs_need_their_size_when_lengths_are_on_the_gpu():
    problem = three_items("cuda").packed()
    with raises(ValueError, "max_logit_length is required with packed logits"):
        rnnt_logprobs(problem.logits, *problem.batch, blank=0)


@pytest.mark.gpu
def test_scores_on_two_devices():
    with raises(ValueError, "blank_scores is on cpu, but must be on cuda:0"):
        rnnt_lattice_loss(torch.zeros(1, 1, 1, device="cuda"), torch.zeros(1, 1, 1))


@pytest.mark.parametrize("lengths", [(), ([4], [2])], ids=["full", "given"])
def test_a_predictor_without_its_start_row_is_named(device, lengths):
    encoder, predictor = torch.zeros(1, 4, 5, device=device), torch.zeros(1, 2, 5, device=device)
    logits, batch = encoder[:, :, None] + predictor[:, None], ([[1, 2]], *lengths)
    for call in [
        lambda: native.rnnt_loss(logits, *batch, blank=0),
        lambda: native.rnnt_align(logits, *batch, blank=0),
        lambda: native.simple_rnnt_loss(encoder, predictor, *batch, blank=0),
        lambda: native.joint_rnnt_loss(encoder, predictor, encoder[0], None, *batch, blank=0, activation="tanh"),
        lambda: native.rnnt_lattice_loss(logits[..., 0], logits[..., 1], [4], [2]),
        lambda: native.rnnt_loss(logits, [[1, 2]], [4], torch.tensor([2], device=device), blank=0, validate=True),
    ]:
        with pytest.raises(ValueError, match="start state, from before any label, seems to be missing"):
            call()


def test_time_major_scores_are_named(device):
    scores, targets = torch.zeros(7, 2, 5, device=device), [[1], [2]]
    for call in [
        lambda: native.ctc_loss(scores, targets, blank=0),
        lambda: native.ctc_loss(scores, [1, 2], [7, 7], [1, 1], blank=0),
        lambda: native.ctc_align(scores, targets, blank=0),
        lambda: native.rnnt_loss(scores[:, :, None].expand(7, 2, 2, 5), targets, blank=0),
        lambda: native.simple_rnnt_loss(scores, scores[:2], targets, blank=0),
        lambda: native.joint_rnnt_loss(scores, scores[:2], scores[:, 0], None, targets, blank=0, activation="tanh"),
    ]:
        with pytest.raises(ValueError, match=r"has shape \[7, 2, .* time-major, so swap its first two axes"):
            call()
