"""The fused joiner x dtype x back end against the reference and the unfused computation."""

import os
import random
import re

import pytest
import torch
from alignkit.torch import joint_rnnt_loss
from support import (
    ACTIVATIONS,
    DTYPES,
    TOPOLOGIES,
    check_joiner,
    differentiate,
    joiner,
    python,
    relative_error,
    unfused,
)

# Ordinary items, and every kind of degenerate one.
FRAMES = [9, 0, 4, 1, 7, 0, 2, 12]
LABELS = [5, 0, 0, 3, 7, 2, 6, 1]
WEIGHTS = torch.tensor([1.0, 2.0, -0.5, 3.0, 0.25, 1.0, -2.0, 0.0])

each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
each_activation = pytest.mark.parametrize("activation", ACTIVATIONS)
# Up to 64 classes, a GPU has other kernels for half precision.
few_and_many_classes = pytest.mark.parametrize("classes", [9, 70])


def check(problem, upstream=None, **options):
    return check_joiner(joint_rnnt_loss, problem, upstream, **options)


def unfused_in_f64(_, inputs, batch, upstream=None, max_workspace_bytes=None, **options):
    """An oracle for problems that the reference would take long over."""
    return differentiate(unfused, [each.double().nan_to_num() for each in inputs], batch, upstream, **options)


def least_bytes(problem):
    with pytest.raises(ValueError, match="max_workspace_bytes is 0, but this problem needs at least") as error:
        check(problem, max_workspace_bytes=0, oracle=differentiate)
    return int(re.findall(r"\d+", str(error.value))[-1])


@each_activation
@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_the_definition_is_the_unfused_computation(backend, activation, topology):
    problem = joiner(FRAMES, LABELS, 11, 6, torch.float64, blank=3, spare=(2, 1)).to(backend)
    options = {"clamp": 0.2, "fastemit_lambda": 0.1, "delay_penalty": 0.05, "topology": topology, "blank": 3}
    check(problem, WEIGHTS, oracle=unfused_in_f64, activation=activation, **options)


@each_dtype
@each_activation
@pytest.mark.parametrize("dropout", [0.0, 0.3])
@pytest.mark.parametrize(("classes", "depth"), [(11, 700), (40, 37), (70, 37), (70, 700)])
def test_activations(device, dtype, activation, dropout, classes, depth):
    problem = joiner(FRAMES, LABELS, classes, depth, dtype, blank=3, spare=(2, 1)).to(device)
    check(problem, WEIGHTS, blank=3, activation=activation, dropout=dropout, seed=-7)


@each_dtype
@pytest.mark.parametrize("activation", ["gelu", "silu", "mish", "leaky_relu"])
@few_and_many_classes
def test_gated_activations_from_far_below_to_far_above_zero(device, dtype, activation, classes):
    problem = joiner([6, 4], [3, 2], classes, 330, dtype)
    reach = torch.cat([torch.arange(-160, 160) / 16, torch.tensor([15, 25, 60, 100, 1000, -15, -25, -60, -100, -1000])])
    problem.encoder[:], problem.predictor[:] = reach, 0
    problem.weight /= reach.abs().clamp(min=1).to(dtype)
    check(problem.to(device), oracle=unfused_in_f64, activation=activation, negative_slope=-0.25)


@each_dtype
@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize(
    "options",
    [{"clamp": 0.05}, {"fastemit_lambda": 0.3}, {"delay_penalty": 0.2}, {"skip_below": 0.0}],
    ids="+".join,
)
@few_and_many_classes
def test_options(device, dtype, topology, options, classes):
    problem = joiner(FRAMES, LABELS, classes, 24, dtype, blank=-1).to(device)
    check(problem, WEIGHTS, blank=-1, topology=topology, **options)


@each_dtype
@pytest.mark.parametrize(
    "classes", [2, 31, 32, 33, 63, 64, 65, 127, 128, 129, 160, 161, 192, 255, 256, 257, 1025, 8193]
)
@pytest.mark.parametrize("depth", [20, 704])
def test_classes_on_both_sides_of_block_boundaries(device, dtype, classes, depth):
    problem = joiner([15, 3, 9], [8, 3, 0], classes, depth, dtype, blank=-1).to(device)
    check(problem, blank=-1, oracle=unfused_in_f64)


@each_dtype
@pytest.mark.parametrize("depth", [0, 1, 8, 63, 64, 65, 128, 129, 256, 257, 320, 384, 385, 512, 640, 641, 1024, 2049])
@pytest.mark.parametrize("activation", ["relu", "gelu"])
@pytest.mark.parametrize("classes", [29, 150])
def test_depths_on_both_sides_of_block_boundaries(device, dtype, depth, activation, classes):
    problem = joiner([15, 3, 9], [8, 3, 0], classes, depth, dtype).to(device)
    check(problem, oracle=unfused_in_f64, activation=activation)


@each_dtype
@pytest.mark.parametrize("labels", [31, 32, 64, 600, 1023, 1024])
@few_and_many_classes
def test_labels_on_both_sides_of_block_boundaries(device, dtype, labels, classes):
    check(joiner([11, 1, 6], [labels, labels - 1, 3], classes, 16, dtype).to(device), oracle=unfused_in_f64)


@each_dtype
@pytest.mark.parametrize("spare_bytes", [0, 1 << 20])
@pytest.mark.parametrize(("frames", "labels"), [([50, 0, 37], [20, 4, 33]), ([3, 2], [700, 300])], ids=["tall", "wide"])
@pytest.mark.parametrize("activation", ["tanh", "silu"])
@few_and_many_classes
def test_chunks_that_end_inside_items_and_frames(device, dtype, spare_bytes, frames, labels, activation, classes):
    problem = joiner(frames, labels, classes, 130, dtype).to(device)
    check(problem, oracle=unfused_in_f64, activation=activation, max_workspace_bytes=least_bytes(problem) + spare_bytes)


@pytest.mark.slow
@each_dtype
@pytest.mark.parametrize(("classes", "depth"), [(29, 320), (60, 512), (70, 320), (300, 512), (200, 700)])
def test_more_tiles_than_a_gpu_has_blocks(device, dtype, classes, depth):
    items = 12 if device == "cuda" else 2
    problem = joiner([150 - 3 * b for b in range(items)], [50 - b for b in range(items)], classes, depth, dtype)
    check(problem.to(device), torch.randn(items), oracle=unfused_in_f64)


@pytest.mark.parametrize(("dtype", "classes"), [(torch.float32, 3), (torch.bfloat16, 3), (torch.bfloat16, 70)], ids=str)
def test_many_items(device, dtype, classes):
    frames, labels = ([random.Random(b + seed).randrange(4) for b in range(2500)] for seed in (0, 9999))
    problem = joiner(frames, labels, classes, 5, dtype).to(device)
    check(problem, reduction="mean_volume", zero_infinity=True, upstream=1000.0)


@pytest.mark.parametrize("dtype", DTYPES[:3], ids=str)
@each_activation
def test_no_less_accurate_than_the_unfused_computation(device, dtype, activation):
    # A few near ties between paths make up much of either error, so it takes many items to show which is smaller.
    # A CPU needs that many only in bfloat16, where it may round the products' factors as a GPU does.
    count = 6 if device == "cpu" and dtype != torch.bfloat16 else 48
    problem = joiner([60, 45] * count, [20, 15] * count, 200, 256, dtype).to(device)
    inputs = [torch.randn_like(each) for each in problem.inputs[:2]] + problem.inputs[2:]
    options = {"blank": 0, "activation": activation, "reduction": "sum"}
    exact = unfused_in_f64(None, inputs, problem.batch, **options)[1:]
    ours, theirs = (differentiate(each, inputs, problem.batch, **options)[1:] for each in (joint_rnnt_loss, unfused))
    for fused, plain, wanted in zip(ours, theirs, exact, strict=True):
        # Where rounding the result is nearly all of both errors, which one is ahead is chance.
        limit = 1e-5 if dtype == torch.float32 else 1.01 * relative_error(plain, wanted)
        assert relative_error(fused, wanted) <= limit


@pytest.mark.gpu
@pytest.mark.parametrize(("classes", "depth"), [(29, 320), (300, 100)])
@pytest.mark.parametrize(
    "options", [{}, {"activation": "relu", "max_workspace_bytes": 1 << 20}], ids=["whole", "chunks"]
)
def test_tf32_only_where_torch_allows_it(monkeypatch, classes, depth, options):
    problem = joiner([40, 31], [12, 20], classes, depth).to("cuda")
    exact = check(problem, oracle=unfused_in_f64, **options)
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    rounded = check(problem, oracle=unfused_in_f64, dtype=torch.float16, **options)
    has_tf32 = torch.cuda.get_device_capability() >= (8, 0) and os.environ.get("ALIGNKIT_ARCHITECTURE") != "75"
    assert (relative_error(rounded[3], exact[3]) > 2e-5) == has_tf32


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["75", "80"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_the_code_of_older_gpus(architecture, dtype):
    chosen = f"(torch.{dtype} or tf32)" if dtype == "float32" else f"torch.{dtype}"
    command = ["-m", "pytest", __file__, "-m", "gpu", "-k", f"{chosen} and not older"]
    assert " passed" in python(*command, env={**os.environ, "ALIGNKIT_ARCHITECTURE": architecture}).stdout
