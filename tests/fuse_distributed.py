"""Two processes train a fused model under DDP and FSDP2. Their gradients must be the stock model's mean over both."""

import copy
import sys

import torch
from alignkit.torch import fuse, unfuse
from fuse_support import assert_same_gradients, gradients, transducer, warns_once
from torch import distributed
from torch.distributed.fsdp import fully_shard


def sharded(*names):
    def wrap(model):
        mesh = distributed.init_device_mesh("cpu", (2,))
        for name in ["encoder.layers.0", *names, ""]:
            fully_shard(model.get_submodule(name), mesh=mesh)
        return model

    return wrap


WRAPPERS = {
    "DDP": lambda model: torch.nn.parallel.DistributedDataParallel(fuse(model)),
    "FSDP": lambda model: sharded()(fuse(model)),
    "FSDP, fused later": lambda model: fuse(sharded()(model)),
    "FSDP of the joiner": lambda model: sharded("joint")(fuse(model)),
    "FSDP of its layer too": lambda model: fuse(sharded("joint.head", "joint")(model)),
}


def accumulate(model, batches):
    torch.manual_seed(0)
    outputs = []
    for batch in batches:
        outputs.append(model(**batch))
        outputs[-1].loss.backward()
    return outputs


def work(rank, stock, batch):
    distributed.init_process_group("gloo", init_method=f"file://{sys.argv[1]}", rank=rank, world_size=2)
    torch.manual_seed(rank)
    batches = [{**batch, "input_features": torch.randn_like(batch["input_features"])} for _ in range(2)]
    accumulate(alone := copy.deepcopy(stock), batches)
    expected = gradients(alone)
    for each in expected.values():
        distributed.all_reduce(each.div_(2))
    for name, wrap in WRAPPERS.items():
        model = copy.deepcopy(stock)
        with warns_once(None):
            wrapped = wrap(model)
            assert all(each.logits is None for each in accumulate(wrapped, batches)), name
        actual = {key: each if name == "DDP" else each.full_tensor() for key, each in gradients(model).items()}
        assert_same_gradients(actual, expected, 1e-4)
        assert unfuse(wrapped)(**batch).logits is not None
        print(name, "agrees", flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    # Forking spares each process the imports.
    torch.multiprocessing.start_processes(work, transducer(), nprocs=2, start_method="fork")
