"""Opening a video container, and mapping its timestamps to playback time."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from stylekit.errors import ImageError, describe_error
from stylekit.utils.threads import count_usable_cores

# FFmpeg's playlist demuxers would open other files and hosts, whatever the input's suffix.
_ALLOWED_DEMUXERS = "mov,matroska,avi,asf,flv,ogg,mpegts,mpeg,dv,mxf"
_MAX_BACKWARD_JUMP, _MAX_FORWARD_JUMP = 1, 10  # Seconds. A larger jump is a discontinuity.


def open_video(path: Path) -> InputContainer:
    try:
        # The path is absolute, so that FFmpeg does not parse a name with a colon as a URL.
        return av.open(str(path.absolute()), container_options={"format_whitelist": _ALLOWED_DEMUXERS})
    except av.FFmpegError as error:
        is_os_error = isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError)
        cause = describe_error(error) if is_os_error else "it is damaged, or is not a video"
        raise ImageError(f"cannot read {path}: {cause}") from error


def read_container_fingerprint(path: Path) -> str | None:
    with open_video(path) as container:
        tags = get_lowercase_tags(container.metadata)
    # A video editor copies the comment into the user's own file, but writes its own encoder tag.
    return tags.get("comment") if tags.get("encoder", "Lavf") == "Lavf" else None


def copy_track_properties(source: av.stream.Stream, target: av.stream.Stream) -> None:
    """Only what a player selects tracks by: the language, and flags such as default and forced."""
    language = source.language or ""
    target.metadata.clear()
    target.metadata["language"] = language if language.replace("-", "").isalpha() else "und"
    target.disposition = source.disposition


def get_codec_thread_count() -> int:
    """FFmpeg's automatic count has the same maximum, but ignores a cgroup CPU quota."""
    return min(count_usable_cores(), 16)


def get_lowercase_tags(tags: dict[str, str]) -> dict[str, str]:
    return {name.lower(): text for name, text in tags.items()}


def to_fraction(ratio: Any) -> Fraction:
    """From PyAV's `AVRational`."""
    return Fraction(ratio.numerator, ratio.denominator)


def get_format_name(container: InputContainer) -> str:
    return container.format.name.partition(",")[0]


class Timeline:
    """Maps a stream's timestamps to seconds of playback, continuous across concatenated recordings."""

    def __init__(self, container: InputContainer) -> None:
        self.allows_discontinuities = bool(container.format.flags & av.format.Flags.ts_discont.value)
        start = Fraction(container.start_time or 0, av.time_base)
        # Negative timestamps belong to trimmed content.
        self.origin = start if self.allows_discontinuities else max(start, Fraction(0))
        self._previous: tuple[Fraction, Fraction] | None = None
        self.had_discontinuity = False

    def map_timestamp(self, timestamp: Fraction | None, duration: Fraction) -> Fraction:
        previous_start, previous_end = self._previous or (Fraction(0), Fraction(0))
        start = previous_end if timestamp is None else timestamp - self.origin
        is_discontinuity = start < previous_start - _MAX_BACKWARD_JUMP or (
            self.allows_discontinuities and start > previous_end + _MAX_FORWARD_JUMP
        )
        if self._previous and is_discontinuity:
            self.origin += start - previous_end
            start, self.had_discontinuity = previous_end, True
        self._previous = start, start + duration
        return start
