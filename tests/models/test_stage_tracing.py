"""Each architecture's stages trace with `torch.export`, the first step of an ONNX export."""

import pytest
import torch

from stylekit.config.schema import ModelConfig
from stylekit.models import export
from stylekit.models.registry import build_network


# With dynamic shapes, "painter" and "universal" would each take most of a minute to trace.
@pytest.mark.parametrize(
    ("architecture", "is_dynamic"), [("efdm", True), ("painter", False), ("universal", False)]
)
def test_traced_stages_match_eager_stages(architecture, is_dynamic, tmp_path, monkeypatch):
    def trace_and_compare(module, inputs, input_names, output_names, shapes):
        dynamic_shapes = (tuple(map(shapes.get, input_names)),) if is_dynamic else None
        traced = torch.export.export(module, inputs, dynamic_shapes=dynamic_shapes).module()
        # The example images are zeros. Other values reveal a result that was traced as a constant.
        inputs = [torch.rand_like(x) if x.ndim == 4 else x for x in inputs]
        torch.testing.assert_close(tuple(traced(*inputs)), tuple(module(*inputs)))
        return b""

    torch.manual_seed(0)
    monkeypatch.setattr(export, "_trace_graph", trace_and_compare)
    monkeypatch.setattr(export, "STAGES", ("encode_style", "stylize"))  # The CBAM export covers the upscaler.
    paths = export.export_model(build_network(ModelConfig(architecture, widths=(8, 8, 16))), tmp_path)
    assert {path.stem for path in paths} == {"encode_style", "stylize", "stylekit"}
