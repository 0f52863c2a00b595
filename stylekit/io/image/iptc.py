"""The author, copyright and capture date in IPTC-IIM records, as the equivalent EXIF tags."""

import re
import struct
from collections import defaultdict
from typing import Any

from PIL import TiffTags
from PIL.ExifTags import Base as Tag

from stylekit.io.image.xmp import parse_capture_date

_PHOTOSHOP_RESOURCE = 1028
_APPLICATION_RECORD = 2
_DATE_CREATED, _TIME_CREATED, _BY_LINE, _COPYRIGHT_NOTICE = 55, 60, 80, 116


def read_iptc(stored: Any) -> dict[int, str]:
    """Pillow's `getiptcinfo` accepts only its own JPEG and TIFF classes."""
    data = stored.info.get("photoshop", {}).get(_PHOTOSHOP_RESOURCE, b"")
    if Tag.IPTCNAA in getattr(stored, "tag_v2", {}):
        stored.tag_v2.tagtype[Tag.IPTCNAA] = TiffTags.UNDEFINED  # Writers declare the bytes as LONG.
        data = stored.tag_v2[Tag.IPTCNAA]
    datasets = _parse_datasets(data)
    date, time = ("".join(datasets[number][:1]) for number in (_DATE_CREATED, _TIME_CREATED))
    date = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", date)
    time = re.sub(r"^(\d\d)(\d\d)(\d\d)", r"\1:\2:\3", time)
    return parse_capture_date(f"{date}T{time}") | {
        Tag.Artist: "; ".join(datasets[_BY_LINE]),
        Tag.Copyright: "".join(datasets[_COPYRIGHT_NOTICE][:1]),
    }


def _parse_datasets(data: bytes) -> defaultdict[int, list[str]]:
    datasets, offset = defaultdict[int, list[str]](list), 0
    while data[offset : offset + 1] == b"\x1c" and offset + 5 <= len(data):
        record, number, length = struct.unpack_from(">xBBH", data, offset)
        offset += 5 + length
        if record == _APPLICATION_RECORD:
            datasets[number].append(_decode_text(data[offset - length : offset]))
    return datasets


def _decode_text(data: bytes) -> str:
    """Many writers omit the character set dataset, so the encoding is inferred from the bytes."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")
