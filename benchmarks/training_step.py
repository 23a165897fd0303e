"""A whole training step of a random Parakeet 0.6B from transformers: stock, with a drop-in loss, and fused."""

import statistics
import time
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from alignkit.compat import transformers as drop_ins
from alignkit.torch import fuse, unfuse
from torch import Tensor

from benchmarks.measure import peak_bytes, require_close
from benchmarks.report import Report, Row, figure

FEATURES_PER_SECOND = 100
ROUNDS = 7
STOCK, DROP_IN, FUSED, FLOOR = "Stock", "Drop-in loss", "`fuse`", "No joiner"


@dataclass(frozen=True)
class Workload:
    kind: str
    items: int
    seconds: int
    labels: int


WORKLOADS = [Workload("TDT", 16, 16, 70), Workload("TDT", 32, 20, 100), Workload("RNNT", 32, 20, 100)]
CLASSES = {"TDT": 8193, "RNNT": 1025}


def build_models(device: str, shrink: int) -> dict[str, Any]:
    """One of each kind. They share the encoder, which is nearly all of their weights."""
    import transformers

    # Dropped layers would give each step another cost.
    encoder = {"layerdrop": 0.0, "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24}
    if shrink > 1:
        encoder |= {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "subsampling_conv_channels": 8}
    models: dict[str, Any] = {}
    for kind, classes in CLASSES.items():
        cls = getattr(transformers, f"ParakeetFor{kind}")
        config = cls.config_class(
            encoder_config={**encoder, "num_hidden_layers": 0} if models else encoder,
            vocab_size=classes,
            blank_token_id=classes - 1,
            pad_token_id=0,
            decoder_hidden_size=640 if shrink == 1 else 32,
        )
        with torch.device(device):
            models[kind] = cls(config).train()
        models[kind].encoder = models["TDT"].encoder
    return models


def random_batch(model: Any, workload: Workload, shrink: int) -> dict[str, Tensor]:
    frames, blank = workload.seconds * FEATURES_PER_SECOND // shrink, model.config.blank_token_id
    with torch.device(model.device):
        labels = torch.randint(1, blank, (workload.items, max(workload.labels // shrink, 1)))
        return {
            "input_features": torch.randn(workload.items, frames, model.config.encoder_config.num_mel_bins),
            "attention_mask": torch.ones(workload.items, frames, dtype=torch.long),
            "decoder_input_ids": torch.nn.functional.pad(labels, (1, 0), value=blank),
            "labels": labels,
        }


class Steps:
    """One model and one batch, run in any of the variants."""

    def __init__(self, model: Any, batch: dict[str, Tensor], kind: str) -> None:
        self._model, self._batch, self._is_cuda = model, batch, model.device.type == "cuda"
        self._loss_functions = {STOCK: model.loss_function, DROP_IN: getattr(drop_ins, f"ParakeetFor{kind}Loss")}

    def select(self, variant: str) -> None:
        unfuse(self._model).loss_function = self._loss_functions.get(variant, self._loss_functions[STOCK])
        if variant == FUSED:
            fuse(self._model)
        self._model.zero_grad()
        torch.manual_seed(0)

    def _run(self, variant: str) -> Tensor:
        model, batch = self._model, self._batch
        with torch.autocast("cuda", torch.bfloat16, enabled=self._is_cuda):
            if variant == FLOOR:
                encoder = model.get_audio_features(batch["input_features"], batch["attention_mask"]).pooler_output
                loss: Tensor = encoder.sum() + model.decoder(batch["decoder_input_ids"]).sum()
            else:
                loss = model(**batch).loss
        loss.backward()
        return loss.detach()

    def loss(self, variant: str) -> Tensor:
        self.select(variant)
        return self._run(variant).cpu()

    def measure(self, variant: str) -> tuple[float, float]:
        """The milliseconds of one step, and on a GPU its GiB above the weights."""
        self.select(variant)
        start, size = time.perf_counter(), 0
        if self._is_cuda:
            size = peak_bytes(lambda: self._run(variant))
            torch.cuda.synchronize()
        else:
            self._run(variant)
        return 1000 * (time.perf_counter() - start), size / 2**30


def summary(runs: list[tuple[float, float]]) -> tuple[float, float]:
    return statistics.median(each[0] for each in runs), max(each[1] for each in runs)


def cell(milliseconds: float, gibibytes: float) -> str:
    return f"{figure(milliseconds)} / {figure(gibibytes)}" if gibibytes else figure(milliseconds)


def stock_cell(steps: Steps, expected_loss: Tensor) -> str:
    """Measured on its own, since it may take seconds, and all of the memory."""
    torch.cuda.empty_cache()
    try:
        require_close("the stock loss", steps.loss(STOCK), expected_loss, 1e-2)
        runs = [steps.measure(STOCK)]
        while len(runs) < ROUNDS and sum(each[0] for each in runs) < 1500:
            runs.append(steps.measure(STOCK))
    except torch.OutOfMemoryError:
        return "out of memory"
    except ImportError:
        return "not run"  # The stock RNN-T loss is torchaudio's.
    return cell(*summary(runs))


def rows(settings: Namespace) -> Iterator[Row]:
    models = build_models(settings.device, settings.shrink)
    for workload in WORKLOADS:
        model = models[workload.kind]
        steps = Steps(model, random_batch(model, workload, settings.shrink), workload.kind)
        variants = [DROP_IN, FUSED, FLOOR]
        losses = {each: steps.loss(each) for each in variants}  # This is also the warm-up.
        require_close("the fused loss", losses[FUSED], losses[DROP_IN], 1e-2)
        # The variants take turns, so that a drift of the clock rate reaches all alike.
        rounds = [
            {each: steps.measure(each) for each in variants} for _ in range(ROUNDS if settings.shrink == 1 else 1)
        ]
        results = {each: summary([one[each] for one in rounds]) for each in variants}
        excess = [
            f"{ours / floor - 1:+.1%}" for ours, floor in zip(results[FUSED], results[FLOOR], strict=True) if floor
        ]
        stock = stock_cell(steps, losses[FUSED])
        steps.select(STOCK)
        torch.cuda.empty_cache()
        yield {
            "Model": f"{workload.kind.replace('RNNT', 'RNN-T')}, V={CLASSES[workload.kind]}",
            "Batch": f"{workload.items} x {workload.seconds} s, U={workload.labels}",
            STOCK: stock,
            **{each: cell(*results[each]) for each in variants},
            "`fuse` over no joiner": " / ".join(excess),
        }


def run(settings: Namespace, report: Report) -> None:
    if settings.device != "cuda" and settings.shrink == 1:
        print("this suite needs a GPU, so it is not run")
        return
    report.table("Forward and backward under bf16 autocast, ms / GiB above the weights", rows(settings))
