"""The JAX front end gives PyTorch's results, under each of JAX's transformations."""

import os
import warnings
from functools import partial

import numpy
import pytest
import torch
from jax_support import assert_matches, front_end, jax, results, to_jax
from numpy.testing import assert_allclose
from operations import CALLS, calls, on_device
from support import DTYPES, python

jnp = jax.numpy


@pytest.fixture(autouse=True)
def default_device(device):
    with jax.default_device(jax.devices(device)[0]):
        yield


def inputs(call):
    return [to_jax(each) for each in call.scores], [to_jax(each) for each in call.rest]


def later_call():
    jax.block_until_ready(front_end.ctc_loss(jnp.zeros((1, 1, 2)), [[1]], blank=0))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("key", CALLS)
def test_results_and_gradients_under_jit(device, key, dtype):
    call = on_device(calls(dtype)[key], device)
    with jax.enable_x64(dtype == torch.float64):
        step = jax.jit(partial(results, call, upstream=-2.0))
        for actual, expected in zip(step(*inputs(call)), call.expected(-2.0), strict=True):
            assert_matches(actual, expected)
            assert all(each.devices() == {jax.devices(device)[0]} for each in actual)
        assert "callback" not in step.lower(*inputs(call)).as_text()


@pytest.mark.parametrize("key", CALLS)
def test_without_jit_or_a_gradient(device, key):
    call = on_device(calls()[key], device)
    assert_matches(call.run(front_end, inputs(call)[0], [each.tolist() for each in call.rest]), call.expected()[0])


@pytest.mark.parametrize("key", ["rnnt", "joint", "ctc", "ctc_align", "simple"])
def test_vmap(key):
    call = calls()[key]
    scores, rest = inputs(call)
    stacked = jnp.stack([scores[0], scores[0] / 2])

    def step(first):
        return results(call, [first, *scores[1:]], rest)

    expected = jax.tree.map(lambda *each: jnp.stack(each), *map(step, stacked))
    jax.tree.map(partial(assert_allclose, atol=1e-6), jax.jit(jax.vmap(step))(stacked), expected)


def test_gradients_of_items_jacobians_and_checkpoints():
    call = calls()["ctc"]
    (logits,), batch = inputs(call)
    losses = partial(front_end.ctc_loss, blank=0, reduction="none")
    expected = jax.grad(lambda logits: losses(logits, *batch).sum())(logits)
    of_item = jax.grad(lambda *item: losses(*(each[None] for each in item))[0])
    assert_allclose(jax.vmap(of_item)(logits, *batch), expected, atol=1e-6)
    assert_allclose(jax.jacrev(losses)(logits, *batch).sum(0), expected, atol=1e-6)
    assert_allclose(jax.grad(jax.checkpoint(lambda logits: losses(logits, *batch).sum()))(logits), expected, atol=1e-6)


def test_one_gradient_of_a_joiner_and_one_output_of_the_logprobs(device):
    call = on_device(calls()["joint"], device)
    scores, rest = inputs(call)
    for index, expected in enumerate(call.expected()[1]):
        assert_matches([jax.grad(front_end.joint_rnnt_loss, index)(*scores, *rest, **call.options)], [expected])
    call = calls()["logprobs"]
    scores, rest = inputs(call)
    gradient = jax.grad(lambda logits: front_end.rnnt_logprobs(logits, *rest, blank=0)[1].sum())(*scores)
    assert_matches([gradient], call.expected([0.0, 1.0])[1])


def test_seeds():
    scores, rest = inputs(calls()["joint"])
    loss = partial(front_end.joint_rnnt_loss, *scores, *rest, blank=0, activation="tanh", dropout=0.5)
    traced = jax.jit(lambda seed: loss(seed=seed))
    assert traced(-7) == loss(seed=-7) != loss(seed=7) == traced(jnp.uint32(7))
    assert traced(jax.random.key(1)) == loss(seed=jax.random.PRNGKey(1)) != traced(jax.random.key(2))
    with pytest.raises(ValueError, match="seed is required with dropout"):
        loss()
    with pytest.raises(TypeError, match="seed is float32"):
        traced(0.5)


def test_results_are_pytrees():
    alignment = jax.jit(partial(front_end.ctc_align, blank=0))(jnp.zeros((1, 2, 3)), jnp.array([[1, 2]]))
    assert (alignment.labels.tolist(), alignment.trellis) == ([[1, 2]], None)


def test_empty_axes():
    step = jax.jit(jax.value_and_grad(partial(front_end.rnnt_loss, blank=0)))
    assert step(jnp.zeros((0, 2, 2, 3)), jnp.zeros((0, 1), int))[0] == 0
    assert step(jnp.zeros((2, 0, 2, 3)), jnp.ones((2, 1), int))[0] == jnp.inf
    assert step(jnp.zeros((1, 2, 1, 3)), jnp.zeros((1, 0), int))[0] == pytest.approx(2.1972, abs=1e-4)


@pytest.mark.parametrize("key", ["rnnt", "packed", "joint_tdt", "tdt", "simple", "pruned", "ctc", "concatenated"])
@pytest.mark.parametrize(("argument", "value"), [(-3, 0), (-3, 99), (-2, 99), (-1, -1)])
def test_a_traced_bad_value_marks_its_item_and_a_later_call_warns(key, argument, value):
    call = calls()[key]
    call.options["reduction"] = "none"
    (scores, rest), step = inputs(call), jax.jit(partial(results, call))
    (losses, *_), gradients = step(scores, rest)
    rest[argument] = rest[argument].at[(0,) * rest[argument].ndim].set(value)
    (bad_losses, *_), bad_gradients = jax.block_until_ready(step(scores, rest))
    with pytest.warns(RuntimeWarning, match=rf"earlier alignkit call .*(\[0\] is {value}|sums to)"):
        later_call()

    items = 4 if key in ("packed", "concatenated") and argument != -3 else 1
    rows = (len(scores[0]) if items == 4 else 7 * 4) if key == "packed" else items
    assert jnp.isnan(bad_losses[:items]).all() and not bad_gradients[0][:rows].any()
    assert_allclose(bad_losses[items:], losses[items:], atol=1e-5)
    assert_allclose(bad_gradients[0][rows:], gradients[0][rows:], atol=1e-5)
    assert all(jnp.isfinite(each).all() for each in bad_gradients)


@pytest.mark.parametrize("key", ["logprobs", "packed_logprobs", "posteriors", "rnnt_align", "ctc_align", "pruned"])
def test_the_other_results_of_a_bad_item(key):
    call = calls()[key]
    scores, rest = inputs(call)
    rest[0] = rest[0].at[(0,) * rest[0].ndim].set(-5)
    outputs = jax.block_until_ready(jax.jit(partial(call.run, front_end))(scores, rest))
    with pytest.warns(RuntimeWarning, match="is -5"):
        later_call()
    marked = outputs[{"posteriors": 4, "rnnt_align": 1, "ctc_align": 2}.get(key, 0)]
    assert (
        jnp.isnan(marked).all() if key == "pruned" else jnp.isnan(marked[0]).all() and not jnp.isnan(marked[1:]).any()
    )
    assert not key.endswith("align") or (outputs[0][0] == -1).all()


def test_a_compiled_step_warns_with_no_other_call():
    step = jax.jit(partial(front_end.ctc_loss, blank=0))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for label in (7, 1, 1):
            step(jnp.zeros((1, 2, 3)), jnp.array([[label]])).block_until_ready()
        # Python gives such a warning at its next pause between instructions.
        python("-c", "")
    assert ["targets[0][0] is 7" in str(each.message) for each in caught if "alignkit" in str(each.message)] == [True]


def test_values_that_are_known_or_validated_raise():
    logits, loss = jnp.zeros((1, 2, 3)), partial(front_end.ctc_loss, blank=0)
    for refused in (
        lambda: loss(logits, [[3]]),
        lambda: jax.jit(jax.grad(lambda logits: loss(logits, numpy.array([[3]]))))(logits),
        lambda: loss(logits, jnp.array([[3]]), validate=True),
    ):
        with pytest.raises(ValueError, match=r"targets\[0\]\[0\] is 3"):
            refused()
    with pytest.raises(ValueError, match="is 4294967297"):
        loss(logits, [[2**32 + 1]])
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=r"targets\[0\]\[0\] is 3"):
        jax.jit(partial(loss, validate=True))(logits, jnp.array([[3]])).block_until_ready()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"inplace": True}, ValueError, "inplace is True"),
        ({"logit_lengths": jnp.ones(2, int)}, ValueError, r"logit_lengths has shape \[2\]"),
        ({"target_lengths": jnp.ones(1)}, TypeError, "target_lengths is float32"),
        ({"topology": "other"}, ValueError, "topology"),
        ({"blank": 3}, ValueError, "blank is 3"),
    ],
)
def test_bad_arguments_raise_while_tracing(change, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(
            partial(front_end.rnnt_loss, **{"blank": 0, **change}), jnp.zeros((1, 2, 2, 3)), jnp.ones((1, 1), int)
        )


def test_a_second_derivative_is_an_error():
    gradient = jax.grad(lambda scale: front_end.ctc_loss(scale * jnp.ones((1, 2, 3)), [[1]], blank=0))
    with pytest.raises(RuntimeError, match="no second derivative"):
        jax.grad(gradient)(1.0)


@pytest.mark.slow
def test_sharding_over_four_devices(device):
    if device != "cpu":
        pytest.skip("the shards are CPU devices")
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    python("-m", "pytest", "-q", "-x", "tests/jax_sharding.py", env=environment)


def test_export_needs_fixed_shapes_and_leave_for_the_custom_call(device):
    step = jax.jit(jax.value_and_grad(lambda logits, targets: front_end.ctc_loss(logits, targets, blank=0)))
    arguments = jax.random.normal(jax.random.key(0), (2, 4, 3)), jax.numpy.array([[1], [2]])
    with pytest.raises(ValueError, match=r"(?s)no compatibility guarantees.*alignkit"):
        jax.export.export(step)(*arguments)
    leave = [jax.export.DisabledSafetyCheck.custom_call("alignkit")]
    export = jax.export.export(step, platforms=[device], disabled_checks=leave)
    for found, expected in zip(export(*arguments).call(*arguments), step(*arguments), strict=True):
        assert (found == expected).all()
    for shapes, name in [(["b, 4, 3", "b, 1"], "logits"), (["2, 4, 3", "2, u"], "targets")]:
        with pytest.raises(TypeError, match=f"{name} has the symbolic shape .* fixed shapes"):
            export(*jax.export.symbolic_args_specs(arguments, tuple(shapes)))
