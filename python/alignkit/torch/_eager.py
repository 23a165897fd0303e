"""The eager path: an autograd function straight over the core, since the dispatcher would double the host time."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from alignkit import _core
from alignkit.torch import _operation
from alignkit.torch._operation import Batch, Operation, Options
from alignkit.torch._tensors import describe


class _Gradient(torch.autograd.Function):
    """Ties a gradient to what it depends on, so that differentiating it is an error and not a silent zero."""

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *_: Tensor) -> Tensor:
        return gradient

    backward = staticmethod(_operation.refuse_second_derivative)


class _Alignkit(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[_core.Plan, bool, bool], *scores: Tensor) -> tuple[Tensor, ...]:
        ctx.plan, validate, ctx.inplace = call
        outputs, workspace = _operation.forward(ctx.plan, scores[0], validate)
        if ctx.inplace:
            torch.autograd.graph.increment_version(scores[0])
            # Autograd refuses to save some kinds of view once their version has moved.
            ctx.save_for_backward(workspace, scores[0].detach())
        else:
            ctx.save_for_backward(workspace, *scores)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor) -> tuple[Tensor | None, ...]:
        workspace, *scores = ctx.saved_tensors
        gradients = _operation.backward(ctx.plan, scores, upstreams, workspace, ctx.inplace)
        if ctx.inplace:
            # This stops a second backward pass, and anything that saved the logits since the forward one.
            torch.autograd.graph.increment_version(scores[0])
        if torch.is_grad_enabled():
            anchor = scores[0].detach().requires_grad_() if ctx.inplace else scores[0]
            gradients = [_Gradient.apply(each, anchor, *scores, *upstreams) for each in gradients]
        return None, *gradients


def run(
    operation: Operation,
    scores: Sequence[Tensor],
    batch: Batch,
    options: Options,
    with_gradient: bool,
    validate: bool,
    inplace: bool,
) -> Sequence[Tensor]:
    if inplace:
        _core.check_inplace(describe("with inplace=True, logits", scores[0]))
    scores = operation.readable(scores)
    plan = operation.plan(scores, batch, options, with_gradient)
    if not with_gradient:
        return _operation.forward(plan, scores[0], validate)[0]
    outputs: Sequence[Tensor] = _Alignkit.apply((plan, validate, inplace), *scores)
    return outputs
