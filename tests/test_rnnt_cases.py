"""Small inputs on which other libraries fail, with values worked out by counting paths."""

from math import log

import pytest
import torch
from alignkit.torch import rnnt_loss
from alignkit.torch._tensors import reference_backend
from support import INF, NAN, assert_close, differentiate, relative_error, transducer

LN_3 = log(3)


def run(device, logits, *batch, **options):
    return differentiate(rnnt_loss, [logits.to(device)], batch, **{"blank": 0, "reduction": "none", **options})


@pytest.mark.parametrize("mask", [-INF, -1e30, -2e4])
def test_masked_class(backend, mask):
    logits = torch.zeros(1, 3, 2, 3)
    logits[0, :2, 0, 1] = mask
    loss, gradient = run(backend, logits, [[1]])
    assert_close(loss, [log(36)])
    assert gradient.isfinite().all()
    assert_close(gradient[0, 0, 0], [-0.5, 0, 0.5])


def test_one_frame(backend):
    loss, _ = run(backend, torch.zeros(2, 2, 2, 3), [[1], [2]], [2, 1], [1, 1])
    assert_close(loss, [3 * LN_3 - log(2), 2 * LN_3])


def test_more_labels_than_frames(backend):
    loss, _ = run(backend, torch.zeros(1, 1, 4, 3), [[1, 2, 1]])
    assert_close(loss, [4 * LN_3])


@pytest.mark.parametrize(("frames", "labels", "expected"), [(2, 0, 2 * LN_3), (0, 0, 0.0), (0, 1, INF)])
@pytest.mark.parametrize("spare", [0, 2])
def test_empty_axes(backend, frames, labels, expected, spare):
    logits = torch.zeros(1, frames + spare, labels + spare + 1, 3)
    lengths = ([frames], [labels]) if spare else ()
    loss, gradient = run(backend, logits, [[1] * (labels + spare)], *lengths)
    assert_close(loss, [expected])
    assert gradient.shape == logits.shape
    assert not gradient[:, frames:].any()


@pytest.mark.parametrize("shape", [(0, 4, 3, 5), (0, 5)], ids=["padded", "packed"])
def test_empty_batch(backend, shape):
    batch = torch.zeros(0, 2, dtype=torch.long), [], []
    loss, gradient = run(backend, torch.zeros(shape), *batch)
    assert loss.shape == (0,)
    assert gradient.shape == shape
    for reduction in ("sum", "mean_batch", "mean_volume", "mean_per_label"):
        assert run(backend, torch.zeros(shape), *batch, reduction=reduction)[0] == 0


@pytest.mark.parametrize("upstream", [-1.0, 0.0, [3.0, -0.25]], ids=str)
def test_upstream_gradient_scales_the_gradient(backend, upstream):
    problem = transducer([6, 4], [3, 2], 5)
    _, plain = run(backend, problem.logits, *problem.batch)
    _, scaled = run(backend, problem.logits, *problem.batch, upstream=torch.tensor(upstream))
    assert plain.abs().max() > 0.1
    assert_close(scaled, plain.cpu() * torch.tensor(upstream).view(-1, 1, 1, 1))


def test_clamp_bounds_both_sides_before_scaling(backend):
    problem = transducer([6, 4], [3, 2], 5)
    _, plain = run(backend, problem.logits, *problem.batch)
    _, clamped = run(backend, problem.logits, *problem.batch, clamp=0.01)
    assert clamped.max() == 0.01
    assert clamped.min() == -0.01
    _, scaled = run(backend, problem.logits, *problem.batch, clamp=0.01, reduction="mean_batch", upstream=-8.0)
    assert_close(scaled, -4 * plain.clamp(-0.01, 0.01))


def test_padding_of_nan_and_minus_100(backend):
    logits = torch.full((1, 3, 3, 3), NAN)
    logits[0, :2, :2] = 0
    loss, gradient = run(backend, logits, [[1, -100]], [2], [1])
    assert_close(loss, [3 * LN_3 - log(2)])
    assert not gradient[logits.isnan()].any()


def test_small_entries_survive_loss_scaling(backend):
    logits = torch.zeros(1, 1, 1, 3, dtype=torch.float16)
    logits[..., 2] = -20
    assert run(backend, logits, [[]])[1][0, 0, 0, 2] == 0
    _, scaled = run(backend, logits, [[]], upstream=65536.0)
    assert_close(scaled.flatten(), [-32768, 32768, 32768 * torch.e**-20])
    assert float(scaled[0, 0, 0, 2]) == pytest.approx(32768 * torch.e**-20, rel=1e-3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_sum_beyond_float16(backend, dtype):
    loss, gradient = run(backend, torch.zeros(32, 600, 2, 64, dtype=dtype), [[1]] * 32, reduction="sum")
    assert loss.dtype == torch.float32
    assert_close(loss, 32 * (601 * log(64) - log(600)))
    assert gradient.isfinite().all()


@pytest.mark.parametrize(("frames", "labels"), [(430, 100), (2000, 300)])
def test_float32_accuracy_on_long_inputs(device, frames, labels):
    problem = transducer([frames], [labels], 24)
    loss, gradient = run(device, problem.logits, *problem.batch)
    with reference_backend():
        exact_loss, exact_gradient = run("cpu", problem.logits.double(), *problem.batch)
    assert relative_error(loss, exact_loss) < 1e-6
    assert relative_error(gradient, exact_gradient) < 2e-6


def test_large_logits_lose_no_digits(backend):
    problem = transducer([30], [8], 100)
    shifted = problem.logits + 30_000
    expected = run(backend, shifted - 30_000, *problem.batch)
    for got, wanted in zip(run(backend, shifted, *problem.batch), expected, strict=True):
        assert_close(got, wanted)
