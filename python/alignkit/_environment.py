"""The environment variables that the Python side reads."""

import os


def forces_offload() -> bool:
    """Whether every device takes the path of those without kernels."""
    return os.environ.get("ALIGNKIT_OFFLOAD", "") not in ("", "0")
