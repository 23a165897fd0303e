"""The transformers drop-ins, alone and inside that library's own models."""

import pytest
import soundfile
import torch
from alignkit.compat import transformers as ours
from alignkit.torch import ctc_loss
from support import (
    ROOT,
    assert_close,
    assert_like_peer,
    assert_signature_of,
    ctc,
    differentiate,
    finite,
    on_reference,
    relative_error,
    transducer,
)

transformers = pytest.importorskip("transformers")
peers = pytest.importorskip("transformers.loss.loss_utils")

REDUCTIONS = ["none", "sum", "mean", "mean_batch", "mean_volume"]
WAV2VEC2 = "facebook/wav2vec2-base-960h"


def peer_of(name):
    return getattr(peers, name, None) or pytest.skip(f"this transformers has no {name}")


@pytest.mark.parametrize("name", ours.__all__)
def test_signatures(name):
    assert_signature_of(getattr(ours, name), peer_of(name))


@pytest.mark.parametrize("reduction", REDUCTIONS[:3])
def test_ctc(device, reduction):
    problem = finite(ctc([12, 9, 4], [1, 1, 1], 6)).to(device)
    labels = torch.tensor([[1, -100, 1, 0, 5], [0, 3, 2, -100, -100], [-100] * 5])
    arguments = (labels, problem.frames, 0, reduction)
    assert_like_peer(ours.ForCTCLoss, peer_of("ForCTCLoss"), [problem.logits], *arguments, num_items_in_batch=3)


@pytest.mark.parametrize("ignore_index", [-100, 7, 2**40, None])
@pytest.mark.parametrize("has_host_labels", [False, True])
def test_ctc_drops_labels_anywhere_in_long_rows(device, ignore_index, has_host_labels):
    problem = ctc([700, 650, 20], [290, 257, 0], 7).to(device)
    labels = torch.tensor([ignore_index or 0, 0])[torch.randint(2, (3, 600))]
    for row, targets, length in zip(labels, problem.targets.cpu(), problem.labels.tolist(), strict=True):
        row[torch.randperm(600)[:length].sort().values] = targets[:length]
    batch = (labels if has_host_labels else labels.to(device), problem.frames)
    actual = differentiate(ours.ForCTCLoss, [problem.logits], batch, blank_token_id=0, ignore_index=ignore_index)
    for got, wanted in zip(
        actual,
        on_reference(ctc_loss, [problem.logits], problem.batch, blank=0, reduction="mean_per_label"),
        strict=True,
    ):
        assert_close(got, wanted)


def test_ctc_names_a_bad_label_by_its_place_among_the_dropped_ones(device):
    logits, frames = torch.randn(1, 5, 4, device=device), torch.tensor([5])
    with pytest.raises(ValueError, match=r"labels\[0\]\[3\] is 9"):
        ours.ForCTCLoss(logits, torch.tensor([[-100, 0, 1, 9]]), frames, 0)


def test_ctc_compiles(device):
    problem = ctc([12, 9], [4, 2], 6).to(device)
    compiled = torch.compile(ours.ForCTCLoss, backend="aot_eager", fullgraph=True)
    assert_like_peer(compiled, ours.ForCTCLoss, [problem.logits], problem.targets, problem.frames, 0)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_rnnt_and_tdt(device, reduction):
    problem = finite(transducer([9, 6, 7], [4, 2, 3], 6)).to(device)
    scores, options = [problem.logits], {"reduction": reduction, "unknown": 1}
    assert_like_peer(ours.ParakeetForRNNTLoss, peer_of("ParakeetForRNNTLoss"), scores, *problem.batch, 0, **options)
    scores.append(torch.randn_like(problem.logits[..., :3]))
    for durations in ([0, 1, 2], [1, 0, 3]):
        arguments = (*problem.batch, 0, durations, 0.05)
        assert_like_peer(ours.ParakeetForTDTLoss, peer_of("ParakeetForTDTLoss"), scores, *arguments, **options)


@pytest.mark.parametrize(
    ("cut", "is_copied"),
    [
        (lambda x: (x[..., :6], x[..., 6:]), False),
        (lambda x: x.split([6, 3], -1), False),
        (lambda x: (x[:, 1:, :, 1:6], x[:, 1:, :, 6:]), False),
        (lambda x: (x[..., 3:], x[..., :3]), True),
        (lambda x: (x[..., :6], x[..., 6:].detach()), True),
        (lambda x: (x[:, 1:, :, :6], x[:, :-1, :, 6:]), True),
    ],
)
def test_adjacent_slices_are_not_copied(device, cut, is_copied):
    logits = torch.randn(2, 8, 3, 9, device=device)
    batch = [torch.tensor(each, device=device) for each in ([[1, 2], [3, 1]], [7, 5], [2, 1])]

    def through_slices(function):
        return lambda logits: function(*cut(logits.flatten(0, 2).mul(2).view_as(logits)), *batch, 0, [0, 1, 2])

    assert_like_peer(through_slices(ours.ParakeetForTDTLoss), through_slices(peer_of("ParakeetForTDTLoss")), [logits])
    joined = ours._joined(*cut(logits.requires_grad_()))
    assert (joined.untyped_storage().data_ptr() != logits.data_ptr()) == is_copied


def assert_the_swap_changes_nothing(model, name, tolerance=1e-4, **inputs):
    def step():
        torch.manual_seed(0)
        transformers.set_seed(0)
        model.zero_grad()
        loss = model(**inputs).loss
        loss.backward()
        return loss.detach(), torch.cat([each.grad.flatten() for each in model.parameters() if each.grad is not None])

    def counted(*arguments, **options):
        calls.append(1)
        return getattr(ours, name)(*arguments, **options)

    peer_of(name)
    calls, expected = [], step()
    model.loss_function = counted
    assert max(map(relative_error, step(), expected)) < tolerance
    assert calls == [1]


@pytest.mark.parametrize("kind", ["CTC", "RNNT", "TDT"])
def test_a_parakeet_model(device, kind):
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 48}
    options = {"encoder_config": {**sizes, "subsampling_conv_channels": 8}, "vocab_size": 12, "pad_token_id": 11}
    labels = torch.tensor([[3, 1, 4, 1], [5, 9, 11, 11]], device=device)
    inputs = {"input_features": torch.randn(2, 120, 80, device=device), "labels": labels}
    inputs["attention_mask"] = torch.arange(120, device=device) < torch.tensor([[120], [90]], device=device)
    if kind != "CTC":
        options |= {"blank_token_id": 11, "decoder_hidden_size": 16, "num_decoder_layers": 1}
        inputs["decoder_input_ids"] = torch.nn.functional.pad(labels, (1, 0), value=11)
    name = "ForCTCLoss" if kind == "CTC" else f"ParakeetFor{kind}Loss"
    peer_of(name)
    model = getattr(transformers, f"ParakeetFor{kind}")(getattr(transformers, f"Parakeet{kind}Config")(**options))
    # On a GPU the model's own products round more coarsely than the losses differ.
    assert_the_swap_changes_nothing(model.to(device).train(), name, 1e-4 if device == "cpu" else 2e-3, **inputs)


@pytest.mark.slow
def test_a_wav2vec2_fine_tuning_step():
    try:
        model = transformers.Wav2Vec2ForCTC.from_pretrained(WAV2VEC2)
        processor = transformers.Wav2Vec2Processor.from_pretrained(WAV2VEC2)
    except OSError as error:
        pytest.skip(f"{WAV2VEC2} cannot be downloaded: {error}")
    clips = [ROOT / "examples" / "speech" / name for name in "12"]
    audio = [soundfile.read(clip.with_suffix(".flac"))[0] for clip in clips]
    inputs = processor(audio=audio, sampling_rate=16000, padding=True, return_tensors="pt")
    text = processor.tokenizer(
        [clip.with_suffix(".txt").read_text().strip().upper() for clip in clips], padding=True, return_tensors="pt"
    )
    model.config.apply_spec_augment = False  # This checkpoint lacks the mask's embedding.
    model.freeze_feature_encoder()
    labels = text.input_ids.masked_fill(text.attention_mask == 0, -100)
    assert_the_swap_changes_nothing(model.train(), "ForCTCLoss", labels=labels, **inputs)


def test_ctc_takes_what_pytorchs_loss_lets_the_peer_take(device):
    peer = pytest.importorskip("transformers.loss.loss_ctc").ForCTCLoss
    logits, labels = torch.randn(1, 6, 5, device=device), torch.tensor([1, -100, 3], device=device)
    assert_like_peer(ours.ForCTCLoss, peer, [logits], labels, torch.tensor([[5]]), 0, "elementwise_mean")
