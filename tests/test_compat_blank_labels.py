"""The blank as a label, which the native functions refuse and these peers take."""

import math

import pytest
import torch
from alignkit import torch as native
from alignkit.compat import k2, nemo
from alignkit.compat import torch as compat
from alignkit.compat import torchaudio as compat_audio
from paths import loss_of, rnnt_paths
from support import TOPOLOGIES, assert_close, differentiate

TARGET = [0, 1, 0, 0]


def test_ctc_of_uniform_scores(backend):
    log_probs = torch.full((4, 1, 3), -math.log(3), device=backend)
    loss = compat.ctc_loss(log_probs, torch.tensor([[0, 1, 0]]), [4], [3], reduction="sum")
    assert float(loss) == pytest.approx(2.4485, abs=1e-4)


@pytest.mark.parametrize("classes", [3, 40])
def test_ctc_has_the_peers_loss_and_its_true_gradient(backend, classes):
    logits, batch = (
        torch.randn(9, 2, classes, dtype=torch.float64),
        (torch.tensor([TARGET, [1, 0, 2, 2]]), [9, 7], [4, 3]),
    )

    def loss_by(function):
        return lambda logits: function(logits.log_softmax(-1), *batch, reduction="sum")

    loss, gradient = differentiate(loss_by(compat.ctc_loss), [logits.to(backend)], ())
    # PyTorch's own gradient is wrong here, so its loss is differenced.
    peer, steps = (
        loss_by(torch.nn.functional.ctc_loss),
        1e-5 * torch.eye(logits.numel()).double().view(-1, *logits.shape),
    )
    slopes = torch.stack([(peer(logits + step) - peer(logits - step)) / (2 * step.sum()) for step in steps])
    assert_close(loss, peer(logits))
    torch.testing.assert_close(gradient.cpu(), slopes.view_as(logits), rtol=0, atol=1e-7)


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize(("classes", "dtype"), [(3, torch.float64), (3, torch.float32), (200, torch.float32)])
def test_k2s_losses_sum_the_paths(backend, topology, classes, dtype):
    sides = [torch.randn(1, rows, classes).to(dtype) for rows in (6, 5)]
    symbols, ranges = torch.tensor([TARGET]), torch.arange(5).expand(1, 6, 5).to(backend)

    def added(am, lm):
        return am[:, :, None] + lm[:, None]

    def by_paths(am, lm):
        return loss_of(rnnt_paths(added(am, lm)[0], TARGET, topology), am)

    expected = differentiate(by_paths, [each.double() for each in sides], ())
    for loss in [
        lambda am, lm: k2.rnnt_loss(added(am, lm), symbols, 0, rnnt_type=topology, return_grad=True)[0],
        lambda am, lm: k2.rnnt_loss_simple(lm, am, symbols, 0, rnnt_type=topology),
        lambda am, lm: k2.rnnt_loss_pruned(added(am, lm), symbols, ranges, 0, rnnt_type=topology),
    ]:
        for got, wanted in zip(differentiate(loss, [each.to(backend) for each in sides], ()), expected, strict=True):
            assert_close(got, wanted, at_least=1)


def test_nemos_rnnt_loss_and_log_probabilities_sum_the_paths(backend):
    logits, lengths = torch.randn(1, 6, 5, 3), (torch.tensor([6]), torch.tensor([4]))
    expected = differentiate(lambda x: loss_of(rnnt_paths(x[0], TARGET, "regular"), x), [logits.double()], ())
    for loss in [
        lambda x: nemo.RNNTLossNumba(0)(x, torch.tensor([TARGET]), *lengths)[0],
        lambda x: native.rnnt_lattice_loss(*nemo.rnnt_logprobs_triton(x, torch.tensor([TARGET]), 0)),
    ]:
        for got, wanted in zip(differentiate(loss, [logits.to(backend)], ()), expected, strict=True):
            assert_close(got, wanted, at_least=1)


def test_smoothing_has_its_true_gradient(backend):
    sides = [torch.randn(1, rows, 3, dtype=torch.float64, device=backend, requires_grad=True) for rows in (5, 4)]
    assert torch.autograd.gradcheck(lambda lm, am: k2.rnnt_loss_smoothed(lm, am, torch.tensor([TARGET]), 0), sides)


def test_paths_that_sum_to_more_than_one_keep_their_negative_loss(backend):
    logits = torch.tensor([30.0, 0.0], device=backend).expand(1, 4, 2, 2)
    lengths = [torch.tensor([length], dtype=torch.int32) for length in (4, 1)]
    loss = compat_audio.rnnt_loss(logits, torch.zeros(1, 1, dtype=torch.int32), *lengths, blank=0)
    assert float(loss) == pytest.approx(-math.log(4))


def test_a_hat_and_the_native_functions_refuse_it():
    logits, symbols = torch.zeros(1, 6, 5, 3), torch.tensor([TARGET])
    with pytest.raises(ValueError, match="that is the blank"):
        k2.rnnt_loss_pruned(logits, symbols, torch.arange(5).expand(1, 6, 5), 0, use_hat_loss=True)
    with pytest.raises(ValueError, match="that is the blank"):
        native.rnnt_loss(logits, symbols, blank=0)
