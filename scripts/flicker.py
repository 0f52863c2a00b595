"""Measures the flicker and the sharpness of stylized video, on clips made from the examples."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from stylekit import Stylizer
from stylekit.inference.temporal.optical_flow import Array

EXAMPLES = Path(__file__).parents[1] / "examples"
SIDE, FRAME_COUNT, NOISE_STD = 512, 41, 3
# The pan in pixels and the zoom factor, per frame.
CAMERA_MOTIONS = {
    "Still": (0, 1),
    "Pan of 3 pixels a frame": (3, 1),
    "Pan of 1.37 pixels a frame": (1.37, 1),
    "Zoom of 1% a frame": (0, 1.01),
}


def create_clip(pan_pixels: float, zoom: float = 1, count: int = FRAME_COUNT) -> list[Image.Image]:
    """A pan or a zoom with sensor noise. A long pan reverses at the scene's edge."""
    rng, scene = np.random.default_rng(0), Image.open(EXAMPLES / "coffee.jpg").resize((1050, 700))
    max_offset, frames = scene.width - SIDE, []
    for index in range(count):
        left, side = max_offset - abs(pan_pixels * index % (2 * max_offset) - max_offset), SIDE / zoom**index
        view = scene.resize((SIDE, SIDE), Image.Resampling.LANCZOS, (left, 90, left + side, 90 + side))
        noisy = np.asarray(view) + rng.normal(0, NOISE_STD, (SIDE, SIDE, 3))
        frames.append(Image.fromarray(noisy.round().clip(0, 255).astype(np.uint8)))
    return frames


def to_arrays(frames: Iterable[Image.Image]) -> list[Array]:
    return [np.asarray(frame, np.float32) for frame in frames]


def compute_warp_error(frames: list[Array], pan_pixels: float, zoom: float) -> float:
    """The mean absolute difference between consecutive frames, in 0-255, after motion compensation."""
    offset = (zoom - 1) / 2  # OpenCV's origin is the center of the first pixel.
    camera = np.array([[zoom, 0, offset - pan_pixels], [0, zoom, offset]], float)
    warped = (cv2.warpAffine(frame, camera, (SIDE, SIDE), flags=cv2.INTER_LANCZOS4) for frame in frames)
    pairs = zip(warped, frames[1:], strict=False)
    return float(np.mean([abs(previous - current)[8:-8, 8:-8].mean() for previous, current in pairs]))


def compute_texture_contrast(frames: list[Array]) -> float:
    """The high-frequency contrast of the last frames, which shows whether blur lowers the flicker."""
    return float(np.mean([(frame - cv2.GaussianBlur(frame, (0, 0), 1.5)).std() for frame in frames[-8:]]))


def print_flicker_table(stylizer: Stylizer, count: int = FRAME_COUNT) -> None:
    style = stylizer.encode(EXAMPLES / "church_at_auvers.jpg")
    print("| Motion | Warp error: input | independent frames | video | Relative texture contrast |")
    print("|---|---|---|---|---|")
    for name, camera in CAMERA_MOTIONS.items():
        frames = create_clip(*camera, count)
        independent = to_arrays(stylizer.stylize(frame, style) for frame in frames)
        video = to_arrays(stylizer.stylize_frames(frames, style))
        errors = " | ".join(
            f"{compute_warp_error(clip, *camera):.2f}" for clip in (to_arrays(frames), independent, video)
        )
        contrast_ratio = compute_texture_contrast(video) / compute_texture_contrast(independent)
        print(f"| {name} | {errors} | {contrast_ratio:.0%} |")


if __name__ == "__main__":
    print_flicker_table(Stylizer())
