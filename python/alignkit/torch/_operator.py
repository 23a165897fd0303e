"""One of the core's operations, called eagerly or through the `torch.ops.alignkit` operators that tracers see."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor
from torch.compiler import is_dynamo_compiling

from alignkit import _core
from alignkit.torch._eager import attach, attach_in_place, escapes_version_checks
from alignkit.torch._overloads import Kernels, define, define_one, differentiate_by
from alignkit.torch._schedules import FloatOptions
from alignkit.torch._shapes import Inputs, Options, Shapes
from alignkit.torch._tensors import BATCH_NAMES, PLAIN_TYPES, Batch, as_integers, as_scores, is_intercepted

GRADIENT_OPTIONS = {"clamp": "float?", "fastemit_lambda": "float", "skip_below": "float"}
LOSS_OPTIONS = {"reduction": "str", "zero_infinity": "bool", "skip_nan": "bool"}


class Operator:
    """The forward operator takes the scores, the batch, the options, `with_gradient` and `validate`, and returns
    the outputs and the workspace. The backward one takes the same first three, the workspace, which of the scores
    want a gradient, and the upstreams; it returns those gradients.

    Args:
        score_names: The floating-point inputs that it needs.
        option_types: Each option's type in a schema, in the order in which the core reads them.
        upstream_count: The number of outputs of an operation with a gradient. One without has None, and its
            operator returns a list of the outputs alone.
        shapes: What the plan would report, from the scores, the batch, the options and `with_gradient`.
        optional_names: Inputs that follow the scores and count among them, and may be None.
        has_rows: Whether the core copies scores whose last axis is not contiguous.
    """

    def __init__(
        self,
        name: str,
        score_names: tuple[str, ...],
        option_types: dict[str, str],
        upstream_count: int | None,
        shapes: Callable[[Inputs, Batch, Options, bool], Shapes],
        optional_names: tuple[str, ...] = (),
        has_rows: bool = True,
    ) -> None:
        self.name, self.score_names, self.option_names = name, score_names + optional_names, tuple(option_types)
        self.optional_names, self.has_rows = optional_names, has_rows
        self.shapes, self.is_differentiable = shapes, upstream_count is not None
        shared = [f"Tensor {each}" for each in score_names] + [
            f"Tensor? {each}" for each in optional_names + BATCH_NAMES
        ]
        shared += [f"{kind} {option}" for option, kind in option_types.items()]
        arguments = [*shared, "bool with_gradient", "bool validate"]
        results = ["Tensor[]"] if upstream_count is None else ["Tensor"] * (upstream_count + 1)
        self.floats = FloatOptions(option_types)
        values = [f"Tensor? {each}_value" for each in self.floats.names]
        self.forward = define(name, arguments, values, Kernels(results, self._forward, self._fake_forward))
        if upstream_count is None:
            return
        self.upstream_count, name = upstream_count, f"{name}_backward"
        arguments = [*shared, "Tensor workspace", "bool[] wanted"]
        arguments += [f"Tensor upstream{i}" for i in range(upstream_count)]
        self.backward = define(name, arguments, values, Kernels(["Tensor[]"], self._backward, self._fake_backward))
        # `is_grads_batched` loops over an operator by itself, but only over one that returns no list.
        kernels = Kernels(["Tensor"] * len(self.score_names), self._looped_backward, None)
        self.looped_backward = define_one(f"{name}_looped", arguments + values, kernels)
        differentiate_by(self, self.forward)
        differentiate_by(None, [*self.backward, self.looped_backward])

    def run(
        self,
        scores: tuple[Any, ...],
        batch: tuple[Any, ...],
        options: tuple[Any, ...],
        validate: bool,
        inplace: bool = False,
    ) -> Sequence[Tensor]:
        """Every line before the launch is time in which a GPU idles, so the usual case runs few of them."""
        is_traced, with_gradient = is_intercepted(), False
        for each in scores:
            if type(each) not in PLAIN_TYPES or each.is_meta:
                if each is None and self.optional_names:
                    continue
                self._check_types(scores, ())
                is_traced = True
            with_gradient = with_gradient or each.requires_grad
        with_gradient = with_gradient and self.is_differentiable and torch.is_grad_enabled()
        for value in batch:
            if value is not None and type(value) is not Tensor:
                batch = tuple(as_integers(*pair) for pair in zip(BATCH_NAMES, batch, strict=True))
                is_traced = is_traced or any(map(_is_wrapper, batch))
                break
        if is_traced:
            # A traced graph may not overwrite its input in the backward pass, so `inplace` has no effect here.
            return self._run_operator(scores, batch, options, with_gradient, validate)
        try:
            if inplace:
                _core.check_inplace(scores[0])
            plan, outputs, workspace, scores = _core.forward(self.name, scores, batch, options, with_gradient, validate)
        except Exception:
            # The core cannot read a sparse or nested tensor, so the usual case need not look for one.
            self._check_types(scores, batch)
            raise
        if not with_gradient:
            return outputs
        call = (plan, outputs, workspace, (self.gradients, batch, options))
        if inplace and not escapes_version_checks(scores[0]):
            return attach_in_place(call, *scores)[:-1]  # type: ignore[no-any-return]
        return attach(call, *scores)  # type: ignore[no-any-return]

    def _run_operator(
        self, scores: tuple[Any, ...], batch: Batch, options: tuple[Any, ...], with_gradient: bool, validate: bool
    ) -> Sequence[Tensor]:
        self._check_types(scores, batch)
        if not self.is_differentiable:
            scores = tuple(None if each is None else each.detach() for each in scores)
        options, values = self.floats.split(options)
        results: Sequence[Tensor] = self.forward.call(
            (*scores, *batch, *options, with_gradient, validate), values, waits=validate
        )
        return results[:-1] if self.is_differentiable else results

    def _check_types(self, scores: tuple[Any, ...], batch: Batch) -> None:
        for name, each in zip(self.score_names, scores, strict=True):
            if each is not None or name not in self.optional_names:
                as_scores(name, each)
        for name, each in zip(BATCH_NAMES, batch, strict=False):
            as_integers(name, each)

    def _split(self, arguments: tuple[Any, ...]) -> tuple[tuple[Any, ...], ...]:
        """The scores, the batch, the options and the rest."""
        batch = len(self.score_names)
        options = batch + len(BATCH_NAMES)
        rest = options + len(self.option_names)
        return arguments[:batch], arguments[batch:options], arguments[options:rest], arguments[rest:]

    def _forward(self, *arguments: Any) -> Sequence[Tensor]:
        scores, batch, options, (with_gradient, validate, *values) = self._split(arguments)
        options = self.floats.merge(options, values)
        _, outputs, workspace, _ = _core.forward(self.name, scores, batch, options, with_gradient, validate)
        return (*outputs, workspace) if self.is_differentiable else list(outputs)

    def _fake_forward(self, *arguments: Any) -> Sequence[Tensor]:
        scores, batch, options, (with_gradient, *_) = self._split(arguments)
        outputs, size = self.shapes(scores, batch, dict(zip(self.option_names, options, strict=True)), with_gradient)
        results = [scores[0].new_empty(shape, dtype=dtype) for dtype, shape in outputs]
        return (*results, scores[0].new_empty(size, dtype=torch.uint8)) if self.is_differentiable else results

    def _backward(self, *arguments: Any) -> list[Any]:
        scores, batch, options, (workspace, wanted, *rest) = self._split(arguments)
        upstreams, values = tuple(rest[: self.upstream_count]), rest[self.upstream_count :]
        plan = _core.Plan(self.name, scores, batch, self.floats.merge(options, values))
        if (workspace.shape, workspace.device) != ((plan.workspace_bytes,), scores[0].device):
            raise ValueError(f"workspace is not that of a call of {self.name} with with_gradient=True")
        if workspace.storage_offset() or not workspace.is_contiguous():
            # Under `vmap` it is a slice, which may not be aligned.
            _core.check_storage("workspace", workspace)
            workspace = workspace.clone()
        # The schema declares no write. A GPU does write to the workspace, but only to parts that each backward pass
        # fills before it reads them, so no result depends on that.
        gradients = plan.backward((workspace, *scores), (False, *wanted), upstreams, False)
        return list(compress(gradients[1:], wanted))

    def _looped_backward(self, *arguments: Any) -> Any:
        """A result for each of the scores, which is empty if it is not wanted."""
        _, _, _, (workspace, wanted, *_) = self._split(arguments)
        gradients = iter(self._backward(*arguments))
        results = tuple(next(gradients) if is_wanted else workspace.new_empty(0) for is_wanted in wanted)
        return results if len(results) > 1 else results[0]

    def _fake_backward(self, *arguments: Any) -> Any:
        def gradient(scores: Tensor) -> Tensor:
            is_copied = self.has_rows and not _has_contiguous_rows(scores)
            like = torch.empty_like(scores)
            return like if _has_contiguous_rows(like) and not is_copied else scores.new_empty(scores.shape)

        scores, _, _, (_, wanted, *_) = self._split(arguments)
        return [gradient(each) for each in compress(scores, wanted)]

    def prepare(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """A transform can hide that the scores need a gradient, and a program may be exported without one."""
        scores, batch, options, (_, *rest) = self._split(arguments)
        return *scores, *batch, *options, True, *rest

    def save(self, ctx: Any, arguments: tuple[Any, ...], outputs: tuple[Tensor, ...]) -> None:
        scores, batch, ctx.options, (_, _, *values) = self._split(arguments)
        ctx.save_for_backward(outputs[-1], *scores, *batch, *values)
        # Otherwise autograd would make a zero gradient for the workspace too.
        ctx.set_materialize_grads(False)
        ctx.outputs = [(each.shape, each.dtype) for each in outputs[:-1]]

    def differentiate(self, ctx: Any, wanted: tuple[bool, ...], upstreams: tuple[Any, ...]) -> list[Tensor | None]:
        (workspace, *tensors), count = ctx.saved_tensors, len(self.score_names)
        end = count + len(BATCH_NAMES)
        scores, batch, values = tensors[:count], tensors[count:end], tensors[end:]
        upstreams = tuple(
            workspace.new_zeros(shape, dtype=dtype) if each is None else each
            for each, (shape, dtype) in zip(upstreams[:-1], ctx.outputs, strict=True)
        )
        return self.gradients(scores, batch, ctx.options, workspace, wanted[:count], upstreams, tuple(values))

    def gradients(
        self,
        scores: Sequence[Tensor | None],
        batch: Sequence[Tensor | None],
        options: tuple[Any, ...],
        workspace: Tensor,
        wanted: Sequence[bool],
        upstreams: tuple[Tensor, ...],
        values: tuple[Tensor | None, ...] = (),
    ) -> list[Tensor | None]:
        """A gradient or None for each of the scores, through the backward operator."""
        if not values:
            options, values = self.floats.split(options)
        arguments = (*scores, *batch, *options, workspace, list(wanted), *upstreams)
        if not is_dynamo_compiling() and any(map(is_legacy_batchedtensor, upstreams)):
            results = self.looped_backward(*arguments, *values)
            gradients = iter(compress(results if len(scores) > 1 else [results], wanted))
        else:
            gradients = iter(self.backward.call(arguments, values))
        return [next(gradients) if is_wanted else None for is_wanted in wanted]


def _is_wrapper(tensor: Tensor | None) -> bool:
    """Whether only the dispatcher can reach a tensor's values, as with the result of a functional collective."""
    return tensor is not None and type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def _has_contiguous_rows(tensor: Tensor) -> bool:
    return tensor.stride(-1) == 1 or tensor.shape[-1] == 1 or tensor.numel() == 0
