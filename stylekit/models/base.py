"""The base class of every architecture."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from stylekit.config.schema import ModelConfig
from stylekit.image import arrays
from stylekit.models import upscaler
from stylekit.models.patches import PatchMatcher
from stylekit.models.spec import ModelSpec, Stage
from stylekit.utils.devices import to_device


class StylizedImage(NamedTuple):
    image: Tensor


class Network(nn.Module):
    """A subclass declares `spec`, and implements `stylize` and, if it takes a style, `encode_style`.

    Each stage takes tensors by the names in `docs/export.md`, and returns a named tuple of tensors. The
    outputs of `encode_style` are passed to `stylize` by name, and one style may serve a batch. Stages are
    traced for ONNX, so they must not branch on a tensor's values. Images are RGB in 0..1, (N, 3, H, W).
    """

    spec: ClassVar[ModelSpec]
    pixel_layers: ClassVar[tuple[str, ...]]  # The layers that read or write pixels, which Muon does not suit.
    dynamic_style_axes: ClassVar[dict[str, int]] = {}  # Outputs of `encode_style` that grow with the style.
    encode_style: Callable[..., Any]
    stylize: Callable[..., Any]

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.dtype = torch.float32  # The autocast type of the learned layers.

    def get_spec(self) -> ModelSpec:
        """`spec`, with any fields that depend on the config."""
        return self.spec

    def list_inputs(self, stage: Stage) -> list[str]:
        """The names of a stage's inputs; empty if the architecture has no such stage."""
        return list(inspect.signature(getattr(self, stage)).parameters) if hasattr(self, stage) else []

    def extract_patches(self, style: Tensor, weight: Tensor) -> upscaler.Patches:
        return upscaler.extract_patches(self._fine_matcher, style, weight, self.training)

    def upscale(
        self, source: Tensor, gates: Tensor, luma: Tensor, keys: Tensor, patches: Tensor, noise_table: Tensor
    ) -> StylizedImage:
        texture = upscaler.Patches(keys, patches)
        return StylizedImage(
            upscaler.upscale(
                self._fine_matcher, source, gates, luma, texture, noise_table, self.get_texture_correction()
            )
        )

    @property
    def _fine_matcher(self) -> PatchMatcher:
        return upscaler.FINE if self.config.revision > 2 else upscaler.FINE_WITHOUT_FLIPS

    def get_texture_correction(self) -> upscaler.CorrectionFunction | None:
        return None


def pad_to_stride(image: Tensor, stride: int, min_side: int) -> Tensor:
    """`arrays.pad_to_stride` for a tensor: that function pads the row and column indices."""
    if all(side >= min_side and side % stride == 0 for side in image.shape[2:]):
        return image
    for axis in (2, 3):
        indices: Any = np.arange(image.shape[axis]).reshape(1, 1, -1, 1)
        padded = arrays.pad_to_stride(indices, stride, min_side)[0, 0, :, 0]
        image = image.index_select(axis, to_device(padded, image.device))
    return image


def build_conv(
    in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1, bias: bool = True
) -> nn.Conv2d:
    """With reflection padding, since zeros would leave a border on the image."""
    padding = (kernel - 1) // 2
    return nn.Conv2d(
        in_channels,
        out_channels,
        kernel,
        stride,
        padding,
        bias=bias,
        padding_mode="reflect" if padding else "zeros",
    )
