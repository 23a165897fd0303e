"""CTC's forward variables in JAX, from the RNN-T's sweep, which gives its own out.

CTC's 2U + 1 states become the lattice's columns, with label u at 2u + 1. The lattice's blank arc stays in a state for
one more frame, and its label arc moves to the next state. That move takes a frame if it enters a label, or a blank
between equal labels. Any other blank may be skipped, so entering it is free. Row r of a column therefore holds the
paths of r + `taken` frames, where `taken` counts the frames that the moves to that column took.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from alignkit import jax as native


@jax.custom_vjp
def _without_gradient(logits: Array, values: tuple[Array, Array]) -> tuple[Array, Array]:
    """`values`, which came from `logits`. Their gradient is an error, where `stop_gradient` would silently give 0."""
    return values


def _refuse_gradient(_: None, upstreams: tuple[Any, Any]) -> tuple[None, None]:
    if not all(isinstance(each, SymbolicZero) for each in upstreams):
        raise NotImplementedError(
            "the forward probabilities have no gradient: return them as auxiliary data, or use jax.lax.stop_gradient"
        )
    return None, None


_without_gradient.defvjp(
    lambda _, values: (tuple(each.value for each in values), None), _refuse_gradient, symbolic_zeros=True
)


def _state_scores(logits: Array, labels: Array, blank: int) -> Array:
    """Each state's log-probability at each frame: `[B, T, 2U + 1]`. An unknown class, as in padding, scores 0."""
    logits = logits.astype(jnp.promote_types(logits.dtype, jnp.float32))
    classes = jnp.full((len(labels), 2 * labels.shape[1] + 1), blank % logits.shape[2]).at[:, 1::2].set(labels)[:, None]
    shifted = logits - logits.max(2, keepdims=True)
    scores = jnp.take_along_axis(shifted, classes, 2, mode="clip") - jnp.log(jnp.exp(shifted).sum(2, keepdims=True))
    return jnp.where((classes >= 0) & (classes < logits.shape[2]), scores, 0)


@jax.jit(static_argnames="blank")
def forward_probs(logits: Array, is_valid: Array, labels: Array, blank: int) -> tuple[Array, Array]:
    """Log alpha of the blanks, `[T, B, U + 1]`, and of the labels, `[T, B, U]`. Only the valid frames count."""
    scores = _state_scores(jax.lax.stop_gradient(logits), labels, blank)
    frames, states = scores.shape[1:]
    # The valid frames come first. Those after them score 0, so that every path reaches the lattice's end.
    order = jnp.argsort(~is_valid, axis=1, stable=True)[..., None]
    scores = jnp.pad(jnp.take_along_axis(jnp.where(is_valid[..., None], scores, 0), order, 1), [(0, 0), (0, 1), (0, 0)])

    is_label = jnp.arange(states) % 2 == 1
    takes_frame = jnp.broadcast_to(is_label, (len(labels), states)).at[:, 2:-1:2].set(labels[:, 1:] == labels[:, :-1])
    takes_frame, taken = takes_frame[:, None], takes_frame.cumsum(1)[:, None]
    rows = jnp.arange(frames + 1)[:, None]
    stay = jnp.take_along_axis(scores, rows + taken, 1, mode="clip")
    enter = jnp.where(takes_frame, jnp.take_along_axis(scores, jnp.maximum(rows + taken - 1, 0), 1, mode="clip"), 0)
    sweep = native.rnnt_posteriors(jnp.roll(enter, -1, 2), stay).log_alpha

    # A blank that was entered for free has been emitted only by the paths that then stayed in it.
    sweep = jnp.where(takes_frame, sweep, sweep + stay)
    seen = is_valid.cumsum(1)[..., None]
    row = seen - taken - ~takes_frame
    alpha = jnp.where(row >= 0, jnp.take_along_axis(sweep, jnp.maximum(row, 0), 1), -jnp.inf)
    alpha = jnp.where((seen == 0) & (jnp.arange(states) == 0), 0, alpha).swapaxes(0, 1)
    return _without_gradient(logits, (alpha[..., ::2], alpha[..., 1::2]))
