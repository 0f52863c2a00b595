"""What every runtime provides."""

import math
from collections.abc import Mapping
from typing import Any, Protocol

from PIL import Image

from stylekit.errors import ModelError
from stylekit.image.arrays import Planes
from stylekit.models.manifest import Manifest
from stylekit.models.spec import Stage

type Arrays = Mapping[str, Any]  # NumPy arrays, or the runtime's own tensors.


class Runtime(Protocol):
    """Thread-safe."""

    manifest: Manifest
    device: str
    is_parallel: bool  # Whether one call saturates the device, so that concurrent calls gain nothing.

    def run(self, stage: Stage, inputs: Arrays) -> Arrays:
        """Return the stage's outputs by name. Unused `inputs` are ignored."""

    def to_numpy(self, array: Any) -> Planes: ...

    def to_image(self, array: Any) -> Image.Image:
        """A (1, 3, H, W) output as RGB. Raises ModelError unless it is finite."""


def check_finite(total: float) -> None:
    """`total` is the sum of a stage's output."""
    if not math.isfinite(total):
        raise ModelError("model output contains NaN or infinity; try --precision fp32")
