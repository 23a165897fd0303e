"""Tiny models of NeMo, and one of their steps."""

import random

import pytest
import torch
from alignkit.torch import fuse

models = pytest.importorskip("nemo.collections.asr.models", reason="needs NeMo: run `python3 dev.py nemo`")
lightning = pytest.importorskip("lightning.pytorch")
OmegaConf = pytest.importorskip("omegaconf").OmegaConf

LETTERS = list(" abcdef")
DURATIONS = [0, 1, 2]
MODULES = "nemo.collections.asr.modules"


def _common():
    encoder = {"feat_in": 16, "n_layers": 2, "d_model": 16, "n_heads": 2, "conv_kernel_size": 3}
    return {
        "labels": LETTERS,
        "sample_rate": 16000,
        "log_prediction": False,
        "preprocessor": {"_target_": f"{MODULES}.AudioToMelSpectrogramPreprocessor", "features": 16, "dither": 0.0},
        "encoder": {"_target_": f"{MODULES}.conformer_encoder.ConformerEncoderAdapter", **encoder},
        "optim": {"name": "sgd", "lr": 0.01},
    }


def _ctc_decoder():
    return {"_target_": f"{MODULES}.ConvASRDecoder", "feat_in": 16, "num_classes": -1, "vocabulary": LETTERS}


def _pieces(tokenizer):
    return {"tokenizer": {"dir": str(tokenizer), "type": "bpe"}} if tokenizer else {}


def ctc_model(tokenizer=None, **settings):
    cls = models.EncDecCTCModelBPE if tokenizer else models.EncDecCTCModel
    return cls(OmegaConf.create({**_common(), "decoder": _ctc_decoder(), **_pieces(tokenizer), **settings}))


def transducer(kind="rnnt", grouped=False, joint=(), jointnet=(), loss=(), tokenizer=None, cls=None, **settings):
    """`kind` is "rnnt", "tdt" or "hybrid". `grouped` turns on `fuse_loss_wer`, with two items in a group."""
    config = {
        **_common(),
        "model_defaults": {"enc_hidden": 16, "pred_hidden": 12},
        "decoder": {"_target_": f"{MODULES}.RNNTDecoder", "prednet": {"pred_hidden": 12, "pred_rnn_layers": 1}},
        "joint": {
            "_target_": f"{MODULES}.RNNTJoint",
            "jointnet": {"joint_hidden": 16, "activation": "relu", **dict(jointnet)},
            "fuse_loss_wer": grouped,
            "fused_batch_size": 2,
            **dict(joint),
        },
        "decoding": {"strategy": "greedy_batch", "greedy": {"max_symbols": 2, "use_cuda_graph_decoder": False}},
        "loss": {"loss_name": "warprnnt_numba", "warprnnt_numba_kwargs": dict(loss)},
    }
    if kind == "tdt":
        config["joint"]["num_extra_outputs"] = len(DURATIONS)
        config["decoding"] |= {"model_type": "tdt", "durations": DURATIONS}
        config["loss"] = {"loss_name": "tdt", "tdt_kwargs": {"durations": DURATIONS, **dict(loss)}}
    if kind == "hybrid":
        config["aux_ctc"] = {"decoder": _ctc_decoder(), "ctc_loss_weight": 0.3, "decoding": {"strategy": "greedy"}}
    name = f"EncDec{'HybridRNNTCTC' if kind == 'hybrid' else 'RNNT'}{'BPE' if tokenizer else ''}Model"
    return (cls or getattr(models, name))(OmegaConf.create(config | _pieces(tokenizer) | settings))


def pair(build, *arguments, change=None, **options):
    """A fused model and an equal stock one, both changed afterwards. Not even a stock one can be copied."""
    both = []
    for prepare in (fuse, lambda model: model):
        torch.manual_seed(0)
        both.append(prepare(build(*arguments, **options)))
        if change:
            change(both[-1])
    return both


def batch_of_five():
    audio = torch.randn(5, 4800, generator=torch.Generator().manual_seed(0))
    labels = torch.tensor([[1, 2, 0, 3], [4, 4, 0, 0], [5, 0, 6, 0], [2, 0, 0, 0], [6, 1, 3, 0]])
    return audio, torch.tensor([4800, 4000, 4400, 2400, 3600]), labels, torch.tensor([4, 2, 3, 1, 3])


class Recorder(lightning.Callback):
    """Seeds each batch, and notes the gradients of the first update."""

    def __init__(self):
        self.gradients = None

    def on_train_batch_start(self, trainer, model, batch, index):
        torch.manual_seed(index)
        random.seed(index)

    def on_before_optimizer_step(self, trainer, model, optimizer):
        found = {name: each.grad.clone() for name, each in model.named_parameters() if each.grad is not None}
        self.gradients = self.gradients or found


def fit(model, device="cpu", batches=1, **settings):
    """Trains and validates under Lightning. Returns what was logged, and the gradients."""
    quiet = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    settings = {"log_every_n_steps": 1, "devices": 1, **dict.fromkeys(quiet, False), **settings}
    recorder = Recorder()
    trainer = lightning.Trainer(
        accelerator=device, max_epochs=1, num_sanity_val_steps=0, callbacks=recorder, **settings
    )
    model.set_trainer(trainer)
    loader = torch.utils.data.DataLoader([batch_of_five()] * batches, batch_size=None, collate_fn=tuple)
    trainer.fit(model, loader, loader)
    logged = {name: float(value) for name, value in trainer.callback_metrics.items() if "timing" not in name}
    return logged, recorder.gradients
