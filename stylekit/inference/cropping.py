"""Cropping to a requested aspect ratio, positioned so that faces stay whole."""

from collections.abc import Iterable, Sequence
from copy import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from stylekit.image.arrays import Box, Size, scale_box, scale_size
from stylekit.image.masks import Mask
from stylekit.inference.face_detection import Face

_HEAD_EXTENT = -0.85, -1.2, 0.85, 0.8  # In face sizes from a face's center, with the hair and a margin.
_FACE_POSITION = 0.5, 0.42  # The preferred position of the faces' center, in fractions of the crop.
_MAX_OFFSET_COUNT = 4097


class Crop(NamedTuple):
    box: Box
    source_size: Size

    def apply(self, image: Image.Image) -> Image.Image:
        return image if self.box == (0, 0, *image.size) else image.crop(self.box)

    def apply_to_mask(self, mask: Mask) -> Mask:
        """The mask's resolution may differ from the source's. The result has the finer of the two."""
        scales = [side / source for side, source in zip(mask.image.size, self.source_size, strict=True)]
        box = scale_box(self.box, self.source_size, mask.image.size)
        size = scale_size((self.box[2] - self.box[0], self.box[3] - self.box[1]), max(1, *scales))
        return replace(mask, image=mask.image.resize(size, Image.Resampling.BILINEAR, box))


def select_crop(source_size: Size, target_size: Size, faces_by_frame: Iterable[Sequence[Face]]) -> Crop:
    """The largest crop of `target_size`'s aspect ratio. Without faces, it is central.

    `faces_by_frame` is not consumed if the aspect ratios match.
    """
    width, height = scale_size(target_size, min(a / b for a, b in zip(source_size, target_size, strict=True)))
    axis, length = (0, width) if width < source_size[0] else (1, height)
    offset = (
        _select_offset(source_size[axis], length, axis, faces_by_frame) if length < source_size[axis] else 0
    )
    left, top = (0, offset) if axis else (offset, 0)
    return Crop((left, top, left + width, top + height), source_size)


def _select_offset(side: int, length: int, axis: int, faces_by_frame: Iterable[Sequence[Face]]) -> int:
    """Of the offsets that keep the most of the heads, the one that best centers those heads."""
    offsets = np.linspace(0, side - length, min(side - length + 1, _MAX_OFFSET_COUNT)).round()
    scores, weighted_centers = np.zeros((2, len(offsets)))
    for faces in faces_by_frame:
        for face in faces:
            start, end = np.clip(face.get_box(_HEAD_EXTENT)[axis::2], 0, side)
            overlap = (np.minimum(end, offsets + length) - np.maximum(start, offsets)).clip(0)
            # The power makes one whole head worth more than two partial ones.
            weight = face.size * face.score * (overlap / max(end - start, 1)) ** 4
            scores += weight
            weighted_centers += weight * face[axis]
    if not scores.any():
        return (side - length) // 2
    is_best = scores >= scores.max() * (1 - 1e-6)
    preferred = weighted_centers[is_best] / scores[is_best] - _FACE_POSITION[axis] * length
    return int(offsets[is_best][np.abs(offsets[is_best] - preferred).argmin()])
