"""The fused joiner's dropout, wanted gradients, items that go wrong, mixed precision, errors and module."""

import math
import re
from dataclasses import replace
from functools import partial

import pytest
import torch
from alignkit.torch import JointRNNTLoss, joint_rnnt_loss, rnnt_loss
from support import (
    ACTIVATIONS,
    DTYPES,
    INF,
    NAN,
    assert_close,
    check_joiner,
    differentiate,
    joiner,
    relative_error,
    same_bits,
    unfused,
)
from torch.utils.checkpoint import checkpoint

each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
tanh_loss = partial(joint_rnnt_loss, blank=0, activation="tanh")


def small(device, dtype=torch.float32, classes=13, **settings):
    return joiner([9, 6, 7], [4, 5, 2], classes, 20, dtype, **settings).to(device)


def run(problem, upstream=None, function=tanh_loss, **options):
    return differentiate(function, problem.inputs, problem.batch, upstream, **{"reduction": "none", **options})


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gradcheck_with_dropout(backend, activation):
    problem = joiner([4, 3], [2, 1], 4, 5, torch.float64, padding=0).to(backend)
    inputs = [(each + 0.01).requires_grad_() for each in problem.inputs]
    options = {"blank": 0, "activation": activation, "dropout": 0.4, "seed": 1, "reduction": "none"}
    assert torch.autograd.gradcheck(lambda *inputs: joint_rnnt_loss(*inputs, *problem.batch, **options), inputs)


def kept(device, shape, along, dropout=0.25, seed=5):
    """The mask of `[B, T, 1, D]` or of `[B, 1, U + 1, D]`, read off the input whose rows each have one node."""
    items, length, depth = shape
    lengths = ([length] * items, [0] * items) if along == "frames" else ([1] * items, [length - 1] * items)
    problem = joiner(*lengths, 3, depth, scale=0.1).to(device)
    return run(problem, dropout=dropout, seed=seed)[1 if along == "frames" else 2].cpu() != 0


@pytest.mark.parametrize("along", ["frames", "labels"])
@pytest.mark.parametrize("dropout", [0.1, 0.5])
def test_the_mask_has_the_right_rate_and_no_correlations(device, along, dropout):
    masks = torch.stack([kept(device, (24, 48, 256), along, dropout, seed) for seed in range(4)])
    draws = (masks.double() - (1 - dropout)) / math.sqrt(dropout * (1 - dropout))
    products = [draws] + [draws * draws.roll(1, axis) for axis in range(3)]
    products += [draws * draws.roll(lag, 3) for lag in (*range(1, 17), 32, 64)]
    products += [draws * draws.roll(1, 3) * draws.roll(2, 3), draws * draws.roll(4, 3) * draws.roll(8, 3)]
    assert max(abs(float(each.mean())) for each in products) < 4.5 / math.sqrt(draws.numel())
    # Each node's and each column's own rate varies as much as independent draws would make it.
    for sums in (draws.sum(3) / 16, draws.flatten(0, 2).sum(0) / math.sqrt(4 * 24 * 48)):
        assert abs(float(sums.var()) - 1) < 4.5 * math.sqrt(2 / sums.numel())


def test_dropout_is_a_mask_and_a_scale(backend):
    problem = joiner([8, 8], [0, 0], 5, 12, torch.float64).to(backend)
    mask = kept(backend, (2, 8, 12), "frames").to(backend)[:, :, None].double() / 0.75
    expected = run(problem, function=partial(unfused, blank=0, activation="tanh", mask=mask))
    for got, wanted in zip(run(problem, dropout=0.25, seed=5), expected, strict=True):
        assert_close(got, wanted)


def test_the_mask_does_not_depend_on_padding(device):
    assert torch.equal(kept(device, (2, 5, 9), "frames"), kept(device, (3, 11, 70), "frames")[:2, :5, :9])


def test_seeds(device):
    problem = small(device)
    dropped = partial(run, problem, dropout=0.3)
    for same in (torch.tensor(-2), torch.tensor([-2], device=device), 2**64 - 2):
        assert same_bits(dropped(seed=same), dropped(seed=-2))
    torch.manual_seed(1)
    first, second = dropped(), dropped()
    torch.manual_seed(1)
    run(problem)  # Without dropout nothing is drawn.
    assert same_bits(dropped(), first)
    assert not torch.equal(first[0], second[0])


@pytest.mark.parametrize("reentrant", [False, True])
def test_dropout_under_activation_checkpointing(device, reentrant):
    problem = small(device)
    torch.manual_seed(1)
    expected = run(problem, dropout=0.3, reduction="sum")
    inputs = [each.requires_grad_() for each in problem.inputs]
    torch.manual_seed(1)
    loss = checkpoint(
        partial(tanh_loss, dropout=0.3, reduction="sum"), *inputs, *problem.batch, use_reentrant=reentrant
    )
    torch.rand(3, device=device)
    loss.backward()
    assert same_bits([loss.detach(), *(each.grad for each in inputs)], expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("wanted", ["0", "1", "2", "3", "01", "23", "12"])
@pytest.mark.parametrize("classes", [20, 140])
def test_only_the_wanted_gradients(backend, dtype, wanted, classes):
    problem = joiner([30, 22], [9, 12], classes, 400 if backend == "cuda" else 20, dtype).to(backend)
    everything = run(problem, reduction="sum")[1:]
    inputs = [each.requires_grad_(str(index) in wanted) for index, each in enumerate(problem.inputs)]
    tanh_loss(*inputs, *problem.batch, reduction="sum").backward()
    for each, expected in zip(inputs, everything, strict=True):
        assert same_bits([each.grad], [expected]) if each.requires_grad else each.grad is None


@each_dtype
def test_no_bias_is_a_zero_one(device, dtype):
    problem = small(device, dtype)
    problem.bias.zero_()
    without = differentiate(tanh_loss, problem.inputs[:3], (None, *problem.batch), reduction="none")
    assert same_bits(without, run(problem)[:4])
    assert torch.equal(tanh_loss(*problem.inputs, *problem.batch, reduction="none"), without[0])


@each_dtype
@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("where", ["encoder", "predictor"])
@pytest.mark.parametrize("classes", [13, 70])
def test_a_diverged_item_reaches_the_layer_unless_it_is_skipped(backend, dtype, activation, where, classes):
    problem = small(backend, dtype, classes)
    clean = run(problem, torch.tensor([1.0, 0.0, 1.0]), activation=activation)
    getattr(problem, where)[1, 2, 3] = NAN
    loss, encoder, predictor, weight, bias = run(problem, activation=activation)
    assert loss.isnan().tolist() == [False, True, False]
    assert all(each.isnan().all() for each in (encoder[1, :6], predictor[1], weight, bias))
    assert (encoder[1, 6:] == 0).all()
    assert_close(encoder[::2], clean[1][::2])
    skipped = run(problem, activation=activation, skip_nan=True)
    assert skipped[0].isnan().tolist() == [False, True, False]
    for got, wanted in zip(skipped[1:], clean[1:], strict=True):
        assert_close(got, wanted)


@each_dtype
@pytest.mark.parametrize("classes", [13, 70])
def test_an_impossible_item_gives_nothing_whatever_its_upstream(device, dtype, classes):
    problem = joiner([9, 2, 0], [4, 5, 2], classes, 20, dtype).to(device)
    loss, encoder, predictor, *layer = check_joiner(
        tanh_loss, problem, torch.tensor([1, INF, NAN]), topology="modified"
    )
    assert loss[1:].tolist() == [INF, INF]
    assert not encoder[1:].any() and not predictor[1:].any()
    assert all(each.isfinite().all() for each in layer)


@each_dtype
@pytest.mark.parametrize("upstream", [INF, NAN])
@pytest.mark.parametrize("classes", [13, 70])
def test_an_upstream_that_is_not_finite_shows(device, dtype, upstream, classes):
    problem = small(device, dtype, classes)
    _, encoder, _, weight, bias = run(problem, torch.tensor([1, upstream, 1]))
    assert not any(each.isfinite().any() for each in (encoder[1, :6], weight, bias))
    assert not encoder[1, 6:].any()
    assert_close(encoder[::2], run(problem)[1][::2])


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_a_bad_item_on_a_gpu_gives_nothing(dtype):
    problem = small("cuda", dtype)
    clean = run(problem, torch.tensor([0.0, 0.0, 1.0]))
    problem.targets[0, 1], problem.frames[1] = 13, 1 << 40
    with pytest.warns(RuntimeWarning, match=re.escape("targets[0][1] is 13")):
        loss, *gradients = run(problem)
        torch.cuda.synchronize()
        run(small("cuda", dtype))
    assert loss.isnan().tolist() == [True, True, False]
    for got, wanted in zip(gradients, clean[1:], strict=True):
        assert_close(got, wanted)


@pytest.mark.parametrize("sizes", [(0, 5, 3), (2, 0, 1), (2, 0, 3)])
def test_empty_batches(backend, sizes):
    items, frames, width = sizes
    inputs = [torch.randn(shape, device=backend) for shape in [(items, frames, 6), (items, width, 6), (4, 6), (4,)]]
    targets = torch.ones(items, width - 1, dtype=torch.long)
    loss, *gradients = differentiate(tanh_loss, inputs, [targets], reduction="none")
    assert loss.tolist() == [0 if width == 1 else INF] * items
    assert all(torch.equal(gradient, torch.zeros_like(each)) for gradient, each in zip(gradients, inputs, strict=True))


def test_skipped_nodes_give_nothing(device):
    problem = joiner([40, 31], [12, 20], 9, 16, padding=0).to(device)
    skipped = run(problem, skip_below=0.05)
    expected = run(problem, function=partial(unfused, blank=0, activation="tanh"), skip_below=0.05)
    assert max(map(relative_error, skipped, expected)) < 1e-5
    assert relative_error(skipped[3], run(problem)[3]) > 0.01


def test_f16_keeps_each_items_digits_whatever_the_others_upstream(device):
    problem, upstream = small(device, torch.float16, scale=0.1), torch.tensor([1.0, 65536.0, 0.01])
    exact = differentiate(
        tanh_loss, [each.double() for each in problem.inputs], problem.batch, upstream, reduction="none"
    )
    for got, wanted in zip(run(problem, upstream)[1], exact[1], strict=True):
        assert relative_error(got, wanted) < 2e-3


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
@pytest.mark.parametrize("scale", [2.0**-30, 2.0**30])
def test_autocast_with_f32_parameters(device, dtype, scale):
    problem = small(device, dtype)
    expected = run(problem)
    mixed = replace(
        problem, predictor=problem.predictor.float(), weight=problem.weight.float(), bias=problem.bias.float()
    )
    mixed.weight *= 1 + 2.0**-14  # Rounding undoes this.
    with torch.autocast(device, dtype):
        loss, encoder, *gradients = run(mixed, scale)
    assert torch.equal(loss, expected[0])
    assert encoder.dtype == dtype
    for got, wanted in zip(gradients, expected[2:], strict=True):
        assert got.dtype == torch.float32
        assert_close(got / scale, wanted, dtype)


def test_a_grad_scaler_backs_off_and_then_trains(device):
    problem, module = small(device, padding=0), JointRNNTLoss(20, 13, blank=0, activation="relu", device=device)
    projection = torch.nn.Linear(20, 20, device=device)
    optimizer = torch.optim.SGD([*module.parameters(), *projection.parameters()], 0.02)
    scaler, losses = torch.amp.GradScaler(device, init_scale=2.0**22), []
    for _ in range(20):
        with torch.autocast(device, torch.float16):
            losses.append(module(projection(problem.encoder), problem.predictor, *problem.batch))
        optimizer.zero_grad()
        scaler.scale(losses[-1]).backward()
        scaler.step(optimizer)
        scaler.update()
    assert losses[1] == losses[0]
    assert 2.0**12 < scaler.get_scale() < 2.0**22
    assert losses[-1] < 0.7 * losses[0]


@each_dtype
@pytest.mark.parametrize("classes", [29, 150])
def test_the_same_bits_every_time_and_at_any_thread_count(device, dtype, classes):
    problem, threads = joiner([90, 70], [30, 41], classes, 300, dtype).to(device), torch.get_num_threads()
    first = run(problem, dropout=0.1, seed=1)
    try:
        for count in (1, 3, 8):
            torch.set_num_threads(count)
            assert same_bits(run(problem, dropout=0.1, seed=1), first)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"encoder": torch.zeros(3, 9)}, ValueError, "encoder has shape [3, 9], but must be [B, T, D]"),
        (
            {"predictor": torch.zeros(3, 6, 21)},
            ValueError,
            "predictor has shape [3, 6, 21], but must be [3, U + 1, 20]",
        ),
        ({"predictor": torch.zeros(3, 0, 20)}, ValueError, "predictor has shape [3, 0, 20]"),
        ({"predictor": torch.zeros(3, 5, 20)}, ValueError, "target_lengths[1] is 5, but must be between 0 and 4"),
        ({"predictor": None}, TypeError, "predictor is a NoneType, but must be a tensor"),
        ({"weight": torch.zeros(20, 13)}, ValueError, "weight has shape [20, 13], but must be [V, 20]"),
        ({"weight": torch.zeros(13, 20).half()}, TypeError, "weight is float16, but must be float32 like the encoder"),
        ({"bias": torch.zeros(12)}, ValueError, "bias has shape [12], but must be [13]"),
        ({"bias": torch.zeros(13).long()}, TypeError, "bias is int64, but must be float16"),
        ({"bias": [0.0] * 13}, TypeError, "bias is a list, but must be a tensor"),
        ({"blank": 13}, ValueError, "blank is 13, but with 13 classes"),
        ({"activation": "elu"}, ValueError, 'activation is "elu", but must be "tanh", "relu", "leaky_relu", "gelu"'),
        ({"negative_slope": NAN}, ValueError, "negative_slope is NaN, but must be finite"),
        ({"activation": torch.nn.Tanh()}, TypeError, "activation is Tanh(), but must be a string"),
        ({"dropout": 1.0}, ValueError, "dropout is 1, but must be at least 0 and below 1"),
        ({"dropout": NAN}, ValueError, "dropout is NaN"),
        ({"seed": 1.5}, TypeError, "seed is 1.5, but must be an integer"),
        ({"seed": 2**64}, ValueError, "but must fit 64 bits"),
        ({"seed": torch.tensor([1, 2])}, ValueError, "seed has shape [2], but must be one integer"),
        ({"seed": torch.tensor(1.0)}, TypeError, "seed is float32, but must be int64"),
        ({"max_workspace_bytes": 1000}, ValueError, "max_workspace_bytes is 1000, but this problem needs at least"),
        ({"max_workspace_bytes": -1}, ValueError, "max_workspace_bytes is -1"),
        ({"delay_penalty": INF}, ValueError, "delay_penalty is inf, but must be finite"),
        ({"clamp": 0}, ValueError, "clamp is 0"),
    ],
)
def test_errors(change, error, message):
    arguments = vars(small("cpu"))
    arguments["logit_lengths"], arguments["target_lengths"] = arguments.pop("frames"), arguments.pop("labels")
    with pytest.raises(error, match=re.escape(message)):
        tanh_loss(**arguments | change)


def test_second_derivatives_are_refused(device):
    problem = small(device)
    loss = tanh_loss(problem.encoder.requires_grad_(), *problem.inputs[1:3], None, *problem.batch)
    (gradient,) = torch.autograd.grad(loss, problem.encoder, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        gradient.sum().backward()


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("bias", [True, False])
def test_the_modules_logits_give_its_loss(device, activation, bias):
    problem, options = small(device, padding=0), {"blank": 0, "reduction": "sum", "topology": "modified"}
    module = JointRNNTLoss(20, 13, activation=activation, bias=bias, dropout=0.5, device=device, **options)
    module.load_state_dict(torch.nn.Linear(20, 13, bias).state_dict())
    inputs = (problem.encoder, problem.predictor, *problem.batch)
    assert module(*inputs) != module(*inputs)
    logits = module.eval().logits(problem.encoder[:, :, None], problem.predictor[:, None])
    assert_close(module(*inputs), rnnt_loss(logits, *problem.batch, **options).detach())


def test_the_module_names_what_is_wrong():
    with pytest.raises(ValueError, match=r"activation is .elu"):
        JointRNNTLoss(4, 5, blank=0, activation="elu")
    with pytest.raises(TypeError, match="inplace"):
        JointRNNTLoss(4, 5, blank=0, activation="relu", inplace=True)


@pytest.mark.slow
def test_a_compiled_module_under_autocast_draws_new_masks(device):
    torch.compiler.reset()
    problem, module = small(device), JointRNNTLoss(20, 13, blank=0, activation="tanh", dropout=0.3, device=device)
    compiled, inputs = torch.compile(module, fullgraph=True), (problem.encoder.bfloat16(), problem.predictor)
    with torch.autocast(device, torch.bfloat16):
        assert compiled(*inputs, *problem.batch) != compiled(*inputs, *problem.batch)
        module.eval()
        assert same_bits(*(differentiate(each, inputs, problem.batch) for each in (compiled, module)))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("classes", [29, 70])
def test_a_graph_replays_with_other_lengths_and_new_masks(dtype, classes):
    problems = [joiner(*each, classes, 64, dtype).to("cuda") for each in [([2, 40], [30, 1]), ([40, 33], [30, 25])]]
    inputs, batch = (
        [each.clone().requires_grad_() for each in problems[0].inputs],
        problems[0].to("cpu").to("cuda").batch,
    )
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss, dropped = (tanh_loss(*inputs, *batch, dropout=dropout) for dropout in (0.0, 0.3))
        results = [loss.detach(), *torch.autograd.grad(loss, inputs)]
    for problem in problems:
        for static, new in zip([*inputs, *batch], [*problem.inputs, *problem.batch], strict=True):
            static.detach().copy_(new)
        graph.replay()
        assert same_bits(results, run(problem, reduction="mean_batch"))
    before = float(dropped.detach())
    graph.replay()
    assert float(dropped.detach()) != before


@pytest.mark.gpu
@pytest.mark.parametrize("budget", [None, 64 << 20])
def test_memory_stays_within_the_budget(budget):
    problem = joiner([400] * 16, [100] * 16, 1025, 256, torch.bfloat16).to("cuda")
    inputs = [each.requires_grad_() for each in problem.inputs]
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    tanh_loss(*inputs, *problem.batch, max_workspace_bytes=budget).backward()
    peak = torch.cuda.memory_stats()["requested_bytes.all.peak"] - before - sum(each.nbytes for each in inputs)
    assert peak <= (budget + 1024 if budget else 256 << 20)


@pytest.mark.parametrize("value", [NAN, INF, -INF])
def test_a_weight_that_is_not_finite_shows_behind_a_relu_that_is_always_zero(value):
    """The CPU passes over such activations, but 0 times this weight is NaN."""
    problem = joiner([9, 7], [7, 2], 200, 8)
    problem.encoder[..., 3] = -100
    loss = partial(joint_rnnt_loss, *problem.inputs, *problem.batch, blank=0, activation="relu", reduction="none")
    assert loss().isfinite().all()
    problem.weight[150, 3] = value
    assert loss().isnan().all()
