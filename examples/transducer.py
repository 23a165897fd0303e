"""A small transducer: a convolutional encoder, a predictor that sees the last few labels, and a joiner."""

from typing import Any

import torch
from alignkit.torch import JointRNNTLoss, JointTDTLoss
from corpus import MEL_BANDS
from torch import Tensor, nn

BLANK = 0
_WIDTH, _JOINER_WIDTH = 192, 96
_STACKED_FRAMES = 4
# A short context keeps the predictor from reciting the transcripts without listening.
_CONTEXT = 2
_MAX_LABELS_PER_FRAME = 30


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.subsample = nn.Conv1d(MEL_BANDS, _WIDTH, _STACKED_FRAMES, stride=_STACKED_FRAMES)
        self.norms = nn.ModuleList(nn.LayerNorm(_WIDTH) for _ in range(3))
        self.convolutions = nn.ModuleList(nn.Conv1d(_WIDTH, _WIDTH, 5, padding="same") for _ in range(3))
        self.output = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, _JOINER_WIDTH))

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        features = nn.functional.pad(features, (0, 0, 0, -features.shape[1] % _STACKED_FRAMES))
        hidden = self.subsample(features.mT).mT
        lengths = (lengths + _STACKED_FRAMES - 1) // _STACKED_FRAMES
        inside = (torch.arange(hidden.shape[1]) < lengths[:, None]).to(hidden)[..., None]
        for norm, convolution in zip(self.norms, self.convolutions, strict=True):
            hidden = hidden + convolution((norm(hidden) * inside).mT).mT.relu()
        return self.output(hidden), lengths


class Predictor(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(classes, _JOINER_WIDTH)
        self.mix = nn.Conv1d(_JOINER_WIDTH, _JOINER_WIDTH, _CONTEXT)

    def forward(self, labels: Tensor) -> Tensor:
        """`[B, U + 1, D]`: the state before each label, and after the last."""
        states: Tensor = self.mix(self.embedding(nn.functional.pad(labels, (_CONTEXT, 0), value=BLANK)).mT).mT
        return states


class Transducer(nn.Module):
    """With `durations` it is a token-and-duration transducer, which also predicts how many frames to skip."""

    def __init__(self, classes: int, durations: list[int] | None = None) -> None:
        super().__init__()
        self.classes, self.durations = classes, durations
        self.encoder, self.predictor = Encoder(), Predictor(classes)
        # FastEmit makes the model commit to a frame for each label, which greedy decoding needs.
        options: dict[str, Any] = {
            "blank": BLANK,
            "activation": "tanh",
            "reduction": "mean_volume",
            "fastemit_lambda": 0.05,
        }
        self.joiner = (
            JointTDTLoss(_JOINER_WIDTH, classes, durations=durations, **options)
            if durations
            else JointRNNTLoss(_JOINER_WIDTH, classes, **options)
        )

    def forward(self, features: Tensor, feature_lengths: Tensor, targets: Tensor, target_lengths: Tensor) -> Tensor:
        """The loss per label."""
        encoded, frames = self.encoder(features, feature_lengths)
        loss: Tensor = self.joiner(encoded, self.predictor(targets), targets, frames, target_lengths)
        return loss

    @torch.no_grad()
    def transcribe(self, features: Tensor) -> list[int]:
        """The labels of the greedy path through one clip."""
        labels: list[int] = []

        def predict() -> Tensor:
            context = torch.tensor([[BLANK, *labels][-_CONTEXT:]], device=features.device)
            state: Tensor = self.predictor(context)[0, -1]
            return state

        frames = self.encoder(features[None], torch.tensor([len(features)]))[0][0]
        state, t, stays = predict(), 0, 0
        while t < len(frames):
            logits = self.joiner.logits(frames[t], state)
            if (label := int(logits[: self.classes].argmax())) != BLANK:
                labels.append(label)
                state = predict()
            duration = self.durations[int(logits[self.classes :].argmax())] if self.durations else 0
            stays = 0 if duration or label == BLANK or stays == _MAX_LABELS_PER_FRAME else stays + 1
            t += 0 if stays else max(duration, 1)
        return labels
