"""Converting decoded video frames to upright, progressive sRGB images with square pixels."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import groupby

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageOps
from PIL.Image import Transpose

from stylekit.image.color import ColorSpace, to_srgb

_UNSPECIFIED = 2
_ASPECT_TOLERANCE = 0.02  # Encoders round each side to whole blocks.
# BILINEAR | ACCURATE_RND | FULL_CHR_H_INT. The default conversion is 1 to 2 values too dark.
_SWSCALE_FLAGS = 0x2 | 0x40000 | 0x2000
# By the signs of the display matrix's a, b, c and d.
_TRANSPOSITIONS = {
    (0, 1, -1, 0): Transpose.ROTATE_270,
    (0, -1, 1, 0): Transpose.ROTATE_90,
    (-1, 0, 0, -1): Transpose.ROTATE_180,
    (-1, 0, 0, 1): Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Transpose.TRANSPOSE,
    (0, -1, -1, 0): Transpose.TRANSVERSE,
}


def convert_frame(
    frame: av.VideoFrame,
    reformatter: VideoReformatter,
    margins: tuple[int, ...],
    pixel_aspect_ratio: Fraction,
) -> Image.Image:
    """`margins` is the container's crop: top, bottom, left and right."""
    image = _crop_margins(_to_srgb(frame, reformatter), margins)
    return _apply_display_transform(image, frame, pixel_aspect_ratio)


def fit_to_size(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """A recorded call may change resolution or orientation. Padding is black, or transparent in RGBA."""
    if image.size == size:
        return image
    if abs(image.width * size[1] / (image.height * size[0]) - 1) <= _ASPECT_TOLERANCE:
        return image.resize(size, Image.Resampling.LANCZOS)
    return ImageOps.pad(image, size, Image.Resampling.LANCZOS)


def deinterlace_frames(frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """Yield one progressive frame for each interlaced one, at the time of its first field."""
    for (interlaced, *_), group in groupby(
        frames, lambda f: (f.interlaced_frame, f.width, f.height, f.format.name)
    ):
        yield from (_apply_bwdif if interlaced else iter)(group)


def has_alpha(pixel_format: av.VideoFormat | None) -> bool:
    return pixel_format is not None and any(component.is_alpha for component in pixel_format.components)


def _crop_margins(image: Image.Image, margins: tuple[int, ...]) -> Image.Image:
    """The container's crop: MOV's clean aperture or Matroska's PixelCrop. Decoders apply only the codec's."""
    top, bottom, left, right = margins
    if not any(margins) or left + right >= image.width or top + bottom >= image.height:
        return image
    return image.crop((left, top, image.width - right, image.height - bottom))


def _apply_bwdif(frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    graph, timestamps = Graph(), deque[tuple[int | None, int]]()

    def filter_frame(frame: av.VideoFrame | None) -> Iterator[av.VideoFrame]:
        graph.vpush(frame)
        with suppress(BlockingIOError, EOFError):
            while True:
                progressive = graph.vpull()
                progressive.pts, progressive.duration = timestamps.popleft()  # The filter counts in fields.
                yield progressive

    for frame in frames:
        if not graph.configured:
            source = graph.add_buffer(
                width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1)
            )
            graph.link_nodes(
                source, graph.add("bwdif", "mode=send_frame"), graph.add("buffersink")
            ).configure()
        timestamps.append((frame.pts, frame.duration))
        yield from filter_frame(frame)
    yield from filter_frame(None)


def _to_srgb(frame: av.VideoFrame, reformatter: VideoReformatter) -> Image.Image:
    # Players assume BT.709 for untagged HD video, but FFmpeg assumes BT.601.
    untagged_hd = frame.colorspace == _UNSPECIFIED and (frame.width >= 1280 or frame.height > 576)
    profile = frame.side_data.get("ICC_PROFILE")
    space = ColorSpace.from_code_points(
        frame.color_primaries, frame.color_trc, None if profile is None else bytes(profile)
    )
    rgb = reformatter.reformat(
        frame,
        format="rgba" if has_alpha(frame.format) else "rgb24",
        src_colorspace="ITU709" if untagged_hd else None,
        src_color_range=frame.color_range,
        interpolation=_SWSCALE_FLAGS,
    )
    return to_srgb(Image.fromarray(rgb.to_ndarray()), space)


def _apply_display_transform(
    image: Image.Image, frame: av.VideoFrame, pixel_aspect_ratio: Fraction
) -> Image.Image:
    if pixel_aspect_ratio != 1:
        width = 2 * max(1, round(image.width * min(pixel_aspect_ratio, Fraction(4)) / 2))
        image = image.resize((width, image.height), Image.Resampling.LANCZOS)
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        a, b, _, c, d, *_ = np.sign(np.frombuffer(bytes(matrix), np.int32)).tolist()
        if (transposition := _TRANSPOSITIONS.get((a, b, c, d))) is not None:
            image = image.transpose(transposition)
    return image
