"""A fused model among the tools that people train with."""

import copy
import functools
import os
import re

import pytest
import torch
from alignkit.torch import fuse, unfuse
from fuse_support import assert_same_gradients, assert_same_step, check_fused, step, transducer, warns_once
from support import ROOT, python
from torch.nn.utils import parametrizations, prune

transformers = pytest.importorskip("transformers")


@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "linear", "gelu", "silu", "swish", "mish", "leaky_relu"])
def test_activations(device, activation):
    check_fused(*transducer(device=device, hidden_act=activation))


class Scaled(torch.nn.Linear):
    def forward(self, inputs):
        return 2 * super().forward(inputs)


def double_output(module, inputs, output):
    return 2 * output


CHANGES = {
    "no bias": (lambda joint: setattr(joint.head, "bias", None), None),
    "slope": (lambda joint: setattr(joint, "activation", torch.nn.LeakyReLU(0.3)), None),
    "frozen": (lambda joint: joint.requires_grad_(False), None),
    "weight norm": (lambda joint: parametrizations.weight_norm(joint.head), None),
    "spectral norm": (lambda joint: parametrizations.spectral_norm(joint.head), None),
    "layer hook": (lambda joint: joint.head.register_forward_hook(double_output), "output layer has a hook"),
    "joiner hook": (lambda joint: joint.register_forward_hook(double_output), "the joiner has a hook"),
    "activation hook": (lambda joint: joint.activation.register_forward_hook(double_output), "activation has a hook"),
    "backward hook": (lambda joint: joint.head.register_full_backward_pre_hook(lambda _, g: (2 * g[0],)), "has a hook"),
    "pruned": (lambda joint: prune.l1_unstructured(joint.head, "weight", 0.5), "output layer has a hook"),
    "subclass": (lambda joint: setattr(joint.head, "__class__", Scaled), "Scaled"),
    "forward": (lambda joint: setattr(joint.activation, "forward", torch.sin), "was replaced"),
    "activation": (lambda joint: setattr(joint, "activation", torch.nn.GELU("tanh")), "activation is GELU"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_joiner_that_changes_after_fusing_is_exact_or_warns(name):
    (stock, batch), (change, warning) = transducer("ParakeetForRNNT"), CHANGES[name]
    model = fuse(copy.deepcopy(stock))
    for each in (stock, model):
        torch.manual_seed(0)
        change(each.joint)
    with warns_once(warning):
        actual = step(model, batch)
        model(**batch)
    assert_same_step(actual, step(stock, batch))
    assert (actual[0].logits is None) == (warning is None)


def test_fusing_resumes_once_a_hook_is_gone():
    model, batch = transducer()
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: None), warns_once("for all modules"):
        assert fuse(model)(**batch).logits is not None
    assert model(**batch).logits is None


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"target_modules": ["q_proj"], "lora_dropout": 0.1, "modules_to_save": ["head"]}, None),
        ({"target_modules": ["q_proj"], "modules_to_save": ["joint"]}, None),
        ({"target_modules": ["q_proj", "head"], "lora_bias": True, "use_rslora": True}, None),
        ({"target_modules": ["head"], "lora_dropout": 0.1}, "has dropout"),
        ({"target_modules": ["head"], "use_dora": True}, "DoRA"),
    ],
)
def test_peft(device, options, warning):
    peft = pytest.importorskip("peft")
    model, batch = transducer(device=device)
    model = peft.get_peft_model(model, peft.LoraConfig(r=2, **options)).train()
    for parameter in filter(lambda each: each.requires_grad, model.parameters()):
        torch.nn.init.normal_(parameter, std=0.2)
    fused = check_fused(model, batch, warning)
    model.load_state_dict(fused.state_dict())
    fuse(fused.eval(), logits_in_eval=False), model.eval()
    tolerance = {"rtol": 1e-4 if device == "cpu" else 5e-3, "atol": 0}
    with torch.no_grad():
        with fused.disable_adapter(), model.disable_adapter():
            torch.testing.assert_close(fused(**batch).loss, model(**batch).loss, **tolerance)
        fused.merge_adapter()
        torch.testing.assert_close(fused(**batch).loss, model(**batch).loss, **tolerance)
        assert fused.merge_and_unload()(**batch).logits is None


def test_another_kind_of_adapter_warns():
    peft = pytest.importorskip("peft")
    model, batch = transducer()
    check_fused(
        peft.get_peft_model(model, peft.IA3Config(target_modules=["head"], feedforward_modules=[])), batch, "ia3"
    )


def test_autocast(device):
    model, batch = transducer(device=device, hidden_act="tanh")
    autocast = functools.partial(torch.autocast, device, torch.bfloat16)
    # oneDNN's LSTM takes bfloat16 only on some processors.
    with torch.backends.mkldnn.flags(enabled=False):
        assert_same_step(step(fuse(copy.deepcopy(model)), batch, autocast), step(model, batch, autocast), 0.1)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_gradient_checkpointing(device, use_reentrant):
    model, batch = transducer(device=device)
    fused = fuse(copy.deepcopy(model))
    for each in (model, fused):
        each.gradient_checkpointing_enable({"use_reentrant": use_reentrant})
    assert_same_step(step(fused, batch), step(model, batch))


def test_compilation_needs_no_break_in_the_graph():
    model, batch = transducer()
    with torch.no_grad():
        batch["encoder_outputs"] = model.get_audio_features(batch.pop("input_features"), batch.pop("attention_mask"))
    expected = step(copy.deepcopy(model), batch)
    with torch._dynamo.config.patch(allow_rnn=True):
        fuse(model).compile(backend="eager", fullgraph=True)
        actual = step(model, batch)
    assert actual[0].logits is None
    assert_same_step(actual, expected)


def trained(model, batch, folder, **settings):
    pytest.importorskip("accelerate")
    items = [{key: value[i] for key, value in batch.items()} | {"unused": 0} for i in (0, 1, 1, 0)]
    settings |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "max_steps": 2, "optim": "sgd"}
    arguments = transformers.TrainingArguments(folder, learning_rate=0.1, use_cpu=True, save_strategy="no", **settings)
    trainer = transformers.Trainer(model, arguments, train_dataset=items, eval_dataset=items)
    return trainer.train().training_loss, trainer.evaluate()["eval_loss"]


def test_trainer(tmp_path):
    stock, batch = transducer()
    model, start, logits = fuse(copy.deepcopy(stock)), copy.deepcopy(stock.state_dict()), []
    model.register_forward_hook(lambda module, inputs, output: logits.append(output.logits is not None))
    assert trained(model, batch, tmp_path) == pytest.approx(trained(stock, batch, tmp_path), rel=1e-4)
    assert logits == [False] * 4 + [True]
    moves = ({key: value.detach() - start[key] for key, value in each.named_parameters()} for each in (model, stock))
    assert_same_gradients(*moves, 1e-3)


def test_accelerates_mixed_precision_wraps_the_forward_method():
    accelerate = pytest.importorskip("accelerate")
    (late, batch), early = transducer(), fuse(transducer()[0])
    accelerate.state.AcceleratorState._reset_state(True)
    try:
        accelerate.Accelerator(cpu=True, mixed_precision="bf16").prepare(early, late)
    finally:
        accelerate.state.AcceleratorState._reset_state(True)
    with torch.backends.mkldnn.flags(enabled=False):
        with warns_once(None):
            assert early(**batch).logits is None
            assert unfuse(early)(**batch).logits is not None
            assert fuse(early)(**batch).logits is None
        with warns_once("before it was fused"):
            assert fuse(late)(**batch).logits is not None


@pytest.mark.slow
def test_ddp_and_fsdp(tmp_path):
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    assert (
        python(ROOT / "tests" / "fuse_distributed.py", tmp_path / "store", env=environment).stdout.count("agrees") == 10
    )


@pytest.mark.slow
def test_the_example_lowers_the_loss_of_the_model_that_it_saves(tmp_path):
    pytest.importorskip("transformers", "5.27", reason="an earlier Parakeet processor needs librosa")
    from tokenizers import Tokenizer, models

    pieces = ["<unk>", " ", "<pad>", *"aehinost", "<blank>"]
    letters = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, [], unk_token="<unk>"))
    letters.add_special_tokens(["<blank>"])
    tokenizer = transformers.ParakeetTokenizer(tokenizer_object=letters, pad_token="<pad>")
    for each in (transducer()[0], transformers.ParakeetProcessor(transformers.ParakeetFeatureExtractor(16), tokenizer)):
        each.save_pretrained(tmp_path)

    def losses(*arguments):
        example = [ROOT / "examples" / "finetune_parakeet.py", ROOT / "examples" / "speech", "--device", "cpu"]
        output = python(*example, "--model", tmp_path, *arguments).stdout
        return [float(each) for each in re.search(r"([\d.]+) before, ([\d.]+) after", output).groups()]

    before, after = losses("--steps", 10, "--learning-rate", 0.01, "--output", tmp_path)
    assert after < 0.8 * before
    assert losses("--steps", 0) == [after, after]
