"""Parsing `.cube` files: Adobe's 1-D and 3-D tables, and Resolve's 1-D shaper before a 3-D table."""

import codecs
import io
import re
from contextlib import suppress
from typing import NamedTuple, TypeGuard

import numpy as np

from stylekit.errors import ImageError, wrap_errors
from stylekit.image.arrays import Planes
from stylekit.image.color import build_rgb_lattice
from stylekit.io.image.encoding import CUBE_SUFFIX
from stylekit.io.image.opening import open_seekable
from stylekit.io.image.sources import File, describe_source, get_source_name, is_file, lock_source

_MAX_SIZES = {"LUT_1D_SIZE": 65_536, "LUT_3D_SIZE": 129}
_MAX_FILE_BYTES = 128 << 20
_MAX_MAGNITUDE = 1e9
_SNIFF_BYTES = 1 << 14
_VIDEO_RANGE = np.array([[64] * 3, [940] * 3], np.float32) / 1023
_UNIT_RANGE = np.array([[0] * 3, [1] * 3], np.float32)
_KEYWORD_PATTERN = r"(?m)^[ \t]*([A-Z][A-Z0-9_]{3,})\b(.*)"

type _Keywords = dict[str, list[str]]


class Shaper(NamedTuple):
    """A piecewise linear curve for each channel."""

    domain: Planes  # (2, 3): the minimum and maximum input.
    values: Planes  # (N, 3): the outputs at evenly spaced inputs.

    def map_colors(self, rgb: Planes) -> Planes:
        inputs = np.linspace(self.domain[0], self.domain[1], len(self.values))
        return np.array([np.interp(rgb[n], inputs[:, n], self.values[:, n]) for n in range(3)], np.float32)


def is_cube_source(source: object) -> TypeGuard[File]:
    """By the suffix of its name, or by the header of data that is in memory."""
    if is_file(source) and (get_source_name(source) or "").lower().endswith(CUBE_SUFFIX):
        return True
    if isinstance(source, io.BytesIO) and not source.closed:
        with lock_source(source):
            source = source.getvalue()
    if not isinstance(source, bytes | bytearray | memoryview):
        return False
    header = _decode_text(bytes(source[:_SNIFF_BYTES]))
    return "\0" not in header and re.search(r"(?m)^[ \t]*LUT_[13]D_SIZE\b", header) is not None


def read_cube(source: File) -> tuple[Planes, tuple[Shaper, ...]]:
    """Return the 3-D table, and the shapers that precede it."""
    with wrap_errors(ImageError, f"read the LUT {describe_source(source)}"):
        with open_seekable(source) as file:
            file.seek(0)
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise ValueError(f"it exceeds the limit of {_MAX_FILE_BYTES >> 20} MB")
        return _parse_cube(_decode_text(data))


def _decode_text(data: bytes) -> str:
    """Titles and comments may be in any encoding."""
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    return data.decode(encoding, "replace").replace("\r\n", "\n").replace("\r", "\n")


def _parse_cube(text: str) -> tuple[Planes, tuple[Shaper, ...]]:
    keywords = {name: value.partition("#")[0].split() for name, value in re.findall(_KEYWORD_PATTERN, text)}
    curve_size, side = (_parse_size(keywords, name) for name in _MAX_SIZES)
    if not curve_size and not side:
        raise ValueError("it has neither LUT_3D_SIZE nor LUT_1D_SIZE")
    rows = _parse_rows(re.sub(_KEYWORD_PATTERN, "", text))
    if len(rows) != curve_size + side**3:
        raise ValueError(f"it has {len(rows):,} rows, but its size requires {curve_size + side**3:,}")
    shapers = [Shaper(_UNIT_RANGE, _VIDEO_RANGE)] if "LUT_IN_VIDEO_RANGE" in keywords else []
    if "LUT_OUT_VIDEO_RANGE" in keywords:
        output_rows = rows[curve_size:] if side else rows
        output_rows[...] = (output_rows - _VIDEO_RANGE[0]) / np.ptp(_VIDEO_RANGE, 0)
    # DOMAIN_MIN and DOMAIN_MAX describe the input of the first table.
    domain = np.array(
        [_parse_numbers(keywords, "DOMAIN_MIN", [0] * 3), _parse_numbers(keywords, "DOMAIN_MAX", [1] * 3)]
    )
    if curve_size:
        shapers.append(Shaper(_parse_domain(keywords, "LUT_1D_INPUT_RANGE", domain), rows[:curve_size]))
        domain = _UNIT_RANGE
    if not side:
        return build_rgb_lattice(2).astype(np.float32), tuple(shapers)
    if not np.array_equal(domain := _parse_domain(keywords, "LUT_3D_INPUT_RANGE", domain), _UNIT_RANGE):
        shapers.append(Shaper(domain, _UNIT_RANGE))
    return rows[curve_size:].reshape(side, side, side, 3), tuple(shapers)


def _parse_size(keywords: _Keywords, name: str) -> int:
    """0 if the keyword is absent."""
    if name not in keywords:
        return 0
    value = " ".join(keywords[name])[:20]
    if not value.isdecimal() or not 2 <= int(value) <= _MAX_SIZES[name]:
        raise ValueError(f"{name} is {value!r}: expected an integer from 2 to {_MAX_SIZES[name]:,}")
    return int(value)


def _parse_domain(keywords: _Keywords, range_name: str, default: Planes) -> Planes:
    domain = default
    if range_name in keywords:
        domain = _parse_numbers(keywords, range_name, [0, 1])[:, None].repeat(3, 1)
    if not (domain[0] < domain[1]).all():
        raise ValueError(f"the domain's minimum {domain[0]} is not below its maximum {domain[1]}")
    return domain


def _parse_numbers(keywords: _Keywords, name: str, default: list[int]) -> Planes:
    if name not in keywords:
        return np.array(default, np.float32)
    if not _are_numbers(keywords[name], len(default)):
        raise ValueError(f"{name} is {' '.join(keywords[name])[:40]!r}: expected {len(default)} numbers")
    return np.array(keywords[name], np.float32)


def _parse_rows(text: str) -> Planes:
    if not re.search(r"(?m)^[^\S\n]*[^#\s]", text):
        return np.zeros((0, 3), np.float32)
    with suppress(ValueError):
        rows = np.loadtxt(io.StringIO(text), np.float64, ndmin=2)
        if rows.shape[1] == 3 and (np.abs(rows) < _MAX_MAGNITUDE).all():
            return rows.astype(np.float32)
    for number, line in enumerate(io.StringIO(text), 1):
        if (fields := line.partition("#")[0].split()) and not _are_numbers(fields, 3):
            raise ValueError(f"line {number} is {line.strip()[:40]!r}: expected 3 numbers")
    raise ValueError("expected 3 decimal numbers on each line")


def _are_numbers(fields: list[str], count: int) -> bool:
    with suppress(ValueError):
        return len(fields) == count and all(abs(float(field)) < _MAX_MAGNITUDE for field in fields)
    return False
