"""Stylizes with an export, using ONNX Runtime, NumPy and Pillow alone. docs/export.md explains each step.

python paint_with_onnx.py EXPORT/ CONTENT STYLE OUTPUT
"""

import os
import sys
from random import Random

import numpy as np
from PIL import Image

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or its official builds report to Microsoft.
import onnxruntime

export, content_file, style_file, output = sys.argv[1:]


def run_graph(stage, **inputs):
    session = onnxruntime.InferenceSession(f"{export}/{stage}.onnx", providers=["CPUExecutionProvider"])
    outputs = session.run(None, {name: np.asarray(x, np.float32) for name, x in inputs.items()})
    return {output.name: x for output, x in zip(session.get_outputs(), outputs, strict=True)}


def load_working_image(path):
    """The size with a short side of 512, the pixels padded to multiples of 32, and those at half size."""
    image = Image.open(path).convert("RGB")
    width, height = size = [round(side * 512 / min(image.size)) for side in image.size]
    pixels = np.asarray(image.resize(size, Image.Resampling.LANCZOS, reducing_gap=2)) / np.float32(255)
    x = np.pad(pixels, ((0, -height % 32), (0, -width % 32), (0, 0)), "reflect").transpose(2, 0, 1)[None]
    return size, x, x.reshape(1, 3, x.shape[2] // 2, 2, -1, 2).mean((3, 5))


size, content, half_content = load_working_image(content_file)
_, style, half_style = load_working_image(style_file)
uniform, axis = np.ones((1, 1, 64, 64)), np.linspace(-1, 1, 64)
centered = uniform * np.clip(4.2 - 4 * np.hypot(axis[:, None], axis), 0.002, 1)  # Avoids signatures.
noise_table = np.frombuffer(Random(0).randbytes(4 * 97 * 89), np.uint8).reshape(4, 97, 89) - 127.5

encoding = run_graph("encode_style", style=half_style, weight=uniform, patch_weight=centered)
patches = run_graph("extract_patches", style=style, weight=uniform)

controls = {"background_mask": 0 * half_content[:, :1], "matcher": [1, 1, 1, 0], "detail": 0.56}
half = run_graph(
    "stylize", content=half_content, weight=uniform, noise_table=noise_table, **controls, **encoding
)
luma = np.einsum("c,nchw->nhw", [0.299, 0.587, 0.114], content)[:, None]
full = run_graph(
    "upscale", source=half["image"], gates=half["gates"], luma=luma, noise_table=noise_table, **patches
)
pixels = (255 * full["image"][0]).round().clip(0, 255).astype(np.uint8)
Image.fromarray(pixels.transpose(1, 2, 0)).crop((0, 0, *size)).save(output)
