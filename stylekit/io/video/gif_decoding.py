"""Compositing a GIF's frames as browsers do. Pillow only decompresses them.

Pillow's compositor discards transparency that the first frame lacks, and does not report a missing trailer.
The format is at https://www.w3.org/Graphics/GIF/spec-gif89a.txt.
"""

import io
import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import BinaryIO, NamedTuple

from PIL import GifImagePlugin, Image

_RESTORE_BACKGROUND, _RESTORE_PREVIOUS = 2, 3  # Disposal methods.
_GRAPHIC_CONTROL, _APPLICATION = b"\xf9", b"\xff"  # Extension labels.


class _FrameHeader(NamedTuple):
    box: tuple[int, int, int, int]
    start: int  # File offsets: of the image descriptor's width, and of the end of the image data.
    end: int
    delay: int  # Milliseconds.
    disposal: int
    transparent_index: int | None


class GifReader:
    """Indexes the blocks of an open file. `frame_headers` omits a frame whose data is incomplete."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.frame_headers, self.has_trailer = file, list[_FrameHeader](), False
        self.ends_within_block = self._has_loop_extension = self._has_next_control = False
        file.seek(6)
        width, height, self._flags = struct.unpack("<HHB2x", file.read(7))
        self._palette = file.read(_get_palette_size(self._flags))
        try:
            self._index_blocks()
        except EOFError:
            self.ends_within_block = True
        # A frame may extend beyond the logical screen.
        boxes = [(0, 0, width, height), *(header.box for header in self.frame_headers)]
        self.size = max(box[2] for box in boxes), max(box[3] for box in boxes)

    def is_truncated_animation(self) -> bool:
        """Whether the trailer is missing, and a loop count, a delay or a partial block implies more frames.

        Without any of these, the file is a complete still image from an encoder that omits the trailer.
        """
        if self.has_trailer or not self.frame_headers:
            return False
        last = self.frame_headers[-1]
        return self._has_loop_extension or last.delay > 0 or self.ends_within_block or self._has_next_control

    def may_be_transparent(self) -> bool:
        """Whether a frame that does not cover the canvas is drawn first, or after a disposal."""
        return any(
            (previous is None or previous.disposal >= _RESTORE_BACKGROUND)
            and (header.transparent_index is not None or header.box != (0, 0, *self.size))
            for previous, header in pairwise([None, *self.frame_headers])
            if header
        )

    def decode_frames(self) -> Iterator[tuple[Image.Image, int]]:
        """Each RGB or RGBA frame, with its delay in milliseconds."""
        canvas = Image.new("RGBA", self.size)
        for header in self.frame_headers:
            previous = canvas.crop(header.box)
            if all(previous.size):
                patch = self._decode_patch(header)
                canvas.paste(patch, header.box, patch)
            is_opaque = canvas.getchannel("A").getextrema() == (255, 255)
            yield canvas.convert("RGB" if is_opaque else "RGBA"), header.delay
            if header.disposal == _RESTORE_BACKGROUND:
                canvas.paste(0, header.box)
            elif header.disposal == _RESTORE_PREVIOUS:
                canvas.paste(previous, header.box)

    def _decode_patch(self, header: _FrameHeader) -> Image.Image:
        """As a GIF of one frame at the origin."""
        self._file.seek(header.start)
        data = self._file.read(header.end - header.start)
        screen = b"GIF89a" + data[:4] + bytes([self._flags, 0, 0]) + self._palette
        with GifImagePlugin.GifImageFile(io.BytesIO(screen + b",\0\0\0\0" + data + b";")) as patch:
            if header.transparent_index is not None:
                patch.info["transparency"] = header.transparent_index
            return patch.convert("RGBA")

    def _index_blocks(self) -> None:
        control = bytes(4)
        while (introducer := self._file.read(1)) not in (b"", b";"):
            if introducer == b"!":
                label, block = self._read(1), self._read(self._read(1)[0])
                if label == _GRAPHIC_CONTROL and len(block) >= 4:
                    control, self._has_next_control = block[:4], True
                self._has_loop_extension |= label == _APPLICATION and block == b"NETSCAPE2.0"
                if block:
                    self._skip_sub_blocks()
            elif introducer == b",":
                start = self._file.tell() + 4
                left, top, width, height, flags = struct.unpack("<4HB", self._read(9))
                self._read(_get_palette_size(flags) + 1)  # With the LZW code size.
                self._skip_sub_blocks()
                box, end = (left, top, left + width, top + height), self._file.tell()
                packed, delay, index = struct.unpack("<BHB", control)
                disposal, transparent_index = packed >> 2 & 7, index if packed & 1 else None
                self.frame_headers.append(
                    _FrameHeader(box, start, end, 10 * delay, disposal, transparent_index)
                )
                control, self._has_next_control = bytes(4), False
        self.has_trailer = introducer == b";"

    def _skip_sub_blocks(self) -> None:
        while size := self._read(1)[0]:
            self._read(size)

    def _read(self, size: int) -> bytes:
        if len(data := self._file.read(size)) < size:
            raise EOFError
        return data


def _get_palette_size(flags: int) -> int:
    return 6 << (flags & 7) if flags & 0x80 else 0
