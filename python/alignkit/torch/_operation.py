"""Runs one of the core's operations on tensors, with its gradient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import torch
from torch import Tensor

from alignkit import _core
from alignkit.torch._tensors import DTYPES, describe, empty_gradient, runner, with_contiguous_rows

Options: TypeAlias = dict[str, Any]
# The targets, the logit lengths and the target lengths.
Batch: TypeAlias = Sequence[Tensor | None]
# The dtype and shape of each output, and the workspace's bytes.
Shapes: TypeAlias = tuple[list[tuple[torch.dtype, Sequence[int]]], int]

BATCH_NAMES = ("targets", "logit_lengths", "target_lengths")
LOSS_OPTIONS = {"reduction": "str", "zero_infinity": "bool", "skip_nan": "bool"}


@dataclass(frozen=True)
class Operation:
    name: str
    # The floating-point inputs. One named "logits" has a class axis.
    score_names: tuple[str, ...]
    # Each option's type in an operator schema.
    option_types: dict[str, str]
    output_count: int
    # What the plan would report, from the first scores, the batch, the options and whether a gradient is wanted.
    # It works on symbolic sizes, which the core cannot.
    shapes: Callable[[Tensor, Batch, Options, bool], Shapes]
    is_differentiable: bool = True

    def readable(self, scores: Sequence[Tensor]) -> Sequence[Tensor]:
        """The scores, copied if the core cannot read them as they are."""
        scores = [each.resolve_neg() if each.is_neg() else each for each in scores]
        return [with_contiguous_rows(scores[0])] if self.score_names == ("logits",) else scores

    def plan(self, scores: Sequence[Tensor], batch: Batch, options: Options, with_gradient: bool) -> _core.Plan:
        return _core.Plan(
            self.name,
            list(map(describe, self.score_names, scores)),
            [None if each is None else describe(name, each) for name, each in zip(BATCH_NAMES, batch, strict=True)],
            options,
            with_gradient,
        )


def forward(plan: _core.Plan, scores: Tensor, validate: bool) -> tuple[list[Tensor], Tensor]:
    """The outputs and the workspace. The tensors that `plan` was made from must still be alive."""
    outputs = [scores.new_empty(shape, dtype=DTYPES[dtype]) for dtype, shape in plan.outputs]
    workspace = scores.new_empty(plan.workspace_bytes, dtype=torch.uint8)
    plan.forward([output.data_ptr() for output in outputs], workspace.data_ptr(), runner(scores), validate)
    return outputs, workspace


def backward(
    plan: _core.Plan, scores: Sequence[Tensor], upstreams: Sequence[Tensor], workspace: Tensor, inplace: bool = False
) -> list[Tensor]:
    gradients = [each.detach() if inplace else empty_gradient(each) for each in scores]
    plan.backward(
        [] if inplace else [describe("logits", each) for each in scores],
        [describe("the upstream gradient", each) for each in upstreams],
        [describe("the gradient", each) for each in gradients],
        workspace.data_ptr(),
        runner(workspace),
    )
    return gradients


def refuse_second_derivative(*_: object) -> NoReturn:
    raise RuntimeError("alignkit's operations have no second derivative: their gradient cannot be differentiated")
