"""The `torch.ops.alignkit` operators, which tracing and compiling go through."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from alignkit.torch import _eager, _operation
from alignkit.torch._operation import BATCH_NAMES, Batch, Operation, Options
from alignkit.torch._tensors import Integers, as_integers, as_scores, empty_gradient

_LIBRARY = torch.library.Library("alignkit", "DEF")
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def _define(name: str, arguments: list[str], results: int, real: Any, fake: Any) -> Any:
    _LIBRARY.define(f"{name}({', '.join(arguments)}) -> ({', '.join(['Tensor'] * results)})")
    _LIBRARY.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"alignkit::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.alignkit, name).default


class Operator:
    """An operation as a forward and a backward operator.

    The forward one takes the scores, the batch, the options, `with_gradient` and `validate`, and returns the outputs
    and the workspace. The backward one takes the same first three, the workspace and the upstream gradients.
    """

    def __init__(self, operation: Operation) -> None:
        self.operation = operation
        shared = [f"Tensor {name}" for name in operation.score_names] + [f"Tensor? {name}" for name in BATCH_NAMES]
        shared += [f"{kind} {name}" for name, kind in operation.option_types.items()]
        arguments = [*shared, "bool with_gradient", "bool validate"]
        self.forward = _define(operation.name, arguments, operation.output_count + 1, self._forward, self._fake_forward)
        if operation.is_differentiable:
            arguments = [*shared, "Tensor workspace", *(f"Tensor upstream{i}" for i in range(operation.output_count))]
            name, results = f"{operation.name}_backward", len(operation.score_names)
            self.backward = _define(name, arguments, results, self._backward, self._fake_backward)
            torch.library.register_autograd(self.forward, self._differentiate, setup_context=self._save, lib=_LIBRARY)
            torch.library.register_autograd(self.backward, _operation.refuse_second_derivative, lib=_LIBRARY)

    def __call__(
        self,
        scores: Sequence[Tensor],
        batch: Sequence[Integers | None],
        options: Options,
        validate: bool,
        inplace: bool = False,
    ) -> Sequence[Tensor]:
        operation = self.operation
        is_traced = torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() > 0 or torch.jit.is_tracing()
        with_gradient = False
        for name, each in zip(operation.score_names, scores, strict=True):
            with_gradient |= as_scores(name, each).requires_grad
            is_traced = is_traced or type(each) not in _PLAIN_TYPES or each.is_meta
        if not (with_gradient := with_gradient and operation.is_differentiable and torch.is_grad_enabled()):
            scores = [each.detach() for each in scores] if is_traced else scores
        tensors = [as_integers(name, each, scores[0]) for name, each in zip(BATCH_NAMES, batch, strict=True)]
        if not is_traced:
            return _eager.run(operation, scores, tensors, options, with_gradient, bool(validate), inplace)
        # A traced graph may not overwrite its input in the backward pass, so `inplace` has no effect here.
        values = [options[name] for name in operation.option_types]
        results: Sequence[Tensor] = self.forward(*scores, *tensors, *values, with_gradient, validate)
        return results[:-1]

    def _split(self, arguments: Sequence[Any]) -> tuple[Sequence[Tensor], Batch, Options, Sequence[Any]]:
        """The scores, the batch, the options and the rest."""
        scores, types = len(self.operation.score_names), self.operation.option_types
        tensors = scores + len(BATCH_NAMES)
        options = dict(zip(types, arguments[tensors:], strict=False))
        return arguments[:scores], arguments[scores:tensors], options, arguments[tensors + len(types) :]

    def _forward(self, *arguments: Any) -> tuple[Tensor, ...]:
        scores, batch, options, (with_gradient, validate) = self._split(arguments)
        scores = self.operation.readable(scores)
        plan = self.operation.plan(scores, batch, options, with_gradient)
        outputs, workspace = _operation.forward(plan, scores[0], validate)
        return *outputs, workspace

    def _fake_forward(self, *arguments: Any) -> tuple[Tensor, ...]:
        (first, *_), batch, options, (with_gradient, _) = self._split(arguments)
        outputs, workspace_bytes = self.operation.shapes(first, batch, options, with_gradient)
        return tuple(first.new_empty(shape, dtype=dtype) for dtype, shape in [*outputs, (torch.uint8, [workspace_bytes])])

    def _backward(self, *arguments: Any) -> Tensor | tuple[Tensor, ...]:
        scores, batch, options, (workspace, *upstreams) = self._split(arguments)
        readable = self.operation.readable(scores)
        plan = self.operation.plan(readable, batch, options, True)
        if workspace.numel() != plan.workspace_bytes or workspace.device != scores[0].device:
            raise ValueError(f"workspace is not that of a call of {self.operation.name} with with_gradient=True")
        return _unwrap(_operation.backward(plan, readable, upstreams, workspace))

    def _fake_backward(self, *arguments: Any) -> Tensor | tuple[Tensor, ...]:
        return _unwrap([empty_gradient(each) for each in self.operation.readable(self._split(arguments)[0])])

    def _save(self, ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        scores, batch, ctx.options, _ = self._split(inputs)
        ctx.save_for_backward(*scores, *batch, output[-1])

    def _differentiate(self, ctx: Any, *upstreams: Tensor) -> tuple[Tensor | None, ...]:
        *tensors, workspace = ctx.saved_tensors
        gradients = self.backward(*tensors, *ctx.options.values(), workspace, *upstreams[:-1])
        gradients = [gradients] if isinstance(gradients, Tensor) else gradients
        return *gradients, *[None] * (len(BATCH_NAMES) + len(ctx.options) + 2)


def _unwrap(results: list[Tensor]) -> Tensor | tuple[Tensor, ...]:
    return results[0] if len(results) == 1 else tuple(results)
