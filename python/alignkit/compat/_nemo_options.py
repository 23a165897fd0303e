"""What the options of NeMo's transducer losses mean, for the drop-ins and for fused models."""

import random
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from alignkit.compat._shared import native_clamp


def with_options_of(module: Any, function: Callable[..., Tensor], *tensors: Any, **options: Any) -> Tensor:
    """Calls a native loss with the module's blank, clamp and FastEmit. NeMo's losses in PyTorch have only the first."""
    fastemit = getattr(module, "fastemit_lambda", 0.0)
    clamp = native_clamp(getattr(module, "clamp", 0.0))
    loss = function(*tensors, blank=module.blank, clamp=clamp, fastemit_lambda=fastemit, **options).reshape(-1)
    # NeMo scales the value that it reports, and not the gradient once more.
    return torch.add(loss, loss.detach(), alpha=fastemit) if fastemit else loss


def big_blanks_of(module: Any) -> dict[int, int]:
    return {module.blank - 1 - i: frames for i, frames in enumerate(module.big_blank_durations)}


def ignores_durations(module: Any) -> bool:
    """Draws whether a call of a TDT loss is the RNN-T loss of the tokens alone."""
    return hasattr(module, "omega") and bool(random.random() < module.omega)
