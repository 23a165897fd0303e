"""The eager path's autograd nodes. They sit straight over the core, since the dispatcher would double the host time."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor

from alignkit import _core
from alignkit._checks import refuse_second_derivative
from alignkit._torch.tensors import PLAIN_TYPES, Batch, is_intercepted

Gradients: TypeAlias = tuple[Tensor | None, ...]
# `Operator.gradients`, and the batch and the options to give it.
Detour: TypeAlias = tuple[Callable[..., list[Tensor | None]], Batch, tuple[Any, ...]]
# The plan, the outputs, the workspace, and the way to the backward operator.
Call: TypeAlias = tuple[_core.Plan, tuple[Tensor, ...], Tensor, Detour]


class _Gradient(torch.autograd.Function):
    """Ties a gradient to what it depends on, so that differentiating it is an error and not a silent zero."""

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *_: Tensor) -> Tensor:
        return gradient

    @staticmethod
    def backward(ctx: Any, *_: Any) -> NoReturn:
        refuse_second_derivative()


_tie: Any = _Gradient.apply


def _backpropagate(
    ctx: Any, saved: tuple[Any, ...], upstreams: tuple[Tensor, ...], anchor: Tensor | None = None
) -> Gradients:
    """`saved` is the workspace and the scores. Scores that are to be overwritten come with their `anchor`."""
    needs_operator = is_intercepted()
    for each in upstreams:
        needs_operator = needs_operator or type(each) is not Tensor or is_legacy_batchedtensor(each)
    for each in saved:
        needs_operator = needs_operator or (type(each) not in PLAIN_TYPES and each is not None)
    if needs_operator:
        through_operator, batch, options = ctx.detour
        # The anchor is empty, so the sum changes no value and only leads autograd back to the scores.
        upstreams = upstreams if anchor is None else tuple(each + anchor.sum() for each in upstreams)
        return None, *through_operator(saved[1:], batch, options, saved[0], ctx.needs_input_grad[1:], upstreams)
    gradients = ctx.plan.backward(saved, ctx.needs_input_grad, upstreams, anchor is not None)
    if anchor is not None:
        ctx.is_overwritten = True
        # This stops anything that saved the logits since the forward pass.
        torch.autograd.graph.increment_version(saved[1])
    if torch.is_grad_enabled():
        sources = saved[1:] if anchor is None else (anchor,)
        return tuple(None if each is None else _tie(each, *sources, *upstreams) for each in gradients)
    return gradients  # type: ignore[no-any-return]


class _Alignkit(torch.autograd.Function):
    """Attaches outputs that are already queued, so that a GPU works while autograd does its bookkeeping."""

    @staticmethod
    def forward(ctx: Any, call: Call, *scores: Tensor) -> tuple[Tensor, ...]:
        ctx.plan, outputs, workspace, ctx.detour = call
        ctx.save_for_backward(workspace, *scores)
        return outputs

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor) -> Gradients:
        return _backpropagate(ctx, ctx.saved_tensors, upstreams)


class _AlignkitInPlace(torch.autograd.Function):
    """Likewise, for a gradient that replaces the logits.

    Autograd refuses to save some kinds of view once their version has moved, so the logits are saved detached. An
    empty last output, the anchor, keeps their place in the graph for refusing a second derivative.
    """

    @staticmethod
    def forward(ctx: Any, call: Call, logits: Tensor, *integers: Tensor | None) -> tuple[Tensor, ...]:
        ctx.plan, outputs, workspace, ctx.detour = call
        ctx.is_overwritten, anchor = False, outputs[0].new_empty(0)
        torch.autograd.graph.increment_version(logits)
        ctx.save_for_backward(workspace, logits.detach(), *integers, anchor)
        return *outputs, anchor

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor) -> Gradients:
        *saved, anchor = ctx.saved_tensors
        # Autograd has noticed this already, unless a hook was put on the saved logits.
        if ctx.is_overwritten:
            raise RuntimeError("with inplace=True, the first backward pass has overwritten the logits")
        return _backpropagate(ctx, tuple(saved), upstreams[:-1], anchor)


def escapes_version_checks(logits: Tensor) -> bool:
    """Whether saved-tensor hooks are active, or hold the result of the operation that made `logits`. Autograd checks
    no version of what a hook holds, so overwriting it would silently change another operation's gradient.
    """
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("This raises if any are active."):
            pass
    except RuntimeError:
        return True
    producer = (logits if logits._base is None else logits._base).grad_fn
    saved = (getattr(producer, "_raw_saved_result", None), *getattr(producer, "_raw_saved_tensors", ()))
    return any(getattr(each, "unpack_hook", None) is not None for each in saved)


# `Function.apply` is a Python wrapper around these for `torch.func`, whose tensors never come here.
attach: Any = super(torch.autograd.Function, _Alignkit).apply
attach_in_place: Any = super(torch.autograd.Function, _AlignkitInPlace).apply
