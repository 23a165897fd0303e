"""One of the core's operations, called eagerly or through the `torch.ops.alignkit` operators that tracers see."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _get_tracing_state, _len_torch_dispatch_stack
from torch.compiler import is_dynamo_compiling

from alignkit import _core
from alignkit.torch._eager import attach, refuse_second_derivative
from alignkit.torch._shapes import Inputs, Options, Shapes
from alignkit.torch._tensors import BATCH_NAMES, Batch, Integers, as_integers, as_scores

GRADIENT_OPTIONS = {"clamp": "float?", "fastemit_lambda": "float", "skip_below": "float"}
LOSS_OPTIONS = {"reduction": "str", "zero_infinity": "bool", "skip_nan": "bool"}

_LIBRARY = torch.library.Library("alignkit", "DEF")
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_OPTIONS_THAT_WRITE = ("durations", "big_blanks", "am_only_scale")


class _Overloads(NamedTuple):
    """`uncaptured` keeps the compiler from putting a call in a CUDA graph, which would replay its host values."""

    default: Any
    uncaptured: Any

    def call(self, scores: Tensor, *arguments: Any, waits: bool = False) -> Any:
        uses_host = waits or any(isinstance(each, Tensor) and each.device.type == "cpu" for each in arguments)
        return (self.uncaptured if scores.is_cuda and uses_host else self.default)(scores, *arguments)


def _define(name: str, arguments: list[str], results: list[str], real: Any, fake: Any) -> _Overloads:
    # A PyTorch without this tag never captures a graph that has tensors on the host.
    unsafe = (torch.Tag.cudagraph_unsafe,) if hasattr(torch.Tag, "cudagraph_unsafe") else ()
    for overload, tags in [(name, ()), (f"{name}.uncaptured", unsafe)]:
        _LIBRARY.define(f"{overload}({', '.join(arguments)}) -> ({', '.join(results)})", tags=tags)
        _LIBRARY.impl(overload, real, "CompositeExplicitAutograd")
        torch.library.register_fake(f"alignkit::{overload}", fake, lib=_LIBRARY)
    operator = getattr(torch.ops.alignkit, name)
    return _Overloads(operator.default, operator.uncaptured)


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
        self.forward = _define(name, arguments, results, self._forward, self._fake_forward)
        if upstream_count is not None:
            arguments = [*shared, "Tensor workspace", "bool[] wanted"]
            arguments += [f"Tensor upstream{i}" for i in range(upstream_count)]
            self.backward = _define(f"{name}_backward", arguments, ["Tensor[]"], self._backward, self._fake_backward)
            for forward, backward in zip(self.forward, self.backward, strict=True):
                torch.library.register_autograd(forward, self._differentiate, setup_context=self._save, lib=_LIBRARY)
                torch.library.register_autograd(backward, refuse_second_derivative, lib=_LIBRARY)

    def run(
        self,
        scores: tuple[Any, ...],
        batch: tuple[Integers | None, ...],
        options: tuple[Any, ...],
        validate: bool,
        inplace: bool = False,
    ) -> Sequence[Tensor]:
        """Every line before the launch is time in which a GPU idles, so the usual case runs few of them."""
        is_traced = (
            is_dynamo_compiling()
            or _len_torch_dispatch_stack()
            or _are_functorch_transforms_active()
            or _get_tracing_state()
        )
        with_gradient = False
        for each in scores:
            if type(each) not in _PLAIN_TYPES or each.layout is not torch.strided or each.is_nested or each.is_meta:
                self._check_types(scores)
                if each is None:
                    continue
                is_traced = True
            with_gradient = with_gradient or each.requires_grad
        with_gradient = with_gradient and self.is_differentiable and torch.is_grad_enabled()
        for value in batch:
            if value is not None and type(value) is not Tensor:
                batch = tuple(as_integers(*pair) for pair in zip(BATCH_NAMES, batch, strict=True))
                break

        if is_traced:
            # A traced graph may not overwrite its input in the backward pass, so `inplace` has no effect here.
            scores = scores if with_gradient else tuple(None if each is None else each.detach() for each in scores)
            results: Sequence[Tensor] = self.forward.call(
                *scores, *batch, *options, with_gradient, validate, waits=validate
            )
            return results[:-1] if self.is_differentiable else results
        if inplace:
            _core.check_inplace(scores[0])
        plan, outputs, workspace, scores = _core.forward(self.name, scores, batch, options, with_gradient, validate)
        return attach((plan, outputs, workspace, inplace), *scores) if with_gradient else outputs

    def _check_types(self, scores: tuple[Any, ...]) -> None:
        for name, each in zip(self.score_names, scores, strict=True):
            if each is not None or name not in self.optional_names:
                as_scores(name, each)

    def _split(self, arguments: tuple[Any, ...]) -> tuple[tuple[Any, ...], ...]:
        """The scores, the batch, the options and the rest."""
        batch = len(self.score_names)
        options = batch + len(BATCH_NAMES)
        rest = options + len(self.option_names)
        return arguments[:batch], arguments[batch:options], arguments[options:rest], arguments[rest:]

    def _forward(self, *arguments: Any) -> Sequence[Tensor]:
        scores, batch, options, rest = self._split(arguments)
        _, outputs, workspace, _ = _core.forward(self.name, scores, batch, options, *rest)
        return (*outputs, workspace) if self.is_differentiable else list(outputs)

    def _fake_forward(self, *arguments: Any) -> Sequence[Tensor]:
        scores, batch, options, (with_gradient, _) = self._split(arguments)
        outputs, size = self.shapes(scores, batch, dict(zip(self.option_names, options, strict=True)), with_gradient)
        results = [scores[0].new_empty(shape, dtype=dtype) for dtype, shape in outputs]
        return (*results, scores[0].new_empty(size, dtype=torch.uint8)) if self.is_differentiable else results

    def _backward(self, *arguments: Any) -> Any:
        scores, batch, options, (workspace, wanted, *upstreams) = self._split(arguments)
        plan = _core.Plan(self.name, scores, batch, options)
        if (workspace.shape, workspace.device) != ((plan.workspace_bytes,), scores[0].device):
            raise ValueError(f"workspace is not that of a call of {self.name} with with_gradient=True")
        # An operator may not write to its arguments, and with these options a GPU's backward pass does.
        named = dict(zip(self.option_names, options, strict=True))
        if workspace.is_cuda and any(named.get(option) for option in _OPTIONS_THAT_WRITE):
            workspace = workspace.clone()
        gradients = plan.backward((workspace.contiguous(), *scores), (False, *wanted), tuple(upstreams), False)
        return list(compress(gradients[1:], wanted))

    def _fake_backward(self, *arguments: Any) -> Any:
        def gradient(scores: Tensor) -> Tensor:
            is_copied = self.has_rows and not _has_contiguous_rows(scores)
            like = torch.empty_like(scores)
            return like if _has_contiguous_rows(like) and not is_copied else scores.new_empty(scores.shape)

        scores, _, _, (_, wanted, *_) = self._split(arguments)
        return [gradient(each) for each in compress(scores, wanted)]

    def _save(self, ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        scores, batch, ctx.options, _ = self._split(tuple(inputs))
        ctx.save_for_backward(*scores, *batch, output[-1])
        # Otherwise autograd would make a zero gradient for the workspace too.
        ctx.set_materialize_grads(False)
        ctx.outputs = [(each.shape, each.dtype) for each in output[:-1]]

    def _differentiate(self, ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        *tensors, workspace = ctx.saved_tensors
        wanted = list(ctx.needs_input_grad[: len(self.score_names)])
        upstreams = [
            workspace.new_zeros(shape, dtype=dtype) if each is None else each
            for each, (shape, dtype) in zip(given[:-1], ctx.outputs, strict=True)
        ]
        gradients = iter(self.backward.call(*tensors, *ctx.options, workspace, wanted, *upstreams))
        of_scores = [next(gradients) if is_wanted else None for is_wanted in wanted]
        return *of_scores, *[None] * (len(BATCH_NAMES) + len(ctx.options) + 2)


def _has_contiguous_rows(tensor: Tensor) -> bool:
    return tensor.stride(-1) == 1 or tensor.shape[-1] == 1 or tensor.numel() == 0
