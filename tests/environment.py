"""The environment of the tests and their subprocesses. Libraries read it as they load, so it is imported first."""

import os
from pathlib import Path

_DEFAULTS = {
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
