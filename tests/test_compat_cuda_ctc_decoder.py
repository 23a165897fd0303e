"""The drop-in for torchaudio's CUDA CTC decoder, against every labelling of the frames."""

import importlib.util
import math
import pickle
import sys

import pytest
import torch
from alignkit.compat import torchaudio as ours
from alignkit.compat.torchaudio import CUCTCDecoder, CUCTCHypothesis, cuda_ctc_decoder
from decoding import all_sequences
from support import DTYPES, INF, NAN, assert_signature_of

# More tokens than classes, as icefall's files have, leave room for a beam that holds every sequence.
TOKENS = ["<blk>", "a", "b", *(f"#{index}" for index in range(61))]
PAUSE = [[0.1, 0.8, 0.1], [0.96, 0.03, 0.01], [0.1, 0.8, 0.1]]


def decoded(decoder, probabilities, device, dtype=torch.float32):
    log_prob = torch.tensor([probabilities]).log().to(device, dtype)
    return decoder(log_prob, torch.tensor([len(probabilities)], dtype=torch.int32, device=device))[0]


def test_signatures(monkeypatch):
    torchaudio = pytest.importorskip("torchaudio")
    # Only the Python is read, so a build without the decoder's library will do.
    monkeypatch.setattr(torchaudio._extension, "_load_lib", lambda name: True)
    path = f"{torchaudio.__path__[0]}/models/decoder/_cuda_ctc_decoder.py"
    spec = importlib.util.spec_from_file_location("peer", path)
    monkeypatch.setitem(sys.modules, "peer", peer := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(peer)
    for name in peer.__all__:
        assert_signature_of(getattr(ours, name), getattr(peer, name))
    assert_signature_of(CUCTCDecoder.__call__, peer.CUCTCDecoder.__call__)


@pytest.mark.parametrize("threshold", [1.0, 0.4])
def test_scores_are_sums_over_alignments(device, threshold):
    log_prob, lengths = (3 * torch.randn(3, 5, 3)).log_softmax(2), [5, 3, 4]
    log_prob[1, 3:] = NAN
    decoder = cuda_ctc_decoder(TOKENS, nbest=64, beam_size=64, blank_skip_threshold=threshold)
    found = decoder(
        log_prob.to(device, copy=True).requires_grad_(), torch.tensor(lengths, dtype=torch.int32, device=device)
    )
    is_skipped = log_prob[..., 0].exp() >= threshold
    assert is_skipped.any() == (threshold < 1)
    log_prob[is_skipped] = torch.tensor([0, -INF, -INF])
    for hypotheses, rows, length in zip(found, log_prob, lengths, strict=True):
        expected = {tokens: score for tokens, score in all_sequences(rows[:length].double()).items() if score > -INF}
        existing, missing = hypotheses[: len(expected)], hypotheses[len(expected) :]
        assert {tuple(each.tokens): each.score for each in existing} == pytest.approx(expected, abs=1e-4)
        assert all(each.words == [TOKENS[token] for token in each.tokens] for each in existing)
        assert existing == sorted(existing, key=lambda each: -each.score)
        assert missing == [CUCTCHypothesis([], [], -INF)] * (64 - len(expected))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_skipped_frame_parts_repeats_and_costs_nothing(device, dtype):
    (best,) = decoded(cuda_ctc_decoder(TOKENS), PAUSE, device, dtype)
    assert best == ([1, 1], ["a", "a"], pytest.approx(math.log(0.64), abs=3e-3))


def test_the_input_is_unchanged_and_may_have_any_strides(device):
    log_prob = torch.tensor([PAUSE, PAUSE]).log().permute(2, 1, 0).contiguous().permute(2, 1, 0).to(device)
    before = log_prob.clone()
    found = cuda_ctc_decoder(TOKENS)(log_prob, torch.tensor([3, 0]))
    assert [best.tokens for (best,) in found] == [[1, 1], []] and torch.equal(log_prob, before)


def test_another_blank(device):
    (best,) = decoded(CUCTCDecoder(["b", "a", "-"], blank_id=2), [row[::-1] for row in PAUSE], device)
    assert best == ([1, 1], ["a", "a"], pytest.approx(math.log(0.64), abs=1e-4))


@pytest.mark.gpu
def test_a_stream_of_its_own():
    stream, log_prob = torch.cuda.Stream(), torch.zeros(1, 3, 3, device="cuda")
    values = torch.tensor([PAUSE], device="cuda").log()
    decoder = CUCTCDecoder(TOKENS, cuda_stream=stream)
    decoder(log_prob, torch.tensor([3]))
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        log_prob.copy_(values)
    assert decoder(log_prob, torch.tensor([3]))[0][0].tokens == [1, 1]


def test_a_file_of_tokens(tmp_path):
    path = tmp_path / "tokens.txt"
    path.write_bytes("\ufeff<blk> 0\r\n▁a\t1\r\nb\r\n\r\n".encode())
    decoder = pickle.loads(pickle.dumps(cuda_ctc_decoder(str(path))))
    assert (decoder.vocab_list, decoder.beam_size) == (["<blk>", "▁a", "b"], 3)
    path.write_text("<blk>\n \na\n")
    with pytest.raises(ValueError, match=r"line 2 of .* has no token"):
        cuda_ctc_decoder(path)


def test_refusals(device):
    with pytest.raises(AssertionError, match=r"blank_skip_threshold is 1\.5"):
        cuda_ctc_decoder(TOKENS, blank_skip_threshold=1.5)
    with pytest.raises(ValueError, match="nbest is 11"):
        cuda_ctc_decoder(TOKENS, nbest=11)
    with pytest.raises(RuntimeError, match=r"log_prob\[0\] holds NaN"):
        decoded(cuda_ctc_decoder(TOKENS), [[NAN, 0.5, 0.5]], device)
    with pytest.raises(ValueError, match="has the class 2, but there are 2 tokens"):
        decoded(cuda_ctc_decoder(TOKENS[:2]), [[0.1, 0.1, 0.8]], device)
    with pytest.raises(RuntimeError, match=r"encoder_out_lens\[0\] is 4"):
        cuda_ctc_decoder(TOKENS)(torch.zeros(1, 3, 3, device=device), torch.tensor([4], device=device))
