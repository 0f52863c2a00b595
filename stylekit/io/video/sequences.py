"""Writing a clip as numbered image files, named by a printf pattern such as `frames/%04d.png`."""

import os
import re
from itertools import count, takewhile
from pathlib import Path

from stylekit.errors import OutputExistsError, WriteError, wrap_errors
from stylekit.io.filesystem import ProtectedInputs, check_replaceable, is_special_file
from stylekit.io.image.encoding import FINGERPRINT_PREFIX, FORMATS, read_image_fingerprint
from stylekit.io.video.frames import Clip

_PLACEHOLDER = re.compile(r"%(0?\d{1,2})?d")


def is_sequence(output: Path) -> bool:
    """Whether the file name has one `%d` or `%04d`, and the suffix of a still image."""
    return output.suffix.lower() in FORMATS and len(_PLACEHOLDER.findall(output.stem)) == 1


def get_frame_path(pattern: Path, number: int) -> Path:
    """Numbers start at 1 and `%4d` is zero-padded, as in FFmpeg."""
    return pattern.with_name(
        _PLACEHOLDER.sub(lambda match: str(number).zfill(int(match[1] or 0)), pattern.name)
    )


def write_sequence(clip: Clip, pattern: Path, protected: ProtectedInputs, overwrite: bool = False) -> None:
    """Frames are staged in a hidden directory, and renamed once all are encoded.

    Without `overwrite`, only files that stylekit wrote are replaced.
    """
    from tempfile import TemporaryDirectory

    image_format = FORMATS[pattern.suffix.lower()]
    with wrap_errors(WriteError, f"write {pattern}", OSError):
        existing_paths = list(takewhile(os.path.lexists, (get_frame_path(pattern, n) for n in count(1))))
        for path in existing_paths:
            _check_target(path, protected, overwrite)
        pattern.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(".partial", ".stylekit-", pattern.parent) as staging_directory:
            paths = []
            for number, frame in enumerate(clip.frames, 1):
                paths.append(path := get_frame_path(pattern, number))
                _check_target(path, protected, overwrite)
                image_format.check_size(frame.image.size)
                data = image_format.encode(frame.image, clip.fingerprint or FINGERPRINT_PREFIX, clip.quality)
                Path(staging_directory, path.name).write_bytes(data)
            # Frame 1 marks a complete sequence, so it is removed first and renamed last. Surplus frames of
            # an earlier, longer sequence would play as the end of this one.
            for path in existing_paths[:1] + list(filter(_has_signature, existing_paths[len(paths) :])):
                path.unlink()
            for path in reversed(paths):
                Path(staging_directory, path.name).replace(path)


def _check_target(path: Path, protected: ProtectedInputs, overwrite: bool) -> None:
    check_replaceable(path, protected)
    if os.path.lexists(path) and not (overwrite or _has_signature(path)):
        raise OutputExistsError(f"{path} exists and was not written by stylekit; move it, or use --overwrite")


def _has_signature(path: Path) -> bool:
    return (
        not is_special_file(path)
        and str(read_image_fingerprint(path)).partition(" ")[0] == FINGERPRINT_PREFIX
    )
