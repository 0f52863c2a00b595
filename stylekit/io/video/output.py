"""Saving a stylized video to a file, a stream or an image sequence. The API and the CLI both call this."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from PIL import Image

from stylekit.config.schema import StylizeConfig
from stylekit.errors import ConfigError, WriteError, wrap_errors
from stylekit.io.filesystem import ProtectedInputs, write_file, write_stream
from stylekit.io.image.decoders import MAX_PIXELS
from stylekit.io.image.encoding import FINGERPRINT_PREFIX
from stylekit.io.image.sources import File, get_source_name
from stylekit.io.video.compression import compress_clip
from stylekit.io.video.formats import CLIP_OUTPUT_SUFFIXES
from stylekit.io.video.loading import open_clip, spool_to_disk
from stylekit.io.video.sequences import get_frame_path, is_sequence, write_sequence
from stylekit.io.video.time_range import TimeRange
from stylekit.io.video.transcoding import TranscodeResult, transcode_video

_CROP_SAMPLE_RATE = 2  # Frames a second that are searched for faces, to position a crop.

type WriteFunction = Callable[[Path], None]


def resolve_output(
    output: str | Path | BinaryIO, format_name: str | None, content: File
) -> tuple[Path | BinaryIO, str, bool]:
    """Validate `output` and `format`, and return `save_video`'s `output`, `suffix` and `as_sequence`."""
    target = Path(output) if isinstance(output, str | os.PathLike) else _check_stream(output, content)
    name = get_source_name(target)
    name_suffix = Path(name or "").suffix.lower()
    suffix = name_suffix if format_name is None else f".{str(format_name).lower().removeprefix('.')}"
    as_sequence = isinstance(target, Path) and is_sequence(target)
    if as_sequence and suffix != name_suffix:
        raise ConfigError(f"format is {format_name!r}: expected {name_suffix[1:]!r} for the pattern {name}")
    if not as_sequence and suffix not in CLIP_OUTPUT_SUFFIXES:
        formats = ", ".join(each[1:] for each in CLIP_OUTPUT_SUFFIXES)
        if format_name is not None:
            raise ConfigError(f"format is {format_name!r}: expected one of {formats}")
        if not isinstance(target, Path):
            raise ConfigError(f"output is a file object, so format is required: expected one of {formats}")
        raise ConfigError(f"output {name} has no video suffix: expected {', '.join(CLIP_OUTPUT_SUFFIXES)}")
    return target, suffix, as_sequence


def save_video(
    content: File,
    output: Path | BinaryIO,
    suffix: str,
    stylize: Callable[..., Iterator[Image.Image]],
    options: StylizeConfig,
    *,
    protected: ProtectedInputs,
    as_sequence: bool = False,
    overwrite_frames: bool = False,
    fingerprint: str = FINGERPRINT_PREFIX,
    progress: bool = False,
    max_pixels: int = MAX_PIXELS,
    store: Callable[[WriteFunction], object] | None = None,
    context: Callable[[], AbstractContextManager[object]] = nullcontext,
    on_incomplete: Callable[[Path], object] | None = None,
) -> TranscodeResult:
    """Decode `content`, pass its frames through `stylize`, and save them to `output`.

    Args:
        content: A video or an animation.
        output: A path, which is replaced atomically, or a binary stream, which need not be seekable.
        suffix: The output format, such as ".mp4".
        stylize: `Stylizer.stylize_frames`, bound to a style and to controls that its keywords override.
        options: Its `size`, `start`, `duration`, `fps`, `quality` and `max_bytes` are applied.
        protected: The files that must not be overwritten.
        as_sequence: `output` is a pattern such as `%04d.png`.
        overwrite_frames: A sequence may also replace files that stylekit did not write.
        fingerprint: ASCII text to store in the output's metadata.
        progress: Show a progress bar on a terminal.
        max_pixels: Larger frames are refused.
        store: Stores a single file in place of `write_file`, given the function that writes it to a path.
        context: Creates a context manager that is active during transcoding.
        on_incomplete: Called with the written file, or a sequence's first frame, if `content` is damaged.
    """
    results: list[TranscodeResult] = []
    writer = partial(write_sequence, protected=protected, overwrite=overwrite_frames) if as_sequence else None
    if as_sequence and options.max_bytes:
        raise ConfigError(f"max_bytes applies to a single file, not to the pattern {get_source_name(output)}")
    time_range = TimeRange.from_config(options)
    settings = options.short_side, progress, fingerprint, time_range, max_pixels, writer, options.quality

    def sample_frames(source: Path) -> Iterator[Image.Image]:
        with closing(open_clip(source, time_range.cap_fps(_CROP_SAMPLE_RATE), max_pixels).frames) as frames:
            yield from (frame.image for frame in frames)

    def write_output(path: Path) -> None:
        with context(), spool_to_disk(content) as source:
            # The decoder selects the frames, and resizes them unless the pipeline must crop them first.
            overrides: dict[str, Any] = {"start": 0, "duration": None, "fps": None}
            overrides |= {"crop_frames": sample_frames(source)} if options.exact_size else {"size": None}
            result = transcode_video(source, path, suffix, partial(stylize, **overrides), *settings)
            if not as_sequence:
                result = compress_clip(path, suffix, result, options, fingerprint, progress)
            results.append(result)
        if results[-1].read_error and on_incomplete:
            on_incomplete(get_frame_path(path, 1) if as_sequence else path)

    if not isinstance(output, Path):
        protected.check_output(output)
        with wrap_errors(WriteError, f"write {get_source_name(output) or 'output'}", OSError):
            write_stream(output, write_output)
    elif as_sequence:  # write_sequence stages and renames its own files.
        write_output(output)
    elif store:
        store(write_output)
    else:
        write_file(output, write_output, True, protected)
    return results[-1]


def _check_stream(stream: BinaryIO, content: File) -> BinaryIO:
    """Raise before transcoding what writing would raise after it."""
    if isinstance(stream, io.TextIOBase) or not (hasattr(stream, "write") and hasattr(stream, "flush")):
        raise ConfigError(f"output has type {type(stream).__name__}: expected a path or a binary file object")
    if isinstance(stream, io.IOBase) and (stream.closed or not stream.writable()):
        raise ConfigError("output is closed or read-only: expected a binary file that is open for writing")
    if stream is content:
        raise ConfigError("output is the same file object as content; choose another output")
    return stream
