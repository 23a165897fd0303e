"""Every RNN-T operation x source x dtype x back end against the reference."""

import random

import pytest
import torch
from alignkit.torch import rnnt_lattice_loss, rnnt_logprobs, rnnt_loss, rnnt_posteriors
from alignkit.torch._tensors import reference_backend
from support import DTYPES, NAN, TOPOLOGIES, assert_close, check, differentiate, on_reference, transducer

# Ordinary items, and every kind of degenerate one.
FRAMES = [9, 0, 4, 1, 7, 0, 2, 12]
LABELS = [5, 0, 0, 3, 7, 2, 6, 1]
WEIGHTS = torch.tensor([1.0, 2.0, -0.5, 3.0, 0.25, 1.0, -2.0, 0.0])
SOURCES = {
    "padded": lambda problem: problem,
    "packed": lambda problem: problem.packed(),
    "packed-concatenated": lambda problem: problem.packed().concatenated(),
}

each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
each_topology = pytest.mark.parametrize("topology", TOPOLOGIES)
each_source = pytest.mark.parametrize("source", SOURCES)


def check_loss(problem, upstream=None, **options):
    return check(rnnt_loss, [problem.logits], problem.batch, upstream, **{"blank": 0, "reduction": "none", **options})


@each_dtype
@each_topology
@each_source
@pytest.mark.parametrize("fused", [True, False])
def test_loss(device, dtype, topology, source, fused):
    problem = SOURCES[source](transducer(FRAMES, LABELS, 11, dtype, blank=3, spare=(2, 1))).to(device)
    check_loss(problem, WEIGHTS, blank=3, topology=topology, fused_log_softmax=fused)


@each_dtype
@each_topology
@pytest.mark.parametrize("classes", [13, 301])
@pytest.mark.parametrize(
    "options",
    [
        {"clamp": 0.05},
        {"fastemit_lambda": 0.3},
        {"delay_penalty": 0.2},
        {"inplace": True},
        {"clamp": 0.1, "fastemit_lambda": 0.5, "delay_penalty": -0.1, "inplace": True, "fused_log_softmax": False},
    ],
    ids="+".join,
)
def test_loss_options(device, dtype, topology, classes, options):
    problem = transducer(FRAMES, LABELS, classes, dtype, blank=-1, scale=2).to(device)
    check_loss(problem, WEIGHTS, blank=-1, topology=topology, **options)


@each_dtype
@each_source
@pytest.mark.parametrize("classes", [7, 150])
def test_logprobs(device, dtype, source, classes):
    problem = SOURCES[source](transducer(FRAMES, LABELS, classes, dtype, blank=2, spare=(2, 1))).to(device)
    upstreams = [torch.randn(8, 14, 9) * (torch.rand(8, 14, 9) < 0.6) for _ in range(2)]
    check(rnnt_logprobs, [problem.logits], problem.batch, upstreams, blank=2, max_logit_length=14, max_target_length=8)


@each_dtype
@each_topology
def test_lattice_loss(device, dtype, topology):
    problem = transducer(FRAMES, LABELS, 2, dtype, spare=(1, 2), scale=3).to(device)
    check(rnnt_lattice_loss, problem.arc_scores(), problem.batch[1:], WEIGHTS, topology=topology, reduction="none")


@each_dtype
@each_topology
def test_posteriors(device, dtype, topology):
    problem = transducer(FRAMES, LABELS, 2, dtype, spare=(1, 2), scale=3)
    with reference_backend():
        expected = rnnt_posteriors(
            *(each.double() for each in problem.arc_scores()), *problem.batch[1:], topology=topology
        )
    problem = problem.to(device)
    actual = rnnt_posteriors(*problem.arc_scores(), *problem.batch[1:], topology=topology)
    for field in ("label", "blank", "log_alpha", "log_beta", "loss"):
        assert getattr(actual, field).dtype == (dtype if dtype == torch.float64 else torch.float32)
        assert_close(getattr(actual, field), getattr(expected, field))


@each_dtype
@pytest.mark.parametrize(
    "classes", [2, 3, 31, 32, 33, 64, 65, 129, 255, 256, 257, 511, 512, 513, 1023, 1024, 1025, 8193]
)
def test_classes_on_both_sides_of_block_boundaries(device, dtype, classes):
    check_loss(transducer([5, 3, 4], [2, 3, 0], classes, dtype, blank=-1, scale=2).to(device), blank=-1)


@pytest.mark.parametrize("dtype", DTYPES[:3], ids=str)
@pytest.mark.parametrize("layout", ["contiguous", "shifted", "sliced"])
def test_every_short_row(device, dtype, layout):
    """A GPU takes these rows in tiles of 32, which it reads in one way or another by their length and alignment."""
    for classes in range(2, 256 // dtype.itemsize + 2):
        problem = transducer([9, 4, 7], [12, 15, 0], classes, dtype, blank=classes // 2, scale=2).to(device)
        logits = problem.logits
        if layout == "shifted":
            problem.logits = logits.new_empty(logits.numel() + 1)[1:].view_as(logits).copy_(logits)
        if layout == "sliced":
            problem.logits = torch.nn.functional.pad(logits, (1, 2, 0, 1), value=NAN)[:, :, :-1, 1:-2]
        check_loss(problem, blank=classes // 2, inplace=classes % 3 == 0)


@each_topology
@pytest.mark.parametrize("classes", [5, 80])
@pytest.mark.parametrize("skip_below", [1e-8, 1e-2])
def test_exactly_the_rows_below_the_threshold_are_skipped(device, topology, classes, skip_below):
    problem = transducer([150, 120], [90, 70], classes, scale=2)
    options = {"blank": 0, "topology": topology, "reduction": "sum"}
    # Without the softmax, a row's gradient adds up to minus its occupancy.
    scores = problem.logits.double().log_softmax(-1)
    occupancy = -on_reference(rnnt_loss, [scores], problem.batch, fused_log_softmax=False, **options)[1].sum(-1)
    problem = problem.to(device)
    gradient = differentiate(rnnt_loss, [problem.logits], problem.batch, skip_below=skip_below, **options)[1]
    is_clear = (occupancy / skip_below - 1).abs() > 1e-3
    assert torch.equal(gradient.cpu().any(-1)[is_clear], (occupancy > skip_below)[is_clear])


@each_dtype
def test_a_quarter_million_classes(device, dtype):
    check_loss(transducer([3, 2], [1, 2], 250_000, dtype).to(device))


@each_topology
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("labels", [31, 32, 33, 255, 256, 257, 511, 512, 513, 1023, 1024, 1025])
def test_labels_on_both_sides_of_block_boundaries(device, topology, dtype, labels):
    frames = [19, 1, 40] if topology == "regular" else [labels + 9, labels, 5]
    problem = transducer(frames, [labels, labels - 1, 3], 3, dtype).packed().to(device)
    loss, _ = check_loss(problem, topology=topology)
    assert loss.isfinite().all()
    assert torch.equal(rnnt_loss(problem.logits, *problem.batch, blank=0, reduction="none", topology=topology), loss)


def test_five_thousand_labels(device):
    check_loss(transducer([23, 6], [5000, 2700], 4).to(device))


@each_dtype
@pytest.mark.parametrize(("classes", "copies"), [(29, 400), (130, 400), (500, 100)])
def test_a_large_batch_of_one_item(device, dtype, classes, copies):
    """Threads and warps take several rows at a time only when there are many."""
    problem = transducer([40], [17], classes, dtype, spare=(1, 2), scale=3).to(device)
    expected = on_reference(rnnt_loss, [problem.logits], problem.batch, blank=0, reduction="none")
    logits, *batch = (each.repeat_interleave(copies, 0) for each in (problem.logits, *problem.batch))
    for got, wanted in zip(differentiate(rnnt_loss, [logits], batch, blank=0, reduction="none"), expected, strict=True):
        assert_close(got.amin(0, keepdim=True), wanted)
        assert_close(got.amax(0, keepdim=True), wanted)


def test_many_items(device):
    frames, labels = ([random.Random(b + seed).randrange(4) for b in range(2500)] for seed in (0, 9999))
    problem = transducer(frames, labels, 3)
    for source in SOURCES.values():
        check_loss(source(problem).to(device), reduction="mean_volume", zero_infinity=True, upstream=1000.0)
