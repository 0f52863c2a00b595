"""Propagating stylized pixels along optical flow: from keyframe to keyframe, and to the frames between."""

from dataclasses import dataclass

import numpy as np

from stylekit.inference.temporal.optical_flow import (
    Array,
    Motion,
    gaussian_blur,
    resize_like,
    threshold_difference,
    warp_image,
)
from stylekit.utils.opencv import cv2

_DILATION_RADIUS = 3.5  # Downscaled pixels. An object's stylization extends slightly beyond its outline.
_MAX_STRAIN = 0.6  # The strain that invalidates the texture immediately.
# The texture is refreshed after this much accumulated strain, this many resamplings, or this much change in
# the content's 8-bit values.
_MAX_TOTAL_STRAIN, _MAX_RESAMPLE_COUNT, _MAX_DRIFT = 0.22, 12, 5.0
_CROSSFADE_FRAMES = 8  # The duration of a refresh.
_COLOR_RADIUS = 8  # Downscaled pixels. Color at a coarser scale follows the newly stylized keyframes.
_COLOR_UPDATE_RATE = 0.08  # Per frame.


@dataclass(frozen=True)
class PropagatedKeyframe:
    """A keyframe's stylized pixels, with downscaled maps of their degradation since their last refresh."""

    pixels: Array
    sharpness: float  # Of the frame when stylized independently.
    drift: Array | None = None  # Accumulated content change, which may be too slow to detect in one span.
    degradation: Array | None = None  # The crossfade to new pixels starts at 1 and ends at 2.

    @classmethod
    def from_stylized(cls, stylized: Array) -> PropagatedKeyframe:
        return cls(stylized, _measure_sharpness(stylized))

    def render_frame(self) -> Array:
        """Only the output is sharpened. If propagated, sharpening would accumulate into noise."""
        return _restore_sharpness(self.pixels, self.sharpness)

    def propagate_to_keyframe(self, motion: Motion, stylized: Array, frame_count: int) -> PropagatedKeyframe:
        """Return the keyframe `frame_count` later: warped pixels where valid, and `stylized` elsewhere."""
        drift, degradation = motion.difference, _compute_degradation(motion)
        if self.drift is not None and self.degradation is not None:
            drift = drift + warp_image(self.drift, motion.flow)
            degradation = degradation + warp_image(self.degradation, motion.flow, cv2.INTER_NEAREST)
        has_drifted = _dilate_mask(threshold_difference(gaussian_blur(drift, 1), _MAX_DRIFT)) > 0.5
        degradation = np.maximum(degradation, has_drifted)
        step = np.float32(frame_count / _CROSSFADE_FRAMES) * (degradation >= 1)
        crossfade_weight = np.minimum(step / np.maximum(2 - degradation, 0.01), 1)
        invalid = _dilate_mask(_get_invalid_mask(motion))
        refresh_weight = np.maximum(invalid, gaussian_blur(crossfade_weight, 1))

        warped = warp_image(self.pixels, motion.flow, cv2.INTER_LANCZOS4)
        color_rate = 1 - (1 - _COLOR_UPDATE_RATE) ** frame_count
        warped = _match_local_color(warped, stylized, refresh_weight, color_rate)
        kept = (refresh_weight < 0.9) & (crossfade_weight < 1)
        drift, degradation = drift * (1 - refresh_weight)[..., None], (degradation + step) * kept
        pixels = _blend_images(warped, stylized, refresh_weight)
        return PropagatedKeyframe(pixels, _measure_sharpness(stylized), drift, degradation)


def interpolate_frame(
    first: PropagatedKeyframe, second: PropagatedKeyframe, earlier: Motion, later: Motion, time: float
) -> Array:
    """Return the frame at `time`, from 0 to 1, between two keyframes, given its motion to each."""
    first_weight, second_weight = (1 - time) * _compute_confidence(earlier), time * _compute_confidence(later)
    warped = (
        warp_image(first.pixels, earlier.flow, cv2.INTER_CUBIC),
        warp_image(second.pixels, later.flow, cv2.INTER_CUBIC),
    )
    blended = _blend_images(*warped, second_weight / (first_weight + second_weight))
    return _restore_sharpness(blended, (1 - time) * first.sharpness + time * second.sharpness)


def _get_invalid_mask(motion: Motion) -> Array:
    return motion.changed | (motion.strain > _MAX_STRAIN)


def _compute_confidence(motion: Motion) -> Array:
    """Always positive, so that where both keyframes are unreliable the better one dominates."""
    invalid = _dilate_mask(_get_invalid_mask(motion))
    changed = gaussian_blur(motion.changed.astype(np.float32), 1)
    return 1 / (1 + 100 * cv2.pow(invalid, 3) + 3000 * cv2.pow(changed, 3))


def _compute_degradation(motion: Motion) -> Array:
    moved = cv2.magnitude(*cv2.split(motion.flow)) > 0.01
    degradation = motion.strain / _MAX_TOTAL_STRAIN + moved / np.float32(_MAX_RESAMPLE_COUNT)
    return degradation * _create_noise_field(moved)  # Otherwise the whole frame would be refreshed at once.


def _create_noise_field(reference: Array) -> Array:
    """A fixed, smooth pattern between 0.5 and 1.5."""
    shape = [side // 24 + 2 for side in reference.shape]
    return resize_like(0.5 + np.random.default_rng(0).random(shape, np.float32), reference)


def _dilate_mask(mask: Array) -> Array:
    """1 on the mask, with a smooth falloff around it. A small region has a lower peak and radius."""
    values = mask.astype(np.float32)
    narrow, wide = 2 * gaussian_blur(values, 1), 4 * gaussian_blur(values, _DILATION_RADIUS)
    return np.minimum(np.maximum(narrow, wide), 1)


def _match_local_color(warped: Array, stylized: Array, refresh_weight: Array, rate: float) -> Array:
    """Move low-frequency color toward `stylized` by `rate`, and fully near refreshed pixels to hide seams."""
    size, sigma = [side // 2 for side in refresh_weight.shape[::-1]], _COLOR_RADIUS / 2
    difference = cv2.subtract(stylized, warped, dtype=cv2.CV_32F)
    difference = cv2.resize(difference, size, interpolation=cv2.INTER_AREA)
    refreshed = resize_like(refresh_weight, difference)
    # Pixels about to be refreshed are excluded, or their color would bleed into the rest.
    kept = 1 - refreshed
    total_weight = gaussian_blur(kept, sigma)[..., None] + 0.01
    difference = gaussian_blur(difference * kept[..., None], sigma) / total_weight
    fraction = np.minimum(rate + 2 * gaussian_blur(refreshed, sigma), 1)
    return cv2.add(warped, resize_like(difference * fraction[..., None], warped), dtype=cv2.CV_8U)


def _blend_images(first: Array, second: Array, fraction: Array) -> Array:
    """A contrast-preserving crossfade. Uncorrelated textures would otherwise partly cancel."""
    weight = resize_like(fraction, first)
    blended = cv2.blendLinear(first, second, 1 - weight, weight)
    texture = _extract_texture(blended)
    texture_difference = cv2.subtract(_extract_texture(first), _extract_texture(second))
    remaining_energy, lost_energy = (
        gaussian_blur(resize_like(cv2.multiply(x, x, dtype=cv2.CV_32F), fraction), 3)
        for x in (texture, texture_difference)
    )
    gain = np.sqrt(1 + np.minimum(fraction * (1 - fraction) * lost_energy / (remaining_energy + 1), 1)) - 1
    extra = cv2.multiply(texture, resize_like(gain, texture), dtype=cv2.CV_16S)
    return cv2.add(blended, cv2.merge([extra] * 3), dtype=cv2.CV_8U)


def _extract_texture(image: Array) -> Array:
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return cv2.subtract(gray, cv2.blur(gray, (9, 9)), dtype=cv2.CV_16S)


def _restore_sharpness(image: Array, sharpness: float) -> Array:
    """Restore the high frequencies that each resampling attenuates."""
    current = _measure_sharpness(image)
    if not 0 < 1.01 * current < sharpness:
        return image
    blurred = gaussian_blur(image, 0.5)
    amount = min((sharpness - current) / (cv2.norm(image, blurred) + 1), 1)
    return cv2.addWeighted(image, 1 + amount, blurred, -amount, 0)


def _measure_sharpness(image: Array) -> float:
    return cv2.norm(image, gaussian_blur(image, 1))
