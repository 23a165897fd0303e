"""Every operation under what a long training run does to it: threads, forks, failed allocations and many steps."""

import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from operations import calls, on_device
from support import ROOT, python, same_bits

WITH_HELPERS = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), *sys.path])}
SET_UP = """
import os, re, signal, sys, torch
from operations import calls, on_device
from support import same_bits

every = [on_device(call, sys.argv[1]) for call in calls().values()]

def results():
    return [each.cpu() for call in every for part in call.expected() for each in part]
"""


def results(call):
    return [each for part in call.expected() for each in part]


def run_script(script, device):
    python("-c", SET_UP + script, device, env=WITH_HELPERS)


def test_threads_and_streams_at_once(device):
    every = [on_device(call, device) for call in calls().values()]
    expected = list(map(results, every))

    def work(first):
        with torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else nullcontext():
            order = [(first + step) % len(every) for step in range(2 * len(every))]
            return all(same_bits(results(every[index]), expected[index]) for index in order)

    if device == "cuda":
        torch.cuda.synchronize()
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, [0, 0, 7, 14]))


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_after_a_fork(device):
    """As in a data loader's worker, whose parent may be using a GPU. PyTorch refuses it a backward pass there."""
    script = """
from alignkit import torch as native
on_cpu = lambda: [each for call in calls().values() for each in call.run(native, call.scores, call.rest)]
before = results()
torch.manual_seed(0)
expected = on_cpu()
if os.fork() == 0:
    signal.alarm(60)
    torch.default_generator.manual_seed(0)
    os._exit(not same_bits(on_cpu(), expected))
assert os.wait()[1] == 0
assert same_bits(results(), before)
"""
    run_script(script, device)


@pytest.mark.gpu
def test_after_each_allocation_that_fails():
    every = [on_device(call, "cuda") for call in calls().values()]
    for call in every:
        expected, failures = [each.cpu() for each in results(call)], 0
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(0.0)
        ballast = []
        try:
            with pytest.raises(torch.OutOfMemoryError):
                while True:
                    ballast.append(torch.empty(512, dtype=torch.uint8, device="cuda"))
            # Each attempt has a little more room, and so fails a little later.
            while ballast:
                try:
                    results(call)
                    break
                except torch.OutOfMemoryError:
                    failures += 1
                    del ballast[-(1 + failures // 4) :]
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
        assert failures
        assert same_bits([each.cpu() for each in results(call)], expected)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ten_thousand_steps_leave_no_memory_behind(device):
    script = """
import gc

def held():
    gc.collect()
    # The interpreter's cache of attributes holds on to hundreds of names, and fills slowly.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    resident = 1024 * int(re.search(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[1])
    return resident, sys.getallocatedblocks(), torch.cuda.memory_allocated() if sys.argv[1] == "cuda" else 0

def steps(count):
    for step in range(count):
        every[step % len(every)].expected()

steps(100 * len(every))
before = held()
steps(10_000)
resident, blocks, on_gpu = (after - earlier for after, earlier in zip(held(), before))
assert resident < 1 << 20 and blocks < 10_000 // len(every) and on_gpu == 0, (resident, blocks, on_gpu)
"""
    run_script(script, device)
