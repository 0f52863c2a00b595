"""Transcoding a video or an animation. Decoding, stylization and encoding each have a thread."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from copy import replace
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from tqdm import tqdm

from stylekit.io.image.decoders import MAX_PIXELS
from stylekit.io.image.encoding import FORMATS
from stylekit.io.image.loading import load_image
from stylekit.io.video.formats import MIN_DELAYS, MUXERS
from stylekit.io.video.frames import Clip, Frame
from stylekit.io.video.gif_encoding import write_gif
from stylekit.io.video.loading import open_clip, require_pyav
from stylekit.io.video.time_range import FULL_RANGE, TimeRange
from stylekit.io.video.webp_encoding import write_webp

_PREFETCH_COUNT = 4  # Stylization consumes and produces frames in bursts.

type TransformFrames = Callable[[Iterable[Image.Image]], Iterator[Image.Image]]
type ClipWriter = Callable[[Clip, Path], None]


class TranscodeResult(NamedTuple):
    size: tuple[int, int]
    read_error: str | None  # The part of a damaged input that was unreadable. The rest has been written.
    notes: tuple[str, ...] = ()  # Tracks and properties that the output does not have.


def transcode_video(
    content: Path,
    output: Path,
    suffix: str,
    transform: TransformFrames,
    short_side: int | None = None,
    progress: bool = False,
    fingerprint: str | None = None,
    time_range: TimeRange = FULL_RANGE,
    max_pixels: int = MAX_PIXELS,
    writer: ClipWriter | None = None,
    quality: int | None = None,
) -> TranscodeResult:
    """Write the transformed clip to `output`, with `writer` or else in the format of `suffix`."""
    if suffix in MIN_DELAYS and not writer:
        time_range = time_range.cap_fps(float(1 / MIN_DELAYS[suffix]))
    write_clip = writer or get_clip_writer(suffix, time_range)
    clip, size, pending = open_clip(content, time_range, max_pixels), (0, 0), deque[Frame]()
    is_video = suffix in MUXERS
    if clip.subtitle_count and not is_video:
        clip.notes.append(f"its subtitles are dropped: {suffix} cannot store them")

    def decode_images() -> Generator[Image.Image]:
        for frame in clip.frames:
            pending.append(frame)
            yield _resize_frame(frame.image, short_side, is_video, max_pixels) if short_side else frame.image

    with (
        closing(clip.frames),
        closing(_prefetch_items(decode_images())) as decoded,
        closing(_prefetch_items(transform(decoded))) as transformed,
    ):

        def attach_timestamps() -> Generator[Frame]:
            nonlocal size
            for image in tqdm(
                transformed, total=clip.frame_count, unit="frame", leave=False, disable=not progress or None
            ):
                if suffix == ".webp":
                    FORMATS[suffix].check_size(image.size)
                size = image.size
                yield pending.popleft()._replace(image=image)

        write_clip(
            replace(clip, frames=attach_timestamps(), fingerprint=fingerprint, quality=quality), output
        )
    return TranscodeResult(size, "; ".join(clip.read_errors) or None, tuple(clip.notes))


def get_clip_writer(suffix: str, time_range: TimeRange) -> ClipWriter:
    if suffix not in MUXERS:
        return write_gif if suffix == ".gif" else write_webp
    require_pyav()
    from stylekit.io.video.encoding import write_video

    return lambda clip, path: write_video(clip, path, MUXERS[suffix], time_range)


def _resize_frame(image: Image.Image, short_side: int, prefer_even: bool, max_pixels: int) -> Image.Image:
    image = load_image(image, short_side, max_pixels)
    if prefer_even and not short_side % 2:  # H.264 needs even dimensions, and the long side is unspecified.
        return image.crop((0, 0, image.width // 2 * 2, image.height // 2 * 2))
    return image


def _prefetch_items[T](items: Iterator[T]) -> Generator[T]:
    """Yield `items`, while a background thread produces the next `_PREFETCH_COUNT`."""
    executor = ThreadPoolExecutor(1)
    try:
        futures = deque(executor.submit(next, items, None) for _ in range(_PREFETCH_COUNT))
        while (item := futures.popleft().result()) is not None:
            futures.append(executor.submit(next, items, None))
            yield item
    finally:
        executor.shutdown(cancel_futures=True)
