"""The optax drop-in, against optax."""

import numpy
import pytest
from jax_support import jax
from numpy.testing import assert_allclose
from support import assert_signature_of

optax = pytest.importorskip("optax")

from alignkit.compat.optax import ctc_loss, ctc_loss_with_forward_probs  # noqa: E402

LABELS = numpy.array([[1, 1, 3], [2, 4, 0], [0, 0, 0]])


@pytest.fixture(autouse=True)
def default_device(device):
    with jax.default_device(jax.devices(device)[0]), jax.default_matmul_precision("highest"):
        yield


def step(function, logits, *arguments, **options):
    losses, pull_back = jax.vjp(lambda logits: function(logits, *arguments, **options), logits)
    return losses, *pull_back(jax.numpy.array([1.0, -2.0, 0.5]))


def test_signature():
    assert_signature_of(ctc_loss, optax.ctc_loss)
    assert_signature_of(ctc_loss_with_forward_probs, optax.ctc_loss_with_forward_probs)


@pytest.mark.parametrize("padding", [["00000000", "00000111", "00111111"], ["01001001", "11000011", "11111111"]])
@pytest.mark.parametrize("options", [{}, {"blank_id": 5}], ids=str)
@pytest.mark.parametrize("is_compiled", [False, True])
def test_values_and_gradients(padding, options, is_compiled):
    logits = jax.random.normal(jax.random.key(0), (3, 8, 6))
    arguments = (
        logits,
        numpy.array([list(row) for row in padding], "float32"),
        LABELS,
        (LABELS == 0).astype("float32"),
    )

    def ours(*arguments):
        return step(ctc_loss, *arguments, **options)

    actual = (jax.jit(ours) if is_compiled else ours)(*arguments)
    for got, wanted in zip(actual, step(optax.ctc_loss, *arguments, **options), strict=True):
        assert_allclose(got, wanted, atol=2e-5, strict=True)


def test_an_impossible_item_gives_minus_log_epsilon():
    losses, gradient = step(
        ctc_loss, jax.numpy.zeros((3, 3, 6)), numpy.zeros((3, 3)), LABELS, LABELS == 0, log_epsilon=-50.0
    )
    assert losses[0] == 50 and not gradient[0].any() and gradient[1].any()
    with pytest.raises(ValueError, match=r"logit_paddings has shape \[3, 2\]"):
        ctc_loss(jax.numpy.zeros((3, 3, 6)), numpy.zeros((3, 2)), LABELS, LABELS == 0)


def test_errors_name_the_callers_arguments():
    arguments = (jax.numpy.zeros((3, 8, 6)), numpy.zeros((3, 8)), LABELS, LABELS == 0)
    with pytest.raises(ValueError, match=r"^blank_id is 6"):
        ctc_loss(*arguments, blank_id=6)
    with pytest.raises(ValueError, match=r"^labels has 2 items"):
        ctc_loss(*arguments[:2], LABELS[:2], LABELS[:2] == 0)


def test_forward_probs():
    # Equal labels, padding of any value, a masked label, too few frames, and gaps.
    labels = numpy.array([[1, 1, 3], [2, 4, 0], [-1, 9, 0], [2, 3, 1], [2, 2, 2], [4, 3, 3], [1, 2, 1]])
    paddings = ["00000000", "00000111", "00111111", "00000000", "01011011", "11001000", "11111111"]
    logits = numpy.random.default_rng(0).normal(size=(7, 8, 6)).astype("float32")
    logits[3, :, 3] = -1e6
    arguments = logits, numpy.array([list(row) for row in paddings], "float32"), labels, (labels < 1) | (labels > 5)
    actual, expected = (
        jax.jit(function, static_argnames="blank_id")(*arguments, blank_id=5)
        for function in (ctc_loss_with_forward_probs, optax.ctc_loss_with_forward_probs)
    )
    # Older versions of optax leave logarithms above 0 at padded labels.
    expected = [expected[0], *(numpy.minimum(each, 0) for each in expected[1:])]
    for got, wanted in zip(actual, map(numpy.asarray, expected), strict=True):
        # Where no path leads, optax has some multiple of `log_epsilon`, less the scores on the way.
        wanted = numpy.where(abs(wanted) < 9e4, wanted, numpy.sign(wanted) * numpy.float32(1e5))
        assert_allclose(got, wanted, rtol=2e-6, atol=2e-5, strict=True)


def test_forward_probs_are_auxiliary_data():
    logits, rest = jax.random.normal(jax.random.key(0), (3, 8, 6)), (numpy.zeros((3, 8)), LABELS, LABELS == 0)

    def with_aux(logits):
        losses, *alphas = ctc_loss_with_forward_probs(logits, *rest)
        return losses.sum(), alphas

    def in_a_loop(logits):
        losses, alphas = jax.lax.map(jax.checkpoint(with_aux), logits[None])
        return losses.sum(), alphas

    expected = jax.jit(jax.grad(lambda logits: ctc_loss(logits, *rest).sum()))(logits)
    assert_allclose(jax.jit(jax.grad(in_a_loop, has_aux=True))(logits)[0], expected, atol=1e-6)
    with pytest.raises(NotImplementedError, match="forward probabilities have no gradient"):
        jax.jit(jax.grad(lambda logits: with_aux(logits)[1][0].sum()))(logits)
