"""Fades from and to black or white, which a model would cancel by normalizing each frame's statistics.

A fade is a gain on the distance from its color. The gain is divided out before stylization, and the change
that stylization makes is multiplied by it, so this works with any model.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stylekit.inference.temporal.letterbox import StylizeFrames

_Luma = NDArray[np.float32]

_BLACK, _WHITE = 0, 255
_THUMBNAIL_SIZE = 64, 64
_QUANTILES = (0.2, 0.4, 0.6, 0.8, 0.95, 1.0)
_UPPER_QUANTILES, _UPPER_QUANTILE_GAIN = (0.9, 0.97, 0.995), 0.85
_MIN_DISTANCE = 12  # In 8-bit values from the fade's color. The ratio of smaller distances is noise.
_MAX_BLANK_DISTANCE, _BLANK_CONTRAST, _FAINT_CONTRAST = 32, 3, 15  # 8-bit values.
_MIN_STEP = 0.002  # The relative change per frame of the slowest fade.
_MAX_ONSET_GAIN = 0.98  # A smaller change than this is flicker.
_MAX_FADE_IN_GAIN = 0.75  # At the start of a shot. A smaller rise is automatic exposure.
_MAX_STALL_FRAMES = 4  # Frame rate conversion repeats frames within a fade.
_MIN_CORRELATION = 0.5  # Between consecutive thumbnails of one shot.
_MIN_UNCORRELATED_STEP, _MIN_ONSET_CORRELATION = 0.85, 0.9
_MIN_GAIN = 0.02
_RELEASE_RATE = 1 / 24  # Per frame.
_MAX_BUFFER_FRAMES, _MAX_BUFFER_PIXELS = 600, 64 * 1920 * 1080


class _Fade(NamedTuple):
    color: int = _BLACK
    gain: float = 1


class _Sample(NamedTuple):
    frame: Image.Image
    luma: _Luma  # Of a thumbnail.


def preserve_fades(
    frames: Iterable[Image.Image], stylize: StylizeFrames, live: bool = False
) -> Iterator[Image.Image]:
    """`stylize(frames)`, with fades intact and blank frames unchanged.

    With `live`, no frame is read ahead, so the fade-in at the start of a shot is not detected.
    """
    pending = deque[tuple[Image.Image, Image.Image, float] | None]()

    def normalize_frames() -> Iterator[Image.Image]:
        for (frame, luma), (color, gain) in _estimate_fades(map(_sample_frame, frames), live):
            weight = min(gain, _get_visibility(luma))
            if weight == 1 or frame.mode != "RGB":
                pending.append(None)
                yield frame
                continue
            table = (color + (np.arange(256) - color) / max(gain, _MIN_GAIN)).round().clip(0, 255)
            normalized = frame.point(table.astype(int).tolist() * 3)
            pending.append((frame, normalized, weight))
            yield normalized

    for stylized in stylize(normalize_frames()):
        if entry := pending.popleft():
            # As a residual, so that bars and masked pixels keep their exact values.
            frame, normalized, weight = entry
            change = (np.asarray(stylized, np.float32) - np.asarray(normalized)) * np.float32(weight)
            yield Image.fromarray((np.asarray(frame) + change).round().clip(0, 255).astype(np.uint8))
        else:
            yield stylized


def _estimate_fades(samples: Iterator[_Sample], live: bool) -> Iterator[tuple[_Sample, _Fade]]:
    """A fade-out is tracked as it arrives. A fade-in is buffered until its final brightness is known."""
    tracker, previous, queue = _FadeTracker(), None, deque[_Sample]()
    while sample := queue.popleft() if queue else next(samples, None):
        starts_shot = previous is None or _get_visibility(previous) == 0 or _is_cut(previous, sample.luma)
        if live or not starts_shot or _get_visibility(sample.luma) == 0:
            yield sample, tracker.update(previous := sample.luma)
            continue
        window = [sample, *queue]
        color, length, is_complete = _read_fade_in(window, samples)
        queue = deque(window[length:])
        previous = window[length - 1].luma
        if length == 1:
            yield sample, tracker.update(previous)
            continue
        # The end of a fade that outlasts the buffer is assumed to use the full range.
        last_gain = (
            1 if is_complete else float(np.abs(previous - color)[_get_active_area(previous)].max()) / 255
        )
        reference = color + (previous - color) / max(last_gain, _MIN_GAIN)
        tracker = _FadeTracker(reference, previous, _Fade(color, last_gain), is_estimate=not is_complete)
        for each in window[:length]:
            yield each, _Fade(color, min(1, _get_gain(reference, each.luma, color)))


def _read_fade_in(window: list[_Sample], samples: Iterator[_Sample]) -> tuple[int, int, bool]:
    """Extend `window` to just past the end of a fade-in at its start.

    Returns the fade's color, its frame count (1 if there is no fade), and whether its end was reached.
    """
    first = window[0]
    max_length = min(_MAX_BUFFER_FRAMES, _MAX_BUFFER_PIXELS // (first.frame.width * first.frame.height))
    color, end, index, is_complete = _BLACK, 0, 0, True
    while (index := index + 1) <= end + _MAX_STALL_FRAMES:
        if index > max(max_length, _MAX_STALL_FRAMES):
            is_complete = False
            break
        if index == len(window):
            if not (sample := next(samples, None)):
                break
            window.append(sample)
        luma, last = window[index].luma, window[end].luma
        if _is_cut(window[index - 1].luma, luma):
            break
        if not end:
            color = _BLACK if luma.mean() > last.mean() else _WHITE
            if _get_visibility(last) == 1 and _is_similar_shot(last, luma, _get_gain(luma, last, color)):
                break
        is_rising = _get_gain(luma, last, color) < 1 - _MIN_STEP * (index - end)
        if is_rising and _is_uniform_gain(luma, first.luma, color):
            end = index
    if _get_gain(window[end].luma, first.luma, color) > _MAX_FADE_IN_GAIN:
        return color, 1, True
    return color, end + 1, is_complete


class _FadeTracker:
    """Estimates each frame's gain relative to the last frame before a fade-out, from past frames only."""

    def __init__(
        self,
        reference: _Luma | None = None,
        previous: _Luma | None = None,
        fade: _Fade = _Fade(),  # noqa: B008 (immutable)
        is_estimate: bool = False,
    ) -> None:
        self._previous, self._fade, self._is_estimate = previous, fade, is_estimate
        self._references = {} if reference is None else dict.fromkeys((_BLACK, _WHITE), reference)
        self._stall_counts = {_BLACK: 0, _WHITE: 0}

    def update(self, luma: _Luma) -> _Fade:
        previous, self._previous = self._previous, luma
        if previous is None or _is_cut(previous, luma):
            self._references, self._fade = dict.fromkeys((_BLACK, _WHITE), luma), _Fade()
        elif self._fade.gain < 1:
            self._fade = self._continue_fade(previous, luma)
        else:
            fades = [self._detect_onset(previous, luma, color) for color in (_BLACK, _WHITE)]
            self._fade, self._is_estimate = min(fades, key=lambda fade: fade.gain), False
        return self._fade

    def _detect_onset(self, previous: _Luma, luma: _Luma, color: int) -> _Fade:
        step, reference = _get_gain(previous, luma, color), self._references[color]
        self._stall_counts[color] = 0 if step < 1 - _MIN_STEP else self._stall_counts[color] + 1
        is_stalled = self._stall_counts[color] >= _MAX_STALL_FRAMES
        if step > 1 + _MIN_STEP or is_stalled or _is_similar_shot(previous, luma, step):
            self._references[color] = luma
        elif (gain := _get_gain(reference, luma, color)) < _MAX_ONSET_GAIN and _is_uniform_gain(
            reference, luma, color
        ):
            return _Fade(color, min(1, max(gain, step**2)))
        return _Fade()

    def _continue_fade(self, previous: _Luma, luma: _Luma) -> _Fade:
        color, gain = self._fade
        step, reference = _get_gain(previous, luma, color), self._references[color]
        target = _get_gain(reference, luma, color)
        is_fading = abs(step - 1) > _MIN_STEP and _is_uniform_gain(reference, luma, color)
        if not is_fading and _get_visibility(luma) == 1:
            # A dimmed scene stays dim. The gain returns to 1 as other content replaces that scene.
            rate = _RELEASE_RATE if self._is_estimate else 4 * (1 - _correlate(previous, luma))
            released = target + min(rate, _RELEASE_RATE)
            self._references[color] = color + (reference - color) * np.float32(target / released)
            target = released
        if target >= 1:
            self._references = dict.fromkeys((_BLACK, _WHITE), luma)
            return _Fade()
        # After a late onset, the gain converges on `target` without a jump.
        return _Fade(color, max(target, gain * min(step, 1) ** 2))


def _sample_frame(frame: Image.Image) -> _Sample:
    # Point sampling first keeps the cost independent of the frame's size.
    samples = frame.resize((4 * _THUMBNAIL_SIZE[0], 4 * _THUMBNAIL_SIZE[1]), Image.Resampling.NEAREST)
    return _Sample(frame, np.asarray(samples.convert("L").convert("F").reduce(4)))


def _get_active_area(luma: _Luma) -> tuple[slice, slice]:
    """Without black bars, which may stay black during a fade to white, and the cells on their edges."""

    def get_range(is_non_black: NDArray[np.bool_]) -> slice:
        start, end = int(is_non_black.argmax()), int(is_non_black[::-1].argmax())
        has_bars = min(start, end) > 0 and start + end < 0.85 * len(is_non_black)
        return slice(start + 1, len(is_non_black) - end - 1) if has_bars else slice(None)

    return get_range(luma.max(1) > _BLANK_CONTRAST), get_range(luma.max(0) > _BLANK_CONTRAST)


def _get_distances(reference: _Luma, luma: _Luma, color: int) -> tuple[_Luma, _Luma]:
    area = _get_active_area(luma) if color == _WHITE else ...
    return np.abs(reference[area] - color), np.abs(luma[area] - color)


def _get_gain(reference: _Luma, luma: _Luma, color: int) -> float:
    before, after = _get_distances(reference, luma, color)
    return float((after.mean() + 1e-3) / (before.mean() + 1e-3))


def _is_uniform_gain(reference: _Luma, luma: _Luma, color: int) -> bool:
    """Whether every quantile has moved toward `color` by a comparable factor. Motion does not do that."""
    gain = _get_gain(reference, luma, color)
    # Over a long fade, motion also shifts the lower quantiles.
    quantiles = _QUANTILES if gain > _UPPER_QUANTILE_GAIN else _UPPER_QUANTILES
    before, after = (np.quantile(each, quantiles) for each in _get_distances(reference, luma, color))
    ratios = after[before > _MIN_DISTANCE] / before[before > _MIN_DISTANCE]
    return bool((1 - ratios >= (1 - gain) / 2).all())


def _get_visibility(luma: _Luma) -> float:
    """0 for a uniformly black or white frame, rising to 1 for one that has visible content."""
    is_dark = luma.max() <= _MAX_BLANK_DISTANCE
    area = luma if is_dark else luma[_get_active_area(luma)]
    if not is_dark and area.min() < _WHITE - _MAX_BLANK_DISTANCE:
        return 1
    return float(np.clip((np.ptp(area) - _BLANK_CONTRAST) / (_FAINT_CONTRAST - _BLANK_CONTRAST), 0, 1))


def _is_cut(previous: _Luma, luma: _Luma) -> bool:
    return _get_visibility(luma) == 1 and _correlate(previous, luma) < _MIN_CORRELATION


def _correlate(first: _Luma, second: _Luma) -> float:
    """Without bars, which all shots share, and at a low resolution, which tolerates motion."""
    area = _get_active_area(np.maximum(first, second))
    a, b = (
        np.asarray(Image.fromarray(x[area]).resize((12, 12), Image.Resampling.BOX)) for x in (first, second)
    )
    a, b = a - a.mean(), b - b.mean()
    return float(((a * b).sum() + 1e-3) / (np.sqrt((a * a).sum() * (b * b).sum()) + 1e-3))


def _is_similar_shot(previous: _Luma, luma: _Luma, step: float) -> bool:
    """A cut between shots of similar layout, which differ in brightness by the factor `step`."""
    return step < _MIN_UNCORRELATED_STEP and _correlate(previous, luma) < _MIN_ONSET_CORRELATION
