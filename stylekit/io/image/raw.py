"""Detecting camera RAW files by content, so that an embedded preview is never taken for the image."""

import re
from typing import BinaryIO

from PIL.ExifTags import Base as Tag

from stylekit.io.image.tiff import is_preview, read_directories

_RAW_SIGNATURES = re.compile(
    rb"""
      II\*\0.{4}CR\x02 | .{4}ftypcrx\x20 | II.{4}HEAPCCDR  # Canon: CR2, CR3 and CRW
    | FUJIFILMCCD-RAW                                      # RAF
    | IIRO | IIRS | MMOR                                   # Olympus: ORF
    | IIU\0                                                # Panasonic and Leica: RW2 and RWL
    | \0MRM                                                # Minolta: MRW
    | FOVb                                                 # Sigma: X3F
    | II\*\0.{4}IIII.waR | MM\0\*.{4}MMMMRaw               # Phase One: IIQ
    """,
    re.VERBOSE | re.DOTALL,
)
_SENSOR_PHOTOMETRICS = (32803, 34892)  # Color filter array, and linear RAW.
_SENSOR_COMPRESSIONS = (32767, 32769, 32770, 32772, 34713, 65000, 65535)  # Vendor-specific codes.
_SENSOR_TAGS = (Tag.DNGVersion, Tag.CFARepeatPatternDim)


def is_raw(file: BinaryIO) -> bool:
    file.seek(0)
    return bool(_RAW_SIGNATURES.match(file.read(16))) or _has_sensor_data(file)


def _has_sensor_data(file: BinaryIO) -> bool:
    """Most RAW files are TIFFs whose first directory is a small preview, which is all that Pillow reads."""
    if (first := next(read_directories(file), None)) is None:
        return False
    offsets = first.get(Tag.SubIFDs, ())
    offsets = offsets if isinstance(offsets, tuple) else (offsets,)
    subdirectories = [
        next(read_directories(file, offset), {}) for offset in offsets if isinstance(offset, int)
    ]
    return any(
        directory.get(Tag.PhotometricInterpretation) in _SENSOR_PHOTOMETRICS
        or directory.get(Tag.Compression) in _SENSOR_COMPRESSIONS
        or any(tag in directory for tag in _SENSOR_TAGS)
        for directory in (first, *subdirectories)
    ) or (Tag.Make in first and is_preview(first) and not all(map(is_preview, subdirectories)))
