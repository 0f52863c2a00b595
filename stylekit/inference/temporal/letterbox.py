"""Letterbox and pillarbox bars: excluded from stylization, so that they stay black with any model."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

StylizeFrames = Callable[[Iterable[Image.Image]], Iterator[Image.Image]]
_Depths = tuple[int, int]  # Of two opposite bars, in pixels.

_BLACK_LEVEL = 20  # Above 16, which is black in limited-range video that is tagged as full-range.
_SAMPLE_COUNT = 96  # Pixels sampled along each row or column.
_MAX_DEPTH = 0.42  # Of the side. A 2.39:1 image in a 9:16 frame has bars of 0.38.
_EDGE_WIDTH = 3  # Pixels over which scaling and compression blur a bar's edge.
# Fractions of non-black pixels: in a bar's row, in a bar that has captions, and in the image's first row.
_MAX_NOISE, _MAX_CAPTIONS, _MIN_EDGE, _MIN_SYMMETRIC_EDGE = 0.03, 0.2, 0.6, 0.15


def preserve_bars(frames: Iterable[Image.Image], stylize: StylizeFrames, crop: bool) -> Iterator[Image.Image]:
    """`stylize(frames)` with the bars unchanged. With `crop`, `stylize` receives only the active area."""
    pending = deque[tuple[Image.Image, tuple[int, int, int, int]] | None]()

    def crop_frames() -> Iterator[Image.Image]:
        size, rows, columns = (0, 0), (0, 0), (0, 0)
        for frame in frames:
            if frame.size != size or frame.mode != "RGB":
                size, rows, columns = frame.size, (0, 0), (0, 0)
            if frame.mode == "RGB":
                rows, columns = _find_bars(frame, rows, columns)
            box = columns[0], rows[0], frame.width - columns[1], frame.height - rows[1]
            has_bars = any(rows + columns)
            pending.append((frame, box) if has_bars else None)
            yield frame.crop(box) if has_bars and crop else frame

    for stylized in stylize(crop_frames()):
        if entry := pending.popleft():
            result, box = entry[0].copy(), entry[1]
            result.paste(stylized if crop else stylized.crop(box), box)
            yield result
        else:
            yield stylized


def _find_bars(frame: Image.Image, rows: _Depths, columns: _Depths) -> tuple[_Depths, _Depths]:
    """Each axis is measured between the other's bars. `rows` and `columns` are the previous frame's."""
    width, height = frame.size

    def measure_rows() -> NDArray[np.float64]:
        return _sample_non_black_mask(
            frame, (_SAMPLE_COUNT, height), (columns[0], 0, width - columns[1], height)
        ).mean(1)

    rows = _update_depths(measure_rows(), rows)
    samples = _sample_non_black_mask(frame, (width, _SAMPLE_COUNT), (0, rows[0], width, height - rows[1]))
    previous_columns, columns = columns, _update_depths(samples.mean(0), columns)
    return rows if columns == previous_columns else _update_depths(measure_rows(), rows), columns


def _sample_non_black_mask(
    frame: Image.Image, size: tuple[int, int], box: tuple[int, int, int, int]
) -> NDArray[np.bool_]:
    """True where not black. In luma, because subsampled chroma bleeds into the bars."""
    return np.asarray(frame.resize(size, Image.Resampling.NEAREST, box).convert("L")) > _BLACK_LEVEL


def _update_depths(profile: NDArray[np.float64], previous: _Depths) -> _Depths:
    """`profile` has each line's fraction of non-black pixels."""
    detected = _detect_depths(profile)
    # A change of crop restarts temporal stabilization. So bars persist through dark scenes, and do not
    # follow jitter or an object that moves on a black background.
    if any(previous) and all(map(_is_bar, (profile, profile[::-1]), previous, strict=True)):
        is_centered = abs(detected[0] - detected[1]) <= _EDGE_WIDTH
        if not (any(detected) and is_centered and abs(sum(detected) - sum(previous)) > 2 * _EDGE_WIDTH):
            return previous
    return detected


def _detect_depths(profile: NDArray[np.float64]) -> _Depths:
    """A bar has a straight edge and a counterpart on the opposite side, unlike a night sky."""
    sides = profile, profile[::-1]
    depths = [int(np.argmax(side > _MAX_NOISE)) for side in sides]
    edges = [
        side[depth : depth + _EDGE_WIDTH].max() if 0 < depth <= _MAX_DEPTH * len(side) else 0
        for side, depth in zip(sides, depths, strict=True)
    ]
    if min(edges) > (_MIN_SYMMETRIC_EDGE if abs(depths[0] - depths[1]) <= _EDGE_WIDTH else _MIN_EDGE):
        return depths[0], depths[1]
    # Captions, or a dark part of the image, hide the other bar's edge.
    index = int(np.argmax(edges))
    if edges[index] > _MIN_EDGE and _is_bar(sides[1 - index], depths[index]):
        return depths[index], depths[index]
    return 0, 0


def _is_bar(profile: NDArray[np.float64], depth: int) -> bool:
    return not depth or bool(profile[0] <= _MAX_NOISE and profile[:depth].mean() < _MAX_CAPTIONS)
