"""Progress through one image, estimated from the upscaler's tiles, which dominate a large image's time."""

import math
import threading
from collections.abc import Callable

from stylekit.image.arrays import Size
from stylekit.models.spec import WORKING_SIDE

_MAX_ESTIMATE = 0.99


def create_tile_callback(on_progress: Callable[[float], object], size: Size) -> Callable[[int], None]:
    """The result takes a finished tile's pixel count from any thread, and reports increasing fractions."""
    # Each doubling has a quarter of the next one's pixels. The working resolution is rendered first.
    expected_count, finished_count, lock = 4 / 3 * math.prod(size) + 2 * WORKING_SIDE**2, 0, threading.Lock()

    def record_tile(pixel_count: int) -> None:
        nonlocal finished_count
        with lock:
            finished_count += pixel_count
            on_progress(min(finished_count / expected_count, _MAX_ESTIMATE))

    return record_tile
