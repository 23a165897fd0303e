"""Transducers by their definitions: every path, one by one. Each function takes one item's logits, blank being 0."""

import torch
from support import INF


def _paths(arcs, frames, labels, t=0, u=0):
    """Each path's score, and its labels' frames and durations. `arcs(t, u)` yields (score, frames, emits, may end)."""
    for score, duration, emits, may_end in arcs(t, u):
        to, emitted = (t + duration, u + emits), [(t, duration)] * emits
        if to == (frames, labels) and may_end:
            yield score, emitted
        elif to[0] < frames and to[1] <= labels:
            yield from ((score + rest, emitted + later) for rest, later in _paths(arcs, frames, labels, *to))


def hat_scores(logits):
    blank, logsigmoid = logits[..., :1], torch.nn.functional.logsigmoid
    return torch.cat([logsigmoid(blank), logsigmoid(-blank) + logits[..., 1:].log_softmax(-1)], -1)


def rnnt_paths(logits, target, topology="regular", hat=False):
    scores = hat_scores(logits) if hat else logits.log_softmax(-1)

    def arcs(t, u):
        yield scores[t, u, 0], 1, 0, True
        if u < len(target):
            paid = scores[t, u + 1, 0] if topology == "constrained" else 0
            yield scores[t, u, target[u]] + paid, int(topology != "regular"), 1, topology != "regular"

    return list(_paths(arcs, len(logits), len(target)))


def tdt_paths(logits, target, durations, sigma=0.0):
    tokens, lengths = (
        each.log_softmax(-1) for each in logits.split([logits.shape[-1] - len(durations), len(durations)], -1)
    )

    def arcs(t, u):
        for duration, score in zip(durations, lengths[t, u] - sigma, strict=True):
            if duration > 0:
                yield tokens[t, u, 0] + score, duration, 0, True
            if u < len(target):
                yield tokens[t, u, target[u]] + score, duration, 1, False

    return list(_paths(arcs, len(logits), len(target)))


def multiblank_paths(logits, target, big_blanks, sigma=0.0):
    scores = logits.log_softmax(-1) - sigma

    def arcs(t, u):
        yield from ((scores[t, u, blank], duration, 0, True) for blank, duration in {0: 1, **big_blanks}.items())
        if u < len(target):
            yield scores[t, u, target[u]], 0, 1, False

    return list(_paths(arcs, len(logits), len(target)))


def delayed(paths, frames, penalty):
    return [(score + penalty * sum((frames - 1) / 2 - t for t, _ in labels), labels) for score, labels in paths]


def loss_of(paths, logits):
    return -torch.stack([score for score, _ in paths]).logsumexp(0) if paths else logits.sum() * 0 + INF
