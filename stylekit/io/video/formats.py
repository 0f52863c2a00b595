"""The supported video and animation formats."""

import re
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path

VIDEO_INPUT_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".webm", ".mkv", ".avi", ".wmv", ".asf", ".flv", ".ogv"}
    | {".mts", ".m2ts", ".m2t", ".ts", ".mpg", ".mpeg", ".vob", ".dv", ".mxf"}
)
MUXERS = {".mp4": "mp4", ".mov": "mov", ".webm": "webm", ".mkv": "matroska"}  # FFmpeg's names.
CLIP_OUTPUT_SUFFIXES = (*MUXERS, ".gif", ".webp")
# In seconds. Browsers replace a shorter frame delay with 0.1.
MIN_DELAYS = {".gif": Fraction(2, 100), ".webp": Fraction(11, 1000)}
# The encoders' `quality` where none is requested.
DEFAULT_QUALITY, DEFAULT_WEBP_QUALITY = 80, 90
# For an input without a suffix. HEIC and AVIF images have the same first box as MP4.
VIDEO_MAGIC_BYTES = re.compile(
    rb"""
      .{4}(ftyp(?!hei|hev|avi|mif|msf)|moov|mdat|wide|free)  # MP4 and MOV
    | \x1aE\xdf\xa3 | RIFF.{4}AVI | 0&\xb2u | FLV | OggS     # Matroska, AVI, ASF, FLV and Ogg
    | (G.{187}){2}G | .{4}(G.{191}){2}G | \0\0\x01\xba       # TS, M2TS and MPG
    | \x1f\x07\0 | \x06\x0e\+4                               # DV and MXF
    """,
    re.VERBOSE | re.DOTALL,
)
MISSING_PYAV_MESSAGE = "video needs PyAV, which the video extra has; install it with: pip install av"


def is_video_file(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_INPUT_SUFFIXES


def has_pyav() -> bool:
    return find_spec("av") is not None
