"""Runs the core on NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy
from numpy.typing import NDArray

from alignkit import _core
from alignkit._arrays import (
    BATCH_NAMES,
    Integers,
    address_of,
    host_integers,
    readable,
    refuse_masked,
    seed_bits,
    type_of,
)
from alignkit._request import Engine, Request

# Those of a joiner, whose seed follows them.
_MOST_GRADIENTS = 4


class NumPyEngine(Engine[NDArray[Any]]):
    """With `with_gradient`, a run leaves the gradient of each of its floating-point inputs in `gradients`."""

    def __init__(self, with_gradient: bool = False) -> None:
        self.with_gradient = with_gradient
        self.gradients: list[NDArray[Any] | None] = []

    def scores(self, name: str, value: Any) -> NDArray[Any]:
        refuse_masked(name, value)
        try:
            array = numpy.asarray(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(f"{name} must be an array or a rectangular list of numbers: {error}") from None
        if array.dtype.hasobject:
            raise TypeError(f"{name} is a {type(value).__name__} of objects, but must be an array of numbers")
        return array

    def integers(self, name: str, value: Integers) -> NDArray[Any]:
        return host_integers(name, value)

    def seed(self, value: Any) -> NDArray[Any]:
        return seed_bits(value)

    def longest(self, name: str, lengths: Integers | None) -> int | None:
        return None if lengths is None else int(host_integers(name, lengths).max(initial=0))

    def repeated(self, frames: NDArray[Any], band: int) -> NDArray[Any]:
        return numpy.broadcast_to(frames[:, :, None], (*frames.shape[:2], band, frames.shape[2]))

    def run(
        self, request: Request, inputs: Sequence[NDArray[Any] | None], batch: Sequence[Integers | None]
    ) -> list[NDArray[Any]]:
        batch = [
            None if each is None else host_integers(name, each) for name, each in zip(BATCH_NAMES, batch, strict=True)
        ]
        types = [type_of(each) for each in (*inputs, *batch)]
        call = _core.Description(request.name, types, None, request.options, self.with_gradient, False)
        inputs = [None if each is None else readable(each, call.has_rows) for each in inputs]
        arguments = [each for each in (*inputs, *batch) if each is not None]
        workspace = numpy.empty(call.workspace_bytes, numpy.uint8)

        def run(recipe: str, upstreams: list[NDArray[Any]], results: list[NDArray[Any]], scratch_bytes: int) -> None:
            results = [*results, workspace, numpy.empty(scratch_bytes, numpy.uint8)]
            call.run_on_host(recipe, [*map(address_of, arguments + upstreams)], [*map(address_of, results)])

        if self.with_gradient and request.inplace and not arguments[0].flags.writeable:
            raise ValueError("with inplace=True, logits is read-only, but must be writeable")
        # Only `prune` has an output of its input's dtype, which NumPy may not know by name.
        dtypes = {arguments[0].dtype.name: arguments[0].dtype}
        outputs = [numpy.empty(shape, dtypes.get(dtype, dtype)) for dtype, shape in call.outputs]
        run(call.forward_recipe(True), [], outputs, call.scratch_bytes[0])
        if self.with_gradient:
            scores = [each for each in inputs if each is None or each.dtype.kind != "i"][:_MOST_GRADIENTS]
            self.gradients = [
                each if each is None or request.inplace else numpy.empty(each.shape, each.dtype) for each in scores
            ]
            recipe = call.backward_recipe([each is not None for each in self.gradients], request.inplace)
            wanted = [each for each in self.gradients if each is not None]
            run(recipe, [numpy.ones_like(outputs[0])], wanted, call.scratch_bytes[1])
        return outputs
