"""Meeting `max_bytes` for a finished video or animation, by transcoding it. Nothing is stylized again."""

import shutil
from collections.abc import Generator, Iterator
from contextlib import closing
from copy import replace
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from tqdm import tqdm

from stylekit.config.schema import StylizeConfig
from stylekit.config.units import format_byte_count
from stylekit.image.arrays import Size, scale_size
from stylekit.io.image.decoders import MAX_PIXELS
from stylekit.io.size_limit import MIN_SHORT_SIDE, Reduction, Settings, fit_settings
from stylekit.io.video.formats import DEFAULT_QUALITY, DEFAULT_WEBP_QUALITY, MUXERS
from stylekit.io.video.frames import Clip, Frame
from stylekit.io.video.time_range import FULL_RANGE
from stylekit.io.video.transcoding import TranscodeResult, get_clip_writer

_MIN_QUALITY = 45  # Below it, a smaller frame looks better than a lower quality.
_MIN_FRAME_DURATION = Fraction(6, 100)  # Seconds. 30 and 60 frames a second become 15, and 24 become 12.


def compress_clip(
    path: Path, suffix: str, result: TranscodeResult, options: StylizeConfig, fingerprint: str, progress: bool
) -> TranscodeResult:
    """If the file at `path` exceeds `options.max_bytes`, reduce its quality, then frame rate, then size."""
    max_bytes, byte_count = options.max_bytes, path.stat().st_size
    if max_bytes is None or byte_count <= max_bytes:
        return result
    quality = options.quality or (DEFAULT_WEBP_QUALITY if suffix == ".webp" else DEFAULT_QUALITY)
    reductions = [Reduction("quality", _MIN_QUALITY, quality), Reduction("keeps_frame_rate", 0, 1)]
    if suffix in MUXERS:
        reductions.append(Reduction("keeps_audio_bit_rate", 0, 1))
    if not options.output_dpi:
        reductions.append(Reduction("short_side", MIN_SHORT_SIDE, min(result.size)))
    best = result

    def run_trial(settings: Settings) -> int:
        nonlocal best
        clip, size = _open_output(path, suffix), _get_frame_size(result.size, settings, suffix)
        keeps_frame_rate, durations = settings.get("keeps_frame_rate", 1), list[Fraction]()

        def read_frames() -> Generator[Frame]:
            frames = iter(
                tqdm(
                    clip.frames,
                    total=clip.frame_count,
                    unit="frame",
                    leave=False,
                    disable=not progress or None,
                )
            )
            for frame in frames if keeps_frame_rate else _merge_short_frames(frames):
                durations.append(frame.duration)
                yield frame._replace(image=frame.image.resize(size, Image.Resampling.LANCZOS))

        reduced = replace(
            clip,
            frames=read_frames(),
            fingerprint=fingerprint,
            frame_rate=clip.frame_rate if keeps_frame_rate else None,
            quality=settings.get("quality", quality),
            compress_audio=not settings.get("keeps_audio_bit_rate", 1),
        )
        with closing(clip.frames):
            get_clip_writer(suffix, FULL_RANGE)(reduced, trial_path)
        if (count := trial_path.stat().st_size) <= max_bytes:
            trial_path.replace(best_path)
            frame_rate = float(len(durations) / sum(durations))
            note = (
                f"reduced to quality {reduced.quality}, {frame_rate:.3g} fps and {size[0]}x{size[1]} "
                f"to meet max_bytes={format_byte_count(max_bytes)}"
            )
            best = result._replace(size=size, notes=(*result.notes, note))
        return count

    with TemporaryDirectory(prefix="stylekit-") as directory:
        trial_path, best_path = Path(directory, f"trial{suffix}"), Path(directory, f"best{suffix}")
        fit_settings(run_trial, reductions, byte_count, max_bytes, "raise max_bytes, or shorten duration")
        shutil.copyfile(best_path, path)
    return best


def _open_output(path: Path, suffix: str) -> Clip:
    """Not `open_clip`, which refuses an animation of one frame."""
    if suffix in MUXERS:
        from stylekit.io.video.decoding import read_video

        return read_video(path, FULL_RANGE, MAX_PIXELS)
    from stylekit.io.video.animations import read_animation

    return read_animation(path, FULL_RANGE, MAX_PIXELS)


def _get_frame_size(size: Size, settings: Settings, suffix: str) -> Size:
    if "short_side" not in settings:
        return size
    width, height = scale_size(size, settings["short_side"] / min(size))
    return (width // 2 * 2, height // 2 * 2) if suffix in MUXERS else (width, height)  # For H.264.


def _merge_short_frames(frames: Iterator[Frame]) -> Iterator[Frame]:
    """Whole frames are dropped, so that motion stays even. A long frame, such as a slide, is always kept."""
    current = next(frames)
    for frame in frames:
        if max(current.duration, frame.duration) < _MIN_FRAME_DURATION:
            current = current._replace(duration=frame.start + frame.duration - current.start)
        else:
            yield current
            current = frame
    yield current
