"""The sources of results: a model, or a directory of any tool's outputs."""

import time
from collections import defaultdict
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from PIL import Image

from stylekit.api import create_stylizer
from stylekit.config.schema import Config
from stylekit.controls import list_control_paths, load_controls
from stylekit.errors import ImageError
from stylekit.evaluation.jpeg import apply_jpeg, has_jpeg_quality_at_most
from stylekit.evaluation.record import ModelRecord, describe_device
from stylekit.image.alpha import flatten_alpha
from stylekit.io.image.discovery import find_images
from stylekit.io.image.loading import load_image
from stylekit.models.serialization import compute_digest, find_model, load_model
from stylekit.runtimes import Runtime, is_export
from stylekit.runtimes.torch import TorchRuntime
from stylekit.utils.devices import DTYPES, select_dtype
from stylekit.utils.paths import expand_path

_SEPARATORS = ("__", "_stylized_")  # stylekit's, and the official EFDM and AdaIN scripts'.
_PADDING = 16


class ResultSource(Protocol):
    name: str
    inputs: list[Path]  # The files that it reads.

    def has_pair(self, content: Path, style: Path) -> bool: ...

    def get_result(
        self, content: Path, style: Path, content_image: Image.Image, style_image: Image.Image
    ) -> tuple[Image.Image, float | None]:
        """The stylized image at the size of `content_image`, and its time in seconds if known."""


class ModelSource:
    def __init__(self, name: str, config: Config, jpeg_quality: int | None) -> None:
        self.name, self.jpeg_quality, self.is_warmed_up = name, jpeg_quality, False
        self.stylizer = create_stylizer(name, config)
        self.controls = load_controls(config.stylize, self.stylizer.encode)
        files = expand_path(name).iterdir() if is_export(expand_path(name)) else [find_model(name)]
        self.inputs = [*files, *list_control_paths(config.stylize)]
        self.record = _build_record(name, self.stylizer.runtime, config)

    def has_pair(self, content: Path, style: Path) -> bool:
        return True

    def get_result(
        self, content: Path, style: Path, content_image: Image.Image, style_image: Image.Image
    ) -> tuple[Image.Image, float | None]:
        inputs = (content_image, style_image if self.stylizer.takes_style else None)
        if not self.is_warmed_up:  # The first call also initializes kernels and memory.
            self.stylizer.stylize(*inputs, **self.controls)
            self.is_warmed_up = True
        start = time.perf_counter()
        result = self.stylizer.stylize(*inputs, **self.controls)
        seconds = time.perf_counter() - start
        result = result.resize(content_image.size, Image.Resampling.LANCZOS)  # `stylize.size` may differ.
        return apply_jpeg(result, self.jpeg_quality) if self.jpeg_quality else result, seconds


class DirectorySource:
    def __init__(self, name: str, jpeg_quality: int | None) -> None:
        self.name, self.jpeg_quality, directory = name, jpeg_quality, expand_path(name)
        if not directory.is_dir():
            raise ImageError(f"{name} is not a directory: --outputs takes a directory of results")
        self.inputs, self.files_by_stem = find_images(directory), defaultdict(list)
        for file in self.inputs:
            self.files_by_stem[file.stem].append(file)

    def has_pair(self, content: Path, style: Path) -> bool:
        return bool(self._find_files(content, style))

    def get_result(
        self, content: Path, style: Path, content_image: Image.Image, style_image: Image.Image
    ) -> tuple[Image.Image, float | None]:
        file, *others = self._find_files(content, style)
        if others:
            raise ImageError(f"{file} and {others[0]} are both named as the result of one pair")
        stored = flatten_alpha(load_image(file))
        candidates = list(_generate_alignments(stored, file, content, content_image.size))
        if not candidates:
            raise ImageError(
                f"{file} does not have the aspect ratio of {content}, so they cannot be compared"
            )
        # Sizes alone cannot tell 500 pixels padded to 512 from 500 enlarged to 512.
        aligned = max(candidates, key=lambda image: _compute_correlation(image, content_image))
        # A second compression would penalize only this tool, unless resizing has undone the first.
        resized = abs(min(stored.size) - min(content_image.size)) >= _PADDING
        if self.jpeg_quality and (resized or not has_jpeg_quality_at_most(file, self.jpeg_quality)):
            aligned = apply_jpeg(aligned, self.jpeg_quality)
        return aligned, None

    def _find_files(self, content: Path, style: Path) -> list[Path]:
        return [
            file
            for separator in _SEPARATORS
            for file in self.files_by_stem.get(content.stem + separator + style.stem, [])
        ]


def _build_record(name: str, runtime: Runtime, config: Config) -> ModelRecord:
    device = torch.device(runtime.device)
    if isinstance(runtime, TorchRuntime):
        digest, library = compute_digest(load_model(name).state_dict()), "torch"
        dtype = select_dtype(config.precision, device)
    else:
        digest, library, dtype = runtime.manifest.weights, "onnxruntime", torch.float32
    precision = next(name for name in DTYPES if DTYPES[name] == dtype)
    return ModelRecord(
        digest, describe_device(device), f"{library} {import_module(library).__version__}", precision
    )


def _generate_alignments(
    image: Image.Image, file: Path, content: Path, size: tuple[int, int]
) -> Iterator[Image.Image]:
    """Each way to resize or crop the output `image`, read from `file`, to `size`."""
    if abs(image.width * size[1] / (image.height * size[0]) - 1) <= 0.03:
        # Loaded as the content is, so that a copy of it gives identical pixels.
        yield flatten_alpha(load_image(file, min(size))).resize(size, Image.Resampling.LANCZOS)
    for unpadded in dict.fromkeys([size, load_image(content).size]):
        padding = [side - unpadded_side for side, unpadded_side in zip(image.size, unpadded, strict=True)]
        if any(padding) and all(0 <= pixels < _PADDING for pixels in padding):
            yield image.crop((0, 0, *unpadded)).resize(size, Image.Resampling.LANCZOS)


def _compute_correlation(first: Image.Image, second: Image.Image) -> float:
    x, y = (np.asarray(image.convert("L"), float).ravel() for image in (first, second))
    return float((x - x.mean()) @ (y - y.mean()) / (x.std() * y.std() * x.size + 1e-9))
