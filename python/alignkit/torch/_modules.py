"""The losses as modules."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from alignkit.torch._ctc import ctc_loss
from alignkit.torch._joint import joint_rnnt_loss, joint_tdt_loss
from alignkit.torch._jumps import tdt_loss
from alignkit.torch._rnnt import rnnt_loss
from alignkit.torch._tensors import Integers

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "identity": torch.positive,
}


class _WithOptions(nn.Module):
    """Holds a loss function's keyword options as attributes, which are read at each call."""

    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, **options: Any) -> None:
        super().__init__()
        parameters = inspect.signature(type(self)._function).parameters.values()
        arguments = inspect.Signature([each for each in parameters if each.kind == each.KEYWORD_ONLY]).bind(**options)
        arguments.apply_defaults()
        self._option_names = tuple(arguments.kwargs)
        for name, value in arguments.kwargs.items():
            setattr(self, name, value)

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._option_names}

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._options().items())


class _Loss(_WithOptions):
    def __init__(self, *, blank: int, **options: Any) -> None:
        super().__init__(blank=blank, **options)

    def forward(
        self,
        logits: Tensor,
        targets: Integers,
        logit_lengths: Integers | None = None,
        target_lengths: Integers | None = None,
    ) -> Tensor:
        return type(self)._function(logits, targets, logit_lengths, target_lengths, **self._options())


class RNNTLoss(_Loss):
    """`rnnt_loss` as a module. It takes that function's keyword options, and keeps them as attributes."""

    _function = staticmethod(rnnt_loss)


class CTCLoss(_Loss):
    """`ctc_loss` as a module. It takes that function's keyword options, and keeps them as attributes."""

    _function = staticmethod(ctc_loss)


class TDTLoss(_Loss):
    """`tdt_loss` as a module. It takes that function's keyword options, and keeps them as attributes."""

    _function = staticmethod(tdt_loss)


class _Joiner(_WithOptions):
    activation: str
    dropout: float

    def __init__(
        self,
        features: int,
        classes: int,
        *,
        blank: int,
        activation: str,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> None:
        super().__init__(blank=blank, activation=activation, **options)
        if activation not in _ACTIVATIONS:
            raise ValueError(f"activation is {activation!r}, but must be one of {', '.join(map(repr, _ACTIVATIONS))}")
        layer = nn.Linear(features, classes + self._durations(), bias, device, dtype)
        self.weight = layer.weight
        self.bias: Tensor | None
        self.register_parameter("bias", layer.bias)

    def _durations(self) -> int:
        return 0

    def reset_parameters(self) -> None:
        nn.Linear.reset_parameters(self)  # type: ignore[arg-type]

    def forward(
        self,
        encoder: Tensor,
        predictor: Tensor,
        targets: Integers,
        logit_lengths: Integers | None = None,
        target_lengths: Integers | None = None,
    ) -> Tensor:
        """The loss, from `[B, T, D]` and `[B, U + 1, D]`."""
        options = self._options() | {"dropout": self.dropout if self.training else 0.0}
        batch = (targets, logit_lengths, target_lengths)
        return type(self)._function(encoder, predictor, self.weight, self.bias, *batch, **options)

    def logits(self, encoder: Tensor, predictor: Tensor) -> Tensor:
        """Plain logits for decoding, from frames and states `[..., D]` that broadcast together."""
        hidden = nn.functional.dropout(_ACTIVATIONS[self.activation](encoder + predictor), self.dropout, self.training)
        return nn.functional.linear(hidden, self.weight, self.bias)

    def extra_repr(self) -> str:
        classes, features = self.weight.shape
        return f"{features}, {classes - self._durations()}, bias={self.bias is not None}, {super().extra_repr()}"


class JointRNNTLoss(_Joiner):
    """`joint_rnnt_loss` as a module that owns the output layer. Dropout follows `.training`.

    `weight` and `bias` are those of `nn.Linear(features, classes)`, whose state dict loads as it is. The other
    keywords are the function's options, which are kept as attributes.
    """

    _function = staticmethod(joint_rnnt_loss)


class JointTDTLoss(_Joiner):
    """Likewise `joint_tdt_loss`. The layer has `classes + len(durations)` outputs, the durations' last."""

    _function = staticmethod(joint_tdt_loss)
    durations: Sequence[int]

    def _durations(self) -> int:
        return len(self.durations)
