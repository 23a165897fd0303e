"""`fuse` on each of transformers' own classes, against the stock model."""

import copy
import functools
import inspect
import io
import warnings

import pytest
import torch
from alignkit.compat.transformers import ParakeetForTDTLoss
from alignkit.torch import fuse, rnnt_loss, unfuse
from fuse_support import (
    BLANK,
    ENCODER,
    PAD,
    assert_same_step,
    check_fused,
    model_class,
    step,
    transducer,
    warns_once,
)

transformers = pytest.importorskip("transformers")

PARAKEETS = ["ParakeetForRNNT", "ParakeetForTDT"]
NEMOTRONS = ["NemotronAsrStreamingForRNNT", "Nemotron3_5AsrForRNNT"]
CTC_MODELS = sorted(name for name in dir(transformers) if name.endswith("ForCTC") and name != "AutoModelForCTC")


def test_every_transducer_is_tested():
    names = {name for name in dir(transformers) if name.endswith(("ForRNNT", "ForTDT")) and "Auto" not in name}
    assert names <= {*PARAKEETS, *NEMOTRONS}


@pytest.mark.parametrize("name", PARAKEETS)
@pytest.mark.parametrize("options", [{}, {"reduction": "none", "sigma": 0.05, "num_items_in_batch": 3}], ids=len)
def test_loss_and_gradients_are_the_stock_models(device, name, options):
    check_fused(*transducer(name, device), **options)


def test_durations_in_any_order(device):
    check_fused(*transducer(device=device, durations=[2, 0, 1]))


@pytest.mark.parametrize("name", NEMOTRONS)
@pytest.mark.parametrize("padding", [BLANK, PAD])
def test_nemotron_gets_the_loss_of_its_logits(device, name, padding):
    stock, batch = transducer(name, device)
    model = fuse(copy.deepcopy(stock))
    labels = torch.tensor([[3, PAD, 4, 1], [5, 9, padding, padding]], device=device)

    def add_loss(module, arguments, output):
        frames = module.get_audio_features(batch["input_features"], batch["attention_mask"]).attention_mask.sum(-1)
        output.loss = rnnt_loss(output.logits, labels, frames, [4, 2], blank=BLANK, reduction="mean_volume")

    stock.register_forward_hook(add_loss)
    expected, actual = step(stock, {**batch, "labels": None}), step(model, {**batch, "labels": labels})
    assert_same_step(actual, expected)
    assert set(actual[0]) == set(expected[0]) - {"logits"}
    # The stock method, which a subclass may call, passes the loss function these arguments.
    logits, encoded = expected[0].logits, stock.get_audio_features(batch["input_features"], batch["attention_mask"])
    assert torch.isclose(model.loss_function(logits=logits, labels=labels, encoder_outputs=encoded), expected[0].loss)


@pytest.mark.parametrize("name", PARAKEETS)
def test_outputs_in_each_mode(name):
    stock, batch = transducer(name)
    model, unlabelled = fuse(copy.deepcopy(stock)), {**batch, "labels": None}
    with torch.no_grad():
        expected = stock.eval()(**batch, output_hidden_states=True)
        torch.testing.assert_close(dict(model.eval()(**batch, output_hidden_states=True)), dict(expected))
        torch.testing.assert_close(model(**batch, return_dict=False), stock(**batch, return_dict=False))
        fuse(model, logits_in_eval=False)
        del (wanted := dict(expected))["logits"]
        torch.testing.assert_close(dict(model(**batch, output_hidden_states=True)), wanted)
        features, mask, tokens, labels = batch.values()
        encoded = model.get_audio_features(features, mask)
        torch.testing.assert_close(model(None, None, tokens, None, None, encoded, labels).loss, expected.loss)
        assert torch.equal(model(**unlabelled).logits, expected.logits)
        settings = {"max_new_tokens": 4, "decoder_start_token_id": BLANK, "suppress_tokens": list(range(12, 17))}
        assert torch.equal(*(each.generate(features, attention_mask=mask, **settings)[0] for each in (model, stock)))
        assert model.train()(**unlabelled).logits.shape == expected.logits.shape


def test_the_model_stays_what_it_was(tmp_path):
    model, batch = transducer()
    other, stock_class, attributes = copy.deepcopy(model), type(model), set(vars(model))
    signature, expected = inspect.signature(model.forward), step(other, batch)
    model.save_pretrained(tmp_path / "stock")
    assert fuse(fuse(model)) is model
    model.save_pretrained(tmp_path / "fused")
    stock, fused = ({each.name: each.read_bytes() for each in (tmp_path / it).iterdir()} for it in ("stock", "fused"))
    assert stock == fused
    assert (repr(model), inspect.signature(model.forward)) == (repr(other), signature)
    assert other(**batch).logits is not None
    assert other.loss_function.__module__.startswith("transformers.")

    assert unfuse(unfuse(model)) is model
    assert (type(model), set(vars(model))) == (stock_class, attributes)
    assert torch.equal(step(model, batch)[0].loss, expected[0].loss)


def pickled(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_a_copy_is_fused_and_on_its_own(duplicate):
    model, batch = transducer()
    expected = step(copy.deepcopy(model), batch)
    twin = duplicate(fuse(model))
    torch.nn.init.zeros_(unfuse(model).joint.head.weight)
    actual = step(twin, batch)
    assert actual[0].logits is None
    assert_same_step(actual, expected)
    assert (type(unfuse(twin)), set(vars(twin))) == (type(model), set(vars(model)))


def test_a_replica_of_data_parallel_reads_its_own_layers():
    model, batch = transducer()
    other, replica = transducer()[0], fuse(model)._replicate_for_data_parallel()
    replica._modules.update(other._modules)
    assert_same_step(step(replica, batch), step(copy.deepcopy(other), batch))


def test_options_that_are_bound_to_the_loss_function_count():
    model, batch = transducer()
    bound = model.loss_function = functools.partial(model.loss_function, sigma=0.1, reduction="sum")
    assert unfuse(check_fused(model, batch)).loss_function.keywords == bound.keywords


def doubled_loss(**arguments):
    return 2 * ParakeetForTDTLoss(**arguments)


def test_a_loss_function_of_the_users_is_kept():
    model, batch = transducer()
    fused = fuse(copy.deepcopy(model))
    model.loss_function = fused.loss_function = doubled_loss
    check_fused(model, batch, "keeps its own loss")
    with warns_once("keeps its own loss"):
        assert_same_step(step(fused, batch), step(model, batch))
    assert unfuse(fused).loss_function is doubled_loss


def test_a_subclass_is_fused_unless_it_has_its_own_forward():
    model, batch = transducer()
    model.__class__ = type("Renamed", (type(model),), {})
    check_fused(model, batch)

    class Regularised(type(model)):
        def forward(self, **arguments):
            output = super().forward(**arguments)
            output.loss = output.loss + output.logits.square().mean()
            return output

    model.__class__ = Regularised
    assert check_fused(model, batch, "Regularised has a forward").loss_function is ParakeetForTDTLoss


def test_bad_input_is_named():
    for function in (fuse, unfuse):
        with pytest.raises(TypeError, match=r"Linear, but must be .*ParakeetForTDT.*Wav2Vec2ForCTC"):
            function(torch.nn.Linear(1, 1))
    with pytest.raises(TypeError, match=r"model is a builtins\.str"):
        fuse("nvidia/parakeet-tdt-0.6b-v3")
    model, batch = transducer()
    with pytest.raises(TypeError, match="logits_in_eval is 'no'"):
        fuse(model, logits_in_eval="no")
    with pytest.raises(ValueError, match="without decoder_input_ids"):
        fuse(model)(**{**batch, "decoder_input_ids": None})
    with pytest.raises(ValueError, match=r"labels\[1\]\[2\] is -100"):
        model(**{**batch, "labels": batch["labels"].masked_fill(batch["labels"] == PAD, -100)})
    with pytest.raises(ValueError, match="reduction is 'max'"):
        model(**batch, reduction="max")
    with pytest.raises(TypeError, match="multiple values"):
        model(batch["input_features"], **batch)


@pytest.mark.parametrize("name", PARAKEETS)
def test_no_value_is_read_on_the_host(name):
    model, batch = transducer(name, "meta")
    assert step(fuse(model), batch)[0].loss.is_meta


@pytest.mark.gpu
@pytest.mark.parametrize("name", PARAKEETS)
def test_a_gpu_is_waited_for_no_more_than_without_a_joiner(name):
    model, batch = transducer(name, "cuda")

    def without_joiner():
        encoded = model.get_audio_features(batch["input_features"], batch["attention_mask"])
        return encoded.pooler_output.sum() + model.decoder(batch["decoder_input_ids"]).sum()

    def waits(loss):
        loss().backward()  # Compiles the kernels.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                loss().backward()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("called a synchronizing" in str(each.message) for each in caught)

    assert (
        waits(lambda: fuse(model)(**batch).loss) <= waits(without_joiner) < waits(lambda: unfuse(model)(**batch).loss)
    )


def ctc_model(name, **options):
    cls = model_class(name)
    convolutions = {"conv_dim": (8, 8), "conv_stride": (2, 2), "conv_kernel": (4, 3), "num_conv_pos_embeddings": 4}
    small = {**ENCODER, **convolutions, "num_conv_pos_embedding_groups": 2, "num_key_value_heads": 2, "head_dim": 8}
    small |= {"subsampling_conv_channels": 4, "num_mel_bins": 16, "feature_projection_input_dim": 16, "layerdrop": 0.0}
    small |= {"vocab_size": 12, "apply_spec_augment": False, "num_hidden_layers": 2, "subsample_layers": [0]}
    config = cls.config_class()
    for part in [config, *(getattr(config, key) for key in config.sub_configs)]:
        for key in small.keys() & vars(part).keys():
            setattr(part, key, small[key])
        part.num_feat_extract_layers = 2
    config.update({"pad_token_id": BLANK, "blank_token_id": BLANK, **options})
    model = cls(config).train()
    inputs, mask = list(inspect.signature(model.forward).parameters)[:2]
    width = model.encoder.input_linear.in_features if name.startswith("Granite") else 16
    batch = {inputs: torch.randn((2, 96) if inputs == "input_values" else (2, 96, width))}
    batch[mask] = (torch.arange(96) < torch.tensor([[96], [71]])).long()
    if name.startswith("OmniASR"):
        batch[inputs] = batch[inputs][:, None]
    padding = -100 if hasattr(model, "lm_head") else BLANK
    return model, {**batch, "labels": torch.tensor([[3, 3, 4, 1], [5, padding, 9, padding]])}


def check_ctc(model, batch):
    expected = step(copy.deepcopy(model), batch)
    with warns_once(None):
        actual = step(fused := copy.deepcopy(fuse(model)), batch)
    assert_same_step(actual, expected)
    assert list(actual[0]) == list(expected[0])
    assert "CtcLoss" in ancestors(expected)
    assert "CtcLoss" not in ancestors(actual)
    assert "CtcLoss" in ancestors(step(unfuse(fused), batch))


def ancestors(result):
    """The names of the last few operations behind the loss."""
    nodes = [result[0].loss.grad_fn]
    for _ in range(3):
        nodes += [parent for node in nodes for parent, _ in node.next_functions if parent]
    return " ".join(node.name() for node in nodes)


@pytest.mark.parametrize("name", CTC_MODELS)
def test_each_ctc_model(device, name):
    model, batch = ctc_model(name)
    check_ctc(model.to(device), {key: value.to(device) for key, value in batch.items()})


@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_ctc_without_a_mask_and_with_an_impossible_item(reduction):
    model, batch = ctc_model("Wav2Vec2ForCTC", ctc_loss_reduction=reduction, ctc_zero_infinity=True)
    labels = torch.tensor([[3] * 20, [5, 9] + [-100] * 18])
    check_ctc(model, {"input_values": batch["input_values"], "labels": labels})
