"""Inputs and a model mock for the photo mode tests."""

import numpy as np
from PIL import Image

from stylekit.inference.renderer import StyleRenderer


def to_uint8_image(values):
    return Image.fromarray(np.clip(values, 0, 255).round().astype(np.uint8))


def build_color(*values):
    return np.float32(values)[:, None, None]


def patch_model(monkeypatch, function):
    """Replace the model with `function`, and return the list of recorded calls."""
    calls = []

    def run_model(renderer, regions):
        calls.append(regions)
        return {x: {"image": np.float32(function(x.build_inputs(renderer.spec)["content"]))} for x in regions}

    monkeypatch.setattr(StyleRenderer, "run_model", run_model)
    return calls
