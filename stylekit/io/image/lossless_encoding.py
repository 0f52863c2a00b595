"""Encoders for what Pillow cannot write: 16-bit color PNG and TIFF, and compressed TIFF with EXIF."""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.ExifTags import Base as Tag

from stylekit.image.arrays import split_rows
from stylekit.io.image.metadata import Info, build_output_tags, encode_exif, get_srgb_profile
from stylekit.io.image.private_pillow import import_pillow_module

Pixels = NDArray[np.unsignedinteger[Any]]  # (H, W, 3 or 4).


def encode_uint16_png(pixels: Pixels, info: Info, fingerprint: str) -> bytes:
    (height, width, channel_count), file, write_chunk = (
        pixels.shape,
        io.BytesIO(),
        import_pillow_module("PngImagePlugin").putchunk,
    )
    file.write(b"\x89PNG\r\n\x1a\n")
    write_chunk(file, b"IHDR", struct.pack(">IIBBxxx", width, height, 16, 2 if channel_count == 3 else 6))
    write_chunk(file, b"iCCP", b"sRGB\0\0" + zlib.compress(get_srgb_profile()))
    write_chunk(file, b"tEXt", b"Software\0" + fingerprint.encode())
    if dpi := info.get("dpi"):
        write_chunk(file, b"pHYs", struct.pack(">IIB", *(round(x / 0.0254) for x in dpi), 1))
    if "exif" in info:
        write_chunk(file, b"eXIf", encode_exif(build_output_tags(info)).removeprefix(b"Exif\0\0"))
    compressor = _create_compressor()
    for rows in split_rows(pixels):
        data = _compute_horizontal_differences(pixels[rows].astype(">u2", order="C").view(np.uint8))
        scanlines = np.pad(
            data.reshape(len(data), -1), ((0, 0), (1, 0)), constant_values=1
        )  # Filter type Sub.
        write_chunk(file, b"IDAT", compressor.compress(scanlines.tobytes()))
    write_chunk(file, b"IDAT", compressor.flush())
    write_chunk(file, b"IEND")
    return file.getvalue()


def encode_tiff(pixels: Pixels, info: Info, fingerprint: str) -> bytes:
    def compress_strips() -> Iterator[bytes]:
        for rows in split_rows(pixels):
            compressor, data = (
                _create_compressor(),
                _compute_horizontal_differences(pixels[rows]).astype(f"<u{pixels.itemsize}"),
            )
            yield compressor.compress(data.tobytes()) + compressor.flush()

    (height, width, channel_count), strips = pixels.shape, list(compress_strips())
    lengths, tags = list(map(len, strips)), import_pillow_module("TiffImagePlugin").ImageFileDirectory_v2()
    tags.update(
        {
            Tag.ImageWidth: width,
            Tag.ImageLength: height,
            Tag.BitsPerSample: (8 * pixels.itemsize,) * channel_count,
            Tag.Compression: 8,  # Deflate.
            Tag.Predictor: 2,  # Horizontal differencing.
            Tag.PhotometricInterpretation: 2,
            Tag.SamplesPerPixel: channel_count,
            Tag.RowsPerStrip: split_rows(pixels)[0].stop,
            Tag.StripOffsets: tuple(np.cumsum([0, *lengths[:-1]]).tolist()),  # Pillow adds the header length.
            Tag.StripByteCounts: tuple(lengths),
            Tag.Software: fingerprint,
            Tag.InterColorProfile: get_srgb_profile(),
        }
        | ({Tag.ExtraSamples: 2} if channel_count == 4 else {})
        | build_output_tags(info)
    )
    tags.save(header := io.BytesIO())
    return b"".join([header.getvalue(), *strips])


def _create_compressor() -> zlib._Compress:
    """Stylized texture and low-order bytes are noise-like, so match searching is slow and gains nothing."""
    return zlib.compressobj(strategy=zlib.Z_RLE)


def _compute_horizontal_differences(rows: Pixels) -> Pixels:
    """Subtract from each pixel its left neighbor, modulo the dtype's range."""
    return np.diff(rows, axis=1, prepend=rows.dtype.type(0))
