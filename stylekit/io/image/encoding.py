"""Image encoding: output formats, their metadata, and the embedded fingerprint."""

import io
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from msgspec import Struct
from PIL import Image
from PIL.ExifTags import Base as Tag

from stylekit.errors import ConfigError, ImageError, WriteError, wrap_errors
from stylekit.image.alpha import flatten_alpha
from stylekit.io.filesystem import write_file
from stylekit.io.image.metadata import Info, add_jpeg_tags, build_output_tags, encode_exif, get_srgb_profile
from stylekit.io.image.opening import open_source
from stylekit.io.image.sources import get_source_name

Destination = str | os.PathLike[str] | BinaryIO

FINGERPRINT_PREFIX = "stylekit"  # The first word of every fingerprint.
CUBE_SUFFIX = ".cube"  # The suffix of a LUT, whose fingerprint is a comment on its first line.
_MIN_FULL_CHROMA_QUALITY = 80  # Below it, a JPEG gains more from finer luma than from full chroma.
_MAX_DPI_ERROR = 0.005
_BMP_FINGERPRINT_BYTES = 64  # BMP has no tags, so its fingerprint is appended, padded to this length.
_MAX_FINGERPRINT_BYTES = 256


class ImageFormat(Struct, frozen=True):
    name: str
    options: dict[str, Any]
    supports_alpha: bool = True
    max_side: int = 2**31 - 1
    supports_uint16: bool = False

    def check_size(self, size: tuple[int, int]) -> None:
        if max(size) > self.max_side:
            raise ImageError(f"{self.name} holds at most {self.max_side} pixels a side; write a .png")

    def encode(
        self, image: Image.Image, fingerprint: str = FINGERPRINT_PREFIX, quality: int | None = None
    ) -> bytes:
        """A lossless format ignores `quality`."""
        options = self.options | ({"quality": quality} if quality and "quality" in self.options else {})
        if self.name == "JPEG" and options["quality"] < _MIN_FULL_CHROMA_QUALITY:
            options["subsampling"] = "4:2:0"
        if self.name == "TIFF":
            from stylekit.io.image.lossless_encoding import encode_tiff

            return encode_tiff(np.asarray(image), image.info, fingerprint)
        tags = self._build_metadata_options(image.info, image.size, fingerprint)
        image = image if self.supports_alpha else flatten_alpha(image)
        image.save(data := io.BytesIO(), self.name, **options, **tags)
        if self.name == "BMP":
            data.write(fingerprint.encode().ljust(_BMP_FINGERPRINT_BYTES))
            length = data.tell()
            data.seek(2)
            data.write(length.to_bytes(4, "little"))
        return data.getvalue()

    def _build_metadata_options(self, info: Info, size: tuple[int, int], fingerprint: str) -> dict[str, Any]:
        """The fingerprint is in the Software tag. Editors overwrite it, so an edited file has none."""
        tags, dpi = build_output_tags(info), info.get("dpi", ())
        options: dict[str, Any] = {"icc_profile": get_srgb_profile()}
        if self.name == "PNG":
            from PIL.PngImagePlugin import PngInfo

            (text := PngInfo()).add_text("Software", fingerprint)
            return options | {"pnginfo": text, "dpi": dpi, "exif": "exif" in info and encode_exif(tags)}
        if self.name == "JPEG" and "exif" in info:
            tags = add_jpeg_tags(tags, size)
        # JFIF stores integer densities. If rounding would distort `dpi`, it is written only to EXIF.
        if self.name == "JPEG" and any(abs(round(x) / x - 1) > _MAX_DPI_ERROR or x > 65_535 for x in dpi):
            dpi = ()
        return options | {"dpi": dpi or (0, 0), "exif": encode_exif(tags | {Tag.Software: fingerprint})}


def read_image_fingerprint(path: Path) -> str | None:
    """Read the field where `ImageFormat.encode` stores the fingerprint, without decoding pixels."""
    with suppress(ImageError), open_source(path) as image:
        if image.format == "BMP":
            with path.open("rb") as file:
                file.seek(max(0, file.seek(0, io.SEEK_END) - _MAX_FINGERPRINT_BYTES))
                _, prefix, rest = file.read().decode("latin-1").rpartition(FINGERPRINT_PREFIX)
                return (prefix + rest).strip() if prefix else None
        return image.info.get("Software") if image.format == "PNG" else image.getexif().get(Tag.Software)
    return None


def read_cube_fingerprint(path: Path) -> str | None:
    with suppress(OSError), path.open(encoding="latin-1") as file:
        return file.readline(_MAX_FINGERPRINT_BYTES).removeprefix("# ").strip()
    return None


# No chroma subsampling, because a stroke's edge is often a change in chroma only.
_JPEG = ImageFormat("JPEG", {"quality": 95, "subsampling": 0}, supports_alpha=False, max_side=65_500)
_TIFF = ImageFormat("TIFF", {}, supports_uint16=True)
FORMATS = {
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    # Stylized images compress poorly at any zlib level.
    ".png": ImageFormat("PNG", {"compress_level": 1}, supports_uint16=True),
    ".webp": ImageFormat("WEBP", {"quality": 95, "method": 2, "exact": True}, max_side=16_383),
    ".avif": ImageFormat("AVIF", {"quality": 90, "subsampling": "4:4:4", "speed": 8}, max_side=16_384),
    ".tif": _TIFF,
    ".tiff": _TIFF,
    ".bmp": ImageFormat("BMP", {}, supports_alpha=False),
}
_CAMERA_SUFFIXES = (".heic", ".heif", ".hif", ".mpo", ".jpe", ".jfif")


def resolve_suffix(destination: Destination, format: str | None) -> str:
    """Return the key of `FORMATS` that `format` names, or else the extension of `destination`."""
    if format is not None:
        if (suffix := f".{format}".lower().replace("..", ".")) not in FORMATS:
            raise ConfigError(f"format: expected one of {', '.join(x[1:] for x in FORMATS)}, not {format!r}")
        return suffix
    name = get_source_name(destination)
    suffix = Path(name or "").suffix.lower()
    if suffix not in FORMATS and (suffix or isinstance(destination, str | os.PathLike)):
        raise ConfigError(
            f"cannot infer the format of {name}: use one of {', '.join(FORMATS)}, or pass format"
        )
    return suffix or ".png"


def write_destination(destination: Destination, data: bytes) -> None:
    if isinstance(destination, str | os.PathLike):
        write_file(Path(destination), data)
    elif hasattr(destination, "write") and not isinstance(destination, io.TextIOBase):
        with wrap_errors(WriteError, "write to the file object"):
            destination.write(data)
    else:
        raise ConfigError(f"path: expected a path or a binary file object, not {type(destination).__name__}")


def choose_suffix(suffix: str, transparent: bool) -> str:
    """Return the input's suffix if it is writable, .jpg for other camera formats, and otherwise .png."""
    suffix = ".jpg" if suffix.lower() in _CAMERA_SUFFIXES else suffix.lower()
    return suffix if suffix in FORMATS and (FORMATS[suffix].supports_alpha or not transparent) else ".png"
