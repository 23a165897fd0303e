"""The code of docs/toolkits.md gives each toolkit's own loss and gradients. A toolkit that is absent is skipped."""

import ast
import inspect
import re
import sys
import textwrap
from types import ModuleType, SimpleNamespace

import pytest
import torch
from alignkit.compat import speechbrain as like_speechbrain
from alignkit.torch import joint_rnnt_loss
from support import ROOT

V, D = 7, 8
FRAMES, LABELS = [12, 10, 8], [2, 3, 1]


def blocks(section, language="py", page="toolkits.md"):
    text = (ROOT / "docs" / page).read_text().split(f"\n## {section}\n")[1].split("\n## ")[0]
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)


def edited(code, *replacements):
    """With the changes that the page's prose asks for."""
    for old, new in replacements:
        assert old in code
        code = code.replace(old, new)
    return code


def run(code, **names):
    names["joint_rnnt_loss"] = joint_rnnt_loss
    exec(code, names)
    return names


def batch_on(device, padding=0):
    """Features `[B, T, D]`, labels, and the lengths of both. Neither the first class nor the last is a label."""
    frames, labels = torch.tensor(FRAMES), torch.tensor(LABELS)
    targets = torch.randint(1, V - 1, (3, 3)).where(torch.arange(3) < labels[:, None], padding)
    return [each.to(device) for each in (torch.randn(3, 12, D), targets, frames, labels)]


def assert_same_step(fused, stock, tensors):
    results = [
        [loss.reshape(()), *torch.autograd.grad(loss, tensors, retain_graph=True, allow_unused=True)]
        for loss in (fused, stock)
    ]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def torchaudios_loss(logits, *batch, **options):
    return pytest.importorskip("torchaudio.functional").rnnt_loss(logits, *(each.int() for each in batch), **options)


@pytest.mark.parametrize("activation", [torch.nn.ReLU, torch.nn.Tanh])
def test_torchaudio(device, activation):
    model = pytest.importorskip("torchaudio.models").emformer_rnnt_model(
        input_dim=D,
        encoding_dim=D,
        num_symbols=V,
        segment_length=4,
        right_context_length=0,
        time_reduction_input_dim=4,
        time_reduction_stride=2,
        transformer_num_heads=2,
        transformer_ffn_dim=8,
        transformer_num_layers=1,
        transformer_dropout=0.0,
        transformer_activation="gelu",
        transformer_left_context_length=2,
        transformer_max_memory_size=0,
        transformer_weight_init_scale_strategy="depthwise",
        transformer_tanh_on_mem=True,
        symbol_embedding_dim=D,
        num_lstm_layers=1,
        lstm_layer_norm=True,
        lstm_layer_norm_epsilon=1e-3,
        lstm_dropout=0.0,
    )
    model.to(device).joiner.activation = activation()
    features, targets, frames, labels = batch_on(device)
    prepended = torch.nn.functional.pad(targets, (1, 0), value=V - 1)
    fused = run(
        *blocks("torchaudio"),
        self=SimpleNamespace(model=model),
        batch=SimpleNamespace(features=features, feature_lengths=frames, targets=targets, target_lengths=labels),
        prepended_targets=prepended,
        prepended_target_lengths=labels + 1,
    )["loss"]
    logits, frames, _, _ = model(features, frames, prepended, labels + 1)
    stock = torchaudios_loss(logits, targets, frames, labels, reduction="sum")
    assert_same_step(fused, stock, list(model.parameters()))


def spliced(method, code):
    """`method`, with `code` in place of its statement that assigns `joint_out` and of the next one."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(method)))
    ((body, place),) = [
        (body, place)
        for node in ast.walk(tree)
        for _, body in ast.iter_fields(node)
        if isinstance(body, list)
        for place, statement in enumerate(body)
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "joint_out"
    ]
    body[place : place + 2] = ast.parse(code).body
    return run(ast.unparse(tree), **method.__globals__)[method.__name__]


@pytest.fixture
def espnet(monkeypatch):
    """Imports from ESPnet. Without warp-transducer, the drop-in is registered as docs/migration.md says."""
    pytest.importorskip("espnet2")
    # cuDNN's recurrent layers would use TF32.
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)
    try:
        import warprnnt_pytorch  # noqa: F401
    except ImportError:
        monkeypatch.setitem(sys.modules, "warprnnt_pytorch", None)
        run(*blocks("warp-transducer", page="migration.md"))
    return lambda module, name: getattr(pytest.importorskip(f"espnet2.{module}"), name)


TOKENS = ["<blank>", *"abcde", "<sos/eos>"]
NO_FRONT_END = {"frontend": None, "specaug": None, "normalize": None}


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        *(({"joint_activation_type": name}, f'"{name}"') for name in ("tanh", "relu", "mish", "identity")),
        ({"joint_activation_type": "swish"}, '"silu"'),
        ({"joint_activation_type": "leaky_relu", "leakyrelu_neg_slope": 0.2}, '"leaky_relu", negative_slope=0.2'),
    ],
    ids=str,
)
def test_espnets_transducer_model(device, espnet, theirs, ours):
    body = [{"block_type": "conv1d", "output_size": D, "kernel_size": 1}]
    model = espnet("asr_transducer.espnet_transducer_model", "ESPnetASRTransducerModel")(
        V,
        TOKENS,
        **NO_FRONT_END,
        encoder=espnet("asr_transducer.encoder.encoder", "Encoder")(D, body, {"conv_size": D, "subsampling_factor": 2}),
        decoder=espnet("asr_transducer.decoder.rnn_decoder", "RNNDecoder")(V, D, D),
        joint_network=espnet("asr_transducer.joint_network", "JointNetwork")(V, D, D, D, **theirs),
        fastemit_lambda=0.1,
    ).to(device)
    features, targets, frames, labels = batch_on(device, padding=-1)
    forward = spliced(type(model).forward, edited(*blocks("ESPnet"), ('"tanh"', ours)))
    losses = (each(model, features, frames, targets, labels)[0] for each in (forward, type(model).forward))
    assert_same_step(*losses, list(model.parameters()))


def test_espnets_general_model(device, espnet):
    model = espnet("asr.espnet_model", "ESPnetASRModel")(
        V,
        TOKENS,
        **NO_FRONT_END,
        preencoder=None,
        encoder=espnet("asr.encoder.rnn_encoder", "RNNEncoder")(D, num_layers=1, hidden_size=D, output_size=D),
        postencoder=None,
        decoder=espnet("asr.decoder.transducer_decoder", "TransducerDecoder")(V, hidden_size=D),
        ctc=espnet("asr.ctc", "CTC")(V, D),
        joint_network=espnet("asr_transducer.joint_network", "JointNetwork")(V, D, D, D),
    ).to(device)
    features, targets, frames, labels = batch_on(device, padding=-1)
    stock = model(features, frames, targets, labels)[0]
    changes = ("loss_trans", "loss_transducer"), ("=0", "=self.blank_id"), ("fastemit_lambda=self.fastemit_lambda", "")
    method = spliced(type(model)._calc_transducer_loss, edited(*blocks("ESPnet"), *changes))
    model._calc_transducer_loss = method.__get__(model)
    assert_same_step(model(features, frames, targets, labels)[0], stock, list(model.parameters()))


def sides_on(device):
    """The encoder's and the predictor's outputs, and the batch."""
    encoder, *batch = batch_on(device)
    return encoder.requires_grad_(), torch.randn(3, 4, D, device=device, requires_grad=True), *batch


def test_icefall(device):
    recipe = pytest.importorskip("joiner", reason="needs the folder of icefall's Zipformer recipe on the path")
    joiner, (encoder, predictor, targets, frames, labels) = recipe.Joiner(D, D, 6, V).to(device), sides_on(device)
    names = {"encoder_out": encoder, "decoder_out": predictor, "encoder_out_lens": frames, "y_lens": labels}
    fused = run(*blocks("icefall"), self=SimpleNamespace(joiner=joiner), y_padded=targets, blank_id=0, **names)
    logits = joiner(encoder[:, :, None], predictor[:, None])
    stock = torchaudios_loss(logits, targets, frames, labels, blank=0, reduction="sum")
    assert_same_step(fused["pruned_loss"], stock, [encoder, predictor, *joiner.parameters()])


@pytest.mark.parametrize("prejoin_linear", [False, True])
@pytest.mark.parametrize("postjoin_linear", [False, True])
def test_wenet(device, prejoin_linear, postjoin_linear):
    module = pytest.importorskip("wenet.models.transducer.joint")
    joint = module.TransducerJoint(V, D, D, D, prejoin_linear, postjoin_linear).to(device)
    encoder, predictor, targets, frames, labels = sides_on(device)
    names = {"encoder_out": encoder, "predictor_out": predictor, "encoder_out_lens": frames, "text_lengths": labels}
    text = targets.where(targets > 0, -1)
    fused = run(*blocks("WeNet"), self=SimpleNamespace(joint=joint, blank=0), text=text, **names)["loss"]
    stock = torchaudios_loss(joint(encoder, predictor), targets, frames, labels, blank=0, reduction="mean")
    assert_same_step(fused, stock, [encoder, predictor, *joint.parameters()])


def speechbrains_loss(device):
    """Its Numba loss where that can run, and otherwise the drop-in."""
    try:
        from numba import config
    except ImportError:
        return like_speechbrain.transducer_loss
    can_run = bool(config.ENABLE_CUDASIM) == (device == "cpu")
    return (pytest.importorskip("speechbrain.nnet.losses") if can_run else like_speechbrain).transducer_loss


@pytest.mark.parametrize(("theirs", "ours"), [("GELU", '"gelu"'), ("LeakyReLU", '"leaky_relu"')])
def test_speechbrain(device, monkeypatch, theirs, ours):
    pytest.importorskip("speechbrain")
    definition, call = blocks("SpeechBrain")
    monkeypatch.setitem(sys.modules, "fused", ModuleType("fused"))
    exec(edited(definition, ('"gelu"', ours)), vars(sys.modules["fused"]))
    yaml = f"""
        blank_index: 0
        Tjoint: !new:speechbrain.nnet.transducer.transducer_joint.Transducer_joint
            nonlinearity: !name:torch.nn.{theirs}
        transducer_lin: !new:fused.FusedLinear
            input_size: {D}
            n_neurons: {V}
            bias: False
    """
    yaml = textwrap.dedent(yaml) + blocks("SpeechBrain", "yaml", "migration.md")[0]
    modules = SimpleNamespace(**pytest.importorskip("hyperpyyaml").load_hyperpyyaml(yaml))
    layer, (x, h, tokens, frames, labels) = modules.transducer_lin.to(device), sides_on(device)
    batch = {"tokens": tokens, "wav_lens": frames / 12, "token_lens": labels / 3}
    fused = run(call, self=SimpleNamespace(modules=modules), logits_transducer=(x, h), **batch)["loss_transducer"]
    logits = layer(modules.Tjoint(x[:, :, None], h[:, None]))
    assert_same_step(fused, speechbrains_loss(device)(logits, *batch.values(), 0), [x, h, layer.w.weight])
    assert_same_step(fused, modules.transducer_cost(logits, *batch.values()), [x, h, layer.w.weight])
