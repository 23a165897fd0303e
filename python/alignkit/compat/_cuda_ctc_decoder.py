"""torchaudio's CUDA CTC decoder, on any device."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from alignkit import torch as native
from alignkit._checks import as_pieces
from alignkit.compat._errors import like_peer
from alignkit.compat._shared import check_axes, intact


class CUCTCHypothesis(NamedTuple):
    """Its classes, the text of each, and the log of the summed probability of its alignments."""

    tokens: list[int]
    words: list[str]
    score: float


class CUCTCDecoder:
    """A prefix beam search. A frame whose blank reaches `blank_skip_threshold` counts as a certain blank."""

    @like_peer(AssertionError, pieces="vocab_list")
    def __init__(
        self,
        vocab_list: Sequence[str],
        blank_id: int = 0,
        beam_size: int = 10,
        nbest: int = 1,
        blank_skip_threshold: float = 0.95,
        cuda_stream: torch.cuda.Stream | None = None,
    ) -> None:
        if not isinstance(cuda_stream, torch.cuda.Stream | None):
            raise TypeError(f"cuda_stream is a {type(cuda_stream).__name__}, but must be a torch.cuda.Stream")
        if not 0 < blank_skip_threshold <= 1:
            raise ValueError(f"blank_skip_threshold is {blank_skip_threshold}, but must be above 0 and at most 1")
        self.vocab_list, self.blank_id, self.nbest, self._stream = as_pieces(vocab_list), blank_id, nbest, cuda_stream
        self.beam_size, self.blank_skip_threshold = min(beam_size, len(self.vocab_list)), math.log(blank_skip_threshold)
        if not 1 <= nbest <= self.beam_size:
            limits = f"beam_size, {beam_size}, or the number of tokens, {len(self.vocab_list)}"
            raise ValueError(f"nbest is {nbest}, but must be at least 1 and not above {limits}")

    def _skipping_blanks(self, log_prob: Tensor) -> Tensor:
        classes = log_prob.shape[2]
        if not -classes <= self.blank_id < classes:
            raise ValueError(f"blank_id is {self.blank_id}, but log_prob has {classes} classes")
        is_skipped = log_prob[..., self.blank_id].float() >= self.blank_skip_threshold
        skipping = log_prob.masked_fill(is_skipped[..., None], -math.inf)
        skipping[..., self.blank_id].masked_fill_(is_skipped, 0)
        return skipping

    @like_peer(RuntimeError, log_probs="log_prob", logit_lengths="encoder_out_lens", blank="blank_id", beam="beam_size")
    def __call__(self, log_prob: Tensor, encoder_out_lens: Tensor) -> list[list[CUCTCHypothesis]]:
        """Each item's `nbest` hypotheses, from `[B, T, V]`. One that does not exist is empty, with the score -inf."""
        check_axes("log_prob", log_prob, "B", "T", "V")
        if not log_prob.is_floating_point():
            raise TypeError(f"log_prob is {log_prob.dtype}, but must be floating point")
        with nullcontext() if self._stream is None else torch.cuda.stream(self._stream):
            found = native.ctc_decode(
                self._skipping_blanks(intact("log_prob", log_prob).detach()),
                encoder_out_lens,
                blank=self.blank_id,
                beam=self.beam_size,
                nbest=self.nbest,
                fused_log_softmax=False,
                beam_threshold=math.inf,
                token_threshold=-math.inf,
                validate=True,
            )
            lengths, scores = found.lengths.tolist(), found.score.tolist()
            tokens = found.tokens[..., : max(map(max, lengths), default=0)].tolist()
        return [
            [self._hypothesis(item, row[:length], score) for row, length, score in zip(*own, strict=True)]
            for item, own in enumerate(zip(tokens, lengths, scores, strict=True))
        ]

    def _hypothesis(self, item: int, tokens: list[int], score: float) -> CUCTCHypothesis:
        if math.isnan(score):
            raise ValueError(f"log_prob[{item}] holds NaN or +inf, so it cannot be decoded")
        if max(tokens, default=0) >= len(self.vocab_list):
            raise ValueError(f"item {item} has the class {max(tokens)}, but there are {len(self.vocab_list)} tokens")
        return CUCTCHypothesis(tokens, [self.vocab_list[token] for token in tokens], score)


def _read_tokens(path: str | PathLike[str]) -> list[str]:
    lines = [line.split() for line in Path(path).read_text(encoding="utf-8-sig").rstrip().split("\n")]
    if [] in lines:
        raise ValueError(f"line {lines.index([]) + 1} of {path} has no token")
    return [fields[0] for fields in lines]


@like_peer(vocab_list="tokens")
def cuda_ctc_decoder(
    tokens: str | PathLike[str] | Sequence[str], nbest: int = 1, beam_size: int = 10, blank_skip_threshold: float = 0.95
) -> CUCTCDecoder:
    """`tokens` is each class's text, or a file whose lines begin with them. The first is the blank."""
    vocab_list = _read_tokens(tokens) if isinstance(tokens, str | PathLike) else tokens
    return CUCTCDecoder(vocab_list, beam_size=beam_size, nbest=nbest, blank_skip_threshold=blank_skip_threshold)
