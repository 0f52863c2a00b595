"""An image with 16 bits per channel, for which Pillow has no color mode."""

from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from stylekit.errors import ConfigError, ImageError
from stylekit.image.arrays import (
    UINT16_MAX,
    Box,
    Planes,
    Size,
    Uint16Pixels,
    reduce_to_uint8,
    split_rows,
    split_strips,
    to_uint16,
)
from stylekit.image.matting import EdgeDecontamination
from stylekit.io.image.encoding import (
    FINGERPRINT_PREFIX,
    FORMATS,
    Destination,
    resolve_suffix,
    write_destination,
)
from stylekit.io.image.lossless_encoding import encode_tiff, encode_uint16_png
from stylekit.io.image.metadata import Info, scale_info_dpi


@dataclass(frozen=True, eq=False)
class DeepImage:
    pixels: Uint16Pixels  # sRGB, (H, W, 3), or (H, W, 4) with alpha.
    info: Info = field(default_factory=dict)  # Metadata, as in `PIL.Image.Image.info`.

    def __post_init__(self) -> None:
        pixels = self.pixels
        if (
            getattr(pixels, "dtype", None) != np.uint16
            or pixels.shape[2:] not in ((3,), (4,))
            or not pixels.size
        ):
            raise ImageError("pixels: expected a non-empty uint16 array of shape (height, width, 3 or 4)")

    @property
    def size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def mode(self) -> str:
        return "RGBA"[: self.pixels.shape[2]]

    def crop_planes(self, box: Box) -> Planes:
        """Return the RGB of the crop `box` as (3, H, W) planes."""
        pixels = np.moveaxis(self.pixels[box[1] : box[3], box[0] : box[2], :3], -1, 0)
        return np.multiply(pixels, np.float32(1 / UINT16_MAX), dtype=np.float32, order="C")

    def crop(self, box: Box) -> DeepImage:
        return DeepImage(self.pixels[box[1] : box[3], box[0] : box[2]], self.info)

    def paste(self, planes: Planes, box: Box) -> None:
        self.pixels[box[1] : box[3], box[0] : box[2], :3] = np.moveaxis(to_uint16(planes), 0, -1)

    def decontaminate(self, edge: EdgeDecontamination) -> DeepImage:
        result = DeepImage(self.pixels.copy(), self.info)
        for box in split_strips(self.size):
            rgb = self.crop_planes(box)
            result.paste(rgb + edge.compute_correction(rgb, box), box)
        return result

    def replace_hidden_colors(self, source: Image.Image) -> DeepImage:
        """Copy the colors of the RGBA `source` wherever its alpha is 0."""
        pixels, replacement = self.pixels.copy(), np.asarray(source)
        for rows in split_rows(pixels):
            hidden = replacement[rows, :, 3:] == 0
            np.copyto(pixels[rows, :, :3], replacement[rows, :, :3] * np.uint16(257), where=hidden)
        return DeepImage(pixels, self.info)

    def to_8_bits(self) -> Image.Image:
        image = Image.fromarray(reduce_to_uint8(self.pixels))
        image.info = dict(self.info)
        return image

    def resize(self, size: Size) -> DeepImage:
        def resize_plane(plane: Planes) -> Planes:
            return np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.LANCZOS))

        if size == self.size:
            return self
        pixels, scale = np.empty((size[1], size[0], len(self.mode)), np.uint16), np.float32(1 / UINT16_MAX)
        alpha = resized_alpha = np.ones((1, 1), np.float32)
        if self.mode == "RGBA":  # Premultiply by alpha, so that hidden colors do not bleed.
            resized_alpha = resize_plane(alpha := self.pixels[..., 3] * scale)
            pixels[..., 3] = to_uint16(resized_alpha)
        for channel in range(3):
            pixels[..., channel] = to_uint16(
                resize_plane(self.pixels[..., channel] * scale * alpha) / resized_alpha.clip(1e-6)
            )
        return DeepImage(pixels, scale_info_dpi(self.info, self.size, size))

    def encode(self, suffix: str, fingerprint: str = FINGERPRINT_PREFIX) -> bytes:
        if suffix not in FORMATS or not FORMATS[suffix].supports_uint16:
            raise ConfigError(f"16 bits need a .png or a .tif, not {suffix or 'a path without an extension'}")
        return (encode_uint16_png if FORMATS[suffix].name == "PNG" else encode_tiff)(
            self.pixels, self.info, fingerprint
        )

    def save(self, path: Destination, format: str | None = None) -> None:
        """Write a PNG or a TIFF. `path` and `format` are as in `stylekit.save`."""
        write_destination(path, self.encode(resolve_suffix(path, format)))
