"""An export's stages on ONNX Runtime, without torch."""

import ctypes
import os
import threading
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np
from PIL import Image

from stylekit.errors import ModelError, wrap_errors
from stylekit.image.arrays import Planes, to_image
from stylekit.models.manifest import read_manifest
from stylekit.models.spec import BUNDLED_DIRECTORY, STAGES, Stage
from stylekit.runtimes.base import Arrays, check_finite
from stylekit.utils.onnx_runtime import onnxruntime

_MAX_THREADS, _THREADED_STAGES = 4, ("encode_style", "extract_textures", "stylize")
# Each of these passes traverses the graph for nothing, and together they double the time to load it. Export
# has done the basic ones. ONNX Runtime has no list of passes to enable, and ignores an unknown name.
_DISABLED_OPTIMIZERS = {
    "AttentionFusion", "BiasDropoutFusion", "BiasGeluFusion", "BiasSkipLayerNormFusion",
    "BiasSoftmaxFusion", "CastFloat16Transformer", "CommonSubexpressionElimination", "ConstantFolding",
    "ConstantSharing", "ConvActivationFusion", "ConvAddActivationFusion", "DoubleQDQPairsRemover",
    "DynamicQuantizeMatMulFusion", "EmbedLayerNormFusion", "EnsureUniqueDQForNodeUnit",
    "FastGeluFusion", "FreeDimensionOverrideTransformer", "FuseFp16InitializerToFp32NodeTransformer",
    "GatherSliceToSplitFusion", "GatherToSliceFusion", "GeluFusionL1", "GeluFusionL2",
    "GemmActivationFusion", "GroupQueryAttentionFusion", "GroupQueryAttentionPreNormFusion",
    "LayerNormFusionL1", "LayerNormFusionL2", "Level1_RuleBasedTransformer",
    "Level2_RuleBasedTransformer", "MatMulActivationFusion", "MatMulAddFusion",
    "MatMulIntegerToFloatFusion", "MatMulNBitsFusion", "MatMulScaleFusion", "MatmulTransposeFusion",
    "MemcpyTransformer",
    "NhwcTransformer", "QDQFinalCleanupTransformer", "QDQPropagationTransformer",
    "QDQS8ToU8Transformer", "QDQSelectorActionTransformer", "QuickGeluFusion",
    "RemoveDuplicateCastTransformer", "ReshapeFusion", "SimplifiedLayerNormFusion",
    "SkipLayerNormFusion", "SliceConcatToSpaceToDepthFusion", "SwiGluFusion", "TransposeOptimizer",
    "TransposeOptimizer_CPUExecutionProvider", "WeightBiasQuantization", "WhereDummyDq",
}  # fmt: skip


class OnnxRuntime:
    """Callers run several stages or tiles at once, each on one thread.

    An untiled stage that finds no other running uses a thread pool, which does not spin when idle.
    """

    device, is_parallel = "cpu", False

    def __init__(self, directory: Path, threads: int) -> None:
        self._directory, self._threads, self._running = directory, threads, list[Stage]()
        self._sessions: dict[tuple[Stage, int], dict[str, onnxruntime.InferenceSession]] = {}
        self._locks = {stage: threading.Lock() for stage in STAGES}
        self.manifest = read_manifest(directory)
        _instances.add(self)

    def reset_after_fork(self) -> None:
        """Abandon the sessions that own a thread pool, since the child has none of the parent's threads."""
        for key in [key for key in self._sessions if key[1] > 1]:
            # Leaked on purpose: the destructor would wait for those threads, even at interpreter exit.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._sessions.pop(key)))
        self._running, self._locks = [], {stage: threading.Lock() for stage in STAGES}

    def run(self, stage: Stage, inputs: Arrays) -> Arrays:
        outputs: dict[str, Planes] = {}
        self._running.append(stage)
        try:
            for graph, session in self._get_sessions(stage, is_alone=len(self._running) == 1).items():
                translate = partial(self.manifest.translate_name, graph)
                arrays = session.run(None, {x.name: inputs[translate(x.name)] for x in session.get_inputs()})
                outputs.update(zip((translate(x.name) for x in session.get_outputs()), arrays, strict=True))
        finally:
            self._running.remove(stage)
        return outputs

    def to_numpy(self, array: Any) -> Planes:
        return np.asarray(array)

    def to_image(self, array: Any) -> Image.Image:
        check_finite(array.sum())
        return to_image(array[0])

    def load_ahead(self, stages: Sequence[Stage]) -> None:
        """Load their graphs in another thread, while the caller goes on importing."""

        def load_graphs() -> None:
            with suppress(ModelError):  # It is raised again where the graph is needed.
                for stage in stages:
                    self._get_sessions(stage)

        threading.Thread(target=load_graphs).start()

    def _get_sessions(self, stage: Stage, is_alone: bool = True) -> dict[str, onnxruntime.InferenceSession]:
        """Each graph is loaded by the first thread that needs it."""
        threads = min(self._threads, _MAX_THREADS) if is_alone and stage in _THREADED_STAGES else 1
        with self._locks[stage]:
            if (stage, threads) not in self._sessions:
                graphs = self.manifest.list_graphs(stage)
                self._sessions[stage, threads] = {graph: self._load_graph(graph, threads) for graph in graphs}
            return self._sessions[stage, threads]

    def _load_graph(self, name: str, threads: int) -> onnxruntime.InferenceSession:
        options, path = onnxruntime.SessionOptions(), self._directory / f"{name}.onnx"
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_mem_pattern = False  # It would keep a plan, and its memory, for every input size.
        options.log_severity_level = 4  # Errors are raised, and need no logging.
        with wrap_errors(ModelError, f"read {path}"):
            if zlib.crc32(graph := path.read_bytes()) != self.manifest.checksums.get(name):
                raise ModelError(f"{path} is damaged, or belongs to another export")
            return onnxruntime.InferenceSession(
                graph, options, ["CPUExecutionProvider"], disabled_optimizers=_DISABLED_OPTIMIZERS
            )


_instances = WeakSet[OnnxRuntime]()


def _reset_after_fork() -> None:
    for runtime in _instances:
        runtime.reset_after_fork()


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_reset_after_fork)


@cache
def get_bundled_runtime(threads: int) -> OnnxRuntime:
    return OnnxRuntime(BUNDLED_DIRECTORY, threads)
