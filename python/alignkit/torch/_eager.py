"""The eager path's autograd node. It sits straight over the core, since the dispatcher would double the host time."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from alignkit import _core


def refuse_second_derivative(*_: object) -> NoReturn:
    raise RuntimeError("alignkit's operations have no second derivative: their gradient cannot be differentiated")


class _Gradient(torch.autograd.Function):
    """Ties a gradient to what it depends on, so that differentiating it is an error and not a silent zero."""

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *_: Tensor) -> Tensor:
        return gradient

    @staticmethod
    def backward(ctx: Any, *_: Any) -> NoReturn:
        refuse_second_derivative()


tie: Any = _Gradient.apply


class _Alignkit(torch.autograd.Function):
    """Attaches outputs that are already queued, so that a GPU works while autograd does its bookkeeping."""

    @staticmethod
    def forward(
        ctx: Any, call: tuple[_core.Plan, tuple[Tensor, ...], Tensor, bool], *scores: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.plan, outputs, workspace, ctx.inplace = call
        if ctx.inplace:
            torch.autograd.graph.increment_version(scores[0])
            # Autograd refuses to save some kinds of view once their version has moved.
            scores = (scores[0].detach(),)
        ctx.save_for_backward(workspace, *scores)
        return outputs

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        gradients: tuple[Tensor | None, ...] = ctx.plan.backward(saved, ctx.needs_input_grad, upstreams, ctx.inplace)
        if ctx.inplace:
            # This stops a second backward pass, and anything that saved the logits since the forward one.
            torch.autograd.graph.increment_version(saved[1])
        if torch.is_grad_enabled():
            scores = [saved[1].detach().requires_grad_()] if ctx.inplace else saved[1:]
            return None, *(None if each is None else tie(each, *scores, *upstreams) for each in gradients[1:])
        return gradients


# `Function.apply` is a Python wrapper around this for `torch.func`, whose tensors never come here.
attach: Any = super(torch.autograd.Function, _Alignkit).apply
