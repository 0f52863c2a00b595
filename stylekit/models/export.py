"""A model's stages as ONNX graphs, traced from the code that trains it."""

import zlib
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import torch
from torch import Tensor, nn
from torch.export import Dim

from stylekit.errors import WriteError, wrap_errors
from stylekit.io.filesystem import ProtectedInputs, write_files
from stylekit.models.base import Network
from stylekit.models.manifest import MANIFEST
from stylekit.models.serialization import build_manifest
from stylekit.models.spec import NOISE_TABLE_SHAPE, STAGES, STRIDE, WEIGHT_SIDE, ModelSpec, Stage
from stylekit.utils.onnx_runtime import onnxruntime

_OPSET = 20
_HEIGHT, _WIDTH = Dim("h", min=2), Dim("w", min=2)


class _StageModule(nn.Module):
    def __init__(self, network: Network, stage: Stage) -> None:
        super().__init__()
        self.network, self.stage = network, stage

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return getattr(self.network, self.stage)(*inputs)


def export_model(network: Network, directory: Path, protected: ProtectedInputs | None = None) -> list[Path]:
    """Write the graphs and the manifest, and return their paths."""
    network.eval().requires_grad_(False)
    graphs = {}
    examples = {
        "weight": torch.ones(1, 1, WEIGHT_SIDE, WEIGHT_SIDE),
        "patch_weight": torch.ones(1, 1, WEIGHT_SIDE, WEIGHT_SIDE),
        "noise_table": torch.ones(NOISE_TABLE_SHAPE),
        "matcher": torch.ones(4),
        "detail": torch.tensor(0.5),
        "strength": torch.tensor(1.0),
    }
    for stage in STAGES:
        if names := network.list_inputs(stage):
            layouts = _get_image_layouts(stage, network.spec)
            shapes: dict[str, Any] = {}
            for name, (channels, stride) in layouts.items():
                examples[name] = torch.zeros(1, channels, 7 * stride, 9 * stride)
                shapes[name] = {2: stride * _HEIGHT, 3: stride * _WIDTH}
            for name, axis in network.dynamic_style_axes.items():
                shapes[name] = {axis: Dim("positions", min=2)}
            inputs = tuple(examples[name].contiguous() for name in names)
            outputs = getattr(network, stage)(*inputs)._asdict()
            examples |= outputs
            graphs[stage] = _trace_graph(_StageModule(network, stage), inputs, names, list(outputs), shapes)
    manifest = msgspec.structs.replace(
        build_manifest(network),
        checksums={stage: zlib.crc32(graph) for stage, graph in graphs.items()},
    )
    files = {directory / f"{stage}.onnx": graph for stage, graph in graphs.items()}
    files[directory / MANIFEST] = msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
    write_files(files, protected)
    return list(files)


def _get_image_layouts(stage: Stage, spec: ModelSpec) -> dict[str, tuple[int, int]]:
    """The channel count of each image that the stage may take, and the number that divides its sides."""
    if stage == "upscale":
        return {"source": (3, 2), "gates": (3, 2), "luma": (1, 4)}
    stride = STRIDE if stage == "extract_patches" else spec.stride // spec.downscale
    return {"style": (3, stride), "content": (3, stride), "background_mask": (1, stride)}


def _trace_graph(
    module: _StageModule,
    inputs: tuple[Tensor, ...],
    names: list[str],
    outputs: list[str],
    shapes: dict[str, Any],
) -> bytes:
    program = torch.onnx.export(
        module.eval(),
        inputs,
        input_names=names,
        output_names=outputs,
        dynamic_shapes=(tuple(map(shapes.get, names)),),
        opset_version=_OPSET,
        verbose=False,
    )
    # ONNX Runtime's portable simplifications are done once here, and not at every start.
    with (
        wrap_errors(WriteError, f"write the optimized {module.stage} graph"),
        TemporaryDirectory() as temporary,
    ):
        options, path = onnxruntime.SessionOptions(), Path(temporary) / "graph.onnx"
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath, options.log_severity_level = str(path), 4
        onnxruntime.InferenceSession(serialize_program(program), options, ["CPUExecutionProvider"])
        return path.read_bytes()


def serialize_program(program: torch.onnx.ONNXProgram | None) -> bytes:
    assert program is not None
    model = program.model_proto
    for item in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output):
        item.ClearField("metadata_props")  # Stack traces, with local paths.
    model.graph.ClearField("value_info")
    return model.SerializeToString()
