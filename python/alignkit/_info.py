"""What `alignkit info` prints. It imports no framework."""

import os
import platform
from collections.abc import Iterator
from importlib import metadata

from alignkit import _core
from alignkit._environment import forces_offload

# A heading and its text.
_Line = tuple[str, str]


def _gpus() -> Iterator[_Line]:
    try:
        (major, minor), gpus = _core.driver_info()
    except RuntimeError as error:
        yield "CUDA driver", f"missing: {error}"
        return
    yield "CUDA driver", f"runs CUDA {major}.{minor}"
    for ordinal, (name, architecture, is_supported) in enumerate(gpus):
        yield (
            f"cuda:{ordinal}",
            f"{name}, sm_{architecture}"
            + ("" if is_supported else "; older than sm_75, so for PyTorch alone, with sweeps on the CPU"),
        )


def _nvrtc() -> str:
    try:
        (major, minor), path = _core.nvrtc_info()
    except RuntimeError as error:
        return f"missing, and needed on a GPU only: {error}"
    return f"{major}.{minor}, {os.path.normpath(path)}"


def _cache() -> str:
    folder = _core.cache_folder()
    if folder is None:
        return "none, so every process compiles its kernels: set ALIGNKIT_CACHE_DIR"
    nearest = next(each for each in (folder.absolute(), *folder.absolute().parents) if os.path.exists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        return f"{folder} cannot be written, so new kernels are not kept: set ALIGNKIT_CACHE_DIR"
    return f"{folder}, {len(list(folder.glob('*.kernel')))} kernels"


def _other_devices() -> str:
    text = "PyTorch's tensors stay on them, and their sweeps run on the CPU"
    return f"{text}; ALIGNKIT_OFFLOAD forces that on every device" if forces_offload() else text


def _package(name: str, extra: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return f'not installed: run `pip install "alignkit[{extra}]"` if you need it'


def report() -> str:
    lines = [
        ("alignkit", _core.VERSION),
        ("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"),
        ("CPU", f"SIMD level {_core.simd_level()}, {_core.thread_count()} threads"),
        *_gpus(),
        ("NVRTC", _nvrtc()),
        ("Kernel cache", _cache()),
        ("Other devices", _other_devices()),
        ("PyTorch", _package("torch", "torch")),
        ("JAX", _package("jax", "jax")),
        ("transformers", _package("transformers", "align")),
    ]
    return "\n".join(f"{heading:<14}{text}" for heading, text in lines)
