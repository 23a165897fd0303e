"""Defines the overloads of a `torch.ops.alignkit` operator, and chooses among them."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from alignkit.torch._transforms import Derivative, register_derivative, register_mapping

_LIBRARY = torch.library.Library("alignkit", "DEF")
# A PyTorch without this tag never captures a graph that has tensors on the host.
_UNCAPTURED = (torch.Tag.cudagraph_unsafe,) if hasattr(torch.Tag, "cudagraph_unsafe") else ()


class Overloads(NamedTuple):
    """`uncaptured` keeps the compiler from putting a call in a CUDA graph, which would replay its host values.
    `scheduled` does too, and ends with an optional tensor for each float option, which replaces that option. It
    is None for an operation without any.
    """

    default: Any
    uncaptured: Any
    scheduled: Any

    def call(self, arguments: tuple[Any, ...], values: tuple[Tensor | None, ...], waits: bool = False) -> Any:
        if any(each is not None for each in values):
            return self.scheduled(*arguments, *values)
        uses_host = waits or any(isinstance(each, Tensor) and each.device.type == "cpu" for each in arguments)
        return (self.uncaptured if arguments[0].is_cuda and uses_host else self.default)(*arguments)


class Kernels(NamedTuple):
    """The types of an operator's results, and the functions that make real and fake ones."""

    results: list[str]
    real: Callable[..., Any]
    fake: Callable[..., Any] | None


def define_one(full_name: str, arguments: list[str], kernels: Kernels, tags: tuple[torch.Tag, ...] = ()) -> Any:
    """`full_name` is the operator's name, and then a dot and the overload's unless that is the default."""
    _LIBRARY.define(f"{full_name}({', '.join(arguments)}) -> ({', '.join(kernels.results)})", tags=tags)
    _LIBRARY.impl(full_name, kernels.real, "CompositeExplicitAutograd")
    if kernels.fake is not None:
        torch.library.register_fake(f"alignkit::{full_name}", kernels.fake, lib=_LIBRARY)
    name, _, overload = full_name.partition(".")
    operator = getattr(getattr(torch.ops.alignkit, name), overload or "default")
    register_mapping(_LIBRARY, operator)
    return operator


def define(name: str, arguments: list[str], values: list[str], kernels: Kernels) -> Overloads:
    """`values` are the further arguments of `scheduled`."""
    default = define_one(name, arguments, kernels)
    uncaptured = define_one(f"{name}.uncaptured", arguments, kernels, _UNCAPTURED)
    # This has a name of its own, since PyTorch aborts at exit if two overloads with equal arguments have a third.
    scheduled = define_one(f"{name}_scheduled", arguments + values, kernels, _UNCAPTURED) if values else None
    return Overloads(default, uncaptured, scheduled)


def differentiate_by(derivative: Derivative | None, overloads: Iterable[Any]) -> None:
    for overload in filter(None, overloads):
        register_derivative(_LIBRARY, overload, derivative)
