"""The bundled model: its output matches a reference image, and its ONNX graphs match torch."""

from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import EXAMPLES, load_example, measure_distance
from PIL import Image

from stylekit import Stylizer
from stylekit.models.painter.networks import PainterNetwork
from stylekit.models.serialization import BUNDLED_PATH, compute_digest, load_model, read_tensors
from stylekit.models.spec import BUNDLED_DIRECTORY
from stylekit.runtimes.onnx import OnnxRuntime

REFERENCE_IMAGE = Path(__file__).parents[1] / "fixtures" / "bundled.png"
TOLERANCE = 2  # In 8-bit values. On another CPU, rounding changes the choice of a few patches.
# By percentile, as a fraction of the tensor's standard deviation. Rounding can change a few patch choices.
ERROR_LIMITS = {
    "encode_style": {50: 0.001, 99: 0.001},
    "extract_patches": {50: 0.001, 99: 0.001},
    "extract_textures": {50: 0.001, 99: 0.001},
    # Noise of 1e-6 in the content changes torch's own output by 1%, through its table lookups.
    "stylize": {50: 0.02, 95: 0.1, 99: 0.5},
    "upscale": {50: 0.001, 99: 0.01},
}


def stylize_reference(stylizer):
    return stylizer.stylize(EXAMPLES / "astronaut.jpg", EXAMPLES / "church_at_auvers.jpg", size=192)


@pytest.fixture(scope="module")
def torch_stylizer():
    return Stylizer(BUNDLED_PATH, "cpu", precision="fp32")


def test_both_runtimes_match_the_reference_image(torch_stylizer):
    assert measure_distance(stylize_reference(Stylizer(device="cpu")), REFERENCE_IMAGE) < TOLERANCE
    assert measure_distance(stylize_reference(torch_stylizer), REFERENCE_IMAGE) < TOLERANCE


def test_reference_image_depends_on_the_network(torch_stylizer, monkeypatch):
    forward = PainterNetwork.forward
    monkeypatch.setattr(PainterNetwork, "forward", lambda *arguments: (arguments[2], forward(*arguments)[1]))
    assert measure_distance(stylize_reference(torch_stylizer), REFERENCE_IMAGE) > 3 * TOLERANCE


def test_graphs_were_exported_from_the_bundled_weights():
    assert OnnxRuntime(BUNDLED_DIRECTORY, 1).manifest.weights == compute_digest(load_model().state_dict())


def test_weights_record_their_license_and_config():
    header = read_tensors(BUNDLED_PATH, "model")[1]
    assert header["license"] == "MIT" and header["step"] == header["config"]["train"]["steps"]


def build_product_image():
    content = Image.new("RGB", (150, 100), "white")
    content.paste(load_example("coffee", (60, 60)), (20, 20))
    return content


@pytest.mark.parametrize(
    ("content", "controls"),
    [
        (load_example("chelsea", (130, 70)), {"detail": 0.1, "seed": 3}),
        (load_example("rocket", (50, 170)), {"detail": 0.9, "matcher": "adain"}),
        (build_product_image(), {"mask": Image.linear_gradient("L").resize((150, 100)), "matcher": "adastd"}),
    ],
)
def test_each_graph_matches_its_torch_stage(torch_stylizer, monkeypatch, content, controls):
    """Each graph gets the same inputs as torch, so a stage changed without a new export fails here."""
    run, compared_stages = OnnxRuntime.run, set()

    def run_both(runtime, stage, inputs):
        actual, expected = run(runtime, stage, inputs), torch_stylizer.runtime.run(stage, inputs)
        assert actual.keys() == expected.keys()
        for name, values in expected.items():
            relative_errors = np.abs(actual[name] - values.numpy()) / torch.std(values).item()
            for percentile, limit in ERROR_LIMITS[stage].items():
                assert np.percentile(relative_errors, percentile) < limit, (stage, name, percentile)
        compared_stages.add(stage)
        return actual

    monkeypatch.setattr(OnnxRuntime, "run", run_both)
    stylizer = Stylizer(device="cpu", threads=1)
    stylizer.stylize(content, load_example("pere_tanguy", (90, 120)), **controls)
    stylizer.encode("scream")
    assert compared_stages == {path.stem for path in BUNDLED_DIRECTORY.glob("*.onnx")}
