"""An infinite upstream gradient multiplies a finished gradient, so that every back end shows it alike."""

import pytest
import torch
from alignkit import torch as native
from operations import CALLS, calls
from support import INF, ctc, differentiate


def assert_scaled(gradient, of_one):
    """Entries that are exactly zero may be NaN or zero: the one where a row is read, and the other where it is not."""
    is_set = of_one != 0
    assert is_set.any()
    assert torch.equal(gradient[is_set], of_one[is_set] * INF)
    assert (gradient[~is_set].isnan() | (gradient[~is_set] == 0)).all()


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in CALLS
        if name in ("rnnt", "packed", "lattice", "tdt", "multiblank", "pruned", "simple", "ctc", "concatenated")
    ],
)
def test_each_entry_keeps_its_sign(backend, name):
    call = calls()[name]
    scores = [each.to(backend) for each in call.scores]

    def loss(*scores):
        return call.run(native, scores, call.rest)[0]

    for infinite, of_one in zip(
        differentiate(loss, scores, (), INF)[1:], differentiate(loss, scores, ())[1:], strict=True
    ):
        assert_scaled(infinite, of_one)


@pytest.mark.parametrize("classes", [4, 50])
@pytest.mark.parametrize("is_fused", [False, True])
def test_ctc_leaves_zero_only_what_it_does_not_read(backend, is_fused, classes):
    problem = ctc([6, 4], [2, 1], classes)
    problem.targets[0], problem.targets[1, 0] = torch.tensor([1, 2]), 2
    options = {"blank": 0, "fused_log_softmax": is_fused}
    _, of_one = differentiate(native.ctc_loss, [problem.logits.to(backend)], problem.batch, **options)
    _, gradient = differentiate(native.ctc_loss, [problem.logits.to(backend)], problem.batch, INF, **options)
    is_read = torch.full((2, 6, classes), is_fused)
    is_read[0, :, :3] = is_read[1, :, 0] = is_read[1, :, 2] = True
    expected = (of_one.cpu() * INF).where(is_read & problem.nodes[..., None], 0)
    torch.testing.assert_close(gradient.cpu(), expected, equal_nan=True)
