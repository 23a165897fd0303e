"""The drop-ins for PyTorch and torchaudio, against those libraries."""

from dataclasses import astuple

import pytest
import torch
import torchaudio
from alignkit.compat import torch as our_torch
from alignkit.compat import torchaudio as our_audio
from support import assert_like_peer, assert_signature_of, ctc, differentiate, finite, transducer
from torch.nn import functional

ALIGNMENT = ("forced_align", "merge_tokens", "TokenSpan")


@pytest.mark.parametrize(
    ("ours", "peer"),
    [
        (our_torch.ctc_loss, functional.ctc_loss),
        (our_torch.CTCLoss, torch.nn.CTCLoss),
        (our_torch.CTCLoss.forward, torch.nn.CTCLoss.forward),
        (our_audio.rnnt_loss, torchaudio.functional.rnnt_loss),
        (our_audio.RNNTLoss, torchaudio.transforms.RNNTLoss),
        (our_audio.RNNTLoss.forward, torchaudio.transforms.RNNTLoss.forward),
        *[(getattr(our_audio, name), getattr(torchaudio.functional, name)) for name in ALIGNMENT],
    ],
)
def test_signatures(ours, peer):
    assert_signature_of(ours, peer)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("classes", [3, 40])
@pytest.mark.parametrize("options", [(), (0, "none"), (0, "sum", True), (2, "mean")], ids=str)
def test_ctc_loss(backend, dtype, classes, options):
    problem = finite(ctc([12, 9, 4], [4, 3, 0], classes, dtype, blank=(*options, 0)[0])).to(backend)
    # Not normalised, so that PyTorch's own gradient shows.
    scores = [problem.logits.log_softmax(-1).transpose(0, 1).contiguous() - 0.1]
    lists = (problem.concatenated().targets.int(), problem.frames.tolist(), tuple(problem.labels.tolist()))
    loose = (problem.targets.float(), problem.frames.short(), problem.labels[:, None])
    for batch in (problem.batch, lists, loose):
        assert_like_peer(our_torch.ctc_loss, functional.ctc_loss, scores, *batch, *options, upstream=-1.5)
    assert_like_peer(our_torch.CTCLoss(*options), torch.nn.CTCLoss(*options), scores, *problem.batch)


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_unbatched_ctc_loss(device, reduction):
    scores, targets = [torch.randn(9, 5, device=device).log_softmax(-1)], torch.tensor([1, 1, 3], device=device)
    for lengths in [(torch.tensor(9), torch.tensor(3)), ((8,), (3,))]:
        assert_like_peer(our_torch.ctc_loss, functional.ctc_loss, scores, targets, *lengths, reduction=reduction)


def test_pytorchs_gradient_without_its_nans(backend):
    scores = [torch.full((1, 1, 2), 0.5, device=backend).log()]
    assert differentiate(our_torch.ctc_loss, scores, ([[1]], [1], [1]))[1].flatten().tolist() == pytest.approx(
        [0.5, -0.5]
    )
    scores = [torch.tensor([0, 0, -torch.inf], device=backend).log_softmax(-1).repeat(2, 2, 1)]
    loss, gradient = differentiate(our_torch.ctc_loss, scores, ([1, 1, 1], [2, 2], [2, 1]), reduction="none")
    assert loss.tolist() == pytest.approx([torch.inf, 0.2877], abs=1e-4)
    assert gradient.isfinite().all() and not gradient[:, 0].any()
    with pytest.raises(ValueError, match="reduction is 'mean_batch'"):
        our_torch.ctc_loss(*scores, [1, 1, 1], [2, 2], [2, 1], reduction="mean_batch")


@pytest.mark.parametrize("options", [(), (0, -1, "none"), (0, 0, "sum"), (3, 0.05), (0, -1, "mean", False)], ids=str)
def test_rnnt_loss(device, options):
    problem = finite(transducer([9, 6, 7], [4, 2, 3], 6, blank=(*options, -1)[0]))
    batch = [each.int() for each in problem.batch]
    # torchaudio's clamp is only right on the CPU.
    expected = differentiate(torchaudio.functional.rnnt_loss, [problem.logits], (*batch, *options), 0.5)
    scores, batch = [problem.logits.to(device)], [each.to(device) for each in batch]
    for actual in (
        differentiate(our_audio.rnnt_loss, scores, (*batch, *options), 0.5),
        differentiate(our_audio.RNNTLoss(*options), scores, batch, 0.5),
    ):
        torch.testing.assert_close(actual, expected, rtol=2e-5, atol=2e-5, check_device=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("index", [torch.int32, torch.int64], ids=str)
def test_forced_align_and_merge_tokens(device, dtype, index):
    log_probs = torch.randn(1, 40, 6, dtype=dtype, device=device).log_softmax(-1)
    targets = torch.tensor([[1, 1, 4, 2, 4]], dtype=index, device=device)
    lengths = [torch.tensor([each], device=device) for each in (40, 5)]
    for options in [(), (*lengths, 5), [each.short() if device == "cpu" else each for each in lengths]]:
        path, scores = our_audio.forced_align(log_probs, targets, *options)
        torch.testing.assert_close((path, scores), torchaudio.functional.forced_align(log_probs, targets, *options))
        ours, peers = (
            each.merge_tokens(path[0], scores[0], *options[2:]) for each in (our_audio, torchaudio.functional)
        )
        assert [(*astuple(each), len(each)) for each in ours] == [
            pytest.approx((*astuple(each), len(each))) for each in peers
        ]
    assert our_audio.merge_tokens(path[0, :0], scores[0, :0]) == []


def test_forced_align_raises(device):
    log_probs = torch.zeros(1, 2, 3, device=device)
    with pytest.raises(RuntimeError, match="targets length is too long for CTC"):
        our_audio.forced_align(log_probs, torch.tensor([[1, 1]], device=device))
    with pytest.raises(ValueError, match="is the blank"):
        our_audio.forced_align(log_probs, torch.tensor([[0]], device=device))
    with pytest.raises(RuntimeError, match="NaN"):
        our_audio.forced_align(log_probs * torch.nan, torch.tensor([[1]], device=device))
