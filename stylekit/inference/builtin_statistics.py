"""The built-in styles' statistics under the bundled model, which the package stores to save computing them.

Their patches would take 17 MB for each style, so those are still extracted from the image.
"""

import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from stylekit.image.arrays import Planes
from stylekit.runtimes import Arrays
from stylekit.styles import STYLE_DIRECTORY

STATISTICS_DIRECTORY = STYLE_DIRECTORY.parent / "statistics"
# `features` is most of the bytes, and the network's weights have no more precision than this.
_DTYPES = {"features": "f2", "colors": "f4", "contrasts": "f4", "weight": "f2", "patch_weight": "f2"}


def load_statistics(style: Image.Image, weights_digest: str) -> dict[str, Planes] | None:
    """None unless `style` has the pixels of a built-in style, trimmed, and those are the bundled weights."""
    is_size_known = any(STATISTICS_DIRECTORY.glob(f"{style.width}x{style.height}-*"))
    if not (is_size_known and (path := _get_path(style)).exists()):
        return None
    record = np.load(path)
    if record["weights"].item().decode() != weights_digest:
        return None
    return {name: record[name].astype(np.float32) for name in _DTYPES}


def save_statistics(style: Image.Image, weights_digest: str, arrays: Arrays) -> None:
    """As one structured record, since NumPy's archives would import `zipfile`."""
    fields = [("weights", "S64"), *((key, dtype, arrays[key].shape) for key, dtype in _DTYPES.items())]
    record = np.array((weights_digest, *(arrays[key] for key in _DTYPES)), fields)
    np.save(_get_path(style), record)


def _get_path(style: Image.Image) -> Path:
    """By the pixels, so that a copy of a built-in style gives the same result as its name."""
    return STATISTICS_DIRECTORY / f"{style.width}x{style.height}-{zlib.crc32(style.tobytes()):08x}.npy"
