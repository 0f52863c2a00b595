"""Reading an image's color space from its tags, including those that Pillow ignores.

As in a viewer, a malformed tag is treated as absent.
"""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from PIL import Image
from PIL.ExifTags import IFD, Interop
from PIL.ExifTags import Base as Tag

from stylekit.image.color import ADOBE_RGB, ColorSpace
from stylekit.io.image.icc import parse_icc_tags

CodePoints = tuple[int, int]  # ITU-T H.273 color primaries and transfer characteristics.

_EXIF_SRGB, _EXIF_ADOBE_RGB = 1, 2
# The enumerated color spaces that Pillow converts: bilevel, CMYK, bilevel, sRGB, grayscale and sYCC.
_JP2_SUPPORTED_SPACES = (0, 12, 15, 16, 17, 18)
_JP2_ENUMERATED, _JP2_PROFILE_METHODS = 1, (2, 3)


def read_color_space(image: Image.Image) -> ColorSpace:
    """Call before decoding, while `image` still has its file object."""
    profile = image.info.get("icc_profile") or _read_embedded_profile(image)
    profile = profile if isinstance(profile, bytes) else None
    with suppress(Exception):
        if code_points := _read_code_points(image):
            # In PNG the code points take precedence over the profile, and in HEIF and AVIF the reverse.
            return ColorSpace.from_code_points(*code_points, None if image.format == "PNG" else profile)
    with suppress(Exception):
        if profile:
            return ColorSpace.from_code_points(*_read_icc_code_points(profile) or (1, 1), profile)
        if image.format != "PNG":
            return _read_exif_color_space(image.getexif())
        if "srgb" not in image.info:
            gamma = image.info.get("gamma")
            return ColorSpace.from_chromaticities(image.info.get("chromaticity"), gamma and 1 / gamma)
    return ColorSpace(profile=profile)


def _read_exif_color_space(exif: Image.Exif) -> ColorSpace:
    """Cameras embed no profile. They follow DCF, where InteropIndex R03 denotes Adobe RGB."""
    exif_ifd = exif.get_ifd(IFD.Exif)
    if exif_ifd.get(Tag.ColorSpace, _EXIF_SRGB) == _EXIF_SRGB:
        return ColorSpace()
    index = exif.get_ifd(IFD.Interop).get(Interop.InteropIndex) if IFD.Interop in exif_ifd else None
    if index == "R03" or exif_ifd[Tag.ColorSpace] == _EXIF_ADOBE_RGB:
        return ADOBE_RGB
    primaries = (*exif.get(Tag.WhitePoint, ()), *exif.get(Tag.PrimaryChromaticities, ()))
    return ColorSpace.from_chromaticities(tuple(map(float, primaries)), float(exif_ifd.get(Tag.Gamma, 0)))


def _read_icc_code_points(profile: bytes) -> CodePoints | None:
    """Read the `cicp` tag of ICC 4.4, with which a profile signals HDR."""
    tag = parse_icc_tags(profile).get(b"cicp")
    return (tag[8], tag[9]) if tag else None


def _read_embedded_profile(image: Image.Image) -> bytes | None:
    """Pillow ignores the ICC profile of a JPEG 2000, a BMP and a GIF."""
    readers = {"JPEG2000": _read_jp2_profile, "BMP": _read_bmp_profile, "GIF": _read_gif_profile}
    file, reader = getattr(image, "fp", None), readers.get(image.format or "")
    if not file or not reader:
        return None
    position = file.tell()
    try:
        file.seek(0)
        return reader(file)
    finally:
        file.seek(position)


def _read_jp2_profile(file: IO[bytes]) -> bytes | None:
    if file.read(8)[4:] != b"jP  ":  # A bare codestream has no boxes.
        return None
    file.seek(0)
    header = next((file.read(size) for name, size in _iterate_boxes(file) if name == b"jp2h"), b"")
    specifications = [data for name, data in _parse_child_boxes(header) if name == b"colr" and data]
    for data in specifications:
        if data[0] in _JP2_PROFILE_METHODS:
            return data[3:]
        if data[0] == _JP2_ENUMERATED and int.from_bytes(data[3:7], "big") in _JP2_SUPPORTED_SPACES:
            return None
    if specifications and specifications[0][0] == _JP2_ENUMERATED:
        code = int.from_bytes(specifications[0][3:7], "big")
        raise ValueError(f"JPEG 2000 color space {code} is not supported; save it as sRGB")
    return None


def read_jpeg2000_depth(file: IO[bytes]) -> int:
    """Return the first component's bits per sample, from the codestream's SIZ marker."""
    is_boxed = file.seek(4) and file.read(4) == b"jP  "
    file.seek(0)
    if is_boxed:  # The codestream's box may have size 0, at which `_iterate_boxes` stops.
        for name, _ in _iterate_boxes(file):
            if name == b"jp2c":
                break
    return (int.from_bytes(file.read(43)[42:]) & 0x7F) + 1


def _read_bmp_profile(file: IO[bytes]) -> bytes | None:
    header = file.read(138)[14:]  # BITMAPV5HEADER, from whose start the profile's offset is measured.
    if len(header) < 124 or header[0] != 124 or header[56:60] != b"DEBM":
        return None
    offset, size = struct.unpack_from("<II", header, 112)
    file.seek(14 + offset)
    return file.read(min(size, 1 << 24))


def _read_gif_profile(file: IO[bytes]) -> bytes | None:
    flags = file.read(13)[10]
    file.seek(3 << (flags & 7) + 1 if flags & 0x80 else 0, io.SEEK_CUR)  # The global color table.
    while file.read(2).startswith(b"!"):  # The extensions before the first frame.
        blocks = list(iter(lambda: file.read(int.from_bytes(file.read(1))), b""))
        if blocks[:1] == [b"ICCRGBG1012"]:
            return b"".join(blocks[1:])
    return None


def _read_code_points(image: Image.Image) -> CodePoints | None:
    """Pillow reads neither a PNG's cICP nor an AVIF's nclx."""
    if nclx := image.info.get("nclx_profile"):
        return nclx["color_primaries"], nclx["transfer_characteristics"]
    file = getattr(image, "fp", None)
    if not file or image.format not in ("PNG", "AVIF", "HEIF"):
        return None
    position = file.tell()
    try:
        return _read_png_code_points(file) if image.format == "PNG" else _read_nclx_code_points(file)
    finally:
        file.seek(position)


def _read_png_code_points(file: IO[bytes]) -> CodePoints | None:
    file.seek(8)
    while True:
        length, name = struct.unpack(">I4s", file.read(8))
        if name == b"IDAT":
            return None
        if name == b"cICP":
            return struct.unpack("BB", file.read(2))
        file.seek(length + 4, io.SEEK_CUR)


def _read_nclx_code_points(file: IO[bytes]) -> CodePoints | None:
    """Read the primary item's nclx (ISO 23008-12). Gain maps and thumbnails have their own."""
    file.seek(0)
    meta = next(io.BytesIO(file.read(size)[4:]) for name, size in _iterate_boxes(file) if name == b"meta")
    items = {name: meta.read(size) for name, size in _iterate_boxes(meta)}
    primary_id, property_boxes = (
        int.from_bytes(items[b"pitm"][4:], "big"),
        dict(_parse_child_boxes(items[b"iprp"])),
    )
    properties, associations = (
        _parse_child_boxes(property_boxes[b"ipco"]),
        io.BytesIO(property_boxes[b"ipma"]),
    )

    def read_integer(length: int) -> int:
        return int.from_bytes(associations.read(length), "big")

    id_length, index_length = 4 if read_integer(1) else 2, 2 if read_integer(3) & 1 else 1
    for _ in range(min(read_integer(4), len(property_boxes[b"ipma"]))):
        item_id, indices = (
            read_integer(id_length),
            [read_integer(index_length) for _ in range(read_integer(1))],
        )
        for index in indices if item_id == primary_id else ():
            name, data = properties[index % 2 ** (8 * index_length - 1) - 1]  # The top bit is a flag.
            if name == b"colr" and data.startswith(b"nclx"):
                return struct.unpack(">HH", data[4:8])
    return None


def _parse_child_boxes(data: bytes) -> list[tuple[bytes, bytes]]:
    file = io.BytesIO(data)
    return [(name, file.read(size)) for name, size in _iterate_boxes(file)]


def _iterate_boxes(file: IO[bytes]) -> Iterator[tuple[bytes, int]]:
    """Yield each ISO BMFF box's type and payload size, with `file` positioned at the payload."""
    while len(header := file.read(8)) == 8:
        size, name = struct.unpack(">I4s", header)
        size = int.from_bytes(file.read(8), "big") - 16 if size == 1 else size - 8
        if size < 0:
            return
        end = file.tell() + size
        yield name, size
        file.seek(end)
