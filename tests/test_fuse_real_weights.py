"""`fuse` on the real Parakeet TDT in float32. These need `--speech=FOLDER`, and `pytest -s` shows the errors."""

import copy
from collections import defaultdict

import pytest
import torch
from alignkit.torch import fuse, tdt_loss, unfuse
from fuse_support import gradients
from support import relative_error

transformers = pytest.importorskip("transformers")

MODEL = "nvidia/parakeet-tdt-0.6b-v3"


@pytest.fixture(scope="module")
def parakeet(request):
    """The model without dropout, and a batch of the four shortest clips."""
    folder = request.config.getoption("--speech") or pytest.skip("needs real clips: pass --speech=FOLDER")
    soundfile, device = pytest.importorskip("soundfile"), "cuda" if torch.cuda.is_available() else "cpu"
    try:
        model = transformers.ParakeetForTDT.from_pretrained(MODEL, dtype=torch.float32).to(device)
        processor = transformers.AutoProcessor.from_pretrained(MODEL)
    except OSError as error:
        pytest.skip(f"{MODEL} cannot be downloaded: {error}")
    clips = sorted(folder.glob("*.flac"), key=lambda path: path.stat().st_size)[:4]
    audio, texts = [soundfile.read(each)[0] for each in clips], [each.with_suffix(".txt").read_text() for each in clips]
    # cuDNN would round to TF32, and its LSTM has no gradient in evaluation mode.
    with torch.backends.cudnn.flags(enabled=False):
        yield model, processor(audio, text=[each.strip() for each in texts], sampling_rate=16000).to(device)


def report(title, errors):
    print(f"\n{title}:", ", ".join(f"{name} {error:.1e}" for name, error in errors.items()))
    return errors.values()


def norms_by_part(tensors):
    squares = defaultdict(float)
    for name, each in tensors.items():
        squares[name.split(".")[0]] += float(each.double().square().sum())
    return {part: total**0.5 for part, total in squares.items()}


def test_against_the_stock_model(parakeet):
    model, batch = parakeet
    expected = unfuse(model)(**batch).loss
    expected.backward()
    sizes = norms_by_part(gradients(model))
    actual = fuse(model, logits_in_eval=False)(**batch)
    assert actual.logits is None
    # This leaves the gradients' differences, and spares a second 2.3 GiB.
    (-actual.loss).backward()
    errors = {part: difference / sizes[part] for part, difference in norms_by_part(gradients(model)).items()}
    model.zero_grad()
    errors["loss"] = relative_error(actual.loss.detach(), expected.detach())
    assert set(errors) == {"encoder", "encoder_projector", "decoder", "joint", "loss"}
    assert all(each < 1e-3 for each in report("against the stock model", errors))


def test_the_joiner_against_float64(parakeet):
    model, batch = parakeet
    with torch.no_grad():
        encoded = model.get_audio_features(batch["input_features"], batch["attention_mask"])
        predictor = model.decoder(batch["decoder_input_ids"])
    inputs = [encoded.pooler_output.requires_grad_(), predictor.requires_grad_()]
    with model.decoder.register_forward_hook(lambda *_: predictor):
        fused = fuse(model, logits_in_eval=False)(**batch, encoder_outputs=encoded)
    assert fused.logits is None

    joint, lengths = copy.deepcopy(model.joint).double(), (batch["labels"] != model.config.pad_token_id).sum(-1)
    logits = joint(predictor.double()[:, None], encoded.pooler_output.double()[:, :, None])
    options = {"blank": model.config.blank_token_id, "durations": model.config.durations, "reduction": "mean_per_label"}
    exact = tdt_loss(logits, batch["labels"], encoded.attention_mask.sum(-1), lengths, **options)
    results = [
        [loss.detach(), *torch.autograd.grad(loss, [*inputs, *module.parameters()])]
        for loss, module in [(fused.loss, model.joint), (exact, joint)]
    ]
    errors = dict(zip(["loss", "encoder", "predictor", "weight", "bias"], map(relative_error, *results), strict=True))
    assert all(each < 1e-4 for each in report("against float64", errors))
