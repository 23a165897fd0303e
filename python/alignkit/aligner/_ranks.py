"""This process's place among those that `torchrun` or Slurm started."""

import os
from dataclasses import dataclass
from datetime import timedelta

from alignkit.aligner._errors import AlignError

# The variables of the rank, the number of ranks, and the rank on this machine.
_TORCHRUN = ("RANK", "WORLD_SIZE", "LOCAL_RANK")
# Only `srun` sets the step's count. SLURM_NTASKS is also set in a batch script, which is one process.
_SRUN = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID")


@dataclass(frozen=True)
class Rank:
    index: int = 0
    count: int = 1
    local: int = 0

    @staticmethod
    def of_this_process() -> "Rank":
        # A command typed into the shell of `srun --pty` runs once, however many tasks that step has.
        for names in [_TORCHRUN] if "SLURM_PTY_PORT" in os.environ else [_TORCHRUN, _SRUN]:
            if all(os.environ.get(each) for each in names[:2]):
                values = [os.environ.get(each) or "0" for each in names]
                if not all(map(str.isdecimal, values)) or int(values[0]) >= int(values[1]):
                    raise AlignError(
                        f"{', '.join(names)} are {', '.join(values)}, which are not a rank, a count and a rank"
                    )
                return Rank(*map(int, values))
        return Rank()

    def device(self, name: str) -> str:
        """The ranks of one machine take its GPUs in turn."""
        if self.local == 0 or name not in ("auto", "cuda"):
            return name
        import torch

        return f"cuda:{self.local % torch.cuda.device_count()}" if torch.cuda.is_available() else name

    def wait_for_the_others(self) -> None:
        """`torchrun` stops every rank as soon as one exits with a failing status."""
        if self.count > 1 and "TORCHELASTIC_RUN_ID" in os.environ:
            from torch import distributed

            distributed.init_process_group("gloo", timeout=timedelta(days=20))
            distributed.barrier()
            distributed.destroy_process_group()
