"""The drop-ins for `warprnnt_pytorch` and `warp_rnnt`: against the sum of all paths, and the peers where installed."""

from functools import partial

import pytest
import torch
from alignkit.compat import warp_rnnt, warprnnt_pytorch
from paths import rnnt_paths
from support import assert_like_peer, assert_signature_of, differentiate, finite, transducer

FRAMES, LABELS = [4, 2, 3], [2, 1, 0]


def problem_on(device):
    problem = finite(transducer(FRAMES, LABELS, 5, torch.float64))
    # These peers take the blank as a label.
    problem.targets[0, 1] = 0
    return problem.to(device)


def by_paths(logits, problem, fastemit_lambda=0.0):
    """Each item's loss. FastEmit scales the gradient through the label arcs, and leaves the value alone."""
    losses = []
    for item, target, frames, labels in zip(logits, problem.targets.tolist(), FRAMES, LABELS, strict=True):
        scores, paths = item.log_softmax(-1), []
        for score, emitted in rnnt_paths(item[:frames], target[:labels]):
            of_labels = sum((scores[t, u, target[u]] for u, (t, _) in enumerate(emitted)), scores.new_zeros(()))
            paths.append(score + fastemit_lambda * (of_labels - of_labels.detach()))
        losses.append(-torch.stack(paths).logsumexp(0))
    return torch.stack(losses)


def reduced(losses, reduction):
    return {"sum": torch.sum, "mean": torch.mean}.get(reduction, torch.positive)(losses)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none", None])
@pytest.mark.parametrize("fastemit_lambda", [0.0, 0.25])
def test_warprnnt_pytorch(device, reduction, fastemit_lambda):
    problem, options = problem_on(device), {"reduction": reduction, "fastemit_lambda": fastemit_lambda}

    def defined(logits, *_):
        return reduced(by_paths(logits, problem, fastemit_lambda), reduction).reshape(-1)

    for ours in (warprnnt_pytorch.RNNTLoss(**options), partial(warprnnt_pytorch.rnnt_loss, **options)):
        assert_like_peer(ours, defined, [problem.logits], *problem.batch, upstream=-2.0, tolerance=1e-9)


def test_warprnnt_pytorch_has_the_originals_defaults_and_refuses_the_forks_order():
    problem = problem_on("cpu")
    expected = differentiate(lambda logits: by_paths(logits, problem).mean()[None], [problem.logits], ())
    for ours in (warprnnt_pytorch.RNNTLoss(), warprnnt_pytorch.RNNTLoss(0, "mean"), warprnnt_pytorch.rnnt_loss):
        torch.testing.assert_close(differentiate(ours, [problem.logits], problem.batch), expected)
    with pytest.raises(TypeError, match="pass fastemit_lambda by name"):
        warprnnt_pytorch.RNNTLoss(0, 0.01)


def test_warprnnt_pytorch_agrees(device):
    peer, problem = pytest.importorskip("warprnnt_pytorch"), finite(transducer([9, 6], [4, 2], 7)).to(device)
    for reduction in ("mean", "sum", "none"):
        losses = [each.RNNTLoss(reduction=reduction, fastemit_lambda=0.1) for each in (warprnnt_pytorch, peer)]
        assert_like_peer(*losses, [problem.logits], *(each.int() for each in problem.batch))


def in_layout(layout, log_probs, problem):
    """`warp_rnnt.rnnt_loss` with the arguments that this layout needs."""
    if layout == "compact":
        return partial(
            warp_rnnt.rnnt_loss, log_probs[problem.nodes], *problem.concatenated().batch, blank=0, compact=True
        )
    if layout == "gathered":
        classes = torch.nn.functional.pad(problem.targets[:, None, :, None], (1, 0, 0, 1))
        pairs = log_probs.gather(3, classes.expand(-1, log_probs.shape[1], -1, -1))
        return partial(warp_rnnt.rnnt_loss, pairs, *problem.batch, blank=-1)
    return partial(warp_rnnt.rnnt_loss, log_probs, *problem.batch, gather=layout == "gather")


@pytest.mark.parametrize("layout", ["padded", "gather", "gathered", "compact"])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none", None])
@pytest.mark.parametrize("average_frames", [False, True])
def test_warp_rnnt(device, layout, reduction, average_frames):
    problem = problem_on(device)

    def ours(logits):
        return in_layout(layout, logits.log_softmax(-1), problem)(average_frames, reduction, fastemit_lambda=0.25)

    def defined(logits):
        return reduced(by_paths(logits, problem, 0.25) / (problem.frames if average_frames else 1), reduction)

    assert_like_peer(ours, defined, [problem.logits], upstream=-2.0, tolerance=1e-9)


def test_warp_rnnt_applies_no_softmax_and_takes_lengths_from_the_host(device):
    problem = problem_on(device)
    log_probs, batch = problem.logits.log_softmax(-1), (problem.targets, torch.tensor(FRAMES), torch.tensor(LABELS))
    loss, gradient = differentiate(warp_rnnt.rnnt_loss, [log_probs + 1], batch, average_frames=True)
    arcs = problem.frames + problem.labels
    torch.testing.assert_close(loss, (by_paths(problem.logits, problem) - arcs) / problem.frames)
    torch.testing.assert_close(gradient.sum((1, 2, 3)), -arcs.double() / problem.frames)


def test_warp_rnnt_does_not_take_minus_one_for_the_last_class():
    problem = problem_on("cpu")
    with pytest.raises(RuntimeError, match="log_probs has 5 classes, but with blank=-1 must have two"):
        warp_rnnt.rnnt_loss(problem.logits, *problem.batch, blank=-1)


@pytest.mark.gpu
def test_warp_rnnt_agrees():
    peer, problem = pytest.importorskip("warp_rnnt"), finite(transducer([9, 6], [4, 2], 7)).to("cuda")
    assert_signature_of(warp_rnnt.rnnt_loss, peer.rnnt_loss)
    for laid_out, options in [(problem, {}), (problem.packed().concatenated(), {"compact": True})]:
        arguments = [laid_out.logits.log_softmax(-1)], *(each.int() for each in laid_out.batch), True, "mean"
        assert_like_peer(warp_rnnt.rnnt_loss, peer.rnnt_loss, *arguments, fastemit_lambda=0.1, **options)
