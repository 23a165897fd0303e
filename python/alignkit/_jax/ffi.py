"""The core's forward and backward calls as XLA custom calls, on one device's arrays."""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any, TypeAlias

import jax
import numpy
from jax import Array, ShapeDtypeStruct

from alignkit import _core
from alignkit._arrays import type_of
from alignkit._specs import Request

# An operation's inputs, and then the targets and both lengths.
Arrays: TypeAlias = tuple[Array | None, ...]

_TARGET = "alignkit"

for _platform in ("cpu", "CUDA"):
    _handler = ctypes.c_void_p(_core.xla_handler(_platform == "CUDA"))
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(_handler), platform=_platform)


@cache
def gpu_count() -> int:
    try:
        return jax.local_device_count("cuda")
    except RuntimeError:
        return 0


def describe(
    request: Request, arrays: Sequence[Any], with_gradient: bool, host_batch: Any = None
) -> list[_core.Description]:
    """The call on each kind of device that may run it, which is not settled while it is traced."""
    types = [type_of(each) for each in arrays]
    calls = [_core.Description(request.spec.name, types, host_batch, request.options, with_gradient, gpu_count() > 0)]
    if gpu_count():
        try:
            calls.append(_core.Description(request.spec.name, types, None, request.options, with_gradient, False))
        except ValueError:
            return calls  # A budget can suit a GPU alone. On the CPU, the handler then says so.
    return calls


def varying_like(tree: Any, arrays: Arrays) -> Any:
    """Inside `shard_map`, marks `tree` as differing between shards wherever any of `arrays` does."""
    axes = frozenset().union(*(jax.typeof(each).manual_axis_type.varying for each in arrays if each is not None))

    def marked(array: Array) -> Array:
        missing = tuple(axes - jax.typeof(array).manual_axis_type.varying)
        return jax.lax.pcast(array, missing, to="varying") if missing else array

    return jax.tree.map(marked, tree)


def _bytes(count: int) -> ShapeDtypeStruct:
    return ShapeDtypeStruct((count,), numpy.uint8)


def forward(request: Request, with_gradient: bool, arrays: Arrays) -> tuple[list[Array], Array]:
    """The outputs and the workspace."""
    calls = describe(request, arrays, with_gradient)
    # JAX may lack 64-bit integers, so they come as two halves, of which the low one has the whole value.
    types = [
        ShapeDtypeStruct((*shape, 2), numpy.int32)
        if dtype == "int64"
        else ShapeDtypeStruct(shape, jax.numpy.dtype(dtype))
        for dtype, shape in calls[0].outputs
    ]
    present = [each for each in arrays if each is not None]
    # The compiler of JAX 0.11 crashes on an empty array that is sharded explicitly, so each item gets at least a byte.
    workspace_bytes = max(each.workspace_bytes for each in calls) or len(present[0])
    types += [_bytes(workspace_bytes), _bytes(max(each.scratch_bytes[0] for each in calls))]
    call = jax.ffi.ffi_call(_TARGET, types, vmap_method="sequential")
    results = call(*present, invocation=calls[0].forward_invocation(request.validate))
    *outputs, workspace, _ = varying_like(results, arrays)
    pairs = zip(outputs, calls[0].outputs, strict=True)
    return [each[..., 0].astype(int) if dtype == "int64" else each for each, (dtype, _) in pairs], workspace


def backward(
    request: Request, wanted: tuple[bool, ...], arrays: Arrays, workspace: Array, upstreams: Sequence[Array]
) -> list[Array | None]:
    """A gradient or None for each of `wanted`, which follow the inputs."""
    calls = describe(request, arrays, True)
    needed = [each.content == "Scores" and not request.spec.skips_gradients for each in request.spec.inputs]
    computed = [
        is_wanted or (is_needed and each is not None)
        for is_wanted, is_needed, each in zip(wanted, needed, arrays, strict=False)
    ]
    inputs = [each for each, is_computed in zip(arrays, computed, strict=False) if is_computed and each is not None]
    types = [ShapeDtypeStruct(each.shape, each.dtype) for each in (*inputs, workspace)]
    types.append(_bytes(max(each.scratch_bytes[1] for each in calls)))
    arguments = [*(each for each in arrays if each is not None), *upstreams, workspace]
    aliases = {len(arguments) - 1: len(inputs)}
    call = jax.ffi.ffi_call(_TARGET, types, vmap_method="sequential", input_output_aliases=aliases)
    results = iter(varying_like(call(*arguments, invocation=calls[0].backward_invocation(computed, False)), arrays))
    gradients = [next(results) if is_computed else None for is_computed in computed]
    return [each if is_wanted else None for each, is_wanted in zip(gradients, wanted, strict=True)]
