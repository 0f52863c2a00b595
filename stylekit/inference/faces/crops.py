"""Which parts of an image get finer strokes, and at what scale."""

import math
from collections.abc import Sequence
from copy import replace

import numpy as np
from msgspec import Struct
from PIL import Image, ImageFilter

from stylekit.image.arrays import Box, FloatBox, Size, scale_box, scale_size
from stylekit.image.masks import Mask
from stylekit.inference.face_detection import MIN_SCORE, Face
from stylekit.inference.faces.skin import SKIN_EXTENT, compute_distance, smooth_step

FACE_SIZE = 220  # A face in focus is stylized at this size, in pixels of the working resolution.
_MASK_SCALE_FACTOR = 2.5
_MAX_SCALE_FACTOR = 4
_MAX_FACE_PIXELS, _MAX_MASK_PIXELS = 1_200_000, 2_500_000  # Beyond these, the scale factors are reduced.
_HEAD_EXTENT = -0.86, -1.16, 0.86, 0.92  # In face sizes from the center.
_HEAD_RADII, _HEAD_SHIFT = (0.82, 1.0), -0.12
_SCORE_RAMP = 0.1  # A doubtful face fades in, so that it does not flicker in a video.
_SMALL_FACE_MARGIN = 0.1  # Added to the threshold below about 30 pixels, where most false alarms are.
_BLURRED, _SHARP = 0.07, 0.22  # The range of `measure_sharpness`.
_MASK_MARGIN = 16
# Below this scale factor a face is large enough already, and is only recolored. The ramp avoids flicker.
_MIN_SCALE_FACTOR, _SCALE_RAMP = 1.35, 0.15


class DetailCrop(Struct, frozen=True):
    """All coordinates are at `working_size`."""

    working_size: Size
    box: Box
    scale_factor: float
    opacity: float = 1
    face: Face | None = None
    mask: Mask | None = None

    @property
    def size(self) -> Size:
        left, top, right, bottom = self.box
        return scale_size((right - left, bottom - top), self.scale_factor)

    @property
    def overlay_opacity(self) -> float:
        """The opacity of the finer strokes. `opacity` also applies to the skin's color."""
        if not self.face:
            return 1
        return self.opacity * min(max((self.scale_factor - _MIN_SCALE_FACTOR) / _SCALE_RAMP, 0), 1)

    def get_local_face(self, size: Size) -> Face:
        """The face in the pixels of this crop resized to `size`."""
        assert self.face
        scale = size[0] / (self.box[2] - self.box[0])
        x, y = (self.face.x - self.box[0]) * scale, (self.face.y - self.box[1]) * scale
        return Face(x, y, self.face.size * scale, self.face.score)

    def extract_image(self, image: Image.Image, size: Size | None = None) -> Image.Image:
        """This part of the whole `image`, resized to `size` or to its own."""
        box = scale_box(self.box, self.working_size, image.size)
        return image.resize(size or self.size, Image.Resampling.BICUBIC, box, 2)

    def include_neck(self) -> DetailCrop:
        assert self.face
        return replace(self, box=_clip_box(self.face.get_box(SKIN_EXTENT), self.working_size))

    def build_alpha(self) -> Image.Image:
        """Where the crop replaces the rest of the image."""
        if self.mask:
            return self.extract_image(self.mask.resize_feathered(self.working_size))
        size = scale_size(self.size, 0.25)
        distance = compute_distance(self.get_local_face(size), size[::-1], _HEAD_RADII, _HEAD_SHIFT)
        alpha = Image.fromarray(
            (255.49 * self.overlay_opacity * smooth_step(distance, 1, 0.7)).astype(np.uint8)
        )
        return alpha.resize(self.size, Image.Resampling.BILINEAR)


def plan_face_crops(faces: Sequence[Face], image: Image.Image, working_size: Size) -> list[DetailCrop]:
    """`faces` are in the pixels of `image`. Small ones come first, so that a nearer face covers them."""
    crops, scale = [], working_size[0] / image.width
    for found in sorted(faces, key=lambda face: face.size):
        face = Face(found.x * scale, found.y * scale, found.size * scale, found.score)
        # A face that is out of focus has no detail to enlarge, and would be a blur among sharp strokes.
        focus = min(max((measure_sharpness(image, found) - _BLURRED) / (_SHARP - _BLURRED), 0), 1)
        scale_factor = min(max(FACE_SIZE * (0.5 + 0.5 * focus) / face.size, 1), _MAX_SCALE_FACTOR)
        min_score = MIN_SCORE + _SMALL_FACE_MARGIN * min(max(3 - face.size / 12, 0), 1)
        opacity = min(1, (face.score - min_score) / _SCORE_RAMP, 3 * focus)
        if opacity > 0:
            box = _clip_box(face.get_box(_HEAD_EXTENT), working_size)
            crops.append(DetailCrop(working_size, box, scale_factor, opacity, face))
    return _limit_pixels(crops, _MAX_FACE_PIXELS)


def plan_mask_crops(mask: Mask, working_size: Size) -> list[DetailCrop]:
    if not (box := mask.image.resize(working_size, Image.Resampling.BOX).getbbox()):
        return []
    (left, top), (right, bottom) = (x - _MASK_MARGIN for x in box[:2]), (x + _MASK_MARGIN for x in box[2:])
    box = _clip_box((left, top, right, bottom), working_size)
    return _limit_pixels([DetailCrop(working_size, box, _MASK_SCALE_FACTOR, mask=mask)], _MAX_MASK_PIXELS)


def measure_sharpness(image: Image.Image, face: Face) -> float:
    """The amplitude of a face's fine detail, as a fraction of that of its features."""
    box = _clip_box(face.get_box((-0.4, -0.4, 0.4, 0.4)), image.size)
    luma = image.resize((96, 96), Image.Resampling.BICUBIC, box, 2).convert("L")
    pixels = np.asarray(luma, np.float32)
    blurred = (np.asarray(luma.filter(ImageFilter.GaussianBlur(radius))) for radius in (2, 10))
    fine, broad = (np.abs(pixels - x).mean() for x in blurred)
    return float(fine / (broad + 0.5))


def _limit_pixels(crops: list[DetailCrop], max_pixels: int) -> list[DetailCrop]:
    pixel_count = sum(math.prod(crop.size) for crop in crops if crop.overlay_opacity)
    ratio = math.sqrt(min(1, max_pixels / max(1, pixel_count)))
    return [replace(crop, scale_factor=max(1, crop.scale_factor * ratio)) for crop in crops]


def _clip_box(box: FloatBox, size: Size) -> Box:
    left, top = (min(max(0, math.floor(box[axis])), size[axis] - 1) for axis in (0, 1))
    return left, top, min(size[0], math.ceil(box[2])), min(size[1], math.ceil(box[3]))
