"""Color transfer for video: transforms are refitted periodically, smoothed over time, and reset at a cut."""

from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image

from stylekit.image.arrays import Planes, to_planes
from stylekit.inference.color_transfer.pipeline import ColorTransfer
from stylekit.inference.color_transfer.transform import RegionTransforms

_MIN_FIT_INTERVAL = 24  # In frames.
_SMOOTHING_RATE = 1 / 16  # Of the exponential moving average toward the latest fit.
_REFIT_THRESHOLD = 0.01  # The difference from the last fitted frame.
# A fast pan changes pixels as much as a cut does, but keeps the histogram.
_CUT_PIXEL_THRESHOLD, _CUT_HISTOGRAM_THRESHOLD = 0.08, 0.04
_MAX_BATCH_FRAMES, _MAX_BATCH_PIXELS = 8, 2 * 4096 * 2160


def transfer_frame_colors(
    frames: Iterable[Image.Image], transfer: ColorTransfer, live: bool = False
) -> Iterator[Image.Image]:
    """With `live`, each result is yielded before the next frame is read."""
    batch: list[tuple[Image.Image, RegionTransforms]] = []

    def render_batch() -> list[Image.Image]:
        return transfer.threads.parallel_map(lambda pair: transfer.apply_transforms(*pair), batch)

    look = transfer.look
    pairs = ((frame, look.transforms) for frame in frames) if look else _track_transforms(frames, transfer)
    for frame, transforms in pairs:
        batch.append((frame, transforms))
        if live or len(batch) >= min(_MAX_BATCH_FRAMES, _MAX_BATCH_PIXELS / (frame.width * frame.height)):
            yield from render_batch()
            batch.clear()
    yield from render_batch()


def _track_transforms(
    frames: Iterable[Image.Image], transfer: ColorTransfer
) -> Iterator[tuple[Image.Image, RegionTransforms]]:
    smoothed: RegionTransforms = {}
    latest, frames_since_fit = smoothed, 0
    previous_thumbnail: Planes = np.zeros(0, np.float32)
    fitted_thumbnail = previous_thumbnail
    for frame in frames:
        thumbnail = to_planes(frame.resize((16, 16), Image.Resampling.BOX, reducing_gap=1).convert("RGBA"))
        thumbnail, frames_since_fit = thumbnail.reshape(4, -1), frames_since_fit + 1
        if not smoothed or _is_cut(previous_thumbnail, thumbnail):
            smoothed = latest = transfer.fit_frame_transforms(frame)
            fitted_thumbnail, frames_since_fit = thumbnail, 0
        elif (
            frames_since_fit >= _MIN_FIT_INTERVAL
            and _measure_difference(fitted_thumbnail, thumbnail) > _REFIT_THRESHOLD
        ):
            # A region that is no longer visible keeps its transform.
            latest = dict(sorted((latest | transfer.fit_frame_transforms(frame, latest)).items()))
            fitted_thumbnail, frames_since_fit = thumbnail, 0
        smoothed = {
            index: smoothed.get(index, target).interpolate_to(target, _SMOOTHING_RATE)
            for index, target in latest.items()
        }
        previous_thumbnail = thumbnail
        yield frame, smoothed


def _is_cut(before: Planes, after: Planes) -> bool:
    return (
        _measure_difference(before, after) > _CUT_PIXEL_THRESHOLD
        and _measure_difference(np.sort(before), np.sort(after)) > _CUT_HISTOGRAM_THRESHOLD
    )


def _measure_difference(before: Planes, after: Planes) -> float:
    """The largest mean absolute difference of any channel."""
    return float(np.abs(before - after).mean(1).max())
