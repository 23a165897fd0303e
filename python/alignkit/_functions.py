"""The native functions of the front ends that run on plain buffers, written once over an `Engine`.

B is items, T frames, U labels, V classes with blank, and D the joiner's width. The arguments and results are those of
the functions of the same names in `alignkit.torch`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeAlias

import numpy

from alignkit._arrays import Integers, host_integers
from alignkit._request import Engine, Request
from alignkit._results import Alignment, ArcPosteriors, Array, Posteriors, TransducerAlignment

# The framework's own array, or anything that it turns into one.
ArrayLike: TypeAlias = Any


class Functions(Generic[Array]):
    def __init__(self, engine: Engine[Array]) -> None:
        self._engine = engine

    def _scores(self, **named: ArrayLike) -> list[Array]:
        return [self._engine.scores(name, value) for name, value in named.items()]

    def _result_labels(self, given: int | None, targets: Integers, target_lengths: Integers | None) -> int | None:
        """The longest target, if the targets are concatenated and so do not show it."""
        if given is not None or (targets if hasattr(targets, "ndim") else host_integers("targets", targets)).ndim != 1:
            return given
        return self._engine.longest("target_lengths", target_lengths)

    def _joint(
        self,
        name: str,
        layers: Sequence[ArrayLike],
        seed: Any,
        batch: Sequence[Integers | None],
        options: tuple[Any, ...],
        validate: bool,
    ) -> Array:
        encoder, predictor, weight, bias = layers
        inputs = [
            *self._scores(encoder=encoder, predictor=predictor, weight=weight),
            None if bias is None else self._engine.scores("bias", bias),
            None if seed is None else self._engine.seed(seed),
        ]
        return self._engine.run(Request(name, options, validate, shared=(2, 3, 4)), inputs, batch)[0]

    def rnnt_loss(
        self,
        logits: ArrayLike,
        targets: Integers,
        logit_lengths: Integers | None = None,
        target_lengths: Integers | None = None,
        *,
        blank: int,
        fused_log_softmax: bool = True,
        inplace: bool = False,
        topology: str = "regular",
        delay_penalty: float = 0.0,
        clamp: float | None = None,
        fastemit_lambda: float = 0.0,
        skip_below: float = 1e-8,
        reduction: str = "mean_batch",
        zero_infinity: bool = False,
        skip_nan: bool = False,
        validate: bool = False,
    ) -> Array:
        """The RNN-T loss of logits `[B, T, U + 1, V]`, or packed `[sum of T_b * (U_b + 1), V]`."""
        options = (blank, fused_log_softmax, topology, delay_penalty, clamp, fastemit_lambda, skip_below)
        request = Request("rnnt_loss", (*options, reduction, zero_infinity, skip_nan), validate, inplace=inplace)
        return self._engine.run(request, self._scores(logits=logits), (targets, logit_lengths, target_lengths))[0]

    def rnnt_logprobs(
        self,
        logits: ArrayLike,
        targets: Integers,
        logit_lengths: Integers | None = None,
        target_lengths: Integers | None = None,
        *,
        blank: int,
        max_logit_length: int | None = None,
        max_target_length: int | None = None,
        validate: bool = False,
    ) -> tuple[Array, Array]:
        """Each node's label and blank log-probabilities, each `[B, T, U + 1]` and zero where no such arc exists."""
        inputs = self._scores(logits=logits)
        if numpy.ndim(logits) == 2:
            if max_logit_length is None:
                max_logit_length = self._engine.longest("logit_lengths", logit_lengths)
            max_target_length = self._result_labels(max_target_length, targets, target_lengths)
        request = Request("rnnt_logprobs", (blank, max_logit_length, max_target_length), validate, 2, is_loss=False)
        label_scores, blank_scores = self._engine.run(request, inputs, (targets, logit_lengths, target_lengths))
        return label_scores, blank_scores

    def rnnt_lattice_loss(
        self,
        label_scores: ArrayLike,
        blank_scores: ArrayLike,
        logit_lengths: Integers | None = None,
        target_lengths: Integers | None = None,
        *,
        topology: str = "regular",
        reduction: str = "mean_batch",
        zero_infinity: bool = False,
        skip_nan: bool = False,
        validate: bool = False,
    ) -> Array:
        """The RNN-T loss of arc scores, normalised or not, that are each `[B, T, U + 1]`."""
        request = Request("rnnt_lattice_loss", (topology, reduction, zero_infinity, skip_nan), validate)
        inputs = self._scores(label_scores=label_scores, blank_scores=blank_scores)
        return self._engine.run(request, inputs, (None, logit_lengths, target_lengths))[0]

    def rnnt_posteriors(
        self,
        label_scores: ArrayLike,
        blank_scores: ArrayLike,
        logit_lengths: Integers | None = None,
        target_lengths: Integers | None = None,
        *,
        topology: str = "regular",
        validate: bool = False,
    ) -> Posteriors[Array]:
        """The posterior of every arc, and both sweeps, for the arguments of `rnnt_lattice_loss`."""
        request = Request("rnnt_posteriors", (topology,), validate, upstream_count=0, is_loss=False)
        inputs = self._scores(label_scores=label_scores, blank_scores=blank_scores)
        return Posteriors(*self._engine.run(request, inputs, (None, logit_lengths, target_lengths)))

    def joint_rnnt_loss(
        self,
        encoder: ArrayLike,
        predictor: ArrayLike,
        weight: ArrayLike,
        bias: ArrayLike | None,
        targets: Integers,
        logit_lengths: Integers | None = None,
        target_lengths: Integers | None = None,
        *,
        blank: int,
        activation: str,
        dropout: float = 0.0,
        seed: Any = None,
        max_workspace_bytes: int | None = None,
        topology: str = "regular",
        delay_penalty: float = 0.0,
        clamp: float | None = None,
        fastemit_lambda: float = 0.0,
        skip_below: float = 1e-8,
        reduction: str = "mean_batch",
        zero_infinity: bool = False,
        skip_nan: bool = False,
        validate: bool = False,
    ) -> Array:
        """The RNN-T loss of `dropout(activation(encoder[:, :, None] + predictor[:, None])) @ weight.T + bias`, without
        holding those logits. `weight` is `[V, D]`. Dropout needs a `seed`: an integer, or in JAX also a key.
        """
        of_joiner = (blank, activation, dropout, None, self._engine.allows_tf32(), max_workspace_bytes)
        of_loss = (topology, delay_penalty, clamp, fastemit_lambda, skip_below, reduction, zero_infinity, skip_nan)
        layers, batch = (encoder, predictor, weight, bias), (targets, logit_lengths, target_lengths)
        return self._joint("joint_rnnt_loss", layers, seed, batch, of_joiner + of_loss, validate)

    def joint_tdt_loss(
        self,
        encoder: ArrayLike,
        predictor: ArrayLike,
        weight: ArrayLike,
        bias: ArrayLike | None,
        targets: Integers,
        logit_lengths: Integers | None = None,
        target_lengths: Integers | None = None,
        *,
        blank: int,
        activation: str,
        durations: Sequence[int],
        sigma: float = 0.0,
        dropout: float = 0.0,
        seed: Any = None,
        max_workspace_bytes: int | None = None,
        clamp: float | None = None,
        fastemit_lambda: float = 0.0,
        skip_below: float = 1e-8,
        reduction: str = "mean_batch",
        zero_infinity: bool = False,
        skip_nan: bool = False,
        validate: bool = False,
    ) -> Array:
        """`joint_rnnt_loss` for `tdt_loss`: the weight is `[V + len(durations), D]`, with the durations' rows last."""
        of_joiner = (blank, activation, dropout, None, self._engine.allows_tf32(), max_workspace_bytes)
        of_loss = (durations, sigma, clamp, fastemit_lambda, skip_below, reduction, zero_infinity, skip_nan)
        layers, batch = (encoder, predictor, weight, bias), (targets, logit_lengths, target_lengths)
        return self._joint("joint_tdt_loss", layers, seed, batch, of_joiner + of_loss, validate)

    def tdt_loss(
        self,
        logits: ArrayLike,
        targets: Integers,
        logit_lengths: Integers | None = None,
        target_lengths: Integers | None = None,
        *,
        blank: int,
        durations: Sequence[int],
        sigma: float = 0.0,
        clamp: float | None = None,
        fastemit_lambda: float = 0.0,
        skip_below: float = 1e-8,
        reduction: str = "mean_batch",
        zero_infinity: bool = False,
        skip_nan: bool = False,
        validate: bool = False,
    ) -> Array:
        """The token-and-duration loss of logits `[B, T, U + 1, V + len(durations)]`, or packed."""
        options = (blank, durations, sigma, clamp, fastemit_lambda, skip_below, reduction, zero_infinity, skip_nan)
        request = Request("tdt_loss", options, validate)
        return self._engine.run(request, self._scores(logits=logits), (targets, logit_lengths, target_lengths))[0]

    def multiblank_loss(
        self,
        logits: ArrayLike,
        targets: Integers,
        logit_lengths: Integers | None = None,
        target_lengths: Integers | None = None,
        *,
        blank: int,
        big_blanks: Mapping[int, int],
        sigma: float = 0.0,
        clamp: float | None = None,
        fastemit_lambda: float = 0.0,
        skip_below: float = 1e-8,
        reduction: str = "mean_batch",
        zero_infinity: bool = False,
        skip_nan: bool = False,
        validate: bool = False,
    ) -> Array:
        """The RNN-T loss with more blanks: `big_blanks` maps each of their classes to the frames that it consumes."""
        if not isinstance(big_blanks, Mapping):
            raise TypeError(f"big_blanks is {big_blanks!r}, but must map classes to frames")
        options = (blank, list(big_blanks), list(big_blanks.values()), sigma, clamp, fastemit_lambda, skip_below)
        request = Request("multiblank_loss", (*options, reduction, zero_infinity, skip_nan), validate)
        return self._engine.run(request, self._scores(logits=logits), (targets, logit_lengths, target_lengths))[0]

    def rnnt_align(
        self,
        logits: ArrayLike,
        targets: Integers,
        logit_lengths: Integers | None = None,
        target_lengths: Integers | None = None,
        *,
        blank: int,
        topology: str = "regular",
        max_target_length: int | None = None,
        validate: bool = False,
    ) -> TransducerAlignment[Array]:
        """The best path of each item, for the arguments of `rnnt_loss`."""
        inputs = self._scores(logits=logits)
        if numpy.ndim(logits) == 2:
            max_target_length = self._result_labels(max_target_length, targets, target_lengths)
        request = Request("rnnt_align", (blank, max_target_length, topology), validate, upstream_count=0, is_loss=False)
        return TransducerAlignment(*self._engine.run(request, inputs, (targets, logit_lengths, target_lengths)))

    def tdt_align(
        self,
        logits: ArrayLike,
        targets: Integers,
        logit_lengths: Integers | None = None,
        target_lengths: Integers | None = None,
        *,
        blank: int,
        durations: Sequence[int],
        sigma: float = 0.0,
        max_target_length: int | None = None,
        validate: bool = False,
    ) -> TransducerAlignment[Array]:
        """The best path of each item, for the arguments of `tdt_loss`."""
        inputs = self._scores(logits=logits)
        if numpy.ndim(logits) == 2:
            max_target_length = self._result_labels(max_target_length, targets, target_lengths)
        request = Request(
            "tdt_align", (blank, max_target_length, durations, sigma), validate, upstream_count=0, is_loss=False
        )
        return TransducerAlignment(*self._engine.run(request, inputs, (targets, logit_lengths, target_lengths)))

    def simple_rnnt_loss(
        self,
        encoder_logits: ArrayLike,
        predictor_logits: ArrayLike,
        targets: Integers,
        logit_lengths: Integers | None = None,
        target_lengths: Integers | None = None,
        *,
        blank: int,
        lm_only_scale: float = 0.0,
        am_only_scale: float = 0.0,
        return_posteriors: bool = False,
        topology: str = "regular",
        delay_penalty: float = 0.0,
        skip_below: float = 1e-8,
        reduction: str = "mean_batch",
        zero_infinity: bool = False,
        skip_nan: bool = False,
        validate: bool = False,
    ) -> Any:
        """The RNN-T loss of the logits `encoder_logits[:, :, None] + predictor_logits[:, None]`, without holding them.
        With `return_posteriors` the result is `(loss, posteriors)`, for `prune_ranges`.
        """
        name = "simple_rnnt_loss_with_posteriors" if return_posteriors else "simple_rnnt_loss"
        options = (blank, lm_only_scale, am_only_scale, False, topology, delay_penalty, skip_below)
        request = Request(
            name, (*options, reduction, zero_infinity, skip_nan), validate, is_separable=not am_only_scale
        )
        inputs = self._scores(encoder_logits=encoder_logits, predictor_logits=predictor_logits)
        loss, *posteriors = self._engine.run(request, inputs, (targets, logit_lengths, target_lengths))
        return (loss, ArcPosteriors(*posteriors)) if return_posteriors else loss

    def prune_ranges(
        self,
        posteriors: ArcPosteriors[Array] | Posteriors[Array],
        logit_lengths: Integers | None = None,
        target_lengths: Integers | None = None,
        *,
        band: int,
        topology: str = "regular",
        validate: bool = False,
    ) -> Array:
        """Where each frame's band of columns starts: `[B, T]`."""
        if not (hasattr(posteriors, "label") and hasattr(posteriors, "blank")):
            raise TypeError(f"posteriors is a {type(posteriors).__name__}, but must have a .label and a .blank")
        request = Request("prune_ranges", (band, topology), validate, upstream_count=0, is_loss=False)
        inputs = self._scores(label=posteriors.label, blank=posteriors.blank)
        return self._engine.run(request, inputs, (None, logit_lengths, target_lengths))[0]

    def prune(
        self, encoder: ArrayLike, predictor: ArrayLike, starts: Integers, *, band: int, validate: bool = False
    ) -> tuple[Array, Array]:
        """A joiner's two inputs in each frame's band, each `[B, T, band, D]`."""
        frames, states = self._scores(encoder=encoder, predictor=predictor)
        inputs = (states, self._engine.integers("starts", starts))
        shapes = [list(numpy.shape(each)) for each in (encoder, starts)]
        if len(shapes[0]) != 3 or shapes[0][:2] != shapes[1]:
            raise ValueError(f"encoder has shape {shapes[0]}, but must be [B, T, D] for starts of {shapes[1]}")
        (bands,) = self._engine.run(Request("prune", (band,), validate, is_loss=False), inputs, (None, None, None))
        return self._engine.repeated(frames, band), bands

    def pruned_rnnt_loss(
        self,
        logits: ArrayLike,
        starts: Integers,
        targets: Integers,
        logit_lengths: Integers | None = None,
        target_lengths: Integers | None = None,
        *,
        blank: int,
        hat: bool = False,
        max_target_length: int | None = None,
        fused_log_softmax: bool = True,
        topology: str = "regular",
        delay_penalty: float = 0.0,
        clamp: float | None = None,
        fastemit_lambda: float = 0.0,
        skip_below: float = 1e-8,
        reduction: str = "mean_batch",
        zero_infinity: bool = False,
        skip_nan: bool = False,
        validate: bool = False,
    ) -> Array:
        """The RNN-T loss over the paths that stay inside each frame's band, from logits `[B, T, band, V]`."""
        of_source = (blank, hat, self._result_labels(max_target_length, targets, target_lengths), fused_log_softmax)
        of_loss = (topology, delay_penalty, clamp, fastemit_lambda, skip_below, reduction, zero_infinity, skip_nan)
        request = Request("pruned_rnnt_loss", of_source + of_loss, validate)
        inputs = (self._engine.scores("logits", logits), self._engine.integers("starts", starts))
        return self._engine.run(request, inputs, (targets, logit_lengths, target_lengths))[0]

    def ctc_loss(
        self,
        logits: ArrayLike,
        targets: Integers,
        logit_lengths: Integers | None = None,
        target_lengths: Integers | None = None,
        *,
        blank: int,
        fused_log_softmax: bool = True,
        reduction: str = "mean_batch",
        zero_infinity: bool = False,
        skip_nan: bool = False,
        validate: bool = False,
    ) -> Array:
        """The CTC loss of logits `[B, T, V]`."""
        request = Request("ctc_loss", (blank, fused_log_softmax, reduction, zero_infinity, skip_nan), validate)
        return self._engine.run(request, self._scores(logits=logits), (targets, logit_lengths, target_lengths))[0]

    def ctc_align(
        self,
        log_probs: ArrayLike,
        targets: Integers,
        logit_lengths: Integers | None = None,
        target_lengths: Integers | None = None,
        *,
        blank: int,
        fused_log_softmax: bool = False,
        max_workspace_bytes: int | None = None,
        return_trellis: bool = False,
        max_target_length: int | None = None,
        validate: bool = False,
    ) -> Alignment[Array]:
        """The best CTC path of each item through scores `[B, T, V]`, exact at any length."""
        max_target_length = self._result_labels(max_target_length, targets, target_lengths)
        options = (blank, fused_log_softmax, max_workspace_bytes, max_target_length, return_trellis)
        request = Request("ctc_align", options, validate, upstream_count=0, is_loss=False)
        inputs = self._scores(log_probs=log_probs)
        return Alignment(*self._engine.run(request, inputs, (targets, logit_lengths, target_lengths)))
