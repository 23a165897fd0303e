"""Turns a caller's arguments into JAX arrays, checks them, and runs the operation."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy
from jax import Array

from alignkit import _core
from alignkit._arrays import BATCH_NAMES, Integers, address_of, host_integers, refuse_masked, seed_bits
from alignkit._request import Engine, Request
from alignkit._results import Alignment, ArcPosteriors, Posteriors, TransducerAlignment
from alignkit.jax import _ffi, _sharding

_INT32 = numpy.iinfo(numpy.int32)
_ERROR_PREFIX = "INVALID_ARGUMENT: alignkit: "

for _result in (Alignment, ArcPosteriors, Posteriors, TransducerAlignment):
    jax.tree_util.register_dataclass(_result)


@dataclass(frozen=True)
class _Static:
    """A request that `jit` can compare, since the core has put its options into words."""

    recipe: str
    request: Request = field(compare=False)


@partial(jax.jit, static_argnums=0)
def _compiled(static: _Static, arrays: _ffi.Arrays) -> list[Array]:
    return _sharding.run(static.request, arrays)


def _is_on_host(value: Any) -> bool:
    """Whether reading it needs neither tracing to end nor a wait for a GPU."""
    if any(isinstance(each, jax.core.Tracer) for each in (value if isinstance(value, list | tuple) else [value])):
        return False
    return not isinstance(value, Array) or (
        value.is_fully_addressable and next(iter(value.devices())).platform == "cpu"
    )


def _with_known_shape(name: str, array: Array) -> Array:
    if any(map(jax.export.is_symbolic_dim, array.shape)):
        raise TypeError(
            f"{name} has the symbolic shape {list(array.shape)}, but a workspace's size needs every axis: "
            "give jax.export fixed shapes"
        )
    return array


class JaxEngine(Engine[Array]):
    def scores(self, name: str, value: Any) -> Array:
        if not isinstance(value, Array | numpy.ndarray):
            raise TypeError(f"{name} is a {type(value).__name__}, but must be an array")
        refuse_masked(name, value)
        return _with_known_shape(name, jnp.asarray(value))

    def integers(self, name: str, value: Integers) -> Array:
        if not isinstance(value, Array) and _is_on_host(value):
            # Clipped, since JAX may lack 64-bit integers and would wrap a bad value around to a good one.
            return jnp.asarray(host_integers(name, value).clip(_INT32.min, _INT32.max).astype(numpy.int32))
        array = _with_known_shape(name, jnp.asarray(value))
        if array.size and not jnp.issubdtype(array.dtype, jnp.integer):
            raise TypeError(f"{name} is {array.dtype.name}, but must be integers")
        return array if array.dtype.name in ("int32", "int64") else array.astype(int)

    def seed(self, value: Any) -> Array:
        """As two int32, the low half first."""
        if not isinstance(value, Array):
            return jnp.asarray(seed_bits(value)[None].view(numpy.int32))
        if jnp.issubdtype(value.dtype, jax.dtypes.prng_key) or (value.dtype == jnp.uint32 and value.ndim == 1):
            return jax.random.bits(value, (2,), jnp.uint32).view(jnp.int32)
        if value.ndim or not jnp.issubdtype(value.dtype, jnp.integer):
            raise TypeError(f"seed is {value.dtype} of shape {list(value.shape)}, but must be an integer or a key")
        return jnp.stack([value, value >> 16 >> 16]).astype(jnp.int32)

    def longest(self, name: str, lengths: Integers | None) -> int | None:
        return (
            int(host_integers(name, lengths).max(initial=0)) if lengths is not None and _is_on_host(lengths) else None
        )

    def repeated(self, frames: Array, band: int) -> Array:
        return jnp.repeat(frames[:, :, None], band, axis=2)

    def allows_tf32(self) -> bool:
        return jax.config.jax_default_matmul_precision in ("default", "bfloat16", "high", "tensorfloat32")  # type: ignore[attr-defined]

    def run(self, request: Request, inputs: Sequence[Array | None], batch: Sequence[Integers | None]) -> list[Array]:
        if request.inplace:
            raise ValueError("inplace is True, but JAX's arrays cannot be overwritten")
        _core.warn_of_faults(_ffi.gpu_count())
        given = {name: value for name, value in zip(BATCH_NAMES, batch, strict=True) if value is not None}
        arrays = (*inputs, *(self.integers(name, given[name]) if name in given else None for name in BATCH_NAMES))
        is_known = all(map(_is_on_host, given.values()))
        known = [host_integers(name, value) for name, value in given.items()] if is_known else []
        call = _ffi.describe(request, arrays, False, [*map(address_of, known)] if is_known else None)[0]
        # A band's starts are checked as the call runs, and waiting for that costs the CPU nothing.
        if request.name == "pruned_rnnt_loss" and all(map(_is_on_host, arrays)):
            request = replace(request, validate=True)
        try:
            outputs: list[Array] = _compiled(_Static(call.forward_recipe(request.validate), request), arrays)
            if request.validate:
                jax.block_until_ready([each for each in outputs if not isinstance(each, jax.core.Tracer)])
        except jax.errors.JaxRuntimeError as error:
            if _ERROR_PREFIX not in str(error):
                raise
            raise ValueError(str(error).split(_ERROR_PREFIX)[1].splitlines()[0]) from None
        return outputs
