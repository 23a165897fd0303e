"""`label_windows`, against the paths that keep to them."""

import math
from functools import partial

import paths
import pytest
import torch
from alignkit import _core
from alignkit import torch as native
from alignkit.torch import joint_rnnt_align, joint_rnnt_loss, joint_tdt_loss, rnnt_align, rnnt_loss
from operations import flat
from support import (
    INF,
    NAN,
    TOPOLOGIES,
    assert_close,
    check,
    check_joiner,
    differentiate,
    joiner,
    same_bits,
    transducer,
    unfused,
    windows,
)

DURATIONS, BIG_BLANKS = [0, 1, 3], {4: 2, 5: 3}
# Each lattice's functions begin with this name, and take these options.
LATTICES = {
    **{name: ("rnnt", {"topology": name}, paths.rnnt_paths) for name in TOPOLOGIES},
    "hat": ("rnnt", {"hat": True}, paths.rnnt_paths),
    "tdt": ("tdt", {"durations": DURATIONS, "sigma": 0.05}, paths.tdt_paths),
    "multiblank": ("multiblank", {"big_blanks": BIG_BLANKS}, paths.multiblank_paths),
}
WINDOWS = {
    "apart": [[0, 2], [2, 4], [4, 6]],
    "one frame each": [[1, 2], [1, 2], [4, 5]],
    "out of order": [[2, 6], [0, 9], [-3, 5]],
    "open": [[-(2**40), 2**40]] * 3,
    "empty": [[0, 6], [3, 3], [0, 6]],
    "crossed": [[3, 6], [0, 6], [0, 3]],
    "past the end": [[0, 6], [0, 6], [6, 9]],
}
TARGET = [1, 2, 1]


def kept(every_path, given):
    return [
        (score, labels)
        for score, labels in every_path
        if all(start <= frame < end for (frame, _), (start, end) in zip(labels, given, strict=True))
    ]


@pytest.mark.parametrize("given", WINDOWS.values(), ids=WINDOWS)
@pytest.mark.parametrize("lattice", LATTICES)
def test_the_loss_sums_the_paths_that_keep_to_the_windows(backend, lattice, given):
    name, options, every_path = LATTICES[lattice]
    logits = torch.randn(6, 4, 6, dtype=torch.float64)
    expected = differentiate(lambda x: paths.loss_of(kept(every_path(x, TARGET, **options), given), x), [logits], ())
    loss = partial(getattr(native, f"{name}_loss"), blank=0, label_windows=[given], **options)
    actual = differentiate(lambda x: loss(x[None], [TARGET]), [logits.to(backend)], ())
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted, at_least=1)


@pytest.mark.parametrize("given", WINDOWS.values(), ids=WINDOWS)
@pytest.mark.parametrize("lattice", [each for each in LATTICES if each != "multiblank"])
def test_the_alignment_is_the_best_of_them(backend, lattice, given):
    name, options, every_path = LATTICES[lattice]
    logits = torch.randn(6, 4, 6, dtype=torch.float64)
    allowed = kept(every_path(logits, TARGET, **options), given)
    score, labels = max(allowed, default=(-INF, [(-1, -1)] * 3), key=lambda path: path[0])
    align = getattr(native, f"{name}_align")
    found = align(logits[None].to(backend), [TARGET], blank=0, label_windows=[given], **options)
    assert list(zip(found.frames[0].tolist(), found.durations[0].tolist(), strict=True)) == labels
    assert_close(found.score[0], score)


def unreachable(problem, given):
    """Which nodes lie before the window of an earlier label, or after that of a later one."""
    t, outside = torch.arange(problem.logits.shape[1]), torch.zeros(problem.nodes.shape, dtype=torch.bool)
    for item, count in enumerate(problem.labels.tolist()):
        for u, (start, end) in enumerate(given[item, :count].tolist()):
            outside[item, t < start, u + 1 :] = True
            outside[item, t >= end, : u + 1] = True
    return outside


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("inplace", [False, True])
def test_unreachable_rows_are_padding(backend, is_packed, inplace):
    problem = transducer([30, 17, 0, 22], [9, 5, 0, 0], 7)
    given = windows(problem.frames, problem.labels, 9)
    options = {"blank": 0, "label_windows": given, "reduction": "none"}
    expected = check(rnnt_loss, [problem.logits.to(backend)], problem.batch, **options)
    outside = unreachable(problem, given)
    assert outside[problem.nodes].float().mean() > 0.5 and expected[0].isfinite().all()
    assert not expected[1][outside].any()
    problem.logits[outside] = NAN
    if is_packed:
        expected[1], problem = expected[1][problem.nodes], problem.packed().concatenated()
    actual = differentiate(rnnt_loss, [problem.logits.to(backend)], problem.batch, inplace=inplace, **options)
    assert same_bits(actual, expected)


@pytest.mark.parametrize("max_window", [None, 9, 10**9])
@pytest.mark.parametrize("lattice", [each for each in LATTICES if each != "multiblank"])
def test_the_joiner_gives_what_its_logits_would(device, lattice, max_window):
    name, options, _ = LATTICES[lattice]
    problem = joiner([150, 70, 0, 9], [70, 33, 0, 0], 40, 24, spare=(2, 1), padding=0)
    problem.targets %= 36
    problem.targets += 1
    given = windows(problem.frames, problem.labels, 71, reach=4)

    def of_logits(_, scores, batch, upstream, max_window, **options):
        scores = [each.cpu().double() for each in scores]
        batch, loss = [each.cpu() for each in batch], getattr(native, f"{name}_loss")
        return differentiate(unfused, scores, batch, upstream, loss=loss, **options)

    function, upstream = getattr(native, f"joint_{name}_loss"), torch.randn(4)
    options = options | {"label_windows": given, "max_window": max_window, "fastemit_lambda": 0.1}
    assert check_joiner(function, problem.to(device), upstream, of_logits, **options)[0].isfinite().all()


@pytest.mark.parametrize(("dtype", "classes"), [(torch.bfloat16, 20), (torch.bfloat16, 70), (torch.float32, 20)])
def test_a_long_recording_in_little_memory(device, dtype, classes):
    """Its whole lattice would take 500 MiB. The budget also makes the backward pass take many chunks."""
    problem = joiner([4000], [1600], classes, 16, dtype).to(device)
    given = windows([4000], [1600], 1600, reach=6)
    options = {"durations": DURATIONS, "label_windows": given, "max_workspace_bytes": 7 << 20}
    problem.targets %= 16
    problem.targets += 1

    def in_float64(function, scores, batch, upstream, max_workspace_bytes, **options):
        return differentiate(function, [each.cpu().double() for each in scores], [x.cpu() for x in batch], **options)

    assert check_joiner(joint_tdt_loss, problem, oracle=in_float64, **options)[0].isfinite().all()


def test_windows_around_the_best_path_keep_it(device):
    problem = joiner([300, 41], [120, 7], 12, 8).to(device)
    options = {"blank": 0, "activation": "tanh"}
    best = joint_rnnt_align(*problem.inputs, *problem.batch, **options)
    around = torch.stack([best.frames - 3, best.frames + 4], -1)
    again = joint_rnnt_align(*problem.inputs, *problem.batch, label_windows=around, **options)
    assert torch.equal(again.frames, best.frames)
    only = torch.stack([best.frames, best.frames + 1], -1)
    loss = joint_rnnt_loss(*problem.inputs, *problem.batch, label_windows=only, reduction="none", **options)
    assert_close(-loss, best.score)


def test_a_batch_without_labels_beside_a_wide_predictor(backend):
    problem = joiner([5, 4, 6], [0, 0, 0], 4, 3, spare=(0, 2)).to(backend)
    call = partial(joint_tdt_loss, blank=0, activation="tanh", durations=[1, 2])
    batch = (problem.targets[:, :0], *problem.batch[1:])
    given = torch.zeros(3, 0, 2, dtype=torch.int64)
    actual = differentiate(call, problem.inputs, batch, label_windows=given)
    torch.testing.assert_close(actual, differentiate(call, problem.inputs, batch))


@pytest.mark.parametrize(
    ("given", "kind", "message"),
    [
        (
            torch.zeros(2, 3, dtype=torch.int64),
            ValueError,
            r"label_windows has shape \[2, 3\], but must be \[2, 3, 2\]",
        ),
        (torch.zeros(2, 4, 2, dtype=torch.int64), ValueError, r"must be \[2, 3, 2\]: each label's start and end"),
        (torch.zeros(2, 2, 3, dtype=torch.int64), ValueError, r"must be \[2, 3, 2\]"),
        (torch.zeros(2, 3, 2), TypeError, "label_windows is float32, but must be int32 or int64"),
        ([[[0, 1]], [[0]]], TypeError, "label_windows must be a tensor or a rectangular list"),
    ],
)
def test_windows_of_the_wrong_form_are_named(device, given, kind, message):
    problem, layers = transducer([5, 4], [3, 2], 4).to(device), joiner([5, 4], [3, 2], 4, 3).to(device)
    with pytest.raises(kind, match=message):
        rnnt_align(problem.logits, *problem.batch, blank=0, label_windows=given)
    with pytest.raises(kind, match=message):
        joint_rnnt_loss(*layers.inputs, *layers.batch, blank=0, activation="tanh", label_windows=given)


def test_too_few_windows_for_concatenated_targets(backend):
    problem = transducer([5, 4], [2, 3], 4).concatenated().to(backend)
    with pytest.raises(ValueError, match=r"target_lengths\[1\] is 3, but label_windows has only 2 windows an item"):
        rnnt_loss(problem.logits, *problem.batch, blank=0, label_windows=[[[0, 5]] * 2] * 2, validate=True)


def test_windows_that_are_wider_than_promised(backend):
    problem = joiner([9, 9], [2, 2], 4, 3).to(backend)
    options = {"blank": 0, "activation": "tanh", "reduction": "none", "max_window": 2}
    options["label_windows"] = [[[0, 1], [2, 5]], [[0, 2], [2, 5]]]
    message = r"label_windows\[1\] leaves 14 nodes, but max_window makes room for 13"
    with pytest.raises(ValueError, match=message):
        joint_rnnt_loss(*problem.inputs, *problem.batch, validate=True, **options)
    if backend == "cuda":
        loss, encoder, *_ = differentiate(joint_rnnt_loss, problem.inputs, problem.batch, **options)
        assert math.isfinite(loss[0]) and loss[1].isnan() and encoder[0].any() and not encoder[1].any()
        with pytest.warns(RuntimeWarning, match=message):
            _core.warn_of_faults(torch.cuda.device_count())


def test_modules_take_windows_with_each_batch(device):
    problem, layers = transducer([9, 4], [3, 2], 5).to(device), joiner([9, 4], [3, 2], 5, 3).to(device)
    given = windows([9, 4], [3, 2], 3, reach=1)
    expected = rnnt_loss(problem.logits, *problem.batch, blank=0, label_windows=given)
    assert native.RNNTLoss(blank=0)(problem.logits, *problem.batch, label_windows=given) == expected
    module = native.JointRNNTLoss(3, 5, blank=0, activation="tanh", max_window=3, device=device)
    inputs = (*layers.inputs[:2], module.weight, module.bias, *layers.batch)
    expected = joint_rnnt_loss(*inputs, blank=0, activation="tanh", label_windows=given)
    assert module(*layers.inputs[:2], *layers.batch, label_windows=given) == expected
    assert module(*layers.inputs[:2], *layers.batch) < expected
    with pytest.raises(TypeError, match="label_windows"):
        native.RNNTLoss(blank=0, label_windows=given)


@pytest.mark.parametrize("max_window", [None, 5])
def test_a_compiled_graph_serves_other_windows(device, max_window):
    def loss(*arguments):
        options = {"blank": 0, "activation": "tanh", "max_window": max_window}
        return joint_rnnt_loss(*arguments[:-1], label_windows=arguments[-1], **options)

    torch.compiler.reset()
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True, dynamic=True)
    for frames, labels in [([20, 9], [6, 3]), ([31, 30, 12], [4, 8, 2])]:
        problem = joiner(frames, labels, 11, 7).to(device)
        batch = (*problem.batch, windows(frames, labels, max(labels)).to(device))
        torch.testing.assert_close(*(differentiate(each, problem.inputs, batch) for each in (compiled, loss)))


@pytest.mark.gpu
@pytest.mark.parametrize("max_window", [None, 5])
def test_a_captured_graph_serves_other_windows(max_window):
    problem, given = joiner([20, 9], [6, 3], 11, 7).to("cuda"), windows([20, 9], [6, 3], 6, reach=0).cuda()
    options = {"blank": 0, "activation": "tanh", "label_windows": given, "max_window": max_window}
    align = partial(joint_rnnt_align, *problem.inputs, *problem.batch, **options)
    align()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = align()
    given.copy_(windows([20, 9], [6, 3], 6))
    graph.replay()
    assert same_bits(flat(captured), flat(align()))
