"""Encoders and fixtures for image files, independent of stylekit's own."""

import io
import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import tifffile
from conftest import load_example
from PIL import ImageCms

IMAGE = load_example("coffee")
# From linear sRGB, as published in ITU-R BT.2087.
BT2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]


def encode_image(image, format_name, **options):
    if format_name == "HEIF":  # Not registered with Pillow, so that the loader cannot rely on that.
        pillow_heif.from_pillow(image).save(data := io.BytesIO(), **options)
    else:
        image.save(data := io.BytesIO(), format_name, **options)
    return io.BytesIO(data.getvalue())


def build_swapped_icc_profile():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")


def generate_uint16_noise(channel_count=3, seed=0, shape=(9, 14)):
    return np.random.default_rng(seed).integers(0, 65_536, (*shape, channel_count), np.uint16)


def encode_tiff(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file


def encode_rgb_tiff(samples, **options):
    return encode_tiff(samples, photometric="rgb", **options)


def encode_uint16_png(samples, *chunks, interlaced=False):
    height, width, channel_count = samples.shape
    header = struct.pack(">IIBBxx?", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channel_count], interlaced)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    all_chunks = [(b"IHDR", header), *chunks, (b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    encoded_chunks = (
        struct.pack(">I", len(x)) + n + x + struct.pack(">I", zlib.crc32(n + x)) for n, x in all_chunks
    )
    return io.BytesIO(b"\x89PNG\r\n\x1a\n" + b"".join(encoded_chunks))


def encode_with_opencv(samples, suffix):
    return io.BytesIO(cv2.imencode(suffix, samples[..., ::-1])[1])


def encode_pq(linear):
    power = (linear * 203 / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def encode_hlg(linear):
    display = linear * 203 / 1000
    scene = display / (display @ [0.2627, 0.678, 0.0593])[..., None] ** (0.2 / 1.2)
    logarithmic = 0.17883277 * np.log((12 * scene).clip(1) - 0.28466892) + 0.55991073
    return np.where(scene <= 1 / 12, (3 * scene) ** 0.5, logarithmic)
