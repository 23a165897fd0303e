"""TorchScript compiles the `forward` of every module that a model holds, even one that it never calls."""

from torch import Tensor
from torch.jit import is_scripting  # type: ignore[attr-defined]

__all__ = ["is_scripting", "refuse_scripted_call"]


def refuse_scripted_call() -> Tensor:
    """All that such a `forward` does under `is_scripting()`. Its annotations must suit TorchScript too."""
    raise RuntimeError("a scripted model can hold an alignkit module, but cannot call it: use torch.export for that")
