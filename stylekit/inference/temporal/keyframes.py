"""Selecting the keyframes to stylize, from which the other frames are interpolated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from stylekit.inference.temporal.optical_flow import Array, Motion, estimate_motion
from stylekit.utils.opencv import cv2

_CUT_FRACTION = 0.5  # The fraction of changed pixels that marks a scene cut.
_MIN_OBJECT_SIZE = 7  # Downscaled pixels. An object that fills half of such a square must be preserved.


@dataclass(frozen=True)
class Span:
    """The frames after one keyframe, up to and including the next."""

    backward_motion: Motion | None = None  # From the new keyframe to the previous one. None at a cut.
    # From each intermediate frame to the previous keyframe and to the new one.
    intermediate_motions: Sequence[tuple[Motion, Motion]] = ()

    @property
    def length(self) -> int:
        return len(self.intermediate_motions) + 1


def select_keyframes(frames: Sequence[Array]) -> list[Span]:
    """Split the downscaled frames after `frames[0]`, a keyframe, into spans that can be interpolated."""

    @cache
    def get_motion(frame_index: int, keyframe_index: int) -> Motion:
        return estimate_motion(frames[frame_index], frames[keyframe_index])

    return _split_span(0, len(frames) - 1, get_motion)


def _split_span(first: int, last: int, get_motion: Callable[[int, int], Motion]) -> list[Span]:
    backward_motion = get_motion(last, first)
    inner_indices, middle = range(first + 1, last), (first + last) // 2
    is_same_shot = backward_motion.changed.mean() < _CUT_FRACTION
    if not inner_indices:
        return [Span(backward_motion if is_same_shot else None)]
    # The middle frame is furthest from both keyframes, so it is the most likely to fail.
    if is_same_shot and not any(
        _has_unmatched_content(get_motion(n, first), get_motion(n, last)) for n in (middle, *inner_indices)
    ):
        return [Span(backward_motion, [(get_motion(n, first), get_motion(n, last)) for n in inner_indices])]
    return _split_span(first, middle, get_motion) + _split_span(middle, last, get_motion)


def _has_unmatched_content(earlier: Motion, later: Motion) -> bool:
    """Whether a frame has content that neither keyframe has."""
    unmatched = (earlier.changed & later.changed).astype(np.float32)
    return bool(cv2.blur(unmatched, (_MIN_OBJECT_SIZE, _MIN_OBJECT_SIZE)).max() > 0.5)
