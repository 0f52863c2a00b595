"""The photo mode pipeline: run the model, fit a transform for each region, and apply them in strips."""

import heapq
import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from copy import replace
from functools import partial

import msgspec
import numpy as np
from PIL import Image

from stylekit.errors import ConfigError, ImageError
from stylekit.image.arrays import (
    RGB_TO_YCBCR,
    YCBCR_TO_RGB,
    Box,
    Planes,
    Size,
    convert_colors,
    split_strips,
    to_image,
    to_planes,
)
from stylekit.image.compositing import blend_planes
from stylekit.inference.color_transfer.color_map import ColorMap, apply_soft_clip, build_points
from stylekit.inference.color_transfer.fitting import fit_color_map
from stylekit.inference.color_transfer.look import MAX_REFERENCE_COUNT, Look
from stylekit.inference.color_transfer.rendering import LutStripRenderer, StripRenderer
from stylekit.inference.color_transfer.sampling import Samples, draw_samples, pool_samples
from stylekit.inference.color_transfer.skin import People
from stylekit.inference.color_transfer.style_statistics import StyleStatistics
from stylekit.inference.color_transfer.texture import TextureAnalysis, reduce_to_working_resolution
from stylekit.inference.color_transfer.transform import ColorTransform, RegionTransforms
from stylekit.inference.regions import StyleRegion
from stylekit.inference.renderer import StyleRenderer
from stylekit.io.image.uint16 import DeepImage
from stylekit.io.lut import Lut

_STILL_RADIUS = 0.6
_VIDEO_RADIUS = 1.5  # Larger, since the maps stay in position while the content moves.
_STRIP_PIXELS, _MAX_STRIP_ROWS = 1 << 15, 64


class ColorTransfer:
    def __init__(self, renderer: StyleRenderer, look: Look | None = None) -> None:
        """With a `look`, nothing is fitted."""
        if look and look.lut and (renderer.options.blend or renderer.regions):
            raise ConfigError("a LUT cannot be combined with blend or region; use strength or mask")
        if look and max(look.transforms, default=0) > len(renderer.regions):
            raise ConfigError("region: expected the regions that were passed to fit_look")
        self.look = look
        self.threads, self._options = renderer.threads, renderer.options
        model_options = msgspec.structs.replace(renderer.options, mode="paint", detail=1.0, strength=1.0)
        self._renderer = replace(renderer, options=model_options)
        self._mask_cache: dict[Size, list[Image.Image | None]] = {}

    def fit_transforms(self, content: Image.Image) -> RegionTransforms:
        """For a still image. A look's color maps are kept, and only the noise and the faces are measured."""
        if not self.look:
            return self._fit_image(content, _STILL_RADIUS, {}, protect_typical_skin=False)
        if self.look.lut:
            return {}
        content = reduce_to_working_resolution(content)
        noise_level, people = (
            TextureAnalysis.from_image(content).estimate_noise_level(),
            self._find_people(content),
        )
        return {
            index: transform._replace(noise_level=noise_level, people=people)
            for index, transform in self.look.transforms.items()
        }

    def fit_frame_transforms(
        self, frame: Image.Image, previous: RegionTransforms | None = None
    ) -> RegionTransforms:
        """For a video, in which a person may appear between two fits."""
        return self._fit_image(frame, _VIDEO_RADIUS, previous or {}, self._options.faces == "auto")

    def fit_look(self, contents: Iterable[Image.Image]) -> Look:
        """Fit one position-independent transform for each region, on a bounded sample of `contents`."""
        if self.look:
            return self.look
        measurements = self.threads.parallel_map(self._measure_image, _select_references(contents))
        regions = defaultdict(list)
        for texture, _, region_samples in measurements:
            for index, region, samples in region_samples:
                regions[index].append((texture, region, samples))
        transforms = {}
        for index, parts in sorted(regions.items()):
            style = StyleStatistics.from_mix(parts[0][1].mix)
            color_map = self._fit_global_map((samples for _, _, samples in parts), style)
            fitted = [
                ColorTransform.from_color_map(color_map, texture, style, region.get_unpadded_weight())
                for texture, region, _ in parts
            ]
            transforms[index] = ColorTransform(
                color_map,
                np.median([x.band_gains for x in fitted], 0),
                float(np.median([x.noise_level for x in fitted])),
                np.median([x.noise_gains for x in fitted], 0),
            )
        if not measurements:
            raise ImageError("cannot fit a look: expected at least one content image")
        return Look(transforms)

    def apply_transforms(self, content: Image.Image, transforms: RegionTransforms) -> Image.Image:
        result = Image.new("RGB", content.size, None)
        strip_renderer = self._build_strip_renderer(content, transforms)

        def write_strip(box: Box) -> None:
            result.paste(to_image(strip_renderer.render_strip(to_planes(content.crop(box))[0, :3], box)), box)

        self.threads.parallel_map(write_strip, _get_strip_boxes(content.size))
        if content.mode == "RGBA":
            result.putalpha(content.getchannel("A"))
        return result

    def apply_transforms_uint16(
        self, content: DeepImage, uint8_content: Image.Image, transforms: RegionTransforms
    ) -> DeepImage:
        result = DeepImage(content.pixels.copy())
        strip_renderer = self._build_strip_renderer(uint8_content, transforms)

        def write_strip(box: Box) -> None:
            result.paste(strip_renderer.render_strip(content.crop_planes(box), box), box)

        self.threads.parallel_map(write_strip, _get_strip_boxes(content.size))
        return result

    def fit_lut(self, contents: Iterable[Image.Image]) -> Lut:
        """Sample the look, or a position-independent color map that is fitted to all of `contents`."""
        look, options = self.look, self._options
        map_colors: Callable[[Planes], Planes]
        if look and look.lut:
            map_colors = look.lut.map_colors
        elif look and 0 in look.transforms:
            map_colors = partial(_map_rgb, look.transforms[0].color_map)
        else:
            measurements = (self._measure_image(reduce_to_working_resolution(x)) for x in contents)
            sample_sets = (samples for _, _, regions in measurements for _, _, samples in regions)
            color_map = self._fit_global_map(sample_sets, StyleStatistics.from_mix(self._renderer.mix))
            map_colors = partial(_map_rgb, color_map)
        return Lut.from_function(
            lambda rgb: blend_planes(rgb, map_colors(rgb), options.strength, options.keep_color)
        )

    def _fit_image(
        self, content: Image.Image, radius: float, previous: RegionTransforms, protect_typical_skin: bool
    ) -> RegionTransforms:
        texture, people, regions = self._measure_image(reduce_to_working_resolution(content))
        transforms = {}
        for index, region, samples in regions:
            style = StyleStatistics.from_mix(region.mix)
            previous_map = previous[index].color_map if index in previous else None
            color_map = fit_color_map(samples, style, radius, previous_map, protect_typical_skin)
            transform = ColorTransform.from_color_map(color_map, texture, style, region.get_unpadded_weight())
            transforms[index] = transform._replace(people=people)
        return transforms

    def _fit_global_map(self, sample_sets: Iterable[Samples], style: StyleStatistics) -> ColorMap:
        if not (samples := pool_samples(sample_sets)):
            raise ImageError("cannot fit a LUT: expected at least one content image with a visible pixel")
        return fit_color_map(samples, style, math.inf, None, self._options.faces == "auto")

    def _measure_image(
        self, content: Image.Image
    ) -> tuple[TextureAnalysis, People, list[tuple[int, StyleRegion, Samples]]]:
        """Run the model on an image at the working resolution, and sample each region with its index."""
        renderer, texture, people = (
            self._renderer,
            TextureAnalysis.from_image(content),
            self._find_people(content),
        )
        regions, results = renderer.build_regions(content, content), []
        outputs = renderer.run_model(regions)
        for region in regions:
            index = next((n for n, (_, mix) in enumerate(renderer.regions, 1) if mix is region.mix), 0)
            stylized = renderer.fetch_model_output(outputs[region], region)
            results.append(
                (index, region, draw_samples(texture, stylized, region.get_unpadded_weight(), people))
            )
        return texture, people, results

    def _find_people(self, content: Image.Image) -> People:
        return People.from_image(content) if self._options.faces == "auto" else People()

    def _build_strip_renderer(
        self, content: Image.Image, transforms: RegionTransforms
    ) -> StripRenderer | LutStripRenderer:
        masks = self._renderer.mask, *(region_mask for region_mask, _ in self._renderer.regions)
        if (feathered := self._mask_cache.get(content.size)) is None:
            feathered = [mask.resize_feathered(content.size) if mask else None for mask in masks]
            self._mask_cache = {content.size: feathered}  # For a video's next frame.
        edges = [
            (mask.get_edge_decontamination(content), mask.invert().get_edge_decontamination(content))
            if mask
            else (None, None)
            for mask in masks
        ]
        if self.look and self.look.lut:
            return LutStripRenderer(self.look.lut, feathered[0], edges[0], self._options)
        return StripRenderer(content, transforms, feathered, edges, self._options)


def _select_references(contents: Iterable[Image.Image]) -> list[Image.Image]:
    """The reduced images with the smallest checksums, so that the order of `contents` has no effect."""
    reduced = map(reduce_to_working_resolution, contents)
    return heapq.nsmallest(MAX_REFERENCE_COUNT, reduced, key=lambda image: zlib.crc32(image.tobytes()))


def _map_rgb(color_map: ColorMap, rgb: Planes) -> Planes:
    points = build_points(convert_colors(RGB_TO_YCBCR, rgb), rgb.shape[1])
    return apply_soft_clip(convert_colors(YCBCR_TO_RGB, color_map(points)), rgb)


def _get_strip_boxes(size: Size) -> list[Box]:
    """Strips of `_STRIP_PIXELS`, rounded up to whole rows."""
    return split_strips(size, _STRIP_PIXELS + size[0] - 1, _MAX_STRIP_ROWS)
