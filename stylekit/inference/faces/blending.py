"""Blending stylized crops into the whole image, with no seam and no jump in color."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops

from stylekit.image.arrays import Box, Planes, Size, scale_box, scale_size, to_image, to_planes
from stylekit.inference.faces.crops import DetailCrop
from stylekit.inference.faces.retouching import soften_marks
from stylekit.inference.faces.skin import blur_planes, compute_skin_mask, recolor_skin, sample_palette
from stylekit.inference.regions import StyleRegion
from stylekit.inference.style import StyleMix
from stylekit.utils.threads import ThreadBudget

_CORRECTION_SIDE = 112  # Color corrections are smooth, so they are computed at no more than this size.


class _Overlay(NamedTuple):
    image: Image.Image
    box: Box
    mask: Image.Image


def blend_crops(
    result: Image.Image,
    region: StyleRegion,
    crops: Sequence[DetailCrop],
    stylized: Sequence[tuple[DetailCrop, Image.Image]],
    original: Image.Image,
    upscale: Callable[[Image.Image, Size], Image.Image],
    threads: ThreadBudget,
) -> None:
    """Modify `result`, which is `region` at any size. `stylized` has the overlays' images."""
    palette = _mix_palettes(region.mix)
    foreground = None
    if region.background_mask is not None:  # A plain background stays flat next to a head.
        foreground = region.to_mask_image(1 - region.background_mask)

    def reduce_crop(crop: DetailCrop, image: Image.Image) -> Planes:
        return to_planes(crop.extract_image(image, _get_correction_size(crop)))[0]

    def compute_skin_change(crop: DetailCrop, planes: Planes) -> tuple[Planes, Planes]:
        """The change to `planes`, and the skin mask."""
        face, content = crop.get_local_face(_get_correction_size(crop)), reduce_crop(crop, original)
        mask = compute_skin_mask(content, face)
        change = crop.opacity * recolor_skin(planes, content, mask, face, palette)
        return change * reduce_crop(crop, foreground) if foreground else change, mask

    def build_overlay(item: tuple[DetailCrop, Image.Image]) -> _Overlay | None:
        crop, image = item
        if not (box := _get_output_box(crop, result.size)):
            return None
        alpha, size = crop.build_alpha(), (box[2] - box[0], box[3] - box[1])
        if foreground:
            alpha = ImageChops.multiply(alpha, crop.extract_image(foreground))
        reduced_size = _get_correction_size(crop)
        fine, weight = (to_planes(x.resize(reduced_size, Image.Resampling.BOX))[0] for x in (image, alpha))
        change = np.zeros_like(fine)
        if crop.face:
            change, skin_mask = compute_skin_change(crop, fine)
            weight *= skin_mask
        # Outside the skin, and towards its edge, the crop takes the broad color of what it covers.
        difference = reduce_crop(crop, result) - fine - change
        change += blur_planes(difference, max(1, max(reduced_size) / 12)) * (1 - weight)
        return _Overlay(
            upscale(_add_change(image, change), size), box, alpha.resize(size, Image.Resampling.BILINEAR)
        )

    for crop in (crop.include_neck() for crop in crops if crop.face):  # The neck lies outside the overlay.
        if box := _get_output_box(crop, result.size):
            change, _ = compute_skin_change(crop, reduce_crop(crop, result))
            image = _add_change(result.crop(box), change)
            if opacity := crop.opacity - crop.overlay_opacity:
                image = soften_marks(image, crop, original, opacity)
            result.paste(image, box)
    for overlay in threads.parallel_map(build_overlay, stylized):
        if overlay:
            result.paste(*overlay)


def _mix_palettes(mix: StyleMix) -> Planes:
    """Each style contributes its fraction of the colors."""
    parts = [np.zeros((3, 0), np.float32)]
    for style, weight in mix:
        palette = sample_palette(style.image)
        parts.append(
            palette[:, np.linspace(0, palette.shape[1] - 1, round(weight * palette.shape[1]), dtype=int)]
        )
    return np.concatenate(parts, 1)


def _get_correction_size(crop: DetailCrop) -> Size:
    return scale_size(crop.size, min(1, _CORRECTION_SIDE / max(crop.size)))


def _get_output_box(crop: DetailCrop, size: Size) -> Box | None:
    left, top, right, bottom = map(round, scale_box(crop.box, crop.working_size, size))
    return (left, top, right, bottom) if right > left and bottom > top else None


def _add_change(image: Image.Image, change: Planes) -> Image.Image:
    """`change` is signed RGB of any size. Pillow adds it in 8 bits, which is quick for a print."""
    offset = to_image(change + np.float32(128 / 255)).resize(image.size, Image.Resampling.BILINEAR)
    return ImageChops.add(image, offset, offset=-128)
