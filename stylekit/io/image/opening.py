"""Opening an image source as it is stored: its header, the pixel limit, and the decoders' errors."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

from numpy.typing import DTypeLike, NDArray
from PIL import Image
from PIL.ExifTags import Base as Tag

from stylekit.errors import ImageError, PixelLimitError, describe_error
from stylekit.image.arrays import Size
from stylekit.io.image import color_tags, tiff
from stylekit.io.image.array_loading import convert_array, get_array_size
from stylekit.io.image.decoders import MAX_PIXELS, get_rawmode, open_image
from stylekit.io.image.grayscale import is_high_bit_depth_grayscale
from stylekit.io.image.raw import is_raw
from stylekit.io.image.sources import (
    File,
    Source,
    describe_source,
    is_file,
    lock_source,
    make_seekable,
)


class ImageHeader(NamedTuple):
    suffix: str = ""
    has_transparency: bool = False
    is_animated: bool = False
    page_count: int = 1  # Of a TIFF, without its previews and pyramid levels.
    is_high_bit_depth: bool = False


def read_image_header(source: File) -> ImageHeader:
    """Read the header without decoding. On error, return the defaults: `load_image` reports the cause."""
    with suppress(ImageError), open_seekable(source) as file:
        image = _open_checked(file, describe_source(source), MAX_PIXELS)
        animated = image.format in ("GIF", "WEBP", "PNG", "AVIF") and getattr(image, "is_animated", False)
        pages = len(tiff.find_page_indices(file)) if image.format == "TIFF" else 1
        return ImageHeader(
            f".{image.format}".lower(), image.has_transparency_data, animated, pages, is_high_bit_depth(image)
        )
    return ImageHeader()


def is_high_bit_depth(stored: Image.Image) -> bool:
    """Whether an undecoded image has samples of more than 8 bits that `decode_samples` supports."""
    if is_high_bit_depth_grayscale(stored):
        return True
    if stored.format == "HEIF":
        return stored.info["bit_depth"] > 8
    if not (tile := next(iter(getattr(stored, "tile", ())), None)):
        return False
    if stored.format == "PPM":
        return tile.codec_name == "ppm" and tile.args[-1] > 255
    if stored.format == "TIFF":
        return getattr(stored, "tag_v2", {}).get(Tag.BitsPerSample, (1,))[0] == 16
    return stored.format == "PNG" and ";16" in get_rawmode(tile)


@contextmanager
def open_source(
    source: Source, name: str | None = None, max_pixels: int = MAX_PIXELS
) -> Iterator[Image.Image]:
    """Yield the image as stored, after checking `max_pixels`. Decoder errors become `ImageError`.

    An image opened from a file, and its tags, are instances of the classes in `private_pillow`, not `PIL`'s.
    """
    name = name or describe_source(source)
    if isinstance(source, Image.Image):
        with _wrap_decoder_errors(name), lock_source(source):
            check_size(source.size, name, max_pixels)
            yield source
    else:
        with open_seekable(cast(File, source), name) as file:
            yield _open_checked(file, name, max_pixels)


def read_array(array: Any, dtype: DTypeLike, max_pixels: int) -> NDArray[Any]:
    check_size(get_array_size(array), describe_source(array), max_pixels)
    with _wrap_decoder_errors(describe_source(array)):
        return convert_array(array, dtype)


def check_size(size: Size, name: str, max_pixels: int) -> None:
    if size[0] * size[1] > max_pixels:
        raise _build_size_error(name, max_pixels)
    if 0 in size:
        raise ImageError(f"{name} has no pixels")


@contextmanager
def open_seekable(source: File, name: str | None = None) -> Iterator[BinaryIO]:
    """Yield a seekable binary file. A RAW file is rejected here, before a decoder finds its preview."""
    if not is_file(source):
        raise ImageError(
            f"expected a path, a file object, bytes, a PIL image or an array, not {type(source).__name__}"
        )
    with _wrap_decoder_errors(name or describe_source(source)), ExitStack() as stack:
        is_path = isinstance(source, str | os.PathLike)
        file = make_seekable(stack.enter_context(Path(cast(str, source)).open("rb")) if is_path else source)
        if file is source:
            stack.enter_context(lock_source(file))
        if is_raw(file):
            raise ImageError(
                f"{describe_source(source)} is a camera RAW file; convert it to JPEG or TIFF first"
            )
        yield file


def _open_checked(file: BinaryIO, name: str, max_pixels: int) -> Image.Image:
    try:
        image = open_image(file)
    except Image.DecompressionBombError as error:
        raise _build_size_error(name, max_pixels) from error
    # Pillow would read the sign bit of an 8-bit sample as its highest bit.
    if image is None or (image.mode == "L" and 2 in getattr(image, "tag_v2", {}).get(Tag.SampleFormat, ())):
        if sample_format := tiff.describe_sample_format(file):
            raise ImageError(f"{name} is an unsupported TIFF ({sample_format}); save it as 8 or 16-bit RGB")
        raise ImageError(f"{name} is not an image in a supported format")
    # Pillow's reduction of these to 8 bits overflows, so that white becomes black.
    if (
        image.format == "JPEG2000"
        and not is_high_bit_depth(image)
        and (bits := color_tags.read_jpeg2000_depth(file)) > 8
    ):
        raise ImageError(f"{name} is a {bits}-bit color JPEG 2000, which is not supported; save it as a TIFF")
    if image.format == "TIFF":
        image.seek(tiff.find_page_indices(file)[0])
    check_size(image.size, name, max_pixels)
    return image


@contextmanager
def _wrap_decoder_errors(name: str) -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except Image.DecompressionBombError as error:
        raise _build_size_error(name, MAX_PIXELS) from error
    except MemoryError as error:
        raise ImageError(f"cannot read {name}: out of memory") from error
    except Exception as error:  # Decoders raise many exception types on corrupt files.
        raise ImageError(f"cannot read {name}: {describe_error(error)}") from error


def _build_size_error(name: str, max_pixels: int) -> PixelLimitError:
    limit = f"{max_pixels:,} pixels" if max_pixels % 10**6 else f"{max_pixels // 10**6} megapixels"
    return PixelLimitError(f"{name} is larger than the limit of {limit}")
