"""The environment of the tests and their subprocesses. Libraries read it as they load, so it is imported first."""

import os
import zlib
from pathlib import Path

_EXTENSIONS = (Path(__file__).parents[1] / "python" / "alignkit").glob("_core.*")
_DEFAULTS = {
    # Builds of one version may differ in their workspaces, which the compiler's cached graphs hold the sizes of.
    "TORCH_COMPILE_CACHE_KEY_TAG": str(sum(zlib.crc32(each.read_bytes()) for each in _EXTENSIONS)),
    # Kernels outlive a run, and stay out of the user's own cache.
    "ALIGNKIT_CACHE_DIR": str(Path(__file__).parents[1] / "target" / "kernels"),
    # JAX shares the GPU with PyTorch here.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
if "PYTEST_XDIST_WORKER" in os.environ:
    _DEFAULTS |= {
        # Not one, so that the threaded code is still what runs.
        "OMP_NUM_THREADS": "2",
        # A thread that spins takes its core from another worker.
        "OMP_WAIT_POLICY": "PASSIVE",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
    }
for _name, _value in _DEFAULTS.items():
    os.environ.setdefault(_name, _value)
