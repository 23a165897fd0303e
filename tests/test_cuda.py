"""What only a GPU has: streams, graphs, huge tensors, memory, and kernels compiled on first use."""

import os

import pytest
import torch
from alignkit.torch import rnnt_loss
from support import assert_close, differentiate, on_reference, python, same_bits, transducer

pytestmark = pytest.mark.gpu


def run(problem, **options):
    return differentiate(rnnt_loss, [problem.logits], problem.batch, **{"blank": 0, "reduction": "none", **options})


def step(logits, batch, **options):
    """Forward and backward with no copy from the host."""
    loss = rnnt_loss(logits, *batch, blank=0, **options)
    return [loss.detach(), *torch.autograd.grad(loss, logits)]


@pytest.mark.parametrize("on_host", [False, True])
def test_work_is_queued_on_the_callers_stream_without_waiting(on_host):
    problem = transducer([30, 22], [9, 12], 70).to("cuda")
    batch = [each.cpu() if on_host else each for each in problem.batch]
    logits = torch.zeros_like(problem.logits).requires_grad_()
    expected = step(problem.logits.clone().requires_grad_(), batch)
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        stream.wait_stream(torch.cuda.default_stream())
        step(logits, batch)
        torch.cuda._sleep(1 << 30)
        logits.detach().copy_(problem.logits)
        results = step(logits, batch)
        was_busy = not stream.query()
    stream.synchronize()
    assert same_bits(results, expected)
    # A sanitizer runs each kernel to its end at the launch.
    assert was_busy or "NV_SANITIZER_INJECTION_PORT_BASE" in os.environ


@pytest.mark.parametrize("packed", [False, True])
def test_a_graph_replays_with_other_lengths(packed):
    lengths = [([40, 25], [300, 120]), ([25, 40], [120, 300])] + [([40, 3], [7, 300])] * (not packed)
    problems = [transducer(frames, labels, 9).to("cuda") for frames, labels in lengths]
    problems = [problem.packed() if packed else problem for problem in problems]
    logits, batch = problems[0].logits.clone().requires_grad_(), [each.clone() for each in problems[0].batch]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step(logits, batch)
    for problem in problems:
        for static, new in zip([logits.detach(), *batch], [problem.logits, *problem.batch], strict=True):
            static.copy_(new)
        graph.replay()
        assert same_bits(results, run(problem, reduction="mean_batch"))


@pytest.mark.slow
def test_the_very_first_call_can_be_captured_and_sizes_never_recompile(tmp_path):
    script = """
import os, torch
from alignkit.torch import rnnt_loss

def step(items, frames, labels):
    logits = torch.zeros(items, frames, labels + 1, 500, device="cuda", requires_grad=True)
    loss = rnnt_loss(logits, [[1] * labels] * items, [frames] * items, blank=0)
    loss.backward()
    return loss

def compiled():
    return sorted(os.listdir(os.environ["ALIGNKIT_CACHE_DIR"]))

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    loss = step(2, 5, 3)
graph.replay()
first = compiled()
assert first and loss == step(2, 5, 3)
for sizes in [(1, 1, 0), (30, 430, 100), (7, 33, 700), (600, 9, 31)]:
    step(*sizes)
assert compiled() == first
"""
    python("-c", script, env={**os.environ, "ALIGNKIT_CACHE_DIR": str(tmp_path)})


@pytest.mark.slow
@pytest.mark.gpu_memory(gib=40)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(
    ("items", "classes"),
    [(512, 1023), (512, 1024), (1025, 1025), (8400, 63)],
    ids=["under", "exactly", "over", "short"],
)
def test_around_two_to_the_31_logits(items, classes, dtype):
    logits = torch.randn(items, 128, 32, classes, dtype=dtype, device="cuda")
    targets = torch.randint(1, classes, (items, 31), device="cuda")
    options = {"blank": 0, "reduction": "none"}
    loss, gradient = differentiate(rnnt_loss, [logits], [targets], **options)
    for item in ([0], [items // 2], [-1]):
        expected = on_reference(rnnt_loss, [logits[item]], [targets[item]], **options)
        assert_close(loss[item], expected[0])
        assert_close(gradient[item], expected[1])
    lengths = [torch.full((items,), length, device="cuda") for length in (128, 31)]
    packed = differentiate(rnnt_loss, [logits.view(-1, classes)], [targets, *lengths], inplace=True, **options)
    assert torch.equal(packed[0], loss)
    assert torch.equal(logits, gradient)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("time_major", [False, True])
def test_memory_is_the_gradient_and_48_bytes_a_node(dtype, inplace, time_major):
    logits = torch.randn(16, 256, 64, 128, dtype=dtype, device="cuda")
    logits = logits.transpose(0, 1).contiguous().transpose(0, 1) if time_major else logits
    targets = torch.ones(16, 63, dtype=torch.long, device="cuda")
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    rnnt_loss(logits.requires_grad_(), targets, blank=0, inplace=inplace).backward()
    extra = torch.cuda.max_memory_allocated() - before - (0 if inplace else logits.nbytes)
    assert 0 < extra <= 16 * 256 * 64 * (96 if dtype == torch.float64 else 48)


@pytest.mark.slow
def test_work_stays_in_order_in_a_green_context():
    script = """
import sys, torch
sys.path.insert(0, "tests")
from alignkit import torch as native
from support import differentiate, joiner, same_bits

problem, few = (joiner([30, 22], [9, 12], classes, 128, torch.bfloat16, padding=0).to("cuda") for classes in (70, 29))

def step(encoder):
    inputs = [encoder, *problem.inputs[1:]]
    fused = differentiate(native.joint_rnnt_loss, inputs, problem.batch, blank=0, activation="tanh")
    fused += differentiate(native.joint_rnnt_loss, [encoder, *few.inputs[1:]], few.batch, blank=0, activation="tanh")
    return fused + differentiate(native.ctc_loss, [encoder], problem.batch, blank=0)

def late():
    encoder = torch.zeros_like(problem.encoder)
    torch.cuda._sleep(1 << 28)
    results = step(encoder.copy_(problem.encoder))
    return [each.cpu() for each in results]

expected = [each.cpu() for each in step(problem.encoder)]
green = torch.cuda.green_contexts.GreenContext.create(16, 0)
with torch.cuda.stream(green.Stream()):
    assert same_bits(late(), expected)
for is_threaded in (False, True):
    green.set_context()
    with torch.autograd.set_multithreading_enabled(is_threaded):
        results = late()
    green.pop_context()
    # PyTorch's own thread is not in the green context, so only the forward pass is ordered with the copy there.
    assert same_bits(results[:1], expected[:1]) and (is_threaded or same_bits(results, expected))
"""
    if not torch.cuda.green_contexts.SUPPORTED:
        pytest.skip("this PyTorch has no green contexts")
    python("-c", script)
