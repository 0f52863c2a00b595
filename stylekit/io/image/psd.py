"""The composite image of a Photoshop document, as Adobe's file format specification defines it.

Pillow's plugin takes a fourth channel for transparency even if it is a saved selection, misplaces RLE data
when there are extra channels, and does not remove the white matte.
"""

import struct
from itertools import accumulate
from typing import IO, Any

import numpy as np
from PIL import Image

from stylekit.image.arrays import split_rows
from stylekit.io.image.private_pillow import import_pillow_module, to_host_image

_UNSUPPORTED_COLOR_MODES = {7: "Multichannel", 8: "Duotone", 9: "Lab"}
_RESOLUTION, _IPTC, _TRANSPARENT_INDEX, _VERSION_INFO, _EXIF, _XMP = 1005, 1028, 1047, 1057, 1058, 1060
_CODECS = {0: "raw", 1: "packbits"}


class PsdImageFile(import_pillow_module("PsdImagePlugin").PsdImageFile):  # type: ignore[misc]
    def _open(self) -> None:
        version, channel_count, bits, color_mode = struct.unpack(">4xH6xH8xHH", self.fp.read(26))
        if version != 1:
            raise _build_unsupported_error("the large document format (PSB)")
        if bits > 8:
            raise _build_unsupported_error(f"{bits} bits per channel")
        if color_mode in _UNSUPPORTED_COLOR_MODES:
            raise _build_unsupported_error(f"the {_UNSUPPORTED_COLOR_MODES[color_mode]} color mode")
        self.fp.seek(0)
        super()._open()
        resources = {identifier: data for identifier, _, data in self.resources}
        if resources.get(_VERSION_INFO, b"")[4:5] == b"\0":  # hasRealMergedData.
            raise ValueError(
                "the PSD has no composite image; save it with Maximize Compatibility, or as a PNG or a TIFF"
            )
        mode = "RGB" if self.mode == "RGBA" else self.mode
        # A negative layer count marks the first extra channel as the composite's transparency.
        if _seek_image_data(self.fp) < 0 and channel_count > Image.getmodebands(mode):
            if mode != "RGB":
                raise _build_unsupported_error("transparency in a color mode other than RGB")
            mode = "RGBA"
        self._mode = mode
        self.tile = self._read_tiles(channel_count)
        self.info |= _parse_resources(resources)

    def load_end(self) -> None:
        """Photoshop blends the composite's partly transparent pixels with white."""
        if self.mode != "RGBA":
            return
        self.tile = []
        pixels = np.array(to_host_image(self))
        for rows in split_rows(pixels):
            alpha = pixels[rows, :, 3:].clip(1) / np.float32(255)
            pixels[rows, :, :3] = (255 - (255 - pixels[rows, :, :3]) / alpha).round().clip(0, 255)
        self.frombytes(pixels.tobytes())

    def _read_tiles(self, channel_count: int) -> list[Any]:
        codec = _CODECS.get(int.from_bytes(self.fp.read(2), "big"))
        if codec is None:
            raise _build_unsupported_error("ZIP compression")
        lengths = [self.width * self.height] * len(self.mode)
        if codec == "packbits":
            row_lengths = np.frombuffer(self.fp.read(2 * channel_count * self.height), ">u2")
            lengths = row_lengths.reshape(channel_count, self.height).sum(1).tolist()
        suffix = ";I" if self.mode == "CMYK" else ""
        return [
            import_pillow_module("ImageFile")._Tile(codec, (0, 0, *self.size), offset, channel + suffix)
            for channel, offset in zip(self.mode, accumulate(lengths, initial=self.fp.tell()), strict=False)
        ]


def _seek_image_data(file: IO[bytes]) -> int:
    """Skip the color mode, resource and layer sections, and return the signed layer count."""
    file.seek(26)
    for _ in range(3):
        length = int.from_bytes(file.read(4), "big")
        end, prefix = file.tell() + length, file.read(min(length, 6))
        file.seek(end)
    return int.from_bytes(prefix[4:], "big", signed=True) if any(prefix[:4]) else 0


def _parse_resources(resources: dict[int, bytes]) -> dict[str, Any]:
    """Return the entries of `info` that Pillow's other plugins provide."""
    names = {_EXIF: "exif", _XMP: "xmp"}
    info: dict[str, Any] = {name: resources[key] for key, name in names.items() if key in resources}
    if _IPTC in resources:
        info["photoshop"] = {_IPTC: resources[_IPTC]}
    if len(resolution := resources.get(_RESOLUTION, b"")) == 16:
        info["dpi"] = tuple(value / 65_536 for value in struct.unpack(">I4xI4x", resolution))
    if _TRANSPARENT_INDEX in resources:
        info["transparency"] = int.from_bytes(resources[_TRANSPARENT_INDEX], "big")
    return info


def _build_unsupported_error(feature: str) -> ValueError:
    return ValueError(f"a PSD with {feature} is not supported; save it as a PNG or a TIFF")
