"""The fused joiner. B is items, T frames, U labels, V classes with blank, and D the joiner's width."""

import numbers
from collections.abc import Sequence

import torch
from torch import Tensor

from alignkit.torch import _shapes
from alignkit.torch._jumps import DURATION_OPTIONS
from alignkit.torch._operator import GRADIENT_OPTIONS, LOSS_OPTIONS, Operator
from alignkit.torch._rnnt import RNNT_OPTIONS
from alignkit.torch._tensors import Integers, as_scores

_OPTIONS = {
    "blank": "int",
    "activation": "str",
    "dropout": "float",
    "compute_dtype": "str?",
    "allow_tf32": "bool",
    "max_workspace_bytes": "int?",
}
_TDT_OPTIONS = {**_OPTIONS, **DURATION_OPTIONS, **GRADIENT_OPTIONS, **LOSS_OPTIONS}
_INPUTS, _OPTIONAL = ("encoder", "predictor", "weight"), ("bias", "seed")

_RNNT = Operator("joint_rnnt_loss", _INPUTS, {**_OPTIONS, **RNNT_OPTIONS}, 1, _shapes.joint_rnnt_loss, _OPTIONAL, False)
_TDT = Operator("joint_tdt_loss", _INPUTS, _TDT_OPTIONS, 1, _shapes.joint_rnnt_loss, _OPTIONAL, False)
_INT64 = torch.iinfo(torch.int64)


def _allows_tf32() -> bool:
    # The old flag raises once the new one, which came with PyTorch 2.9, has been set.
    precision = getattr(torch.backends.cuda.matmul, "fp32_precision", None)
    return bool(torch.backends.cuda.matmul.allow_tf32 if precision is None else precision == "tf32")


# A compiled graph is guarded on that setting. `assume_constant_result` would import the compiler, which takes seconds.
_allows_tf32._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _precision(encoder: Tensor) -> tuple[str | None, bool]:
    """The name of the dtype that autocast asks for, and whether TF32 is allowed."""
    device = as_scores("encoder", encoder).device.type
    if not encoder.is_meta and torch.is_autocast_enabled(device) and encoder.dtype != torch.float64:
        return str(torch.get_autocast_dtype(device)).removeprefix("torch."), False
    return None, encoder.dtype == torch.float32 and _allows_tf32()


def _as_seed(seed: int | Tensor | None, dropout: float, device: torch.device) -> Tensor | None:
    if seed is None:
        # Drawn on the device, so that a graph's replays get new masks.
        return torch.randint(_INT64.min, _INT64.max, (), device=device) if dropout else None
    if isinstance(seed, Tensor):
        return seed
    if isinstance(seed, bool) or not isinstance(seed, numbers.Integral):
        raise TypeError(f"seed is {seed!r}, but must be an integer, an int64 tensor or None")
    if not _INT64.min <= seed < 1 << 64:
        raise ValueError(f"seed is {seed}, but must fit 64 bits")
    return torch.tensor(int(seed) - (1 << 64 if seed > _INT64.max else 0), device="cpu")


def joint_rnnt_loss(
    encoder: Tensor,
    predictor: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Integers,
    logit_lengths: Integers | None = None,
    target_lengths: Integers | None = None,
    *,
    blank: int,
    activation: str,
    dropout: float = 0.0,
    seed: int | Tensor | None = None,
    max_workspace_bytes: int | None = None,
    topology: str = "regular",
    delay_penalty: float = 0.0,
    clamp: float | None = None,
    fastemit_lambda: float = 0.0,
    skip_below: float = 1e-8,
    reduction: str = "mean_batch",
    zero_infinity: bool = False,
    skip_nan: bool = False,
    validate: bool = False,
) -> Tensor:
    """The RNN-T loss of `linear(dropout(activation(encoder[:, :, None] + predictor[:, None])), weight, bias)`,
    without ever holding those logits or activations.

    The inputs share one floating-point dtype. Under autocast they may differ, and are rounded to its dtype as those
    of `linear` would be; each gradient has its own input's dtype.

    Args:
        encoder: `[B, T, D]`.
        predictor: `[B, U + 1, D]`.
        weight: `[V, D]`.
        bias: `[V]`, or None.
        activation: "tanh", "relu", "sigmoid" or "identity".
        dropout: The chance that an activation is dropped.
        seed: An integer, or a tensor of one int64, of which dropout's mask is a function. Default: drawn from
            PyTorch's generator for the inputs' device.
        max_workspace_bytes: The most memory to use beside the inputs and their gradients. Less costs time. Default:
            255 MiB, or a third more than the least that the problem needs if that is more.

    The other arguments and the result are those of `rnnt_loss`. `clamp` bounds the gradient of the logits.
    """
    of_joiner = (blank, activation, dropout, *_precision(encoder), max_workspace_bytes)
    of_loss = (topology, delay_penalty, clamp, fastemit_lambda, skip_below, reduction, zero_infinity, skip_nan)
    inputs = (encoder, predictor, weight, bias, _as_seed(seed, dropout, encoder.device))
    return _RNNT.run(inputs, (targets, logit_lengths, target_lengths), of_joiner + of_loss, validate)[0]


def joint_tdt_loss(
    encoder: Tensor,
    predictor: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Integers,
    logit_lengths: Integers | None = None,
    target_lengths: Integers | None = None,
    *,
    blank: int,
    activation: str,
    durations: Sequence[int],
    sigma: float = 0.0,
    dropout: float = 0.0,
    seed: int | Tensor | None = None,
    max_workspace_bytes: int | None = None,
    clamp: float | None = None,
    fastemit_lambda: float = 0.0,
    skip_below: float = 1e-8,
    reduction: str = "mean_batch",
    zero_infinity: bool = False,
    skip_nan: bool = False,
    validate: bool = False,
) -> Tensor:
    """`joint_rnnt_loss` for `tdt_loss`: the weight is `[V + len(durations), D]`, with the durations' rows last."""
    of_joiner = (blank, activation, dropout, *_precision(encoder), max_workspace_bytes)
    of_loss = (durations, sigma, clamp, fastemit_lambda, skip_below, reduction, zero_infinity, skip_nan)
    inputs = (encoder, predictor, weight, bias, _as_seed(seed, dropout, encoder.device))
    return _TDT.run(inputs, (targets, logit_lengths, target_lengths), of_joiner + of_loss, validate)[0]
