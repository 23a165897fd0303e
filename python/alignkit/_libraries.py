"""Tells the core where pip puts NVIDIA's libraries."""

import os
import sys

from alignkit import _core

_NVRTC_FOLDERS = ("cu13/lib", "cuda_nvrtc/lib", "cu13/bin/x86_64", "cuda_nvrtc/bin")


def register_pip_folders() -> None:
    for packages in filter(os.path.isabs, sys.path):
        for folder in _NVRTC_FOLDERS:
            if os.path.isdir(path := os.path.join(packages, "nvidia", folder)):
                _core.add_library_folder(path)
