"""optax's CTC loss."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from alignkit import jax as native
from alignkit.compat._ctc_forward_probs import forward_probs
from alignkit.compat._errors import like_peer

__all__ = ["ctc_loss", "ctc_loss_with_forward_probs"]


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


@jax.jit
def _as_in_optax(blank: Array, label: Array, log_epsilon: ArrayLike) -> tuple[Array, Array]:
    blank = blank.at[-1:, :, 1:].set(jnp.logaddexp(blank[-1:, :, 1:], label[-1:]))
    floor = jnp.asarray(log_epsilon, blank.dtype)
    blank, label = (jnp.where(each == -jnp.inf, floor, jnp.minimum(each, 0)) for each in (blank, label))
    return blank, label


def ctc_loss_with_forward_probs(
    logits: ArrayLike,
    logit_paddings: ArrayLike,
    labels: ArrayLike,
    label_paddings: ArrayLike,
    *,
    blank_id: int = 0,
    log_epsilon: ArrayLike = -1e5,
) -> tuple[Array, Array, Array]:
    """`ctc_loss`, and the log forward variables after each frame: `[T, B, U + 1]` for the blanks and `[T, B, U]` for
    the labels. They are `log_epsilon` where no path leads. Only the loss can be differentiated.

    As in optax, a padded frame keeps the values, and in the last frame each label's is added to the blank's after it.
    """
    losses = ctc_loss(logits, logit_paddings, labels, label_paddings, blank_id=blank_id, log_epsilon=log_epsilon)
    is_valid = jnp.asarray(logit_paddings) == 0
    blank, label = forward_probs(jnp.asarray(logits), is_valid, jnp.asarray(labels).astype(int), blank_id)
    blank, label = _as_in_optax(blank, label, log_epsilon)
    return losses, blank, label
