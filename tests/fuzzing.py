"""Seeded random calls of every operation: shapes, lengths, dtypes, strides, alignments, options and special values."""

import inspect
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, wraps
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from alignkit import LanguageModel, PackedGraphs, Scorer
from alignkit import torch as native
from decoding import Ngrams
from graphs import any_graph
from support import ACTIVATIONS, DTYPES, INF, NAN, REDUCTIONS, TOPOLOGIES, ctc, joiner, transducer, windows


@dataclass
class Case:
    function: Callable
    scores: list
    integers: dict  # The arguments after the scores, in their order.
    options: dict
    upstream: object = None  # Of each output, where there is a gradient.
    classes: int = 0
    # Whether an item's lengths decide where the other items are, or their results.
    is_entangled: bool = False
    description: dict = field(init=False)

    def __post_init__(self):
        tensors = [(tuple(each.shape), each.stride(), each.dtype) for each in self.scores]
        lengths = {name: each.tolist() for name, each in self.integers.items() if name in ("frames", "labels")}
        self.description = {"function": self.function.__name__, "scores": tensors, **lengths, **self.options}


class Draw(random.Random):
    def __init__(self, seed, *, device):
        super().__init__(seed)
        torch.manual_seed(seed)
        self.device, self.dtype = device, self.choice(DTYPES)

    def chance(self, probability):
        return self.random() < probability

    def size(self, least, usual, rare):
        """Mostly small; sometimes next to a power of two, where kernels change their ways."""
        if self.chance(0.85):
            return self.randint(least, self.choice([min(least + 3, usual), usual]))
        edges = [edge + step for edge in (8, 16, 32, 64, 128, 256, 512, 1024) for step in (-1, 0, 1) if edge <= rare]
        return self.choice(edges) if self.chance(0.7) else self.randint(least, rare)

    def lengths(self, cost, most_work=150_000, frames_a_label=0):
        """Each item's frames and labels, for a lattice whose nodes each take this much of the reference's work."""
        while True:
            items, most_labels = self.size(1, 4, 40), self.size(0, 20, 600)
            most_frames = self.size(0, 30, 300) + frames_a_label * most_labels
            if items * (most_frames + 2) * (most_labels + 3) * cost <= most_work:
                break
        draw = self.choice([lambda most: most, lambda most: self.randint(most // 2, most)] * 2 + [self.up_to])
        return [draw(most_frames) for _ in range(items)], [draw(most_labels) for _ in range(items)]

    def up_to(self, most):
        return self.randint(0, most)

    def spare(self):
        return self.choice([(0, 0), (self.up_to(2), self.up_to(2))])

    def spoil(self, tensor, values=(-INF, -INF, -1e30, NAN, INF)):
        """Scatters one special value, or fills a row with it."""
        if tensor.numel() and self.chance(0.3):
            value = torch.tensor(self.choice(values)).to(tensor.dtype)
            if self.chance(0.2):
                tensor[tuple(self.randrange(size) for size in tensor.shape[:-1])] = value
            else:
                tensor[torch.rand(tensor.shape) < (0.03 if value < 0 else 1 / tensor.numel())] = value
        return tensor

    def scattered(self, tensor, device=None):
        """The same values on the device, in memory of any axis order, row pitch and alignment."""
        tensor, axes = tensor.to(device or self.device), list(range(tensor.dim()))
        if self.chance(0.4):
            return tensor
        order = self.choice([axes, self.sample(axes[:-1], len(axes) - 1) + axes[-1:], self.sample(axes, len(axes))])
        strides, reach = [0] * len(axes), 1 + self.chance(0.1)
        for axis in reversed(order):
            strides[axis] = reach
            reach = reach * max(tensor.shape[axis], 1) + self.choice([0, 0, self.up_to(5)])
        offset = self.choice([0, self.up_to(9)])
        memory = tensor.new_full((offset + reach,), NAN if tensor.is_floating_point() else -7)
        return memory.as_strided(tensor.shape, strides, offset).copy_(tensor)

    def integers(self, **tensors):
        def place(tensor):
            tensor = tensor.to(self.choice([torch.int32, torch.int64]))
            return self.scattered(tensor, self.choice(["cpu", self.device, self.device]))

        return {name: place(tensor) for name, tensor in tensors.items()}

    def case(self, function, scores, problem, options, upstream=None, **more):
        if "label_windows" in inspect.signature(function).parameters and self.chance(0.35):
            given = windows(problem.frames, problem.labels, problem.targets.shape[1], self.choice([0, 2, 5, 40]))
            if self.chance(0.2):
                given += torch.randint(-2, 3, given.shape) * (torch.rand(given.shape) < 3 / max(given.numel(), 1))
            options |= self.integers(label_windows=given)
        if self.chance(0.25):
            inside = torch.arange(problem.targets.shape[1]) < problem.labels[:, None]
            problem = replace(problem, targets=problem.targets[inside])
            if function.__name__.endswith(("_align", "_logprobs", "pruned_rnnt_loss")) and len(scores) == 1:
                options["max_target_length"] = inside.shape[1]
        integers = self.integers(**more, targets=problem.targets, frames=problem.frames, labels=problem.labels)
        if function.__name__.endswith("_loss"):
            upstream = self.loss_options(options, len(problem.frames))
        is_packed = scores[0].dim() == 2
        is_entangled = is_packed or problem.targets.dim() == 1 or bool(options.get("am_only_scale"))
        classes = scores[2].shape[0] if len(scores) == 4 else scores[0].shape[-1]
        return Case(function, list(map(self.scattered, scores)), integers, options, upstream, classes, is_entangled)

    def loss_options(self, options, items):
        """Adds those of every loss, and returns an upstream gradient."""
        options |= {
            "reduction": self.choice(["none", *REDUCTIONS]),
            "zero_infinity": self.chance(0.5),
            "skip_nan": self.chance(0.5),
        }
        return torch.randn(items) if options["reduction"] == "none" else self.uniform(-9, 9)

    def gradient_options(self):
        return {
            "clamp": self.choice([None, None, 0.3]),
            "fastemit_lambda": self.choice([0, 0, 0.1]),
            "skip_below": self.choice([1e-8, 0]) if self.dtype != torch.float64 else 0,
        }

    def rnnt_options(self):
        return {"topology": self.choice(TOPOLOGIES), **self.arc_modifiers()}

    def arc_modifiers(self):
        return {"delay_penalty": self.choice([0, 0, 0.05])}

    def normaliser(self):
        return self.choice([{}, {}, {"hat": True}, {"fused_log_softmax": False}])

    def durations(self):
        count = self.choice([1, 2, 3, 5, 5, 32])
        return sorted(self.sample(range(count == 1, count + self.choice([1, 1, 30])), count))

    def logits(self, make=transducer, extras=0, cost=None, **lengths):
        """A problem, and its blank. Labels stay clear of the last `extras` classes."""
        classes = self.size(2, 40, 1100)
        blank, scale = self.randrange(-classes, classes), self.choice([0.1, 1, 1, 4, 12])
        frames, labels = self.lengths(cost or classes + 4 * extras + 8, **lengths)
        problem = make(frames, labels, classes, self.dtype, blank, self.spare(), scale)
        more = scale * torch.randn(*problem.logits.shape[:-1], extras)
        problem.logits = self.spoil(torch.cat([problem.logits, more.to(self.dtype)], -1))
        return problem, blank % classes if extras else blank

    def perhaps_packed(self, problem):
        return problem.packed() if self.chance(0.25) else problem


def rnnt_loss(draw):
    problem, blank = draw.logits()
    problem = draw.perhaps_packed(problem)
    options = {"blank": blank, **draw.normaliser(), "inplace": draw.chance(0.2)}
    return draw.case(
        native.rnnt_loss, [problem.logits], problem, options | draw.rnnt_options() | draw.gradient_options()
    )


def rnnt_logprobs(draw):
    problem, blank = draw.logits()
    upstream = [torch.randn(problem.nodes.shape) for _ in range(2)]
    options = {"blank": blank}
    if draw.chance(0.25):
        options |= {"max_logit_length": problem.logits.shape[1], "max_target_length": problem.targets.shape[1]}
        problem = problem.packed()
    return draw.case(native.rnnt_logprobs, [problem.logits], problem, options, upstream)


def arcs(draw, function):
    frames, labels = draw.lengths(8)
    problem = transducer(frames, labels, 2, draw.dtype, 0, draw.spare(), draw.choice([0.1, 1, 4]))
    scores = [draw.scattered(draw.spoil(each.clone())) for each in problem.arc_scores()]
    options = {"topology": draw.choice(TOPOLOGIES)}
    upstream = draw.loss_options(options, len(frames)) if function is native.rnnt_lattice_loss else None
    return Case(function, scores, draw.integers(frames=problem.frames, labels=problem.labels), options, upstream)


def rnnt_lattice_loss(draw):
    return arcs(draw, native.rnnt_lattice_loss)


def rnnt_posteriors(draw):
    return arcs(draw, native.rnnt_posteriors)


def rnnt_align(draw):
    problem, blank = draw.logits()
    options = {"blank": blank, "topology": draw.choice(TOPOLOGIES), "hat": draw.chance(0.3)}
    return draw.case(native.rnnt_align, [problem.logits], problem, options)


def tdt(draw, function, **options):
    durations = draw.durations()
    problem, blank = draw.logits(extras=len(durations))
    problem = draw.perhaps_packed(problem) if function is native.tdt_loss else problem
    options |= {"blank": blank, "durations": durations, "sigma": draw.choice([0, 0.05])}
    return draw.case(function, [problem.logits], problem, options)


def tdt_loss(draw):
    return tdt(draw, native.tdt_loss, **draw.gradient_options(), **draw.arc_modifiers())


def tdt_align(draw):
    return tdt(draw, native.tdt_align)


def multiblank_loss(draw):
    durations = draw.durations()
    problem, blank = draw.logits(extras=len(durations))
    problem = draw.perhaps_packed(problem)
    big_blanks = {-1 - index: duration + 1 for index, duration in enumerate(durations)}
    options = {"blank": blank, "big_blanks": big_blanks, "sigma": draw.choice([0, 0.05]), **draw.gradient_options()}
    return draw.case(native.multiblank_loss, [problem.logits], problem, options | draw.arc_modifiers())


def joint(draw, function, extras, **options):
    classes, depth = draw.size(2, 130, 300), draw.size(1, 40, 300)
    blank = draw.randrange(classes)
    frames, labels = draw.lengths((classes + extras) * depth + 8, most_work=2_000_000)
    problem = joiner(frames, labels, classes, depth, draw.dtype, blank, draw.spare(), draw.choice([0.3, 1]))
    weight = torch.cat([problem.weight, (torch.randn(extras, depth) / depth**0.5).to(draw.dtype)])
    bias = draw.spoil(torch.randn(classes + extras).to(draw.dtype), [-INF])
    options |= {"blank": blank, "activation": draw.choice(ACTIVATIONS)}
    options |= {"negative_slope": draw.choice([0.01, 0.3, 0, -0.5])}
    if not function.__name__.endswith("_align"):
        options |= {"dropout": draw.choice([0, 0.2]), "seed": draw.getrandbits(64)}
    if function.__name__.endswith("_loss"):
        options |= draw.gradient_options()
    return draw.case(function, [draw.spoil(problem.encoder, [NAN]), problem.predictor, weight, bias], problem, options)


def joint_rnnt_loss(draw):
    return joint(draw, native.joint_rnnt_loss, 0, hat=draw.chance(0.3), **draw.rnnt_options())


def joint_tdt_loss(draw):
    durations = draw.durations()
    options = {"durations": durations, "sigma": draw.choice([0, 0.05]), **draw.arc_modifiers()}
    return joint(draw, native.joint_tdt_loss, len(durations), **options)


def joint_rnnt_logprobs(draw):
    case = joint(draw, native.joint_rnnt_logprobs, 0)
    shape, share = (*case.scores[0].shape[:2], case.scores[1].shape[1]), draw.choice([0.05, 0.5, 1])
    scales = torch.tensor([draw.choice([1, 1, 1e-3, 30]) for _ in range(shape[0])])[:, None, None]
    return replace(case, upstream=[scales * torch.randn(shape) * (torch.rand(shape) < share) for _ in range(2)])


def joint_rnnt_align(draw):
    return joint(draw, native.joint_rnnt_align, 0, hat=draw.chance(0.3), topology=draw.choice(TOPOLOGIES))


def joint_tdt_align(draw):
    durations = draw.durations()
    return joint(draw, native.joint_tdt_align, len(durations), durations=durations, sigma=draw.choice([0, 0.05]))


def simple_rnnt_loss(draw):
    classes = draw.size(2, 40, 600)
    blank, (frames, labels) = draw.randrange(-classes, classes), draw.lengths(classes + 8)
    problem = joiner(frames, labels, classes, classes, draw.dtype, blank, draw.spare())
    scales = {"lm_only_scale": draw.choice([0, 0.25]), "am_only_scale": draw.choice([0, 0.1])}
    options = {"blank": blank, **({"hat": True} if draw.chance(0.25) else scales)}
    options |= {"skip_below": draw.gradient_options()["skip_below"], **draw.rnnt_options()}
    return draw.case(native.simple_rnnt_loss, list(map(draw.spoil, problem.inputs[:2])), problem, options)


def prune_ranges(draw):
    def prune_ranges(label, blank, *lengths, **options):
        return native.prune_ranges(native.ArcPosteriors(label, blank), *lengths, **options)

    case = arcs(draw, prune_ranges)
    for scores in case.scores:
        scores.copy_(torch.randint(16, scores.shape) / 16)  # Sums of these are exact, so ties are the same.
    return replace(case, options={**case.options, "band": draw.size(1, 6, 64)})


def prune(draw):
    depth, band = draw.size(1, 40, 600), draw.size(1, 6, 16)
    frames, labels = draw.lengths(depth + band)
    encoder, predictor = (torch.randn(len(frames), rows, depth) for rows in (max(frames), max(labels) + 1))
    starts = torch.randint(-3, max(labels) + 3, encoder.shape[:2])
    upstream = [torch.randn(*starts.shape, band, depth).to(draw.dtype) for _ in range(2)]
    scores = [draw.scattered(each.to(draw.dtype)) for each in (encoder, predictor)]
    return Case(native.prune, scores, draw.integers(starts=starts), {"band": band}, upstream)


def pruned_rnnt_loss(draw):
    problem, blank = draw.logits()
    band, labels = draw.size(1, 6, 40), problem.labels[:, None]
    items, frames, _, classes = problem.logits.shape
    # Bands that follow the diagonal hold a path, mostly.
    along = torch.arange(frames) / problem.frames[:, None].sub(1).clamp(min=1)
    starts = (along * (labels + 1 - band) + torch.rand(items, frames)).long().clamp(min=0).minimum(labels)
    logits = draw.spoil(2 * torch.randn(items, frames, band, classes)).to(draw.dtype)
    options = {"blank": blank, **draw.normaliser()}
    options |= draw.rnnt_options() | draw.gradient_options()
    return draw.case(native.pruned_rnnt_loss, [logits], problem, options, starts=starts.cummax(1).values)


def ctc_loss(draw):
    problem, blank = draw.logits(ctc, cost=1, most_work=400_000, frames_a_label=draw.choice([0, 1, 2, 2]))
    options = {"blank": blank, "fused_log_softmax": draw.chance(0.7)}
    return draw.case(native.ctc_loss, [problem.logits], problem, options)


def ctc_align(draw):
    problem, blank = draw.logits(ctc, cost=1, most_work=400_000, frames_a_label=draw.choice([0, 1, 2, 2]))
    options = {"blank": blank, "fused_log_softmax": draw.chance(0.3), "return_trellis": draw.chance(0.3)}
    return draw.case(
        native.ctc_align, [problem.logits.round() if draw.chance(0.5) else problem.logits], problem, options
    )


def on_graphs(draw, function, options, rounds=False):
    """The graphs are an option, since they are no tensor."""
    classes, scale = draw.size(1, 40, 1100), draw.choice([0.1, 1, 1, 4, 12])
    frames, sizes = draw.lengths(3 + classes // 30, frames_a_label=draw.choice([0, 1, 2, 2]))
    logits = scale * torch.randn(len(frames), max(frames) + draw.spare()[0], classes)
    logits, frames = draw.spoil((logits.round() if rounds else logits).to(draw.dtype)), torch.tensor(frames)
    logits[torch.arange(logits.shape[1]) >= frames[:, None]] = NAN
    graphs = [any_graph(draw, size, classes) for size in sizes]
    options |= {"graphs": draw.choice([graphs, graphs, graphs[0], PackedGraphs(graphs)])}
    upstream = draw.loss_options(options, len(frames)) if function is native.graph_loss else None

    @wraps(function)
    def call(scores, frames, graphs, **options):
        return function(scores, graphs, frames, **options)

    return Case(call, [draw.scattered(logits)], draw.integers(frames=frames), options, upstream)


def graph_loss(draw):
    return on_graphs(draw, native.graph_loss, {"fused_log_softmax": draw.chance(0.6)})


def graph_align(draw):
    return on_graphs(draw, native.graph_align, {"fused_log_softmax": draw.chance(0.3)}, rounds=draw.chance(0.5))


def graph_posteriors(draw):
    options = {"fused_log_softmax": draw.chance(0.6), "return_frames": draw.chance(0.5)}
    return on_graphs(draw, native.graph_posteriors, options)


def matrix(draw, function, special, frames_a_label):
    frames, labels = map(torch.tensor, draw.lengths(1, most_work=700_000, frames_a_label=frames_a_label))
    spare, scale = draw.spare(), draw.choice([0.1, 1, 4, 3000])
    scores = scale * torch.randn(len(frames), max(frames) + spare[0], max(labels) + spare[1])
    scores = draw.spoil((scores.round() if draw.chance(0.5) else scores).to(draw.dtype), special)
    rows, columns = (torch.arange(size) for size in scores.shape[1:])
    scores[(rows[:, None] >= frames[:, None, None]) | (columns >= labels[:, None, None])] = NAN
    return Case(function, [draw.scattered(scores)], draw.integers(frames=frames, labels=labels), {})


def monotonic_align(draw):
    return matrix(draw, native.monotonic_align, (-INF, -INF, -1e30, NAN, INF), draw.choice([0, 1, 1, 2]))


def monotonic_loss(draw):
    case, options = matrix(draw, native.monotonic_loss, (-INF, -INF, NAN, INF), draw.choice([0, 1, 1, 2])), {}
    if case.scores[0].dtype == torch.float64:
        case.scores[0].clamp_(-20, 20).masked_fill_(case.scores[0] == -20, -INF)  # The reference subtracts large sums.
    return replace(case, upstream=draw.loss_options(options, len(case.scores[0])), options=options)


def dtw_align(draw):
    return matrix(draw, native.dtw_align, (INF, INF, 1e30, NAN, -INF), draw.choice([0, 0, 1]))


@cache
def language_model(words):
    with TemporaryDirectory() as folder:
        return LanguageModel(Ngrams(words, 3).write(Path(folder, "model.arpa")))


def ctc_decode(draw):
    classes, beam = draw.size(1, 40, 1100), min(draw.size(1, 12, 256), 256) if draw.chance(0.8) else None
    frames = [draw.size(0, 25, 300 if beam is None else 40 if beam < 20 else 8) for _ in range(draw.size(1, 4, 8))]
    blank, scale = draw.randrange(-classes, classes), draw.choice([1, 4, 12])
    scores = draw.spoil(scale * torch.randn(len(frames), max(frames) + draw.up_to(2), classes)).to(draw.dtype)
    options = {"blank": blank, "beam": beam, "nbest": draw.size(1, 6, 300), "fused_log_softmax": draw.chance(0.6)}
    options |= {"beam_threshold": draw.choice([10, 3, INF]), "token_threshold": draw.choice([-5, -1, -INF])}
    if beam and classes > 2 and draw.chance(0.5):
        pieces = [draw.choice(["a", "b", "▁a", "▁ab", "B▁", "<unk>", "b|a", "a."]) for _ in range(classes)]
        pieces[blank - 1 + (blank == -classes) * 2] = "ab "
        unit = draw.choice(["word", "word", "token"])
        words = ("a", "b", "ab", "ba", "abb") if unit == "word" else ("a", "b", "▁a", "▁ab", "b|a", "b▁")
        lm = language_model(words) if draw.chance(0.7) and (unit == "word" or classes > 20) else None
        phrases = draw.choice([{}, {"a b": 1, "ab": 0.7, "b": -0.3, "ab ab a": 0.4}])
        options["scorer"] = Scorer(pieces, blank=blank, lm=lm, lm_unit=unit, unknown_penalty=2, phrases=phrases)
    return Case(native.ctc_decode, [draw.scattered(scores)], draw.integers(frames=torch.tensor(frames)), options)


OPERATIONS = [
    rnnt_loss,
    rnnt_logprobs,
    rnnt_lattice_loss,
    rnnt_posteriors,
    rnnt_align,
    tdt_loss,
    tdt_align,
    multiblank_loss,
    joint_rnnt_loss,
    joint_tdt_loss,
    joint_rnnt_logprobs,
    joint_rnnt_align,
    joint_tdt_align,
    simple_rnnt_loss,
    prune_ranges,
    prune,
    pruned_rnnt_loss,
    ctc_loss,
    ctc_align,
    graph_loss,
    graph_align,
    graph_posteriors,
    monotonic_align,
    monotonic_loss,
    dtw_align,
    ctc_decode,
]
