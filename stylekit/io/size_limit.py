"""Meeting `max_bytes`: a search over an encoder's settings, with few trial encodings."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from stylekit.config.units import format_byte_count
from stylekit.errors import ImageError

MIN_SHORT_SIDE = 64
_MAX_TRIAL_COUNT = 5  # For one setting, after the trial of its minimum.
# Fractions of `max_bytes`: what the interpolation aims at, and what ends the search.
_TARGET_FRACTION, _SUFFICIENT_FRACTION = 0.96, 0.88

type Settings = dict[str, int]


class Reduction(NamedTuple):
    """The range of an integer setting, with which the file's size increases."""

    name: str
    minimum: int
    initial: int


def fit_settings(
    encode: Callable[[Settings], int],
    reductions: Iterable[Reduction],
    byte_count: int,
    max_bytes: int,
    hint: str = "",
) -> Settings:
    """Reduce each setting in turn, and only as far as `max_bytes` requires.

    Args:
        encode: Encodes with the reduced settings, and returns the byte count. Of its results within
            `max_bytes`, the last is the best, and has the returned settings.
        reductions: In order of preference.
        byte_count: With no setting reduced.
        max_bytes: If it cannot be met, `ImageError` is raised.
        hint: Appended to that error's message.
    """
    settings: Settings = {}
    for name, low, high in reductions:
        if low >= high:
            continue
        high_count, byte_count = byte_count, encode(settings | {name: low})
        if byte_count > max_bytes:
            settings[name] = low
            continue
        for _ in range(_MAX_TRIAL_COUNT):
            if high - low < 2 or byte_count >= _SUFFICIENT_FRACTION * max_bytes:
                break
            # The square root of the byte count is nearly linear in the side, and roughly so in the quality.
            lower, upper, target = map(math.sqrt, (byte_count, high_count, _TARGET_FRACTION * max_bytes))
            value = low + math.ceil((high - low - 1) * (target - lower) / (upper - lower))
            if (count := encode(settings | {name: value})) <= max_bytes:
                low, byte_count = value, count
            else:
                high, high_count = value, count
        return settings | {name: low}
    raise ImageError(
        f"cannot meet max_bytes={format_byte_count(max_bytes)}: "
        f"the smallest encoding has {format_byte_count(byte_count)}{hint and f'; {hint}'}"
    )
