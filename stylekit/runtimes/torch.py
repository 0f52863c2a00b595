"""A model file's stages on torch. Their outputs stay on the device until they are fetched."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from stylekit.config.schema import Precision
from stylekit.image.arrays import Planes
from stylekit.models.base import Network
from stylekit.models.compiling import compile_layers
from stylekit.models.serialization import build_manifest, load_model
from stylekit.models.spec import STAGES, Stage
from stylekit.ops.conversion import to_image
from stylekit.runtimes.base import Arrays, check_finite
from stylekit.runtimes.cuda_graphs import CudaGraphCache
from stylekit.utils.devices import DeviceFallback, select_device, select_dtype, to_device


class TorchRuntime:
    is_parallel = True

    def __init__(self, model: str | Path | None, device: str, precision: Precision, compile: bool) -> None:
        selected = select_device(device)
        network = load_model(model).requires_grad_(False)
        network.dtype = select_dtype(precision, selected)
        self.manifest, self.device = build_manifest(network), str(selected)
        self._network = DeviceFallback(network, selected)
        self._input_names = {stage: network.list_inputs(stage) for stage in STAGES}
        self._graphs = CudaGraphCache()
        # Whichever stream the caller has selected, since the graphs and the encoded styles are shared.
        self._stream = torch.cuda.default_stream(selected) if selected.type == "cuda" else None
        if compile:
            compile_layers(network)

    @torch.inference_mode()
    def run(self, stage: Stage, inputs: Arrays) -> Arrays:
        def run_stage(network: Network, device: torch.device) -> Arrays:
            def call_network(*tensors: Tensor) -> dict[str, Tensor]:
                return getattr(network, stage)(*tensors)._asdict()

            arguments = [to_device(inputs[name], device) for name in self._input_names[stage]]
            if device.type == "cuda":
                return self._graphs.run_stage(stage, call_network, arguments)
            self._graphs.clear_graphs()  # If there are any, the GPU has run out of memory.
            return call_network(*arguments)

        with self._select_stream():
            return self._network.run_with_fallback(run_stage)

    def to_numpy(self, array: Any) -> Planes:
        with self._select_stream():
            return array.cpu().numpy() if isinstance(array, Tensor) else np.asarray(array)

    def to_image(self, array: Any) -> Image.Image:
        """Quantized on the device, which leaves a quarter of the bytes to copy."""
        with self._select_stream():
            check_finite(float(array.sum()))
            return to_image(array)

    def _select_stream(self) -> AbstractContextManager[Any]:
        return torch.cuda.stream(self._stream) if self._stream else nullcontext()
