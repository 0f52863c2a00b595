"""Reading an animated GIF, WebP, PNG or AVIF."""

from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from fractions import Fraction
from pathlib import Path

from PIL import Image

from stylekit.errors import ImageError
from stylekit.io.image.color_tags import read_color_space
from stylekit.io.image.loading import normalize_image, skip_default_image
from stylekit.io.image.opening import check_size, open_seekable, open_source
from stylekit.io.video.frames import Clip, Frame
from stylekit.io.video.gif_decoding import GifReader
from stylekit.io.video.time_range import TimeRange


def read_animation(path: Path, time_range: TimeRange, max_pixels: int) -> Clip:
    read_errors: list[str] = []
    with open_source(path, max_pixels=max_pixels) as animation:
        loop, has_fallback = animation.info.get("loop"), bool(animation.info.get("default_image"))
        # A GIF counts the repeats, and the other formats count the plays.
        play_count = 1 if loop is None else loop + 1 if loop and animation.format == "GIF" else loop
        is_gif, transparent = animation.format == "GIF", animation.has_transparency_data
        frame_count = 0 if is_gif else getattr(animation, "n_frames", 1) - has_fallback
    if is_gif:
        with open_seekable(path) as file:
            reader = GifReader(file)
        check_size(reader.size, str(path), max_pixels)
        frame_count, transparent = len(reader.frame_headers), reader.may_be_transparent()

    def read_frames() -> Generator[Frame]:
        # Each frame is composited over the previous ones, so seeking is impossible.
        images = _decode_gif(path) if is_gif else _decode_with_pillow(path)
        with (
            closing(images),
            closing(_assign_timestamps(images, path, frame_count, read_errors)) as timed_frames,
        ):
            yield from map(Frame._make, time_range.select_frames(timed_frames, path))

    selected_count = None if time_range.start or time_range.duration else frame_count
    time_base = time_range.get_time_base(Fraction(1, 1000))
    return Clip(
        read_frames(), selected_count, time_base, play_count, transparent=transparent, read_errors=read_errors
    )


def _assign_timestamps(
    images: Iterator[tuple[Image.Image, int]], path: Path, declared_count: int, read_errors: list[str]
) -> Generator[Frame]:
    """`images` have delays in milliseconds, and end in an EOFError if the file is truncated."""
    start, read_count, has_decode_error = Fraction(0), 0, False
    try:
        for image, delay in images:
            duration = Fraction(delay if delay > 10 else 100, 1000)  # As browsers play it.
            yield Frame(image, start, duration)
            start, read_count = start + duration, read_count + 1
    except EOFError as error:
        if read_count:
            read_errors.append(f"it is truncated after frame {read_count}: {error}")
    except ImageError:
        if not read_count:
            raise
        has_decode_error = True
    if not read_count:
        raise ImageError(f"cannot read {path}: it is damaged, or has no frames")
    if has_decode_error or read_count < declared_count:
        read_errors.append(f"it is truncated or damaged after frame {read_count}")


def _decode_gif(path: Path) -> Generator[tuple[Image.Image, int]]:
    with open_seekable(path) as file:
        reader = GifReader(file)
        yield from reader.decode_frames()
    if reader.ends_within_block:
        raise ImageError(f"cannot read {path}: it is truncated")
    if not reader.has_trailer:
        raise EOFError("the GIF has no trailer")


def _decode_with_pillow(path: Path) -> Generator[tuple[Image.Image, int]]:
    with open_source(path) as animation, suppress(EOFError):
        space = read_color_space(animation)
        skip_default_image(animation)
        while True:
            yield normalize_image(animation, space, keep=True), round(animation.info.get("duration", 0))
            animation.seek(animation.tell() + 1)
