"""Between PyTorch's tensors and JAX's arrays."""

import pytest
import torch
from support import assert_close

jax = pytest.importorskip("jax")

from alignkit import jax as front_end  # noqa: E402


def to_jax(tensor):
    dtype = str(tensor.dtype).removeprefix("torch.") if tensor.dtype != torch.int64 else int
    return jax.numpy.asarray(tensor.cpu().double().numpy()).astype(dtype)


def assert_matches(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, to_jax(wanted).dtype)
        values = torch.tensor(got.tolist(), dtype=torch.float64).view(wanted.shape)
        assert_close(values, wanted.detach(), wanted.dtype if wanted.is_floating_point() else torch.float64, 0.05)


def results(call, scores, rest, upstream=1.0):
    """What `call.expected` gives."""
    outputs, pull_back = jax.vjp(lambda *scores: call.run(front_end, scores, rest), *scores)
    if not call.is_differentiable:
        return outputs, []
    return outputs, list(pull_back([jax.numpy.full_like(each, upstream) for each in outputs]))
