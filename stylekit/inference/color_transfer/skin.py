"""Skin: where it is, from the detected faces and their colors, and which output colors are plausible."""

from itertools import product
from typing import NamedTuple

import numpy as np
from PIL import Image

from stylekit.image.arrays import RGB_TO_YCBCR, Planes, to_planes
from stylekit.inference.face_detection import Face, detect_faces
from stylekit.inference.faces.skin import compute_distance, smooth_step

# From dark to fair. Each is a center of every color map, whatever the content.
TYPICAL_TONES = np.array(
    [(0.15, -0.03, 0.04), (0.35, -0.055, 0.075), (0.55, -0.07, 0.085), (0.78, -0.055, 0.07)], np.float32
)
_TYPICAL_HUE = np.radians(128)  # From the Cb axis toward Cr: a vectorscope's skin tone line.
# Tangents of the hue rotation. A shift toward green is the more noticeable.
_MAX_GREEN_SHIFT, _MAX_PINK_SHIFT = 0.08, 0.15
_MIN_SATURATION_RATIO, _MAX_SATURATION_RATIO = 0.7, 1.15
_MIN_LUMA_RATIO, _MAX_LUMA_RATIO = 0.7, 1.4
_LUMA_OFFSET = 0.05  # Added to the divisor of saturation, so that shadow noise does not count as saturated.
_MAX_FACE_COUNT = 32
_TOLERANCES = np.array([0.7, 0.08, 0.08], np.float32)  # Of `_to_features`, within one person's skin.
_FACE_RADII, _BODY_RADII, _BODY_SHIFT = (0.5, 0.62), (5, 7), 3  # In face sizes.


class People(NamedTuple):
    """The faces of an image, in pixels at its working resolution, and the skin color of each."""

    faces: tuple[Face, ...] = ()
    tones: Planes = TYPICAL_TONES[:0]  # (K, 3)

    @classmethod
    def from_image(cls, image: Image.Image) -> People:
        faces, tones = tuple(detect_faces(image)[:_MAX_FACE_COUNT]), []
        for face in faces:
            left, top, right, bottom = map(round, face.get_box((-0.25, -0.25, 0.25, 0.25)))
            box = max(left, 0), max(top, 0), min(right + 1, image.width), min(bottom + 1, image.height)
            tones.append(np.median(RGB_TO_YCBCR @ to_planes(image.crop(box))[0, :3].reshape(3, -1), 1))
        return cls(faces, np.array(tones, np.float32).reshape(-1, 3))

    def compute_face_mask(self, shape: tuple[int, ...], reduction: int) -> Planes:
        """1 on the faces, in an array of `shape` at 1 / `reduction` of the working resolution."""
        mask = np.zeros(shape, np.float32)
        for face in self.faces:
            distance = compute_distance(_reduce_face(face, reduction), shape, _FACE_RADII, -0.08)
            np.maximum(mask, smooth_step(distance, 1.3, 0.8), out=mask)
        return mask

    def compute_skin_likelihood(self, points: Planes, size: tuple[int, int]) -> Planes:
        """For (5, N) `points` of an image of `size`: near a face, and of that face's color."""
        x, y = (points[3] + 0.5) * size[0], (points[4] + 0.5) * size[1]
        likelihood = np.zeros_like(x)
        for face, tone in zip(self.faces, self.tones, strict=True):
            right, down = (x - face.x) / face.size, (y - face.y) / face.size
            body = smooth_step(
                np.hypot(right / _BODY_RADII[0], (down - _BODY_SHIFT) / _BODY_RADII[1]), 1, 0.6
            )
            # Within the face, highlights and shadows count as skin too.
            inside = smooth_step(np.hypot(right / _FACE_RADII[0], down / _FACE_RADII[1]), 1, 0.7)
            likelihood = np.maximum.reduce([likelihood, inside, body * match_tones(points[:3], tone[None])])
        return likelihood


def match_tones(colors: Planes, tones: Planes) -> Planes:
    """The similarity in 0..1 of each of (3, ...) `colors` to the nearest of (K, 3) `tones`."""
    features, similarity = np.moveaxis(_to_features(colors), 0, -1), np.zeros_like(colors[0])
    for tone in _to_features(tones.T).T:
        distances = np.linalg.norm((features - tone) / _TOLERANCES, axis=-1)
        np.maximum(similarity, smooth_step(distances, 1.6, 0.8), out=similarity)
    return similarity


def constrain_skin(source: Planes, target: Planes, colorfulness: float) -> Planes:
    """Clamp `target` to what is plausible for skin of color `source`; at `colorfulness=0`, only its luma."""
    # The bias gives a black-and-white face the typical hue.
    chroma = source[1] + 1j * source[2]
    direction = np.exp(1j * np.angle(chroma + 0.01 * np.exp(1j * _TYPICAL_HUE)))
    saturation = np.abs(chroma) / (source[0].clip(0) + _LUMA_OFFSET)
    actual = (target[1] + 1j * target[2]) / direction / (target[0].clip(0) + _LUMA_OFFSET)
    along = actual.real.clip(
        _MIN_SATURATION_RATIO * saturation, np.maximum(_MAX_SATURATION_RATIO * saturation, 0.12)
    )
    expected = along + 1j * actual.imag.clip(-_MAX_PINK_SHIFT * along, _MAX_GREEN_SHIFT * along)
    max_luma = np.minimum(_MAX_LUMA_RATIO * source[0] + _LUMA_OFFSET, (1 + source[0]) / 2)
    luma = target[0].clip(_MIN_LUMA_RATIO * source[0], max_luma)
    chroma = (actual + colorfulness * (expected - actual)) * direction * (luma + _LUMA_OFFSET)
    return np.array([luma, chroma.real, chroma.imag], np.float32)


def build_swatches() -> Planes:
    """Typical skin colors over a grid of luma, saturation and hue, of shape (3, N)."""
    luma, saturation, hue_offset = np.array(
        list(product((0.12, 0.2, 0.3, 0.42, 0.55, 0.7, 0.82), (0.65, 1.1, 1.55), (-0.2, 0.2)))
    ).T
    chroma, hue = saturation * (luma + _LUMA_OFFSET) * (0.32 - 0.27 * luma), _TYPICAL_HUE + hue_offset
    return np.array([luma, chroma * np.cos(hue), chroma * np.sin(hue)], np.float32)


def _to_features(colors: Planes) -> Planes:
    """Log luma and saturation, in which shading moves a color along the first axis only."""
    luma = colors[:1].clip(0) + 2 * _LUMA_OFFSET
    return np.concatenate([np.log(luma), colors[1:] / luma])


def _reduce_face(face: Face, reduction: int) -> Face:
    return Face(face.x / reduction, face.y / reduction, face.size / reduction, face.score)
