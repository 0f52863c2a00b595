"""Reading TIFF image file directories: pages, previews, sample formats and planes."""

import io
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from typing import Any, BinaryIO

from PIL.ExifTags import Base as Tag

from stylekit.io.image.private_pillow import import_pillow_module

Directory = Mapping[int, Any]

_PREVIEW_OR_MASK = 0b101  # Bits of NewSubfileType.
_PLANE_TAGS = (
    Tag.ImageWidth, Tag.ImageLength, Tag.Compression, Tag.Predictor, Tag.FillOrder, Tag.RowsPerStrip,
    Tag.TileWidth, Tag.TileLength,
)  # fmt: skip


def read_directories(file: BinaryIO, offset: int | None = None) -> Iterator[Directory]:
    """Yield the directory chain from `offset`, or from the header, up to the first unreadable one."""
    with suppress(SyntaxError, ValueError, OverflowError, struct.error):
        file.seek(0)
        header, visited_offsets = file.read(16), set()
        header = header if 43 in header[2:4] else header[:8]  # A BigTIFF header has 16 bytes.
        directory_class = import_pillow_module("TiffImagePlugin").ImageFileDirectory_v2
        offset = offset or directory_class(header).next
        while offset and offset not in visited_offsets:
            visited_offsets.add(offset)
            file.seek(offset)
            (directory := directory_class(header)).load(file)
            if not directory:
                return
            yield directory
            offset = directory.next


def find_page_indices(file: BinaryIO) -> list[int]:
    """Return the indices of the frames that are not previews, masks or pyramid levels."""
    indices: list[int] = []
    page_width = 0
    for index, directory in enumerate(read_directories(file)):
        width = directory.get(Tag.ImageWidth, 0)
        # Pyramid levels may be unflagged.
        is_pyramid_level = Tag.TileWidth in directory and width < page_width
        if not is_preview(directory) and not is_pyramid_level:
            indices.append(index)
            page_width = width
    return indices or [0]


def describe_sample_format(file: BinaryIO) -> str | None:
    """Describe the first directory's sample format, for error messages."""
    first = next(read_directories(file), {})
    if Tag.BitsPerSample not in first:
        return None
    formats = first.get(Tag.SampleFormat, ())
    sample_type = "floating-point" if 3 in formats else "signed integer" if 2 in formats else "integer"
    channel_count, bits = first.get(Tag.SamplesPerPixel, 1), first[Tag.BitsPerSample][0]
    return f"{channel_count}-channel {bits}-bit {sample_type}, compression {first.get(Tag.Compression, 1)}"


def extract_plane(stored: Any, index: int) -> bytes:
    """Repackage channel `index` of a planar 16-bit TIFF as a grayscale TIFF, without decompressing it."""
    source = stored.tag_v2
    is_tiled = Tag.TileOffsets in source
    offsets_tag, lengths_tag = (
        (Tag.TileOffsets, Tag.TileByteCounts) if is_tiled else (Tag.StripOffsets, Tag.StripByteCounts)
    )
    chunk_count = len(source[offsets_tag]) // source[Tag.SamplesPerPixel]
    selection, chunks = slice(index * chunk_count, (index + 1) * chunk_count), []
    remaining = stored.fp.seek(0, io.SEEK_END)  # Overlapping chunks must not multiply the file's size.
    for offset, length in zip(source[offsets_tag][selection], source[lengths_tag][selection], strict=True):
        stored.fp.seek(offset)
        chunks.append(stored.fp.read(min(length, remaining)))
        remaining -= len(chunks[-1])
        if len(chunks[-1]) < length:
            raise ValueError("image file is truncated")
    offsets = tuple(accumulate(map(len, chunks[:-1]), initial=0))
    plane = import_pillow_module("TiffImagePlugin").ImageFileDirectory_v2(prefix=source.prefix)
    plane.tagtype.update(dict.fromkeys([offsets_tag, lengths_tag], import_pillow_module("TiffTags").LONG))
    plane.update({tag: source[tag] for tag in _PLANE_TAGS if tag in source})
    plane.update({Tag.BitsPerSample: 16, Tag.PhotometricInterpretation: 1})
    plane.update({offsets_tag: offsets, lengths_tag: tuple(map(len, chunks))})
    plane[Tag.Orientation] = stored.getexif().get(Tag.Orientation, 1)
    if is_tiled:  # Pillow adds the header's length only to StripOffsets.
        header_length = plane.save(io.BytesIO())
        plane[offsets_tag] = tuple(header_length + offset for offset in offsets)
    plane.save(header := io.BytesIO())
    return b"".join([header.getvalue(), *chunks])


def is_preview(directory: Directory) -> bool:
    return (
        bool(directory.get(Tag.NewSubfileType, 0) & _PREVIEW_OR_MASK) or directory.get(Tag.SubfileType) == 2
    )
