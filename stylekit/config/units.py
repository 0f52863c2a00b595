"""Parsing values that have units: sizes, byte counts and times. Each parser raises ValueError."""

import re
import reprlib
from decimal import Decimal
from typing import Any, NamedTuple

DEFAULT_PRINT_DPI = 300.0
_NUMBER = r"(\d{1,12}(?:\.\d{0,12})?|\.\d{1,12})"
_UNIT = r"(px|mm|cm|in)?"
_SHAPE_PATTERN = re.compile(rf"{_NUMBER} ?{_UNIT} ?[x\u00d7] ?{_NUMBER} ?{_UNIT}")
_UNITS_PER_INCH = {"mm": 25.4, "cm": 2.54, "in": 1.0}
_BYTES_PATTERN = re.compile(rf"{_NUMBER} ?(?:([kmg])(i)?)?b?")
_TIME_PATTERN = re.compile(r"(?:(\d{1,6}):(?=[0-5]?\d:))?(\d{1,6}):([0-5]\d(?:\.\d{1,12})?)")


class Shape(NamedTuple):
    width: float
    height: float
    unit: str  # Empty for pixels.

    def __str__(self) -> str:
        width, height = (f"{side:.6f}".rstrip("0").rstrip(".") for side in (self.width, self.height))
        return f"{width}x{height}{self.unit}"

    def to_pixels(self, dpi: float | None) -> tuple[int, int]:
        scale = (dpi or DEFAULT_PRINT_DPI) / _UNITS_PER_INCH[self.unit] if self.unit else 1
        return max(1, round(self.width * scale)), max(1, round(self.height * scale))


def parse_shape(text: str) -> Shape:
    """Parse `1920x1080`, `40x60cm` or `16in x 20in`."""
    if match := _SHAPE_PATTERN.fullmatch(text.strip().lower()):
        width, first_unit, height, unit = match.groups("")
        shape = Shape(float(width), float(height), unit.removesuffix("px"))
        is_integral = shape.width.is_integer() and shape.height.is_integer()
        if first_unit in ("", unit) and min(shape[:2]) >= 1e-3 and (shape.unit or is_integral):
            return shape
    raise ValueError(
        "expected the short side in pixels, or WIDTHxHEIGHT as in 1920x1080, 40x60cm, 100x150mm or 16x20in, "
        f"not {reprlib.repr(text)}"
    )


def normalize_size(value: Any) -> Any:
    """An integer for a short side, or a shape's canonical text, so that equal sizes have one fingerprint."""
    if not isinstance(value, str):
        return value
    return int(value) if re.fullmatch(r"\s*[-+]?\d{1,20}\s*", value) else str(parse_shape(value))


def parse_byte_count(value: Any) -> Any:
    """`8MB` is 8,000,000 bytes, and `8MiB` is 8,388,608."""
    if not isinstance(value, str):
        return value
    if not (match := _BYTES_PATTERN.fullmatch(value.strip().lower())) or ("." in match[1] and not match[2]):
        raise ValueError(f"expected a byte count such as 500kB, 8MB or 8MiB, not {reprlib.repr(value)}")
    number, prefix, binary = match.groups()
    return int(Decimal(number) * (1024 if binary else 1000) ** " kmg".index(prefix or " "))


def format_byte_count(count: int) -> str:
    unit, factor = next(x for x in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3), ("B", 1)) if count >= x[1])
    return f"{count / factor:.4g}{unit}"


def parse_time(value: Any) -> Any:
    """Seconds, from `M:SS` or `H:MM:SS`, with an optional fraction."""
    if not isinstance(value, str) or ":" not in value:
        return value
    if not (match := _TIME_PATTERN.fullmatch(value.strip())):
        raise ValueError(f"expected seconds, or a time such as 0:02 or 1:02:03.5, not {reprlib.repr(value)}")
    hours, minutes, seconds = map(Decimal, match.groups("0"))
    return float(3600 * hours + 60 * minutes + seconds)
