"""Running the model with one set of styles and controls: regions, stylization, upscaling and compositing."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import replace
from functools import cached_property, partial
from operator import call
from random import Random
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct, field
from PIL import Image

from stylekit.config.schema import StylizeConfig
from stylekit.image.alpha import erase_hidden_colors
from stylekit.image.arrays import Box, Planes, compute_luma, to_image
from stylekit.image.compositing import composite_image
from stylekit.image.masks import Mask
from stylekit.image.matting import EdgeDecontamination
from stylekit.inference.face_detection import detect_faces
from stylekit.inference.faces.atlas import build_atlas
from stylekit.inference.faces.blending import blend_crops
from stylekit.inference.faces.crops import DetailCrop, plan_face_crops, plan_mask_crops
from stylekit.inference.fine_contrast import match_fine_contrasts
from stylekit.inference.preprocessing import get_working_size, resize_image
from stylekit.inference.regions import StyleRegion, split_regions
from stylekit.inference.style import EncodedStyle, StyleMix, blend_arrays, blend_fine_contrasts
from stylekit.inference.upscaling import Upscaler
from stylekit.models.spec import NOISE_TABLE_SHAPE, ModelSpec
from stylekit.ops.matcher_switches import MATCHER_SWITCHES
from stylekit.runtimes import Arrays, Runtime
from stylekit.runtimes.base import check_finite
from stylekit.utils.threads import ThreadBudget

# Unmatched features do not decode to the exact content, so a strength below this also blends pixels.
_BLEND_THRESHOLD = 0.25
_MAX_CACHED_BLENDS = 8
_CROP_FIDELITY = 0.48  # In a face or a detail mask, `detail` is this fraction of the way nearer to 1.

type RefineFunction = Callable[[Image.Image, StyleRegion, StylizeConfig, float], Image.Image]


class StyleRenderer(Struct, dict=True):
    runtime: Runtime
    threads: ThreadBudget
    options: StylizeConfig
    mix: StyleMix
    regions: Sequence[tuple[Mask, StyleMix]]
    mask: Mask | None
    refine: RefineFunction | None
    detail_mask: Mask | None = None
    on_tile: Callable[[int], object] | None = None
    # The blended arrays of `mix`, and its patches by scale factor. Copies of a renderer share this.
    blend_cache: dict[float | None, Arrays] = field(default_factory=dict)

    @property
    def spec(self) -> ModelSpec:
        return self.runtime.manifest.spec

    def check_masks(self, content: Image.Image, name: str) -> Image.Image:
        for mask in filter(
            None, [self.mask, self.detail_mask, *(region_mask for region_mask, _ in self.regions)]
        ):
            mask.check_aspect_ratio(content.size, name)
        return content

    def get_edge_decontamination(self, content: Image.Image) -> EdgeDecontamination | None:
        """For content with an alpha channel, within the part that will be stylized."""
        if content.mode != "RGBA" or self.options.strength == 0:
            return None
        edge = EdgeDecontamination.from_image(content, content.getchannel("A"))
        return edge.restrict_to(self.mask.resize_feathered(content.size)) if edge and self.mask else edge

    def decontaminate(self, content: Image.Image) -> Image.Image:
        """Remove a cut-out's original background from its edge and from under alpha 0."""
        edge = self.get_edge_decontamination(content)
        if not edge or self.mask:  # Otherwise the decontamination covers every transparent pixel.
            content = erase_hidden_colors(content)
        return edge.apply(content) if edge else content

    def render_images(
        self, originals: Sequence[Image.Image], resized: Sequence[Image.Image], is_still: bool = True
    ) -> list[Image.Image]:
        """Opaque stylized images. `resized` has each content image at its output's size.

        A still gets no detail where it will be hidden. In a video, motion could bring that into view.
        """
        parallel_map, pairs = self.threads.parallel_map, list(zip(originals, resized, strict=True))
        stacks = parallel_map(lambda pair: self.build_regions(*pair), pairs)
        tasks: list[Callable[[], Any]] = [
            partial(self.run_model, [region for stack in stacks for region in stack])
        ]
        tasks += [partial(self._plan_crops, *pair) for pair in zip(originals, stacks, strict=True)]
        tasks.append(self._prepare_upscaling)
        outputs, *crop_lists, _ = parallel_map(call, tasks)

        def finish_image(index: int) -> Image.Image:
            (original, content), result = pairs[index], None
            for region in stacks[index]:
                image = self._to_working_resolution(outputs[region], region)
                image = self._match_fine_contrasts(image, region)
                if self.refine:
                    image = self.refine(image, region, self.options, self._matching_strength)
                visible = [crop for crop in crop_lists[index] if region.overlaps(crop.box)]
                edit = partial(self._render_crops, visible, region, original) if visible else None
                image = self._upscale_image(image, region, content, edit, is_still)
                if result and region.mask:
                    result.paste(image, mask=region.mask.resize_feathered(content.size))
                else:
                    result = image
            return result or content.convert("RGB")

        return parallel_map(finish_image, range(len(pairs)))

    def composite(self, stylized: Image.Image, content: Image.Image) -> Image.Image:
        """Apply `strength`, `keep_color`, `mask` and the content's alpha. `stylized` is modified."""
        opacity, keep_color = self.options.strength, self.options.keep_color
        if "strength" in self.spec.controls:
            opacity = min(1, opacity / _BLEND_THRESHOLD)
        mask = self.mask.resize_feathered(content.size) if self.mask else None
        edge = self.mask.invert().get_edge_decontamination(content) if self.mask else None
        return composite_image(stylized, content, opacity, keep_color, mask, edge, self.threads.parallel_map)

    def build_regions(self, original: Image.Image, resized: Image.Image) -> list[StyleRegion]:
        size = get_working_size(original.size, resized.size, self.options.stroke, self.spec)
        image = resize_image(original if self.spec.fixed_working_side else resized, size)
        return split_regions(image, self.mix, self.regions, self.mask, self.spec)

    def run_model(self, regions: list[StyleRegion]) -> dict[StyleRegion, Arrays]:
        """Run the `stylize` stage. Regions of one size and one mix share a batch."""
        matcher = self.options.matcher or self.runtime.manifest.matcher
        controls = {
            "noise_table": self._upscaler.noise_table,
            "matcher": np.array(MATCHER_SWITCHES[matcher], np.float32),
            "detail": np.array(self.options.detail, np.float32),
            "strength": np.array(self._matching_strength, np.float32),
        }
        batches, results = defaultdict(list), dict[StyleRegion, Arrays]()
        for region in regions:
            batches[region.content.size, id(region.mix)].append(region)
        for batch in batches.values():
            samples = [region.build_inputs(self.spec) for region in batch]
            inputs = {name: np.concatenate([sample[name] for sample in samples]) for name in samples[0]}
            outputs = self.runtime.run("stylize", {**inputs, **self._blend_styles(batch[0].mix), **controls})
            for index, region in enumerate(batch):
                results[region] = {name: x[index : index + 1] for name, x in outputs.items()}
        return results

    def fetch_model_output(self, outputs: Arrays, region: StyleRegion) -> Planes:
        """The `stylize` stage's image at its own scale, without padding."""
        width, height = (-(-side // self.spec.downscale) for side in region.content.size)
        planes = self.runtime.to_numpy(outputs["image"])
        check_finite(float(planes.sum()))
        return planes[..., :height, :width]

    def _prepare_upscaling(self) -> None:
        """Fill a new style's caches, which another thread can do while the model runs."""
        if self.spec.downscale > 1:
            self._blend_styles(self.mix, 1)
        if self.spec.matches_fine_contrast:
            blend_fine_contrasts(self.mix)

    def _plan_crops(self, original: Image.Image, regions: list[StyleRegion]) -> list[DetailCrop]:
        if not regions:
            return []
        working_size = regions[0].content.size
        crops = plan_mask_crops(self.detail_mask, working_size) if self.detail_mask else []
        # The papers' networks have no `detail`, and are left as published.
        if self.options.faces == "auto" and "detail" in self.spec.controls:
            crops += plan_face_crops(detect_faces(original), original, working_size)
        return crops

    def _render_crops(
        self, crops: list[DetailCrop], region: StyleRegion, original: Image.Image, result: Image.Image
    ) -> None:
        """Stylize `crops` at their finer scales, and blend them into `result`."""
        original = original if original.mode == "RGB" else original.convert("RGB")
        get_patches, stylized = self._get_patch_source(result, region), []
        if enlarged := [crop for crop in crops if crop.overlay_opacity]:
            atlas, boxes = build_atlas(region, enlarged, original)
            detail = self.options.detail + _CROP_FIDELITY * (1 - self.options.detail)
            renderer = replace(self, options=msgspec.structs.replace(self.options, detail=detail))
            image = renderer._to_working_resolution(renderer.run_model([atlas])[atlas], atlas)
            stylized = list(zip(enlarged, map(image.crop, boxes), strict=True))
        upscale = partial(self._upscaler.upscale_image, get_patches=get_patches)
        blend_crops(result, region, crops, stylized, original, upscale, self.threads)

    def _to_working_resolution(self, outputs: Arrays, region: StyleRegion) -> Image.Image:
        if self.spec.downscale == 1:
            return to_image(self.fetch_model_output(outputs, region)[0])
        luma = compute_luma(region.content.pixels)

        def get_inputs(box: Box) -> Arrays:
            left, top, right, bottom = box
            source, gates = (outputs[name][..., top:bottom, left:right] for name in ("image", "gates"))
            return {
                "source": source,
                "gates": gates,
                "luma": luma[..., 2 * top : 2 * bottom, 2 * left : 2 * right],
            }

        input_size, patches = (luma.shape[3] // 2, luma.shape[2] // 2), self._blend_styles(region.mix, 1)
        return self._upscaler.double_tiles(get_inputs, input_size, region.content.size, patches)

    def _match_fine_contrasts(self, image: Image.Image, region: StyleRegion) -> Image.Image:
        opacity = min(1, 2 * (1 - self.options.detail))  # At a `detail` of 1, the detail is the content's.
        if not (self.spec.matches_fine_contrast and opacity):
            return image
        targets = blend_fine_contrasts(region.mix)
        return match_fine_contrasts(image, region.get_foreground_weight(), targets, opacity)

    def _upscale_image(
        self,
        image: Image.Image,
        region: StyleRegion,
        content: Image.Image,
        edit: Callable[[Image.Image], None] | None,
        skips_hidden: bool,
    ) -> Image.Image:
        is_visible = region.overlaps if skips_hidden else None
        mask = None if region.background_mask is None else region.to_mask_image(region.background_mask)
        if content.mode == "RGBA":  # Resizing would blacken transparent pixels, and so add an edge.
            content = content.convert("RGB")
        get_patches = self._get_patch_source(image, region)
        return self._upscaler.upscale_image(
            image, content.size, get_patches, content, self.options.detail, mask, edit, is_visible
        )

    def _get_patch_source(self, stylized: Image.Image, region: StyleRegion) -> Callable[[float], Arrays]:
        """A single-style model has no style image, so its own output supplies the patches."""
        return partial(self._blend_styles, region.mix or [(EncodedStyle(stylized, self.runtime), 1)])

    def _blend_styles(self, mix: StyleMix, scale_factor: float | None = None) -> Arrays:
        """The styles' encoding or, with `scale_factor`, their patches for the upscaler."""
        if mix is self.mix and (cached := self.blend_cache.get(scale_factor)) is not None:
            return cached
        parts = [
            (style.get_patches(scale_factor) if scale_factor else style.arrays, weight)
            for style, weight in mix
            if weight > 0
        ]
        blended = blend_arrays(parts, self.runtime)
        if mix is self.mix and len(self.blend_cache) < _MAX_CACHED_BLENDS:
            self.blend_cache[scale_factor] = blended
        return blended

    @property
    def _matching_strength(self) -> float:
        return self.options.strength if "strength" in self.spec.controls else 1

    @cached_property
    def _upscaler(self) -> Upscaler:
        noise = np.frombuffer(Random(self.options.seed).randbytes(math.prod(NOISE_TABLE_SHAPE)), np.uint8)
        noise_table = noise.reshape(NOISE_TABLE_SHAPE).astype(np.float32) - 127.5
        return Upscaler(self.runtime, self.threads, noise_table, self.on_tile)
