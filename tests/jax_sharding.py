"""JAX over several devices. `test_jax.py` runs this in a process that has four."""

from functools import partial

import pytest
from jax_support import assert_matches, front_end, jax, results, to_jax
from operations import CALLS, calls

AxisType, NamedSharding, P = jax.sharding.AxisType, jax.sharding.NamedSharding, jax.sharding.PartitionSpec
WHOLE = {"packed", "packed_logprobs", "concatenated", "smoothed"}


def mesh_of(kind):
    return jax.make_mesh((2, 2), ("data", "model"), (kind,) * 2)


def placed(call, mesh, axes):
    def place(tensor):
        return jax.device_put(to_jax(tensor), NamedSharding(mesh, P(axes) if len(tensor) == 4 else P()))

    return [place(each) for each in call.scores], [place(each) for each in call.rest]


@pytest.mark.parametrize(("kind", "axes"), [(AxisType.Auto, "data"), (AxisType.Explicit, ("data", "model"))])
@pytest.mark.parametrize("key", CALLS)
def test_each_shard_stays_on_its_device(key, kind, axes):
    call, mesh = calls()[key], mesh_of(kind)
    inputs = placed(call, mesh, axes)
    with jax.set_mesh(mesh):
        step = jax.jit(partial(results, call)).lower(*inputs).compile()
    for actual, expected in zip(step(*inputs), call.expected(), strict=True):
        assert_matches(actual, expected)
    assert key in WHOLE or "all-gather" not in step.as_text()


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_sharded_classes_are_gathered(kind):
    call = calls()["ctc"]
    logits = jax.device_put(to_jax(call.scores[0]), NamedSharding(mesh_of(kind), P("data", None, "model")))
    assert_matches(call.run(front_end, [logits], [each.tolist() for each in call.rest]), call.expected()[0])


def test_shard_map_adds_up_the_gradients_of_shared_weights():
    call, mesh = calls()["joint_tdt"], mesh_of(AxisType.Auto)
    scores, rest = placed(call, mesh, "data")
    specs = (P("data"), P("data"), P(), P(), *[P("data")] * 3)
    losses = jax.shard_map(
        partial(front_end.joint_tdt_loss, **call.options), mesh=mesh, in_specs=specs, out_specs=P("data")
    )
    assert_matches(jax.jit(jax.grad(lambda scores: losses(*scores, *rest).sum()))(scores), call.expected()[1])


def test_a_backward_pass_that_is_split_otherwise():
    call, mesh = calls()["joint"], mesh_of(AxisType.Auto)
    scores, rest = placed(call, mesh, "data")
    loss, pull_back = jax.vjp(lambda *scores: call.run(front_end, scores, rest)[0], *scores)
    gathered = jax.device_put(pull_back, NamedSharding(mesh, P()))
    assert_matches(gathered(jax.numpy.ones_like(loss)), call.expected()[1])


def test_vmap_and_arrays_on_one_device():
    call = calls()["ctc"]
    scores, rest = ([to_jax(each) for each in tensors] for tensors in (call.scores, call.rest))
    mapped = jax.vmap(lambda logits: results(call, [logits], rest))(jax.numpy.stack(scores * 2))
    for actual, expected in zip(mapped, call.expected(), strict=True):
        assert_matches([each[1] for each in actual], expected)
