"""Dense optical flow between two downscaled frames, and the regions where it is unreliable."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stylekit.utils.opencv import cv2

Array = NDArray[Any]

_CHANGE_THRESHOLD = 10.0  # A larger motion-compensated difference in an 8-bit value is a change in the scene.
_MAX_PIXELS = 640 * 360
_MIN_SIDE = 64  # DIS needs enough pixels for its patch pyramid.
_MIN_CAMERA_MOTION = 0.06  # Downscaled pixels. Less is noise, which would make the texture drift.
_GRAY_WEIGHTS = np.array([[0.22, 0.44, 0.09, 0.25]])  # A shape may be visible only in alpha.


@dataclass(frozen=True)
class Motion:
    """For each pixel of a downscaled frame, its position in a reference frame and the residual there."""

    flow: Array  # (H, W, 2): x and y offsets.
    difference: Array  # (H, W, 4): the frame minus the warped reference, in 8-bit values.
    changed: Array  # (H, W) bool: disoccluded, relit, or moving in a way that the flow missed.
    strain: Array  # (H, W): local deformation. 0.1 is a stretch of 10%.
    reveals_border: bool  # Whether camera motion reveals content outside the reference frame.


def downscale_frame(frame: Image.Image) -> Array:
    """Return premultiplied RGBA, downscaled and blurred to suppress sensor noise."""
    factor = max(2, math.sqrt(frame.width * frame.height / _MAX_PIXELS))
    size = [max(_MIN_SIDE, round(side / factor)) for side in frame.size]
    pixels = np.asarray(frame.convert("RGBA").convert("RGBa"))
    return gaussian_blur(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), 1)


def estimate_motion(frame: Array, reference: Array) -> Motion:
    """Estimate the flow from `frame` to `reference`, both from `downscale_frame`."""
    grays = cv2.transform(frame, _GRAY_WEIGHTS), cv2.transform(reference, _GRAY_WEIGHTS)
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    estimator.setFinestScale(1)
    flow = estimator.calc(*grays, None)  # type: ignore[call-overload]
    camera_flow = _fit_camera_flow(flow)

    # In textureless regions any flow fits, and a passing object would drag them along. So the camera's flow
    # is used unless the local flow has a clearly lower error, and always outside the reference frame.
    in_bounds = _get_in_bounds_mask(camera_flow)
    valid_mask = cv2.erode(in_bounds, np.ones((5, 5), np.uint8))
    local_error, camera_error = (
        _compute_warp_error(*grays, candidate, valid_mask) for candidate in (flow, camera_flow)
    )
    local_weight = gaussian_blur((camera_error > 1.5 * local_error + 0.3).astype(np.float32), 2)
    if local_weight.any():
        flow = cv2.blendLinear(flow, camera_flow, local_weight, 1 - local_weight)
    else:
        flow = camera_flow

    difference = cv2.subtract(frame, warp_image(reference, flow, cv2.INTER_CUBIC), dtype=cv2.CV_32F)
    changed = (_get_in_bounds_mask(flow) == 0) | threshold_difference(difference, _CHANGE_THRESHOLD)
    return Motion(flow, difference, changed, _compute_strain(flow), reveals_border=not in_bounds.all())


def threshold_difference(difference: Array, threshold: float) -> Array:
    return cv2.inRange(difference, (-threshold,) * 4, (threshold,) * 4) == 0


def warp_image(
    image: Array, flow: Array, interpolation: int = cv2.INTER_LINEAR, border_mode: int = cv2.BORDER_REFLECT
) -> Array:
    """Warp `image`, which is aligned with the reference frame at any resolution, to the current frame."""
    if not flow.any():
        return image
    height, width = image.shape[:2]
    scale = np.diag([width / flow.shape[1], height / flow.shape[0]])
    coordinates = resize_like(cv2.transform(flow, scale), image)
    coordinates[..., 0] += np.arange(width, dtype=np.float32)
    coordinates[..., 1] += np.arange(height, dtype=np.float32)[:, None]
    return cv2.remap(image, coordinates, None, interpolation, borderMode=border_mode)


def resize_like(image: Array, reference: Array) -> Array:
    return cv2.resize(image, reference.shape[1::-1])


def gaussian_blur(image: Array, sigma: float) -> Array:
    return cv2.GaussianBlur(image, (2 * math.ceil(2 * sigma) + 1,) * 2, sigma)


def _fit_camera_flow(flow: Array) -> Array:
    """Fit the dominant affine motion. It is estimated from the whole frame, so it has almost no noise."""
    height, width = flow.shape[:2]
    step = math.isqrt(height * width) // 24
    points = np.dstack(np.meshgrid(np.arange(0, width, step), np.arange(0, height, step))).astype(np.float32)
    moved = points + flow[::step, ::step]
    matrix, _ = cv2.estimateAffine2D(points.reshape(-1, 2), moved.reshape(-1, 2), ransacReprojThreshold=0.3)
    if matrix is None:
        return np.zeros_like(flow)
    x, y, shift = (matrix - np.eye(2, 3)).T.astype(np.float32)
    xs, ys = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)[:, None]
    camera_flow = cv2.merge([x[axis] * xs + (y[axis] * ys + shift[axis]) for axis in (0, 1)])
    return camera_flow if abs(camera_flow).mean() > _MIN_CAMERA_MOTION else np.zeros_like(flow)


def _get_in_bounds_mask(flow: Array) -> Array:
    return warp_image(np.ones(flow.shape[:2], np.uint8), flow, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT)


def _compute_warp_error(gray: Array, reference: Array, flow: Array, valid_mask: Array) -> Array:
    return cv2.boxFilter(cv2.absdiff(gray, warp_image(reference, flow)) * valid_mask, cv2.CV_32F, (9, 9))


def _compute_strain(flow: Array) -> Array:
    (ux, vx), (uy, vy) = (
        cv2.split(cv2.Sobel(flow, -1, *axis, scale=1 / 8, borderType=cv2.BORDER_REPLICATE))
        for axis in ((1, 0), (0, 1))
    )
    # The singular values of the Jacobian are scale_factor ± shear. Rotation is not strain.
    scale_factor, shear = cv2.magnitude(2 + ux + vy, vx - uy) / 2, cv2.magnitude(ux - vy, vx + uy) / 2
    return abs(scale_factor - 1) + shear
