"""Float options whose values change between the calls of one compiled graph.

The compiler builds a float argument of an operator into the graph, and keeps a float variable only as a tensor.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

# The workspace's size depends on whether these are positive, so a graph holds for one side only.
_SIZING_OPTIONS = ("am_only_scale",)
# A float option's default, where that is not 0.
_DEFAULTS = {"skip_below": 1e-8}


def _all_floats_are_variables() -> bool:
    """Whether the compilation under way has `dynamic=True`."""
    return not torch._dynamo.config.assume_static_by_default


# This has the compiler call the function instead of tracing it.
_all_floats_are_variables._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _varies(name: str, value: Any) -> bool:
    if not (isinstance(value, float) and is_dynamo_compiling()):
        return False
    # This module takes a second to import, unless the compiler has done so. Early versions lack the function.
    from torch.fx.experimental import symbolic_shapes

    if not hasattr(symbolic_shapes, "has_static_value") or symbolic_shapes.has_static_value(value):
        return False
    # A variable keeps the call out of CUDA graphs, which an option that was left alone must not do.
    return not (_all_floats_are_variables() and value == _DEFAULTS.get(name, 0.0))


class FloatOptions:
    """The float options among an operation's options."""

    def __init__(self, option_types: dict[str, str]) -> None:
        self.names = tuple(name for name, kind in option_types.items() if kind in ("float", "float?"))
        self.places = tuple(list(option_types).index(name) for name in self.names)

    def split(self, options: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[Tensor | None, ...]]:
        """The options with a stand-in for each float that varies, and each float's value as a tensor or None."""
        constants, values = list(options), []
        for name, place in zip(self.names, self.places, strict=True):
            option, value = options[place], None
            if isinstance(option, Tensor):
                if option.requires_grad:
                    raise TypeError(f"{name} requires a gradient, but options have no derivative")
                value = option
            elif _varies(name, option):
                # The compiler turns a product into one of tensors, where `torch.tensor` would fix the value.
                value = torch.ones((), dtype=torch.float64, device="cpu") * option
            if value is not None:
                constants[place] = 1.0 if name in _SIZING_OPTIONS and option > 0 else 0.0
            values.append(value)
        return tuple(constants), tuple(values)

    def merge(self, options: tuple[Any, ...], values: Sequence[Tensor | None]) -> tuple[Any, ...]:
        """The inverse of `split`. `values` may be empty."""
        merged = list(options)
        for place, value in zip(self.places, values, strict=False):
            if value is not None:
                merged[place] = value.item()
        return tuple(merged)
