"""Tiny models of transformers, and the comparison of a fused model with a stock one."""

import contextlib
import copy
import warnings

import numpy
import pytest
import torch
from alignkit.torch import fuse
from support import relative_error

BLANK, PAD = 11, 2
ENCODER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}


def model_class(name):
    transformers = pytest.importorskip("transformers")
    return getattr(transformers, name, None) or pytest.skip(f"this transformers has no {name}")


def transducer(name="ParakeetForTDT", device="cpu", **options):
    """A model in training mode, and a batch for it."""
    cls = model_class(name)
    if name != "ParakeetForTDT":
        pytest.importorskip("torchaudio")
    encoder = {
        **ENCODER,
        "num_key_value_heads": 2,
        "subsampling_conv_channels": 4,
        "num_mel_bins": 16,
        "layerdrop": 0.0,
    }
    sizes = {"vocab_size": 12, "decoder_hidden_size": 16, "num_decoder_layers": 1, "initializer_range": 0.3}
    config = cls.config_class(encoder_config=encoder, blank_token_id=BLANK, pad_token_id=PAD, **sizes, **options)
    padding = PAD if name == "ParakeetForTDT" else BLANK
    labels = torch.tensor([[3, 1, 4, 1], [5, 9, padding, padding]])
    batch = {
        "input_features": torch.randn(2, 64, 16),
        "attention_mask": (torch.arange(64) < torch.tensor([[64], [45]])).long(),
        "decoder_input_ids": torch.nn.functional.pad(labels, (1, 0), value=BLANK),
        "labels": labels,
    }
    return cls(config).to(device).train(), {key: value.to(device) for key, value in batch.items()}


def gradients(model):
    return {name: each.grad for name, each in model.named_parameters() if each.grad is not None}


def step(model, batch, context=contextlib.nullcontext, **options):
    """The output, and each parameter's gradient."""
    torch.manual_seed(1)
    numpy.random.seed(1)
    model.zero_grad()
    with context():
        output = model(**batch, **options)
    output.loss.sum().backward()
    return output, gradients(model)


def assert_same_gradients(actual, expected, tolerance):
    assert list(actual) == list(expected)
    total = torch.cat([each.flatten() for each in expected.values()]).norm()
    for name, wanted in expected.items():
        # Some gradients are zero but for rounding, such as that of a bias before a normalisation.
        assert (actual[name] - wanted).norm() <= tolerance * (wanted.norm() + 0.01 * total), name


def assert_same_step(actual, expected, tolerance=None):
    # On a GPU the model's own convolutions round more coarsely than the losses differ.
    tolerance = tolerance or (5e-3 if expected[0].loss.is_cuda else 1e-4)
    assert (actual[0].loss.shape, actual[0].loss.dtype) == (expected[0].loss.shape, expected[0].loss.dtype)
    assert relative_error(actual[0].loss.detach(), expected[0].loss.detach()) < tolerance
    assert_same_gradients(actual[1], expected[1], tolerance)


@contextlib.contextmanager
def warns_once(reason):
    """Or not at all, if `reason` is None."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    messages = [str(each.message) for each in caught if "_fuse" in each.filename]
    assert [reason is not None and reason in each for each in messages] == ([] if reason is None else [True]), messages


def check_fused(model, batch, warning=None, **options):
    """Fuses a copy, which must give the model's own loss and gradients, and logits only after the warning."""
    fused, expected = copy.deepcopy(model), step(copy.deepcopy(model), batch, **options)
    with warns_once(warning):
        actual = step(fuse(fused), batch, **options)
        fused(**batch, **options)
    assert_same_step(actual, expected)
    assert (actual[0].logits is None) == (warning is None)
    return fused
