"""Telling videos and animations from still images, and opening them. Decoders are imported on demand."""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import cast

from PIL import ExifTags, Image

from stylekit.errors import ImageError, wrap_errors
from stylekit.io.filesystem import is_special_file
from stylekit.io.image.decoders import MAX_PIXELS
from stylekit.io.image.loading import load_image
from stylekit.io.image.opening import ImageHeader, open_seekable, open_source, read_image_header
from stylekit.io.image.sources import File, Source, describe_source, is_file, make_seekable
from stylekit.io.video.formats import MISSING_PYAV_MESSAGE, VIDEO_MAGIC_BYTES, has_pyav, is_video_file
from stylekit.io.video.frames import Clip
from stylekit.io.video.time_range import TimeRange

VIDEO_HEADER = ImageHeader(".mp4", is_animated=True)


def read_header(source: File) -> ImageHeader:
    """Like `read_image_header`, but also detects a video, by its suffix or its magic bytes."""
    header = read_image_header(source)
    if not header.suffix and _may_be_video(source):
        return VIDEO_HEADER
    if header.suffix in ("", ".gif") and not header.is_animated and _is_truncated_gif_animation(source):
        return ImageHeader(".gif", header.has_transparency, is_animated=True)
    return header


def load_still(
    source: Source, start: float, max_pixels: int = MAX_PIXELS, keep_metadata: bool = False
) -> Image.Image:
    """Like `load_image`, but for a video or an animation it returns the frame at `start` seconds."""
    with wrap_errors(ImageError, f"read {describe_source(source)}"):
        source = make_seekable(source)
    file = cast(File, source)
    is_pipe = isinstance(file, str | os.PathLike) and is_special_file(Path(file))  # It can be read only once.
    if is_file(source) and not is_pipe and (start or _may_be_video(file)) and read_header(file).is_animated:
        with spool_to_disk(file) as path:
            return read_frame_at(path, start, max_pixels)
    return load_image(source, None, max_pixels, keep_metadata)


def read_frame_at(path: Path, start: float, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Return the frame that is displayed at `start` seconds: the first of a time range that starts there."""
    with closing(open_clip(path, TimeRange(start), max_pixels).frames) as frames:
        return next(frames).image


def open_clip(path: Path, time_range: TimeRange, max_pixels: int) -> Clip:
    header = read_header(path)
    if header.suffix and header is not VIDEO_HEADER:
        if not header.is_animated:
            raise ImageError(f"{path} is a still image, and cannot be written as a video or a GIF")
        from stylekit.io.video.animations import read_animation

        return read_animation(path, time_range, max_pixels)
    with open_seekable(path):  # Refuses Canon's RAW files, which FFmpeg would demux as MOV.
        require_pyav()
    from stylekit.io.video.decoding import read_video

    return read_video(path, time_range, max_pixels)


def read_video_fingerprint(path: Path) -> str | None:
    """Return the metadata field that holds `Clip.fingerprint` in a video, a GIF or a WebP, if it is set."""
    with suppress(ImageError):
        if is_video_file(path) and has_pyav():
            from stylekit.io.video.containers import read_container_fingerprint

            return read_container_fingerprint(path)
        with open_source(path) as animation:
            if animation.format == "GIF":
                return animation.info.get("comment", b"").decode("ascii", "replace") or None
            return animation.getexif().get(ExifTags.Base.Software)
    return None


@contextmanager
def spool_to_disk(source: File) -> Iterator[Path]:
    """Yield a path to `source`, because each track of a video is read through its own file handle."""
    if isinstance(source, str | os.PathLike):
        yield Path(source)
        return
    from tempfile import TemporaryDirectory

    with TemporaryDirectory() as directory:
        with open_seekable(source) as file, (path := Path(directory) / "input").open("wb") as copy:
            file.seek(0)
            shutil.copyfileobj(file, copy)
        try:
            yield path
        except ImageError as error:
            raise ImageError(str(error).replace(str(path), describe_source(source))) from error


def require_pyav() -> None:
    if not has_pyav():
        raise ImageError(MISSING_PYAV_MESSAGE)


def _may_be_video(source: File) -> bool:
    if isinstance(source, str | os.PathLike) and is_video_file(Path(source)):
        return True
    with suppress(ImageError), open_seekable(source) as file:
        file.seek(0)
        return bool(VIDEO_MAGIC_BYTES.match(file.read(512)))
    return False


def _is_truncated_gif_animation(source: File) -> bool:
    """Pillow reports a GIF that ends before its second frame as a still image."""
    with suppress(ImageError), open_seekable(source) as file:
        file.seek(0)
        if file.read(4) == b"GIF8":
            from stylekit.io.video.gif_decoding import GifReader

            return GifReader(file).is_truncated_animation()
    return False
