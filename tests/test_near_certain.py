"""A model that has learned its data, where a gradient is the difference of two numbers that are both nearly 1."""

import pytest
import torch
from alignkit import torch as native
from support import differentiate, on_reference, relative_error

MARGINS = [15, 20]
# Rows that one lane takes, that a few share, and that a warp shares.
CLASSES = [29, 130, 1500]
LIMIT = 1e-4


def noise(*shape):
    """On a grid, so that sums are exact."""
    return (16 * torch.randn(shape)).round() / 16


def learned_ctc(frames, labels, classes, margin):
    """Logits that follow one path, which holds each label for two frames."""
    targets, path = torch.randint(1, classes, (1, labels)), torch.zeros(frames, dtype=torch.int64)
    starts = torch.arange(labels) * (frames // labels)
    path[starts] = path[starts + 1] = targets[0]
    return (noise(frames, classes) + margin * torch.nn.functional.one_hot(path, classes))[None], targets


def learned_transducer(frames, labels, classes, margin, blank=0, duration=None):
    """Likewise. Label u is due at frame 4u, and `blank` is the class that moves on. Any `duration` is the column of its
    duration's logit, with that of no frames just before it."""
    targets = torch.randint(1, classes - 4, (1, labels))
    is_due = torch.arange(frames)[:, None] >= 4 * torch.arange(labels + 1)
    is_due[:, -1] = False
    chosen = [torch.nn.functional.pad(targets[0], (0, 1)).where(is_due, blank)]
    chosen += [] if duration is None else [duration - is_due.long()]
    logits = noise(frames, labels + 1, classes)
    return (logits + margin * sum(torch.nn.functional.one_hot(each, classes) for each in chosen))[None], targets


def learned_addends(frames, labels, classes, margin):
    """Both sides raise the label that is due, and it beats the blank only where they agree."""
    targets = (1 + torch.randperm(classes - 1)[:labels])[None]
    encoder, predictor = noise(1, frames, classes) / 2, noise(1, labels + 1, classes) / 2
    encoder[0, 4 * torch.arange(labels), targets[0]] += 2 * margin
    predictor[0, torch.arange(labels), targets[0]] += 2 * margin
    encoder[..., 0] += 3 * margin
    return [encoder, predictor], targets


def assert_accurate(function, scores, batch, device, limit=LIMIT, **options):
    options = {"blank": 0, **options}
    loss, *expected = on_reference(function, scores, batch, **options)
    assert loss < 1, "the item is not near certain"
    loss, *actual = differentiate(function, [each.to(device) for each in scores], batch, **options)
    assert loss >= 0
    assert max(relative_error(*pair) for pair in zip(actual, expected, strict=True)) < limit


@pytest.mark.parametrize("classes", CLASSES)
@pytest.mark.parametrize("margin", MARGINS)
def test_ctc_against_pytorch_in_float64(device, margin, classes):
    logits, targets = learned_ctc(500, 60, classes, margin)

    def peer(logits):
        return torch.nn.functional.ctc_loss(
            logits.log_softmax(-1).transpose(0, 1), targets, [500], [60], reduction="sum"
        )

    _, expected = differentiate(peer, [logits.double()], ())
    _, actual = differentiate(native.ctc_loss, [logits.to(device)], (targets,), blank=0)
    assert relative_error(actual, expected) < LIMIT


@pytest.mark.parametrize("classes", CLASSES)
@pytest.mark.parametrize("margin", MARGINS)
@pytest.mark.parametrize("options", [{}, {"hat": True}, {"fastemit_lambda": 0.5}], ids=str)
def test_rnnt(device, margin, classes, options):
    logits, targets = learned_transducer(40, 9, classes, margin)
    if "hat" in options:
        logits[..., 0] -= margin * (logits[..., 0] < margin / 2)
    assert_accurate(native.rnnt_loss, [logits], (targets,), device, skip_below=0, **options)


@pytest.mark.parametrize("classes", CLASSES)
def test_bfloat16_is_rounded_once(device, classes):
    logits, targets = learned_transducer(40, 9, classes, 20)
    assert_accurate(native.rnnt_loss, [logits.bfloat16()], (targets,), device, 2**-8, skip_below=0)
    logits, targets = learned_ctc(100, 12, classes, 20)
    assert_accurate(native.ctc_loss, [logits.bfloat16()], (targets,), device, 2**-8)


@pytest.mark.parametrize("margin", MARGINS)
def test_durations_big_blanks_and_bands(device, margin):
    logits, targets = learned_transducer(40, 9, 40, margin, duration=38)
    assert_accurate(native.tdt_loss, [logits], (targets,), device, skip_below=0, durations=[0, 1, 2])
    logits, targets = learned_transducer(40, 9, 40, margin, blank=39)
    assert_accurate(native.multiblank_loss, [logits], (targets,), device, skip_below=0, big_blanks={38: 3, 39: 2})

    def banded(logits, targets, **options):
        starts = torch.zeros(1, 40, dtype=torch.int64, device=logits.device)
        return native.pruned_rnnt_loss(logits, starts, targets, **options)

    logits, targets = learned_transducer(40, 9, 40, margin)
    assert_accurate(banded, [logits], (targets,), device, skip_below=0)


@pytest.mark.parametrize("margin", MARGINS)
def test_scores_and_then_their_lattice(device, margin):
    def in_two_steps(logits, targets, blank):
        return native.rnnt_lattice_loss(*native.rnnt_logprobs(logits, targets, blank=blank))

    logits, targets = learned_transducer(40, 9, 40, margin)
    _, expected = on_reference(in_two_steps, [logits], (targets,), blank=0)
    _, actual = differentiate(in_two_steps, [logits.to(device)], (targets,), blank=0)
    assert relative_error(actual, expected) < LIMIT


@pytest.mark.parametrize("classes", [29, 130])
@pytest.mark.parametrize("margin", MARGINS)
def test_joiners(device, margin, classes):
    addends, targets = learned_addends(40, 9, classes, margin)
    assert_accurate(native.simple_rnnt_loss, addends, (targets,), device, skip_below=0)
    layer = [torch.eye(classes), torch.zeros(classes)]
    assert_accurate(native.joint_rnnt_loss, addends + layer, (targets,), device, skip_below=0, activation="identity")


@pytest.mark.parametrize("margin", MARGINS)
def test_each_sides_own_scores(device, margin):
    addends = [noise(1, rows, 29) + margin * (torch.arange(29) == 0) for rows in (30, 1)]
    addends[0][..., 0] -= margin
    no_labels = torch.zeros(1, 0, dtype=torch.int64)
    assert_accurate(native.simple_rnnt_loss, addends, (no_labels,), device, lm_only_scale=0.3, am_only_scale=0.3)


@pytest.mark.parametrize("margin", [18, 24, 30])
def test_a_normalised_loss_is_never_negative(device, margin):
    losses = []
    for _ in range(8):
        logits, targets = learned_ctc(500, 60, 29, margin)
        # Two classes share each frame of a label, so that the arcs are not all exactly 1.
        logits[..., 0] = (
            logits.amax(-1) - (logits.argmax(-1) != logits.argmax(-1).roll(1, 1)) * margin - torch.rand(500)
        )
        losses.append(native.ctc_loss(logits.to(device), targets, blank=0))
        # Every path is as good as another, and together they are certain.
        logits = torch.full((1, 200, 2, 3), -float(margin))
        logits[:, :, 1, 0], logits[:, :, 0, :2], logits[:, -1, 0, 0] = margin, torch.randn(200, 2), -margin
        losses.append(native.rnnt_loss(logits.to(device), [[1]], blank=0))
    assert all(loss >= 0 for loss in losses)
    assert min(losses) < 1e-6


def test_an_option_that_adds_to_the_scores_can_make_it_negative(backend):
    logits, targets = learned_transducer(40, 3, 9, 30)
    loss = native.rnnt_loss(logits.to(backend), targets, blank=0, delay_penalty=0.1)
    assert float(loss) == pytest.approx(-0.1 * sum(19.5 - frame for frame in (0, 4, 8)), rel=1e-5)
