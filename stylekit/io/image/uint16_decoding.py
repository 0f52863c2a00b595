"""Decoding samples of more than 8 bits, for which Pillow has no color mode.

Pillow decodes 16-bit color but keeps only the high byte of each sample. Given the opposite byte order, it
keeps the low byte. So a file is decoded twice, with the same decoders and limits as any other.
"""

import io
import sys
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag

from stylekit.image.arrays import UINT16_MAX, Uint16Pixels, split_rows, to_uint16
from stylekit.io.image import tiff
from stylekit.io.image.decoders import decode_heif_samples, get_rawmode, open_image
from stylekit.io.image.grayscale import is_high_bit_depth_grayscale, scale_grayscale
from stylekit.io.image.metadata import read_orientation
from stylekit.io.image.private_pillow import to_host_image

_OPPOSITE_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_PLANAR = 2  # PlanarConfiguration.
_ASSOCIATED_ALPHA = (1,)  # ExtraSamples.


def decode_samples(stored: Any) -> tuple[Uint16Pixels, str]:
    """Return upright (H, W, channels) samples with straight alpha, and their mode: L, RGB or CMYK.

    `stored` satisfies `is_high_bit_depth`. Gray is repeated in three channels, and alpha is a fourth channel.
    """
    premultiplied = getattr(stored, "tag_v2", {}).get(Tag.ExtraSamples) == _ASSOCIATED_ALPHA
    mode = "CMYK" if stored.mode == "CMYK" else "RGB"
    if is_high_bit_depth_grayscale(stored):
        gray = scale_grayscale(decode_upright(stored), stored, UINT16_MAX).round().astype(np.uint16)
        samples, mode = gray[..., None].repeat(3, -1), "L"
    elif stored.format == "HEIF":
        raw_samples, premultiplied = decode_heif_samples(stored.fp)
        samples = _scale_to_uint16(np.atleast_3d(raw_samples), 2 ** stored.info["bit_depth"] - 1)
    elif stored.format == "PPM":
        samples = _decode_ppm(stored)
    elif stored.format == "TIFF" and stored.tag_v2.get(Tag.PlanarConfiguration) == _PLANAR:
        planes = (tiff.extract_plane(stored, index) for index in range(len(stored.mode)))
        samples = np.stack([decode_upright(_reopen(plane)) for plane in planes], -1).astype(np.uint16)
    elif get_rawmode(stored.tile[0]) == "LA;16B":
        samples = np.ascontiguousarray(_decode_as(stored, "RGBA")).view(">u2").astype(np.uint16)
    else:
        samples = _decode_both_bytes(stored)
    if samples.shape[2] < 3:
        samples, mode = samples[..., [0, 0, 0, 1][: samples.shape[2] + 2]], "L"
    if premultiplied:
        for rows in split_rows(samples):
            alpha = samples[rows, :, 3:].clip(1).astype(np.float32)
            samples[rows, :, :3] = to_uint16(np.divide(samples[rows, :, :3], alpha))
    if (transparent_color := stored.info.get("transparency")) is not None:
        opaque = (samples != np.array(transparent_color)).any(-1, keepdims=True)
        samples = np.concatenate([samples, opaque * np.uint16(UINT16_MAX)], -1)
    return samples, mode


def decode_upright(stored: Image.Image) -> Any:
    image, transpose = to_host_image(stored), read_orientation(stored)
    return np.asarray(image if transpose is None else image.transpose(transpose))


def _decode_ppm(stored: Any) -> Uint16Pixels:
    """Pillow would reduce each sample to 8 bits, in Python."""
    tile, sample_count = stored.tile[0], 3 * stored.width * stored.height
    stored.fp.seek(tile.offset)
    data = stored.fp.read(2 * sample_count)
    if len(data) < 2 * sample_count:
        raise ValueError("image file is truncated")
    return _scale_to_uint16(np.frombuffer(data, ">u2").reshape(stored.height, stored.width, 3), tile.args[-1])


def _scale_to_uint16(samples: Any, maximum: int) -> Uint16Pixels:
    scaled = np.empty(samples.shape, np.uint16)
    for rows in split_rows(samples):
        scaled[rows] = to_uint16(samples[rows] / np.float32(maximum))
    return scaled


def _decode_both_bytes(stored: Any) -> Uint16Pixels:
    channels, _, byte_order = get_rawmode(stored.tile[0]).partition(";16")
    channels = channels.replace("a", "A")  # Pillow would divide each byte by its alpha byte.
    duplicate = _reopen(stored.fp)
    duplicate.seek(stored.tell())
    samples = _decode_as(duplicate, f"{channels};16{_OPPOSITE_BYTE_ORDER[byte_order]}").astype(np.uint16)
    del duplicate
    samples |= np.left_shift(_decode_as(stored, f"{channels};16{byte_order}"), 8, dtype=np.uint16)
    return samples


def _reopen(file: BinaryIO | bytes) -> Image.Image:
    image = open_image(io.BytesIO(file) if isinstance(file, bytes) else file)
    if image is None:
        raise ValueError("its 16-bit sample layout is not supported")
    return image


def _decode_as(stored: Any, rawmode: str) -> Any:
    stored.tile = [
        tile._replace(args=rawmode if isinstance(tile.args, str) else (rawmode, *tile.args[1:]))
        for tile in stored.tile
    ]
    return decode_upright(stored)
