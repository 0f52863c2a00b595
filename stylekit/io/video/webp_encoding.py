"""Writing an animated WebP one frame at a time. Pillow's writer holds all frames in memory.

The container is specified at https://developers.google.com/speed/webp/docs/riff_container.
"""

import io
from pathlib import Path

from PIL import ExifTags, Image

from stylekit.io.video.formats import DEFAULT_WEBP_QUALITY, MIN_DELAYS
from stylekit.io.video.frames import Clip, quantize_delays

_MAX_DELAY = 2**24 - 1  # Milliseconds.
_ANIMATION, _EXIF, _ALPHA = 0x02, 0x08, 0x10  # VP8X feature flags.
_NO_BLEND = b"\x02"  # ANMF flag: the frame replaces the previous one.


def write_webp(clip: Clip, path: Path) -> None:
    with path.open("wb") as file:
        for image, delay in quantize_delays(clip, 1000, MIN_DELAYS[".webp"]):
            size = _pack_uint(image.width - 1) + _pack_uint(image.height - 1)
            if not file.tell():
                features = _ANIMATION | _ALPHA | (_EXIF if clip.fingerprint else 0)
                file.write(b"RIFF\0\0\0\0WEBP" + _pack_chunk(b"VP8X", _pack_uint(features, 4) + size))
                file.write(_pack_chunk(b"ANIM", bytes(4) + _pack_uint(min(clip.play_count, 0xFFFF), 2)))
            image.save(buffer := io.BytesIO(), "WEBP", quality=clip.quality or DEFAULT_WEBP_QUALITY, method=2)
            data = buffer.getvalue()[12:]
            data = data[18:] if data.startswith(b"VP8X") else data
            header = bytes(6) + size + _pack_uint(min(delay, _MAX_DELAY)) + _NO_BLEND
            file.write(_pack_chunk(b"ANMF", header + data))
        if clip.fingerprint:
            exif = Image.Exif()
            exif[ExifTags.Base.Software] = clip.fingerprint
            file.write(_pack_chunk(b"EXIF", exif.tobytes().removeprefix(b"Exif\0\0")))
        riff_size = file.tell() - 8
        file.seek(4)
        file.write(_pack_uint(riff_size, 4))


def _pack_chunk(name: bytes, data: bytes) -> bytes:
    return name + _pack_uint(len(data), 4) + data + bytes(len(data) % 2)


def _pack_uint(number: int, byte_count: int = 3) -> bytes:
    return number.to_bytes(byte_count, "little")
