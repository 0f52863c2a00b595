"""JPEG compression for every source, since some published results exist only as JPEG."""

import io
from pathlib import Path

from PIL import Image

from stylekit.io.image.opening import open_source


def apply_jpeg(image: Image.Image, quality: int) -> Image.Image:
    return _encode_jpeg(image, quality).convert("RGB")


def has_jpeg_quality_at_most(file: Path, quality: int) -> bool:
    """Whether `file` is a JPEG of `quality` or lower."""
    with open_source(file) as stored:
        reference = _encode_jpeg(Image.new("RGB", (1, 1)), quality)
        return _sum_quantization_table(stored) >= _sum_quantization_table(reference)


def _encode_jpeg(image: Image.Image, quality: int) -> Image.Image:
    image.save(data := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(data)


def _sum_quantization_table(stored: Image.Image) -> int:
    """The sum of the luma quantization table; 0 for other formats."""
    return sum(getattr(stored, "quantization", {}).get(0, ()))
