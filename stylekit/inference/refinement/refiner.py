"""Gradient descent on a stylized image's pixels, with the losses that training uses."""

from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from tqdm import tqdm

from stylekit.config.schema import STYLE_LAYERS, StylizeConfig
from stylekit.inference.refinement.objective import RefinementObjective
from stylekit.inference.refinement.statistics import COLOR_LAYER, VGGStatistics
from stylekit.inference.refinement.tiles import split_tiles
from stylekit.inference.regions import StyleRegion
from stylekit.inference.style import EncodedStyle
from stylekit.models.pretrained import load_pretrained
from stylekit.models.spec import MIN_SIDE, STRIDE
from stylekit.models.vgg import VGG
from stylekit.ops import losses
from stylekit.ops.conversion import to_image
from stylekit.ops.matcher_switches import MATCHER_SWITCHES
from stylekit.ops.matching.colors import OPPONENT_AXES
from stylekit.utils.devices import DeviceFallback, autocast, select_device, select_gradient_dtype, to_device

_LEARNING_RATE, _WARMUP_STEPS, _DECAY_FRACTION = 0.03, 3, 0.7
_LEVEL_COUNT = 5


class Refiner:
    def __init__(self, vgg_file: str | Path | None, device: str, precision: str, progress: bool) -> None:
        target_device = select_device(device)
        dtype = select_gradient_dtype(precision, target_device)
        with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
            vgg = load_pretrained(VGG("vgg16", STYLE_LAYERS), vgg_file, normalise=False)
            # In float16, one pixel's gradient would underflow.
            optimizer = _PixelOptimizer(vgg, torch.float32 if dtype == torch.float16 else dtype, progress)
            self._optimizer = DeviceFallback(optimizer, target_device)

    @torch.inference_mode(False)
    def refine(
        self, stylized: Image.Image, region: StyleRegion, options: StylizeConfig, strength: float
    ) -> Image.Image:
        return self._optimizer.run_with_fallback(
            lambda optimizer, _: optimizer(stylized, region, options, strength)
        )


class _PixelOptimizer(nn.Module):
    def __init__(self, vgg: VGG, dtype: torch.dtype, progress: bool) -> None:
        super().__init__()
        self.vgg, self.dtype, self.progress = vgg, dtype, progress
        self._style_cache: WeakKeyDictionary[EncodedStyle, VGGStatistics] = WeakKeyDictionary()

    def forward(
        self, stylized_image: Image.Image, region: StyleRegion, options: StylizeConfig, strength: float
    ) -> Image.Image:
        working_image, steps = region.content, options.refine
        stylized = self._to_device(working_image.pad_planes(stylized_image))
        content = self._to_device(working_image.pixels)
        weight = None if region.weight is None else self._to_device(region.weight)
        foreground = stylized.new_ones(())
        if region.background_mask is not None:  # The background is not refined.
            foreground = 1 - self._to_device(region.background_mask)
            weight = (foreground + 1e-4) * (1 if weight is None else weight)
        switches = self._to_device(MATCHER_SWITCHES[options.matcher or "efdm"]).float()
        tiles = list(split_tiles(content, weight))
        styles = [(self._get_style_statistics(style), style_weight) for style, style_weight in region.mix]
        objective = RefinementObjective(
            self._extract_features, content, stylized, tiles, styles, switches, strength
        )

        residual = _ResidualPyramid(stylized)
        optimizer = torch.optim.Adam(residual.levels, _LEARNING_RATE, betas=(0.8, 0.95), eps=1e-12)
        for step in tqdm(range(steps), "refining", leave=False, disable=not self.progress or None):
            image = stylized + foreground * residual.reconstruct_image()
            optimizer.zero_grad()
            image.backward(objective.compute_gradient(image.detach()))
            factor = min(1, (step + 1) / _WARMUP_STEPS, (steps - step) / (_DECAY_FRACTION * steps))
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * factor
            optimizer.step()
        refined = to_image(stylized + foreground * residual.reconstruct_image())
        return refined.crop((0, 0, *working_image.size))

    def _get_style_statistics(self, style: EncodedStyle) -> VGGStatistics:
        if style not in self._style_cache:
            working_image = style.get_working_image()
            # Crop the reflection padding that the patch search needs around a small style.
            width, height = (max(MIN_SIDE, side + -side % STRIDE) for side in working_image.size)
            pixels = self._to_device(working_image.pixels[..., :height, :width])
            alpha = (
                None
                if working_image.alpha is None
                else self._to_device(working_image.alpha[..., :height, :width])
            )
            tiles = split_tiles(pixels, alpha)
            self._style_cache[style] = VGGStatistics.from_parts(
                [
                    VGGStatistics.from_tile(self._extract_features(tile.crop_image(pixels)), tile)
                    for tile in tiles
                ]
            )
        return self._style_cache[style]

    def _extract_features(self, image: Tensor) -> dict[str, Tensor]:
        with autocast(image.device, self.dtype):
            features = self.vgg(image.contiguous(memory_format=torch.channels_last))
        return {name: x.float() for name, x in features.items()} | {
            COLOR_LAYER: losses.project_on_color_axes(image)
        }

    def _to_device(self, values: Any) -> Tensor:
        return to_device(values, next(self.vgg.parameters()).device)


class _ResidualPyramid:
    """The residual as a sum of pyramid levels, which converges faster than pixels do.

    The finest level has only luma, since chroma there would appear as noise.
    """

    def __init__(self, image: Tensor) -> None:
        sizes = [[-(-side >> level) for side in image.shape[2:]] for level in range(_LEVEL_COUNT)]
        self.levels = [
            image.new_zeros(1, 3 if index else 1, *size, requires_grad=True)
            for index, size in enumerate(sizes)
        ]
        self.axes = OPPONENT_AXES.to(image) * image.new_tensor([[1], [0.6], [0.6]])

    def reconstruct_image(self) -> Tensor:
        finest, *coarser, residual = self.levels
        for level in reversed(coarser):
            residual = level + 0.6 * F.interpolate(residual, level.shape[2:], mode="bilinear")
        residual = torch.einsum("nihw,ij->njhw", residual, self.axes)
        return finest / 2 + F.interpolate(residual, finest.shape[2:], mode="bilinear")
