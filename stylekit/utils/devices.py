"""Selecting the torch device and floating-point type."""

import os
import threading
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stylekit.errors import ConfigError, describe_error, is_out_of_memory
from stylekit.utils.gpu import has_nvidia_gpu, log_cpu_fallback

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def select_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA if a kernel runs there, and otherwise the CPU. Under torchrun, each rank has its GPU."""
    if name == "auto":
        return _select_auto_device()
    if name == "cuda" and torch.cuda.is_available():
        rank = os.environ.get("LOCAL_RANK", "")
        name = f"cuda:{int(rank) % torch.cuda.device_count() if rank.isdecimal() else 0}"
    try:
        return _probe_device(name)
    except (RuntimeError, AssertionError) as error:  # A build without CUDA asserts.
        raise ConfigError(f"device {name} is not available: {describe_error(error)[:120]}") from error


def _select_auto_device() -> torch.device:
    # torch explains an old driver or an unsupported GPU in warnings, which `log_cpu_fallback` replaces.
    with warnings.catch_warnings(record=True, action="always") as caught:
        if torch.cuda.is_available():
            try:
                return select_device("cuda")
            except ConfigError as error:  # A GPU older than any that this build of torch has kernels for.
                cause = str(error)
        elif not torch.backends.cuda.is_built():
            cause = f"torch {torch.__version__} was built without CUDA"
        else:
            cause = describe_error(Warning(caught[0].message)) if caught else "CUDA is not available to torch"
    if has_nvidia_gpu():
        log_cpu_fallback(cause)
    return torch.device("cpu")


def _probe_device(name: str) -> torch.device:
    probe = torch.ones(1, device=name) + 1
    probe.item()  # A launch that fails is reported only when its result is read.
    return probe.device


def to_device(values: Any, device: torch.device) -> Tensor:
    """A tensor on `device`. From pinned memory, the copy need not wait for CUDA to finish earlier work."""
    tensor = values if isinstance(values, Tensor) else torch.tensor(values)
    return (
        tensor.pin_memory().to(device, non_blocking=True)
        if tensor.is_cpu and device.type == "cuda"
        else tensor.to(device)
    )


class DeviceConstant:
    """An array that is copied to each device once, and not at every call of a stage."""

    def __init__(self, values: Any) -> None:
        self.values, self._tensors = np.asarray(values).copy(), dict[torch.device, Tensor]()

    def get_tensor(self, device: torch.device) -> Tensor:
        if torch.compiler.is_compiling():  # A tracer's tensors must not be cached.
            return torch.tensor(self.values).to(device)
        if device not in self._tensors:
            with torch.inference_mode(False):  # Training may use it too.
                self._tensors[device] = torch.tensor(self.values).to(device)
        return self._tensors[device]


def select_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Half precision only where the hardware has it: emulated, it is slower than float32."""
    if precision != "auto":
        return DTYPES[precision]
    if device.type == "cpu":
        return torch.bfloat16 if _cpu_has_bf16() else torch.float32
    return torch.float16


def select_gradient_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Gradients need bfloat16's range; float16, with loss scaling, is for GPUs that lack it."""
    if (
        precision == "auto"
        and device.type == "cuda"
        and torch.cuda.is_bf16_supported(including_emulation=False)
    ):
        return torch.bfloat16
    if precision == "auto" and device.type == "mps":
        return torch.float32
    return select_dtype(precision, device)


def _cpu_has_bf16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[Any]:
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


def disable_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Suspend `autocast`, if it is active."""
    is_active = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if is_active else nullcontext()


@cache
def _register_fork_handler() -> None:
    """OpenMP's threads do not survive a fork, and a parallel region in the child would wait for them."""
    if hasattr(os, "register_at_fork"):  # Windows has no fork.
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class DeviceFallback[M: nn.Module]:
    """A module on `device`, with a float32 CPU copy for calls that run out of device memory."""

    def __init__(self, module: M, device: torch.device) -> None:
        _register_fork_handler()
        module, self._cpu_module = module.to(memory_format=torch.channels_last), None
        if device.type != "cpu":
            self._cpu_module = deepcopy(module)
            self._cpu_module.dtype = torch.float32  # type: ignore[assignment]
        self._module, self._device = module.to(device), device
        self._lock = threading.Lock()  # One call fills the device, and two would need twice the memory.

    def run_with_fallback[T](self, function: Callable[[M, torch.device], T]) -> T:
        with self._lock:
            try:
                return function(self._module, self._device)
            except RuntimeError as error:
                if self._cpu_module is None or not is_out_of_memory(error):
                    raise
            # Outside the except block, whose traceback holds device tensors.
            return function(self._cpu_module, torch.device("cpu"))
