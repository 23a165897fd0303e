"""`fuse` on NeMo's own models under Lightning, against the stock model. `python3 dev.py nemo` runs these."""

import functools
import os
import random
import tarfile

import pytest
import torch
from alignkit.compat import nemo as drop_ins
from alignkit.torch import fuse, joint_rnnt_loss, unfuse
from fuse_support import assert_same_gradients, warns_once
from nemo_support import DURATIONS, LETTERS, MODULES, batch_of_five, ctc_model, fit, models, pair, transducer
from support import ROOT, python

from nemo.collections.asr.losses import rnnt_pytorch  # isort: skip

both_modes = pytest.mark.parametrize("grouped", [False, True], ids=["whole", "fuse_loss_wer"])


class Calls(torch.overrides.TorchFunctionMode):
    """Notes whether a joiner's inputs were added over a whole lattice, and whether PyTorch's CTC loss ran."""

    formed_logits = used_pytorchs_ctc = False

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function is torch.Tensor.add and all(getattr(each, "ndim", 0) == 4 for each in arguments):
            (_, frames, one, _), (_, other_one, columns, _) = (each.shape for each in arguments)
            self.formed_logits |= one == other_one == 1 and min(frames, columns) > 1
        self.used_pytorchs_ctc |= function is torch.nn.functional.ctc_loss
        return function(*arguments, **(options or {}))


def with_pytorch_loss(model):
    """NeMo's Numba TDT loss needs a GPU."""
    inner = model.loss._loss
    model.loss._loss = rnnt_pytorch.TDTLossPytorch(inner.blank, DURATIONS, "none", inner.sigma)


def with_drop_in(model):
    """For the options that only NeMo's GPU kernels have. `test_nemo_agrees` holds the drop-ins to those."""
    inner = model.loss._loss
    names = ["blank", "fastemit_lambda", "clamp", "durations", "big_blank_durations", "sigma", "omega"]
    options = {name: getattr(inner, name) for name in names if hasattr(inner, name)}
    model.loss._loss = getattr(drop_ins, type(inner).__name__)(**options)


def check(*arguments, build=transducer, oracle=None, warning=None, tolerance=2e-4, trainer=(), **options):
    """A fused model logs the same losses and error rates, and has the same gradients, with logits only if it warns."""
    with warns_once(warning):
        model, stock = pair(build, *arguments, **options)
        with Calls() as calls:
            logged, gradients = fit(model, **dict(trainer))
    assert (calls.formed_logits, calls.used_pytorchs_ctc) == (warning is not None, False)
    if oracle:
        oracle(stock)
    with Calls() as calls:
        expected = fit(stock, **dict(trainer))
    assert calls.formed_logits or calls.used_pytorchs_ctc
    assert {"train_loss", "training_batch_wer", "val_loss", "val_wer"} <= set(logged)
    assert logged == pytest.approx(expected[0], rel=tolerance)
    assert_same_gradients(gradients, expected[1], tolerance)


@both_modes
@pytest.mark.parametrize("reduction", ["mean_batch", "mean_volume", "mean", "sum"])
def test_rnnt(grouped, reduction):
    check(grouped=grouped, rnnt_reduction=reduction)


@both_modes
def test_tdt(grouped, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "cuda", lambda tensor: tensor)  # NeMo's loss in PyTorch moves its table there.
    check("tdt", grouped, loss={"sigma": 0.05}, jointnet={"activation": "tanh"}, oracle=with_pytorch_loss)


@both_modes
def test_hybrid_with_intermediate_losses(grouped):
    check("hybrid", grouped, interctc={"apply_at_layers": [0], "loss_weights": [0.2]})


@pytest.mark.parametrize("reduction", ["mean_batch", "mean_volume", "mean", "sum"])
def test_ctc(reduction):
    check(build=ctc_model, ctc_reduction=reduction)


@both_modes
@pytest.mark.parametrize("kind", ["rnnt", "tdt"])
@pytest.mark.parametrize("options", [{"fastemit_lambda": 0.3}, {"clamp": 0.05}], ids=lambda each: next(iter(each)))
def test_fastemit_and_clamp(grouped, kind, options):
    check(kind, grouped, joint={"log_softmax": False}, loss=options, oracle=with_drop_in)


@both_modes
def test_fastemit_against_nemos_own_loss(grouped):
    (logged, gradients), expected = map(fit, pair(transducer, grouped=grouped, loss={"fastemit_lambda": 0.3}))
    # On a CPU NeMo leaves out FastEmit's factor when it needs no gradient. On a GPU it has it, as alignkit does.
    assert logged == pytest.approx(expected[0] | {"val_loss": 1.3 * expected[0]["val_loss"]}, rel=2e-4)
    assert_same_gradients(gradients, expected[1], 2e-4)


@both_modes
@pytest.mark.parametrize("omega", [0.5, 0.8, 1.0])
def test_omega_is_drawn_as_nemo_draws_it(grouped, omega):
    trainer = {"batches": 3, "accumulate_grad_batches": 3}
    check("tdt", grouped, loss={"sigma": 0.05, "omega": omega}, oracle=with_drop_in, trainer=trainer)


@pytest.mark.parametrize("log_softmax", [None, False, True])
def test_masking_and_temperature(log_softmax):
    joint = {"masking_prob": 0.4, "log_softmax": log_softmax}
    check(joint=joint, change=lambda model: setattr(model.joint, "temperature", 1.7))


def joint_inputs(device="cpu"):
    _, _, labels, lengths = batch_of_five()
    inputs = {"encoder_outputs": torch.randn(5, 16, 9), "decoder_outputs": torch.randn(5, 12, 5), "transcripts": labels}
    inputs |= {"encoder_lengths": torch.tensor([9, 7, 8, 4, 6]), "transcript_lengths": lengths}
    return {name: value.to(device) for name, value in inputs.items()}


def test_dropout_is_the_fused_joiners_and_only_in_training(device):
    model, stock = pair(transducer, grouped=True, jointnet={"dropout": 0.25})
    joint, inputs = model.to(device).joint, joint_inputs(device)
    encoder, predictor, labels, frames, lengths = inputs.values()
    tensors = (joint.enc(encoder.mT), joint.pred(predictor.mT), *joint.joint_net[2].parameters())
    torch.manual_seed(0)
    expected = joint_rnnt_loss(*tensors, labels, frames, lengths, blank=-1, activation="relu", dropout=0.25)
    torch.manual_seed(0)
    torch.testing.assert_close(joint(**inputs)[0], expected)
    torch.testing.assert_close(joint.eval()(**inputs)[0], stock.to(device).eval().joint(**inputs)[0])
    assert not torch.isclose(joint(**inputs)[0], expected)


def test_the_joint_returns_what_it_did():
    model, stock = pair(transducer, grouped=True)
    joint, inputs = model.joint, joint_inputs()
    for changes in ({}, {"compute_wer": True}, {"compute_wer": True, "decoder_outputs": None}):
        torch.testing.assert_close(*(each(**inputs | changes, keep_hypotheses=True) for each in (joint, stock.joint)))
        texts = [[it.text for it in each.get_hypotheses()] for each in (joint, stock.joint)]
        assert texts[0] == texts[1]
    with pytest.raises(ValueError, match="lengths must be provided"):
        joint(**inputs | {"encoder_lengths": None})
    with pytest.raises(ValueError, match=r"targets\[0\]\[0\] is 99"):
        joint(**inputs | {"transcripts": torch.full((5, 4), 99)})


def test_outside_a_step_a_joint_without_labels_gives_logits():
    (model, stock), inputs = pair(transducer), joint_inputs()
    with pytest.raises(ValueError, match="unpack"):
        model.training_step((), 0)
    encoder, predictor, labels, frames, lengths = inputs.values()
    losses = []
    for each in (model, stock):
        logits = each.joint(encoder_outputs=encoder, decoder_outputs=predictor)
        assert logits.shape == (5, 9, 5, len(LETTERS) + 1)
        losses.append(each.loss(log_probs=logits, targets=labels, input_lengths=frames, target_lengths=lengths))
    torch.testing.assert_close(*losses)


@pytest.mark.parametrize("kind", ["rnnt", "tdt"])
def test_no_value_is_read_on_the_host(kind):
    joint = fuse(transducer(kind, grouped=True, jointnet={"dropout": 0.1}, joint={"masking_prob": 0.1})).joint
    joint.enc.to("meta"), joint.pred.to("meta"), joint.joint_net.to("meta")
    joint(**joint_inputs("meta"))[0].backward()
    assert joint.enc.weight.grad.is_meta


def tokenizer_in(folder, pieces):
    import sentencepiece

    folder.mkdir()
    words = ["".join(random.Random(seed).choices("abcdef", k=4)) for seed in range(200)]
    prefix = str(folder / "tokenizer")
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(words), model_prefix=prefix, vocab_size=pieces)
    (folder / "vocab.txt").write_text((folder / "tokenizer.vocab").read_text())
    return folder


@pytest.mark.parametrize(
    ("kind", "grouped", "has_pieces"),
    [
        ("rnnt", False, False),
        ("rnnt", True, True),
        ("tdt", True, True),
        ("hybrid", True, False),
        ("hybrid", False, True),
        ("ctc", False, False),
        ("ctc", False, True),
    ],
)
def test_after_a_change_of_vocabulary(tmp_path, kind, grouped, has_pieces):
    tokenizer = tokenizer_in(tmp_path / "old", 12) if has_pieces else None
    arguments = (str(tokenizer_in(tmp_path / "new", 16)), "bpe") if has_pieces else ([*LETTERS, "x", "y"],)
    build = ctc_model if kind == "ctc" else functools.partial(transducer, kind, grouped)
    check(build=build, tokenizer=tokenizer, change=lambda model: model.change_vocabulary(*arguments))


def add_adapter(part, enabled=True):
    from nemo.collections.common.parts.adapter_modules import LinearAdapterConfig

    part.add_adapter("extra", LinearAdapterConfig(in_features=16, dim=4))
    part.set_enabled_adapters("extra", enabled)
    for name, parameter in part.named_parameters():
        if "adapter_layer" in name:
            torch.nn.init.normal_(parameter, std=0.3)


def add_lora(model):
    peft = pytest.importorskip("peft")
    peft.inject_adapter_in_model(peft.LoraConfig(r=2, target_modules=["joint_net.1"], init_lora_weights=False), model)


def double_output(module, inputs, output):
    return 2 * output


class OwnStep(models.EncDecRNNTModel):
    def training_step(self, batch, index):
        return {"loss": 2 * super().training_step(batch, index)["loss"]}


class OwnLoss(rnnt_pytorch.RNNTLossPytorch):
    def forward(self, *arguments, **options):
        return 2 * super().forward(*arguments, **options)


CHANGES = {
    "adapter": (lambda model: add_adapter(model.joint), *["has an adapter"] * 2),
    "disabled adapter": (lambda model: add_adapter(model.joint, enabled=False), None, None),
    "encoder adapter": (lambda model: add_adapter(model.encoder), None, None),
    "lora": (add_lora, None, None),
    "layer hook": (lambda model: model.joint.joint_net[1].register_forward_hook(double_output), *["has a hook"] * 2),
    "loss hook": (lambda model: model.loss.register_forward_hook(double_output), *["the loss has a hook"] * 2),
    "joint hook": (lambda model: model.joint.register_forward_hook(lambda *_: None), "joiner has a hook", None),
    "own loss": (lambda model: setattr(model.loss, "_loss", OwnLoss(7, "none")), *["keeps its own loss"] * 2),
}


@both_modes
@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_model_is_exact_or_warns(grouped, name):
    change, *warnings = CHANGES[name]
    check(grouped=grouped, change=change, warning=warnings[grouped])


@both_modes
def test_a_training_step_of_the_users_needs_fuse_loss_wer(grouped):
    check(grouped=grouped, cls=OwnStep, warning=None if grouped else "a training_step of its own")


def add_big_blank(model):
    """Class 6 becomes the big blank, and so leaves the labels."""
    model.loss._loss = rnnt_pytorch.MultiblankRNNTLossPytorch(7, [2], "none", 0.05)
    model.loss.register_forward_pre_hook(
        lambda _, arguments, options: (arguments, options | {"targets": options["targets"].clamp(max=5)}),
        with_kwargs=True,
    )


def with_autograd(model):
    """Sampling maps some labels to the blank, and for those NeMo's CPU loss has a wrong gradient."""
    model.loss._loss = rnnt_pytorch.RNNTLossPytorch(len(LETTERS), "none")


UNFUSABLE = {
    "HATJoint": {"joint": {"_target_": f"{MODULES}.HATJoint"}},
    "SampledRNNTJoint": {
        "grouped": True,
        "joint": {"_target_": f"{MODULES}.SampledRNNTJoint", "n_samples": 8},
        "oracle": with_autograd,
    },
    "log_softmax=True": {"joint": {"log_softmax": True}, "loss": {"clamp": 0.05}, "oracle": with_drop_in},
    "big blanks": {"change": add_big_blank},
}


@pytest.mark.parametrize("reason", UNFUSABLE)
def test_other_joints_and_losses_get_the_plain_loss(reason):
    check(warning=reason, **UNFUSABLE[reason])


@both_modes
def test_mixed_precision(grouped):
    options = {"jointnet": {"activation": "tanh"}, "trainer": {"precision": "bf16-mixed"}}
    with torch.backends.mkldnn.flags(enabled=False):
        check(grouped=grouped, oracle=with_drop_in, tolerance=0.1, **options)


def test_the_model_stays_what_it_was(tmp_path):
    model, other = pair(transducer, "hybrid", grouped=True)
    assert repr(fuse(model)) == repr(other)
    assert not any(hasattr(each, "_alignkit_fusion") for each in other.modules())

    contents = []
    for name, each in (("fused.nemo", model), ("stock.nemo", other)):
        each.save_to(str(tmp_path / name))
        with tarfile.open(tmp_path / name) as archive:
            contents.append({it.name: archive.extractfile(it).read() for it in archive if it.isfile()})
    assert contents[0] == contents[1]
    assert type(models.ASRModel.restore_from(str(tmp_path / "fused.nemo"), map_location="cpu")) is type(other)
    audio = batch_of_five()[0][0].numpy()
    assert model.transcribe(audio, verbose=False)[0].text == other.transcribe(audio, verbose=False)[0].text
    parts = [[(type(each), set(vars(each))) for each in it.modules()] for it in (unfuse(model), other)]
    assert parts[0] == parts[1]
    assert model.training_step.__func__ is type(other).training_step


@pytest.mark.parametrize("build", [transducer, ctc_model])
def test_an_export_is_the_stock_models(tmp_path, build):
    files = []
    for name, model in zip(("fused", "stock"), pair(build), strict=True):
        (folder := tmp_path / name).mkdir()
        torch.manual_seed(0)
        model.export(str(folder / "model.onnx"))
        files.append({each.name: each.read_bytes() for each in folder.iterdir()})
    assert files[0]
    assert files[0] == files[1]


def test_a_class_keeps_its_settings(monkeypatch):
    stock = transducer()
    monkeypatch.setattr(type(stock), "_save_restore_connector", connector := object())
    assert type(fuse(stock))._save_restore_connector is connector


TWO_PROCESSES = """
import sys
from fuse_support import assert_same_gradients
from nemo_support import fit, pair, transducer

both = pair(transducer, "hybrid", grouped=sys.argv[1] == "True")
actual, expected = (fit(each, batches=4, accumulate_grad_batches=2, devices=2, strategy="ddp") for each in both)
assert_same_gradients(actual[1], expected[1], 2e-4)
assert abs(actual[0]["val_wer"] - expected[0]["val_wer"]) < 1e-6
print("agrees")
"""


@both_modes
def test_ddp(tmp_path, grouped):
    (program := tmp_path / "train.py").write_text(TWO_PROCESSES)
    paths = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": paths, "GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
    assert python(program, grouped, env=environment).stdout.count("agrees") == 2
