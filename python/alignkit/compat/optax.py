"""optax's CTC loss."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from alignkit import jax as native
from alignkit.compat._errors import like_peer

__all__ = ["ctc_loss"]


@like_peer(targets="labels", blank="blank_id")
def ctc_loss(
    logits: ArrayLike,
    logit_paddings: ArrayLike,
    labels: ArrayLike,
    label_paddings: ArrayLike,
    *,
    blank_id: int = 0,
    log_epsilon: ArrayLike = -1e5,
) -> Array:
    """Each item's loss, from logits `[B, T, V]`. The masks have 1 for padding: any frames, and the last labels.

    An impossible item gives `-log_epsilon`, and no gradient.
    """
    logits, labels, is_padding = jnp.asarray(logits), jnp.asarray(labels), jnp.asarray(logit_paddings) != 0
    for name, found, expected in [
        ("logit_paddings", is_padding.shape, logits.shape[:2]),
        ("label_paddings", jnp.shape(label_paddings), labels.shape),
    ]:
        if found != expected or len(found) != 2:
            raise ValueError(f"{name} has shape {list(found)}, but must have two axes, and the shape {list(expected)}")
    loss = partial(
        native.ctc_loss,
        targets=labels if jnp.issubdtype(labels.dtype, jnp.integer) else labels.astype(int),
        logit_lengths=(~is_padding).sum(1),
        target_lengths=(jnp.asarray(label_paddings) == 0).sum(1),
        blank=blank_id,
        reduction="none",
    )

    def of_compacted(logits: Array) -> Array:
        order = jnp.argsort(is_padding, axis=1, stable=True)
        return loss(jnp.take_along_axis(logits, order[..., None], axis=1))

    # Only padding before a valid frame needs a copy. The checkpoint keeps the other branch from making room for one.
    has_gaps = (is_padding[:, :-1] > is_padding[:, 1:]).any()
    if isinstance(has_gaps, jax.core.Tracer):
        losses = jax.lax.cond(has_gaps, jax.checkpoint(of_compacted), loss, logits)
    else:
        losses = of_compacted(logits) if has_gaps else loss(logits)
    return jnp.where(losses == jnp.inf, -jnp.asarray(log_epsilon, losses.dtype), losses)
