"""Problems, and comparison with the reference back end."""

import inspect
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from alignkit.torch import joint_rnnt_logprobs, rnnt_loss
from alignkit.torch._tensors import reference_backend

ROOT = Path(__file__).parents[1]
INF, NAN = float("inf"), float("nan")
DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
ACTIVATIONS = ["tanh", "relu", "sigmoid", "identity", "gelu", "silu", "mish", "leaky_relu"]
TOPOLOGIES = ["regular", "modified", "constrained"]
REDUCTIONS = ["none", "sum", "mean_batch", "mean_volume", "mean_per_label"]
# Relative to the element, and to the largest element. Half precision is allowed one rounding of the result.
TOLERANCES = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (8e-3, 1e-5),
    torch.float32: (1e-5, 3e-6),
    torch.float64: (1e-9, 1e-11),
}
JOINER_TOLERANCES = {torch.float16: 3e-3, torch.bfloat16: 2.4e-2, torch.float32: 2e-5, torch.float64: 1e-11}


@dataclass
class Problem:
    logits: torch.Tensor
    targets: torch.Tensor
    frames: torch.Tensor
    labels: torch.Tensor

    @property
    def batch(self):
        return self.targets, self.frames, self.labels

    @property
    def nodes(self):
        """Which rows of the logits are inside the lengths."""
        if self.logits.dim() == 3:
            return torch.arange(self.logits.shape[1], device=self.frames.device) < self.frames[:, None]
        t, u = (torch.arange(size, device=self.frames.device) for size in self.logits.shape[1:3])
        return (t[:, None] < self.frames[:, None, None]) & (u <= self.labels[:, None, None])

    def to(self, device):
        return Problem(*(each.to(device) for each in (self.logits, *self.batch)))

    def packed(self):
        return replace(self, logits=self.logits[self.nodes])

    def concatenated(self):
        inside = torch.arange(self.targets.shape[1], device=self.labels.device) < self.labels[:, None]
        return replace(self, targets=self.targets[inside])

    def arc_scores(self):
        return self.logits[..., 1], self.logits[..., 0]


def _random_problem(shape, frames, labels, dtype, blank, spare, scale):
    classes = shape[-1]
    targets = torch.randint(classes - 1, (len(labels), max(labels) + spare[1]))
    targets += targets >= blank % classes
    problem = Problem((scale * torch.randn(shape)).to(dtype), targets, torch.tensor(frames), torch.tensor(labels))
    problem.logits[~problem.nodes] = NAN
    targets[torch.arange(targets.shape[1]) >= problem.labels[:, None]] = -100
    return problem


def transducer(frames, labels, classes, dtype=torch.float32, blank=0, spare=(0, 0), scale=1.0):
    """Random logits, with NaN and -100 in all padding."""
    shape = (len(frames), max(frames) + spare[0], max(labels) + spare[1] + 1, classes)
    return _random_problem(shape, frames, labels, dtype, blank, spare, scale)


def ctc(frames, labels, classes, dtype=torch.float32, blank=0, spare=(0, 0), scale=1.0):
    """Likewise."""
    return _random_problem((len(frames), max(frames) + spare[0], classes), frames, labels, dtype, blank, spare, scale)


@dataclass
class Joiner:
    encoder: torch.Tensor
    predictor: torch.Tensor
    weight: torch.Tensor
    bias: torch.Tensor
    targets: torch.Tensor
    frames: torch.Tensor
    labels: torch.Tensor

    @property
    def inputs(self):
        return [self.encoder, self.predictor, self.weight, self.bias]

    @property
    def batch(self):
        return self.targets, self.frames, self.labels

    def to(self, device):
        return Joiner(*(each.to(device) for each in (*self.inputs, *self.batch)))


def joiner(frames, labels, classes, depth, dtype=torch.float32, blank=0, spare=(0, 0), scale=1.0, padding=NAN):
    """Random inputs, whose logits have about this scale. They lie on a grid on which sums are exact in any dtype."""
    shape = (len(frames), max(frames) + spare[0], max(labels) + spare[1] + 1)
    encoder, predictor = ((16 * torch.randn(shape[0], size, depth)).round() / 16 for size in shape[1:])
    lattice = _random_problem((shape[0], 0, classes), frames, labels, dtype, blank, spare, 0)
    encoder[torch.arange(shape[1]) >= lattice.frames[:, None]] = padding
    predictor[torch.arange(shape[2]) > lattice.labels[:, None]] = padding
    layer = [scale * torch.randn(classes, depth) / max(depth, 1) ** 0.5, torch.randn(classes)]
    return Joiner(*(each.to(dtype) for each in (encoder, predictor, *layer)), *lattice.batch)


def windows(frames, labels, columns, reach=2, padding=-100):
    """`[B, columns, 2]`, around ascending frames. They overlap in any order, and may run past the item."""
    result = torch.full((len(frames), columns, 2), padding)
    for item, length, count in zip(result, map(int, frames), map(int, labels), strict=True):
        middles = ((torch.arange(count) + torch.rand(count)) * length / max(count, 1)).long()
        item[:count, 0] = middles - torch.randint(reach + 1, (count,))
        item[:count, 1] = middles + 1 + torch.randint(reach + 1, (count,))
    return result


def unfused(
    encoder, predictor, weight, bias, *batch, activation, negative_slope=0.01, mask=1, loss=rnnt_loss, **options
):
    """What `joint_rnnt_loss` computes. It needs finite padding."""
    special = {"identity": torch.positive, "leaky_relu": torch.nn.LeakyReLU(negative_slope)}
    activate = special.get(activation) or getattr(torch.nn.functional, activation)
    hidden = activate(encoder[:, :, None] + predictor[:, None]) * mask
    return loss(torch.nn.functional.linear(hidden, weight, bias), *batch, **options)


def time_major(tensor):
    return tensor.transpose(0, 1).contiguous().transpose(0, 1)


def differentiate(function, scores, batch, upstream=None, **options):
    """The outputs, and then the gradient of each of `scores`."""
    scores = [each.detach().requires_grad_() for each in scores]
    outputs = function(*scores, *batch, **options)
    outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]
    upstreams = upstream if isinstance(upstream, list) else [1.0 if upstream is None else upstream] * len(outputs)
    upstreams = [
        torch.as_tensor(each, dtype=out.dtype).to(out.device).expand_as(out)
        for each, out in zip(upstreams, outputs, strict=True)
    ]
    return [*(output.detach() for output in outputs), *torch.autograd.grad(outputs, scores, upstreams)]


def on_reference(function, scores, batch, upstream=None, **options):
    """`differentiate` on the reference back end in float64."""
    scores = [each.detach().to("cpu", torch.float64, copy=True) for each in scores]
    batch = [each.cpu() if isinstance(each, torch.Tensor) else each for each in batch]
    with reference_backend():
        return differentiate(function, scores, batch, upstream, **options)


def assert_close(actual, expected, dtype=None, at_least=0.0):
    """NaN and infinities must match exactly. `at_least` is a floor for the scale of the absolute tolerance."""
    relative, of_largest = TOLERANCES[dtype or actual.dtype]
    expected = torch.as_tensor(expected, dtype=torch.float64).cpu()
    finite = expected[expected.isfinite()].abs()
    absolute = of_largest * max(float(finite.max()) if finite.numel() else 0.0, at_least)
    # Below its normal range float16 has a fixed step.
    absolute += 2.0**-24 if actual.dtype == torch.float16 else 0.0
    torch.testing.assert_close(actual.detach().cpu().double(), expected, rtol=relative, atol=absolute, equal_nan=True)


def check(function, scores, batch, upstream=None, at_least=0.05, **options):
    """Asserts that the outputs and gradients are the reference's, and returns them."""
    expected = on_reference(function, scores, batch, upstream, **options)
    actual = differentiate(function, scores, batch, upstream, **options)
    dtype = scores[0].dtype
    accumulator = torch.float64 if dtype == torch.float64 else torch.float32
    for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        is_gradient = index >= len(actual) - len(scores)
        assert got.dtype == (dtype if is_gradient else accumulator)
        assert got.device == scores[0].device
        assert_close(got, wanted, at_least=at_least if is_gradient else 1.0)
    return actual


def check_joiner(function, problem, upstream=None, oracle=on_reference, dtype=None, at_least=0.05, **options):
    """`check` for a joiner, whose sums are long, so that errors are relative to a whole tensor and not an element."""
    reduction = {} if function is joint_rnnt_logprobs else {"reduction": "none"}
    options = {"blank": 0, "activation": "tanh", **reduction, **options}
    expected = oracle(function, problem.inputs, problem.batch, upstream, **options)
    actual = differentiate(function, problem.inputs, problem.batch, upstream, **options)
    tolerance = JOINER_TOLERANCES[dtype or problem.encoder.dtype]
    assert [each.dtype for each in actual[-4:]] == [each.dtype for each in problem.inputs]
    names = ["result"] * (len(actual) - 4) + ["encoder", "predictor", "weight", "bias"]
    for name, got, wanted in zip(names, actual, expected, strict=True):
        scale = max([at_least, *wanted[wanted.isfinite()].abs().flatten().sort().values[-1:].tolist()])
        torch.testing.assert_close(
            got.cpu().double(),
            wanted.cpu(),
            rtol=0,
            atol=tolerance * scale,
            equal_nan=True,
            msg=f"{name}: {{}}".format,
        )
    return actual


def relative_error(actual, expected):
    return float((actual.cpu().double() - expected.cpu()).norm() / expected.norm().cpu())


def same_bits(first, second):
    pairs = zip(first, second, strict=True)
    return all(
        a.shape == b.shape and torch.equal(*(x.contiguous().view(-1).view(torch.uint8) for x in (a, b)))
        for a, b in pairs
    )


def python(*arguments, env=None, check=True):
    """Runs a fresh interpreter in the project's root."""
    result = subprocess.run([sys.executable, *map(str, arguments)], env=env, cwd=ROOT, capture_output=True, text=True)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def assert_like_peer(ours, peer, scores, *arguments, upstream=None, tolerance=2e-5, **options):
    """The same outputs and gradients, with the same shapes and dtypes."""
    actual, expected = (differentiate(each, scores, arguments, upstream, **options) for each in (ours, peer))
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def assert_signature_of(ours, peer):
    """The same names, order, kinds and defaults."""
    found, expected = (
        [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]
        for function in (ours, peer)
    )
    assert found == expected


def finite(problem, padding_label=1):
    """With padding that peers can bear."""
    return replace(
        problem, logits=problem.logits.nan_to_num(), targets=problem.targets.where(problem.targets >= 0, padding_label)
    )
