"""Applying color transforms at full resolution, one strip at a time and without intermediate rounding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from stylekit.config.schema import StylizeConfig
from stylekit.image.arrays import RGB_TO_YCBCR, YCBCR_TO_RGB, Box, Planes, convert_colors, to_planes
from stylekit.image.compositing import composite_strip
from stylekit.image.matting import EdgeDecontamination
from stylekit.inference.color_transfer.color_map import apply_soft_clip, build_points
from stylekit.inference.color_transfer.filters import sample_bilinear
from stylekit.inference.color_transfer.texture import TextureAnalysis, reduce_to_working_resolution
from stylekit.inference.color_transfer.transform import RegionTransforms
from stylekit.io.lut import Lut


class StripRenderer:
    """Renders the strips of one content image. Thread-safe."""

    def __init__(
        self,
        content: Image.Image,
        transforms: RegionTransforms,
        masks: Sequence[Image.Image | None],
        edges: Sequence[tuple[EdgeDecontamination | None, EdgeDecontamination | None]],
        options: StylizeConfig,
    ) -> None:
        """`masks` has the global mask and then each region's, at the size of `content`.

        `edges` has, for each of `masks`, the decontamination of its inside and of its outside.
        """
        self._height, self._transforms, self._options = content.height, transforms, options
        self._masks, self._edges = masks, edges
        texture = TextureAnalysis.from_image(reduce_to_working_resolution(content))
        self._columns = np.arange(0.5, content.width, dtype=np.float32) * (texture.width / content.width)
        self._rows = np.arange(0.5, content.height, dtype=np.float32) * (texture.height / content.height)
        flatness = texture.compute_flatness(max((x.noise_level for x in transforms.values()), default=1))
        self._flatness_and_low_pass = np.concatenate([flatness[None], texture.low_pass])
        self._luma_offsets = {
            index: texture.compute_luma_offset(transform.band_gains, transform.noise_level, transform.people)
            for index, transform in transforms.items()
        }

    def render_strip(self, rgb: Planes, box: Box) -> Planes:
        """`rgb` is the content within `box`, which spans the full width."""
        rows, colors, result = self._rows[box[1] : box[3]], convert_colors(RGB_TO_YCBCR, rgb), rgb
        # In flat areas only the low-pass color is mapped. The residual bypasses the maps, unamplified.
        flatness_and_low_pass = sample_bilinear(self._flatness_and_low_pass, self._columns / 2, rows / 2)
        noise = flatness_and_low_pass[0] * (colors - flatness_and_low_pass[1:])
        colors -= noise
        inputs = self._decontaminate_regions(rgb, box)
        for index, transform in self._transforms.items():
            if (alpha := self._crop_mask(index, box) if index else None) is None or alpha.any():
                source = (
                    colors if inputs[index] is rgb else convert_colors(RGB_TO_YCBCR, inputs[index]) - noise
                )
                points = build_points(source, self._height, box[1])
                points[0] += sample_bilinear(self._luma_offsets[index], self._columns, rows)
                mapped = transform.color_map(points) + transform.noise_gains * noise
                mapped = apply_soft_clip(convert_colors(YCBCR_TO_RGB, mapped), inputs[index])
                result = mapped if alpha is None else result + alpha * (mapped - result)
        options = self._options
        return composite_strip(
            rgb, result, options.strength, options.keep_color, self._masks[0], self._edges[0][1], box
        )

    def _decontaminate_regions(self, rgb: Planes, box: Box) -> dict[int, Planes]:
        """Each transform's input, in which a cut-out's edge has only the colors of that region's side."""
        inputs, remainder = {}, _correct_edge(rgb, self._edges[0][0], box)
        for index in range(len(self._edges) - 1, 0, -1):
            inside, outside = self._edges[index]
            inputs[index], remainder = (_correct_edge(remainder, x, box) for x in (inside, outside))
        return inputs | {0: remainder}

    def _crop_mask(self, index: int, box: Box) -> Planes | None:
        return to_planes(mask.crop(box))[0] if (mask := self._masks[index]) else None


class LutStripRenderer(NamedTuple):
    """Like `StripRenderer`, for a LUT. `edges` has the decontamination of `mask`'s inside and outside."""

    lut: Lut
    mask: Image.Image | None
    edges: tuple[EdgeDecontamination | None, EdgeDecontamination | None]
    options: StylizeConfig

    def render_strip(self, rgb: Planes, box: Box) -> Planes:
        inside, outside = self.edges
        mapped, options = self.lut.map_colors(_correct_edge(rgb, inside, box)), self.options
        return composite_strip(rgb, mapped, options.strength, options.keep_color, self.mask, outside, box)


def _correct_edge(rgb: Planes, edge: EdgeDecontamination | None, box: Box) -> Planes:
    return rgb + edge.compute_correction(rgb, box) if edge else rgb
