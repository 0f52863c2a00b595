"""Detecting truncation from a container's byte structure, which FFmpeg does not report."""

import re
import struct
from pathlib import Path
from uuid import UUID

from av.container import InputContainer

from stylekit.io.video.containers import get_format_name

_HEADER_SIZE = 1 << 16  # Also more than the largest Ogg page.
_ASF_FILE_PROPERTIES = UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
_ASF_BROADCAST, _OGG_END_OF_STREAM = 0x1, 0x4
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


def is_truncated(container: InputContainer) -> bool:
    """Whether the file is shorter than it declares. False for formats that declare no size."""
    path, format_name = Path(container.name), get_format_name(container)
    size = path.stat().st_size
    if format_name == "mov":
        return any(entry.pos + entry.size > size for s in container.streams for entry in s.index_entries[-1:])
    with path.open("rb") as file:
        file.seek(max(0, size - _HEADER_SIZE) if format_name == "ogg" else 0)
        data = file.read(_HEADER_SIZE)
    return (
        not _has_last_ogg_page(data) if format_name == "ogg" else size < _get_declared_size(data, format_name)
    )


def _get_declared_size(header: bytes, format_name: str) -> int:
    """0 if it is unknown, as in a file that was written to a pipe."""
    if format_name == "avi":
        size = int.from_bytes(header[4:8], "little")
        return 0 if size == 0xFFFFFFFF else size + 8
    if format_name == "asf" and 0 <= (offset := header.find(_ASF_FILE_PROPERTIES)) <= len(header) - 92:
        size, flags = struct.unpack_from("<Q40xI", header, offset + 40)
        return 0 if flags & _ASF_BROADCAST else size
    if format_name == "matroska" and 0 <= (offset := header.find(_MATROSKA_SEGMENT)) <= len(header) - 12:
        length = 9 - header[offset + 4].bit_length()  # Of an EBML variable-length integer.
        end, unknown = offset + 4 + length, (1 << 7 * length) - 1
        size = int.from_bytes(header[offset + 4 : end]) & unknown
        return 0 if size == unknown else end + size
    return 0


def _has_last_ogg_page(tail: bytes) -> bool:
    """Whether a complete page has the end-of-stream flag, and no page follows it."""
    pages = [match.start() for match in re.finditer(rb"OggS\0", tail)]
    if not pages or len(page := tail[pages[-1] :]) < 27:
        return False
    return bool(page[5] & _OGG_END_OF_STREAM) and len(page) >= 27 + page[26] + sum(page[27 : 27 + page[26]])
