"""Detecting an NVIDIA GPU without torch, and reporting why `device=auto` does not use it."""

import ctypes
import logging
import os
from functools import cache


def has_nvidia_gpu() -> bool:
    """Loads the driver's library, since importing torch would take seconds on every machine without one."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    try:
        return bool(ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"))
    except OSError:
        return False


@cache  # Once per process.
def log_cpu_fallback(cause: str) -> None:
    logging.getLogger(__name__).warning(
        "using the CPU, not the NVIDIA GPU: %s. See docs/install.md, or pass --device cpu", cause
    )
