"""Division of an image's side into tiles."""

import math
from itertools import pairwise


def split_spans(length: int, max_length: int, alignment: int) -> list[tuple[int, int]]:
    """The start and stop of ceil(`length` / `max_length`) spans of nearly equal length.

    Every boundary is a multiple of `alignment`, so the last may exceed `length`.
    """
    cell_count, span_count = math.ceil(length / alignment), math.ceil(length / max_length)
    return list(pairwise(cell_count * index // span_count * alignment for index in range(span_count + 1)))
