"""The losses as modules."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor, nn

from alignkit.torch._ctc import ctc_loss
from alignkit.torch._rnnt import rnnt_loss
from alignkit.torch._tensors import Integers


class _Loss(nn.Module):
    """Holds a loss function's keyword options as attributes, which are read at each call."""

    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, *, blank: int, **options: Any) -> None:
        super().__init__()
        arguments = inspect.signature(type(self)._function).bind(None, None, blank=blank, **options)
        arguments.apply_defaults()
        self._option_names = tuple(arguments.kwargs)
        for name, value in arguments.kwargs.items():
            setattr(self, name, value)

    def forward(
        self,
        logits: Tensor,
        targets: Integers,
        logit_lengths: Integers | None = None,
        target_lengths: Integers | None = None,
    ) -> Tensor:
        options = {name: getattr(self, name) for name in self._option_names}
        return type(self)._function(logits, targets, logit_lengths, target_lengths, **options)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._option_names)


class RNNTLoss(_Loss):
    """`rnnt_loss` as a module. It takes that function's keyword options, and keeps them as attributes."""

    _function = staticmethod(rnnt_loss)


class CTCLoss(_Loss):
    """`ctc_loss` as a module. It takes that function's keyword options, and keeps them as attributes."""

    _function = staticmethod(ctc_loss)
