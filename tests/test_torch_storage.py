"""Tensors whose storage is gone or is of another kind, and `inplace` beside saved-tensor hooks."""

from functools import partial

import pytest
import torch
from alignkit import torch as native
from alignkit.compat import apex, k2, optimized_transducer, speechbrain, torchaudio, transformers, warp_rnnt
from alignkit.compat import torch as like_pytorch
from alignkit.torch import ctc_align, ctc_loss, joint_rnnt_loss, rnnt_loss
from operations import CALLS, calls, on_device
from support import assert_close, ctc, differentiate, finite, joiner, transducer
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.utils.checkpoint import checkpoint

GONE = "its storage was freed or shrunk"
ROUTES = {"eager": lambda function: function, "operators": torch.func.functionalize}


def in_a_buffer(tensor):
    """A copy that lies at an offset, so that its address is not null once the storage is freed."""
    flat = torch.cat([tensor.new_zeros(100), tensor.flatten()])
    return flat[100:].view(tensor.shape)


def shrink(tensor, is_freed):
    storage = tensor.untyped_storage()
    storage.resize_(0 if is_freed else storage.nbytes() - 1)


def run_with(call, place, tensor):
    """The call with `tensor` for one of its tensors."""
    tensors, count = [*call.scores, *call.rest], len(call.scores)
    tensors[place] = tensor
    return call.run(native, tensors[:count], tensors[count:])


@pytest.mark.parametrize("is_freed", [True, False])
@pytest.mark.parametrize("name", CALLS)
def test_storage_that_is_gone_before_the_call(device, name, is_freed):
    call = on_device(calls()[name], device)
    for place, tensor in enumerate([*call.scores, *call.rest]):
        damaged = in_a_buffer(tensor)
        shrink(damaged, is_freed)
        # PyTorch itself makes the view of this encoder.
        kind, cause = (
            (RuntimeError, "out of bounds for storage") if (name, place) == ("prune", 0) else (ValueError, GONE)
        )
        with pytest.raises(kind, match=cause):
            run_with(call, place, damaged)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("is_freed", [True, False])
@pytest.mark.parametrize("name", [name for name, call in calls().items() if call.is_loss or "logprobs" in name])
def test_storage_that_is_gone_before_the_backward_pass(device, name, is_freed, route):
    call = on_device(calls()[name], device)
    for place, tensor in enumerate(call.scores):
        scores = in_a_buffer(tensor).requires_grad_()
        output = ROUTES[route](run_with)(call, place, scores)[0]
        shrink(scores, is_freed)
        with pytest.raises(ValueError, match=GONE):
            output.sum().backward()


@pytest.mark.parametrize("is_freed", [True, False])
def test_other_tensors_whose_storage_is_gone(device, is_freed):
    def damaged(tensor):
        shrink(tensor := in_a_buffer(tensor), is_freed)
        return tensor

    problem, layers = transducer([5, 3], [2, 3], 4).to(device), joiner([5, 3], [2, 3], 4, 6).to(device)
    lines, logits = ctc([5, 4], [2, 3], 4).concatenated(), in_a_buffer(problem.logits).requires_grad_()
    losses = [rnnt_loss(logits, *problem.batch, blank=0, reduction="none", inplace=i == 2) for i in range(3)]
    with pytest.raises(ValueError, match=f"^target_lengths .*{GONE}"):
        ctc_align(lines.logits.to(device), lines.targets, lines.frames, damaged(lines.labels), blank=0)
    with pytest.raises(ValueError, match=f"^seed .*{GONE}"):
        seed = damaged(torch.tensor(3, device=device))
        joint_rnnt_loss(*layers.inputs, *layers.batch, blank=0, activation="relu", dropout=0.1, seed=seed)
    shrink(logits, is_freed)
    with pytest.raises(ValueError, match=f"^logits .*{GONE}"):
        losses[2].sum().backward()

    loss = rnnt_loss(problem.logits.requires_grad_(), *problem.batch, blank=0, reduction="none")
    with pytest.raises(ValueError, match=f"^the upstream gradient .*{GONE}"):
        loss.backward(damaged(torch.ones_like(loss)), retain_graph=True)
    shrink(loss.grad_fn.saved_tensors[0], is_freed)
    with pytest.raises(ValueError, match=f"^workspace .*{GONE}"):
        loss.sum().backward()


def drop_ins():
    """Calls that have PyTorch read a tensor before the core does, each with its tensors."""
    lattice, sides = torch.randn(2, 4, 3, 5), [torch.randn(2, 4, 5), torch.randn(2, 3, 5)]
    labels, *lengths = batch = [torch.tensor(each) for each in ([[1, 2], [2, 1]], [4, 3], [2, 1])]
    narrow, ranges = [each.short() for each in batch], torch.arange(3).repeat(2, 4, 1)
    shifted = torch.tensor([[1, 1, 2, 4], [0, 0, 1, 3]])
    return {
        "ctc": (like_pytorch.ctc_loss, [torch.randn(4, 2, 5), *narrow]),
        "forced_align": (torchaudio.forced_align, [sides[0], labels, *narrow[1:]]),
        "cuda_ctc_decoder": (torchaudio.cuda_ctc_decoder(list("-abcd")), [sides[0], lengths[0]]),
        "merge_tokens": (torchaudio.merge_tokens, [lengths[0], torch.randn(2)]),
        "k2": (lambda x, y, box: k2.rnnt_loss(x, y, 0, box), [lattice, labels, shifted]),
        "k2_simple": (
            lambda lm, am, y: k2.rnnt_loss_simple(lm, am, y, 0, shifted),
            [sides[1].half(), sides[0], labels],
        ),
        "k2_pruned": (lambda *each: k2.rnnt_loss_pruned(*each, 0, shifted), [lattice, labels, ranges]),
        "k2_ranges": (
            partial(k2.get_rnnt_prune_ranges, s_range=3),
            [torch.rand(2, 2, 5), torch.rand(2, 3, 4), shifted],
        ),
        "k2_modified": (
            partial(k2.get_rnnt_prune_ranges, s_range=3),
            [torch.rand(2, 2, 4), torch.rand(2, 3, 4), shifted],
        ),
        "k2_logprobs": (
            lambda lm, am, y, box: k2.get_rnnt_logprobs(lm, am, y, 0, boundary=box),
            [*sides[::-1], labels, shifted],
        ),
        "k2_logprobs_pruned": (lambda *each: k2.get_rnnt_logprobs_pruned(*each, 0), [lattice, labels, ranges]),
        "k2_recursion": (k2.mutual_information_recursion, [torch.rand(2, 2, 5), torch.rand(2, 3, 4), shifted]),
        "speechbrain": (partial(speechbrain.ctc_loss, blank_index=0), [sides[0], narrow[0], *torch.ones(2, 2)]),
        "warp_rnnt": (
            partial(warp_rnnt.rnnt_loss, average_frames=True, compact=True),
            [torch.randn(18, 5), torch.tensor([1, 2, 2]), *lengths],
        ),
        "apex": (partial(apex.TransducerJoint(True), packed_batch=11), [*sides, *lengths, torch.tensor([8, 11]).int()]),
        "ForCTCLoss": (partial(transformers.ForCTCLoss, blank_token_id=0), [sides[0], *narrow[:2]]),
        "ParakeetForTDTLoss": (
            partial(transformers.ParakeetForTDTLoss, blank_token_id=0, durations=[0, 1]),
            [lattice, torch.randn(2, 4, 3, 2), *narrow],
        ),
        "optimized_transducer": (
            lambda *each: optimized_transducer.transducer_loss(*each, 0, True, True),
            [torch.randn(18, 5), *batch],
        ),
        "option": (lambda x, y, z: rnnt_loss(x, y, blank=0, delay_penalty=z), [lattice, labels, torch.tensor(0.1)]),
    }


@pytest.mark.parametrize("name", drop_ins())
def test_storage_that_is_gone_before_pytorch_reads_it(device, name):
    function, tensors = drop_ins()[name]
    tensors = [each.to(device) for each in tensors]
    function(*tensors)
    for place, tensor in enumerate(tensors):
        shrink(damaged := in_a_buffer(tensor), is_freed=True)
        # Where PyTorch makes a view or a copy first, the error is its own.
        with pytest.raises((ValueError, RuntimeError), match=f"{GONE}|out of bounds for storage|not allocated yet"):
            function(*tensors[:place], damaged, *tensors[place + 1 :])


def test_storage_that_is_back_in_time(device):
    """As sharded training frees and gathers its parameters."""
    problem = transducer([5, 3], [2, 3], 4).to(device)
    logits = in_a_buffer(problem.logits).requires_grad_()
    loss, storage = rnnt_loss(logits, *problem.batch, blank=0), logits.untyped_storage()
    kept = storage.clone()
    storage.resize_(0)
    storage.resize_(kept.nbytes())
    storage.copy_(kept)
    expected = differentiate(rnnt_loss, [problem.logits], problem.batch, blank=0)[1]
    assert torch.equal(torch.autograd.grad(loss, logits)[0], expected)


def test_zero_tensors(device):
    problem = finite(ctc([5, 4], [2, 3], 4)).to(device)
    ctc_loss(problem.logits.requires_grad_(), *problem.batch, blank=0).sgn().backward()
    assert not problem.logits.grad.any()
    zeros = torch._efficientzerotensor((3, 5, 4), device=device)[1:]
    expected = ctc_loss(torch.zeros_like(problem.logits), *problem.batch, blank=0)
    assert ctc_loss(zeros, *problem.batch, blank=0) == expected


@pytest.mark.parametrize("route", ROUTES)
def test_a_sparse_upstream_gradient(device, route):
    problem, second = finite(ctc([5, 4], [2, 3], 4)).to(device), torch.tensor([1], device=device)

    def loss(logits, is_sparse):
        losses = ROUTES[route](ctc_loss)(logits, *problem.batch, blank=0, reduction="none")
        return losses.gather(0, second, sparse_grad=is_sparse)

    assert_close(*(differentiate(loss, [problem.logits], [is_sparse])[1] for is_sparse in [True, False]))


@pytest.fixture
def mesh():
    """One process on its own."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    yield init_device_mesh("cpu", (1,))
    torch.distributed.destroy_process_group()


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("kind", ["jagged", "nested", "sparse", "DTensor"])
def test_other_kinds_of_tensor_are_named(mesh, kind):
    from torch.distributed.tensor import DTensor

    convert = {
        "jagged": lambda x: torch.nested.nested_tensor([x, x], layout=torch.jagged),
        "nested": lambda x: torch.nested.nested_tensor([x, x]),
        "sparse": torch.Tensor.to_sparse,
        "DTensor": lambda x: DTensor.from_local(x, mesh),
    }[kind]
    for call in calls().values():
        for place, tensor in enumerate([*call.scores, *call.rest]):
            with pytest.raises(TypeError, match="is a DTensor" if kind == "DTensor" else "is a sparse or nested"):
                run_with(call, place, convert(tensor))


@pytest.mark.parametrize("route", ROUTES)
def test_an_option_that_requires_a_gradient_is_refused(route):
    problem, penalty = transducer([5, 3], [2, 3], 4), torch.nn.Parameter(torch.tensor(0.1))
    with pytest.raises(TypeError, match="options have no derivative"):
        ROUTES[route](lambda x: rnnt_loss(x, *problem.batch, blank=0, delay_penalty=penalty))(problem.logits)


@pytest.mark.parametrize("place", ["checkpoint", "hooks", "producer", "view"])
def test_inplace_spares_what_hooks_hold(device, place):
    problem = finite(transducer([5, 3], [2, 3], 4)).to(device)

    def loss(scores, inplace=True):
        return rnnt_loss(scores, *problem.batch, blank=0, fused_log_softmax=False, inplace=inplace)

    def step(logits):
        if place == "checkpoint":
            return checkpoint(lambda x: loss(x.log_softmax(-1)), logits, use_reentrant=False)
        with save_on_cpu() if place == "hooks" else saved_tensors_hooks(torch.Tensor.detach, lambda x: x):
            scores = logits.log_softmax(-1)
            if place == "hooks":
                return loss(scores)
        return loss(scores[:] if place == "view" else scores)

    expected = differentiate(lambda x: loss(x.log_softmax(-1), inplace=False), [problem.logits], ())
    assert_close(differentiate(step, [problem.logits], ())[1], expected[1])


def test_inplace_refuses_a_second_pass_over_logits_that_were_hooked_later(device):
    problem = transducer([5, 3], [2, 3], 4).to(device)
    loss = rnnt_loss(problem.logits.requires_grad_() + 0, *problem.batch, blank=0, inplace=True)
    loss.grad_fn._raw_saved_tensors[1].register_hooks(lambda x: x, lambda x: x)
    loss.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="has overwritten the logits"):
        loss.backward()
