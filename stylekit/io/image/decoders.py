"""The supported image formats, and opening a file with the decoder of its format."""

from typing import Any, BinaryIO

from PIL import Image

from stylekit.io.image.private_pillow import import_pillow_module, private_package

MAX_PIXELS = 250_000_000
_MAX_TEXT_BYTES = 2**27  # Photoshop's editing history can grow a PNG's XMP to tens of megabytes.
# An allowlist, because Pillow would execute a PostScript file with Ghostscript, whatever its extension.
# Common formats are first, so that other plugins are seldom imported. TGA has no signature, so it is last.
_PLUGINS = {
    "JPEG": "Jpeg", "PNG": "Png", "WEBP": "WebP", "GIF": "Gif", "TIFF": "Tiff", "AVIF": "Avif",
    "BMP": "Bmp", "PPM": "Ppm", "JPEG2000": "Jpeg2K", "PSD": "Psd", "TGA": "Tga",
}  # fmt: skip
_OPENERS = {"AVIF": ["AVIF", "HEIF"], "PSD": ["PSD_COMPOSITE"]}
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1")


def open_image(file: BinaryIO) -> Image.Image | None:
    """Return the undecoded image as a `private_pillow` object, or None if its format is unsupported."""
    for format_name, plugin in _PLUGINS.items():
        import_pillow_module(f"{plugin}ImagePlugin")
        try:
            return _Image.open(file, formats=_OPENERS.get(format_name, [format_name]))
        except private_package.UnidentifiedImageError:
            continue
        except _Image.DecompressionBombError as error:
            raise Image.DecompressionBombError from error
    return None


def get_rawmode(tile: Any) -> str:
    """Return Pillow's name for a tile's sample layout, such as `RGB;16B`."""
    return tile.args if isinstance(tile.args, str) else tile.args[0]


def _open_heif(file: BinaryIO, name: str) -> Image.Image:
    from pillow_heif import HeifImageFile

    return HeifImageFile(file, name)


def decode_heif_samples(file: BinaryIO) -> tuple[Any, bool]:
    """Return the primary image's 10 or 12-bit samples, and whether they are premultiplied by alpha."""
    import numpy as np
    from pillow_heif import open_heif

    file.seek(0)
    image = open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    return np.asarray(image), image.premultiplied_alpha


def _open_psd(file: BinaryIO, name: str) -> Image.Image:
    from stylekit.io.image.psd import PsdImageFile

    return PsdImageFile(file, name)


_Image, _png = import_pillow_module("Image"), import_pillow_module("PngImagePlugin")
_Image.MAX_IMAGE_PIXELS = MAX_PIXELS
_png.MAX_TEXT_CHUNK = _png.MAX_TEXT_MEMORY = _MAX_TEXT_BYTES
_Image.register_open("HEIF", _open_heif, lambda start: start[4:8] == b"ftyp" and start[8:12] in _HEIF_BRANDS)
_Image.register_open("PSD_COMPOSITE", _open_psd, lambda start: start.startswith(b"8BPS"))
# Pillow would reject a JPEG with a malformed resolution tag, which `metadata` tolerates.
import_pillow_module("JpegImagePlugin").JpegImageFile._read_dpi_from_exif = lambda _: None
