"""Running a model's stages: on ONNX Runtime for a CPU, which starts quickly, or on torch for any device."""

import os
from importlib.util import find_spec
from pathlib import Path

from stylekit.config.schema import Config
from stylekit.errors import ConfigError
from stylekit.models.manifest import MANIFEST
from stylekit.models.spec import BUNDLED, BUNDLED_DIRECTORY, Stage
from stylekit.runtimes.base import Arrays, Runtime
from stylekit.utils.gpu import has_nvidia_gpu, log_cpu_fallback
from stylekit.utils.paths import expand_path
from stylekit.utils.threads import count_usable_cores

__all__ = ["Arrays", "Runtime", "is_export", "load_ahead", "open_runtime", "require_torch"]


def open_runtime(model: str | Path | None, config: Config) -> Runtime:
    device, threads = config.device, config.threads or count_usable_cores()
    is_bundled = model in (None, BUNDLED)
    directory = BUNDLED_DIRECTORY if is_bundled else expand_path(str(model))
    use_onnx = _is_onnx_compatible(config)
    if is_bundled and use_onnx and device == "auto" and has_nvidia_gpu():
        if find_spec("torch"):
            from stylekit.utils.devices import select_device

            use_onnx = select_device().type == "cpu"
        else:
            log_cpu_fallback("torch is not installed")
    if is_export(directory) and (use_onnx or not is_bundled):
        if not use_onnx:
            raise ConfigError(f"{model} is an export, which runs on the CPU in float32 and is not compiled")
        from stylekit.runtimes.onnx import OnnxRuntime, get_bundled_runtime

        return get_bundled_runtime(threads) if is_bundled else OnnxRuntime(directory, threads)
    require_torch("that model, device or precision")
    from stylekit.runtimes.torch import TorchRuntime

    return TorchRuntime(model, device, config.precision, config.compile)


def load_ahead(config: Config, is_builtin_style: bool) -> None:
    """Start loading the bundled graphs, if `open_runtime` will most likely choose them."""
    if config.stylize.model is None and _is_onnx_compatible(config):
        from stylekit.runtimes.onnx import get_bundled_runtime

        first: Stage = "extract_textures" if is_builtin_style else "encode_style"
        runtime = get_bundled_runtime(config.threads or count_usable_cores())
        runtime.load_ahead([first, "stylize", "extract_patches", "upscale"])


def _is_onnx_compatible(config: Config) -> bool:
    return config.device in ("auto", "cpu") and config.precision in ("auto", "fp32") and not config.compile


def is_export(directory: Path) -> bool:
    return os.path.lexists(directory / MANIFEST)


def require_torch(purpose: str) -> None:
    if not find_spec("torch"):
        raise ConfigError(f"{purpose} needs torch; install stylekit with its dependencies")
