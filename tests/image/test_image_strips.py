"""Splitting an image into strips."""

from random import Random

import numpy as np

from stylekit.image.arrays import split_rows, split_strips


def test_strips_cover_each_row_once_within_limits():
    rng = Random(0)
    for _ in range(200):
        width, height, max_pixels = rng.randint(1, 50), rng.randint(1, 50), rng.randint(1, 3000)
        max_rows = rng.choice([None, 1, 7])
        boxes = split_strips((width, height), max_pixels, max_rows)
        assert [row for _, top, _, bottom in boxes for row in range(top, bottom)] == list(range(height))
        for left, top, right, bottom in boxes:
            assert (left, right) == (0, width)
            assert 1 <= bottom - top <= (max_rows or height)
            assert (bottom - top) * width <= max(max_pixels, width)


def test_split_rows_uses_array_height_and_width():
    assert split_rows(np.empty((5, 30_000, 3), np.uint8)) == [slice(0, 2), slice(2, 4), slice(4, 5)]
