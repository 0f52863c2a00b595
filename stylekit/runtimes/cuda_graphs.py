"""Replaying a stage as one CUDA graph. Its kernels are so small that launching them would dominate."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from stylekit.errors import describe_error

_MAX_SIGNATURES = 64
_MAX_INPUT_VALUES = 1 << 24  # Kernels on more than this outlast their launches, and a graph holds memory.

type StageFunction = Callable[..., dict[str, Tensor]]


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: dict[str, Tensor]


class CudaGraphCache:
    """Not thread-safe, and all calls must be on one stream: the graphs share their working memory."""

    def __init__(self) -> None:
        self._captures = OrderedDict[Hashable, _Capture | None]()  # None after a signature's first call.
        self._capture_stream: torch.cuda.Stream | None = None
        self._is_enabled = True

    def run_stage(self, name: str, function: StageFunction, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        """Capturing costs several calls' time, so it waits until the inputs' shapes recur."""
        if not self._is_enabled or sum(x.numel() for x in inputs) > _MAX_INPUT_VALUES:
            return function(*inputs)
        signature = name, *((x.shape, x.dtype) for x in inputs)
        if signature not in self._captures:
            self._captures[signature] = None
            if len(self._captures) > _MAX_SIGNATURES:
                self._captures.popitem(last=False)
            return function(*inputs)
        self._captures.move_to_end(signature)
        try:
            capture = self._captures[signature] or self._capture_stage(function, inputs)
        except RuntimeError as error:  # Such as an operator that this build of torch cannot capture.
            self._is_enabled = False
            self.clear_graphs()
            logging.getLogger(__name__).warning("running without CUDA graphs: %s", describe_error(error))
            return function(*inputs)
        self._captures[signature] = capture
        torch._foreach_copy_(capture.inputs, list(inputs))
        capture.graph.replay()
        return {key: x.clone() for key, x in capture.outputs.items()}

    def clear_graphs(self) -> None:
        self._captures.clear()

    def _capture_stage(self, function: StageFunction, inputs: Sequence[Tensor]) -> _Capture:
        graph, inputs = torch.cuda.CUDAGraph(), [x.clone() for x in inputs]
        pool = next((capture.graph.pool() for capture in self._captures.values() if capture), None)
        stream = self._capture_stream = self._capture_stream or torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            function(*inputs)  # cuDNN and cuBLAS set up each thread and stream on first use.
            # `torch.cuda.graph` would empty the allocator's cache. Other threads may be fetching results.
            with torch.inference_mode(False):  # This creates generator state, which the host program shares.
                graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                outputs = function(*inputs)
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(stream)
        return _Capture(graph, inputs, outputs)
