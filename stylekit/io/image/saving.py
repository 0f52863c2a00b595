"""Encoding an image with a quality and a size limit, for `stylekit.save`, the CLI and the server."""

import warnings
from typing import TYPE_CHECKING, NamedTuple

from PIL import Image

from stylekit.config.controls import parse_controls
from stylekit.config.units import format_byte_count
from stylekit.errors import WriteError, wrap_errors
from stylekit.image.arrays import Size, scale_size
from stylekit.io.image.encoding import (
    FINGERPRINT_PREFIX,
    FORMATS,
    Destination,
    resolve_suffix,
    write_destination,
)
from stylekit.io.image.loading import load_image, resize_with_metadata
from stylekit.io.image.metadata import PRINT_KEY
from stylekit.io.image.sources import Source
from stylekit.io.size_limit import MIN_SHORT_SIDE, Reduction, Settings, fit_settings

if TYPE_CHECKING:
    from stylekit.io.image.uint16 import DeepImage

_MIN_QUALITY = 50  # Below it, a smaller image looks better than a lower quality.
_MIN_PRINT_QUALITY = 20  # A print cannot be smaller.
_PRINT_HINT = "a print is not resized, so raise max_bytes, lower dpi, or write a .jpg or an .avif"


class EncodedImage(NamedTuple):
    data: bytes
    size: Size
    notes: tuple[str, ...] = ()  # What was reduced to meet `max_bytes`.


def save(
    picture: Source | DeepImage,
    path: Destination,
    format: str | None = None,
    *,
    quality: int | None = None,
    max_bytes: int | str | None = None,
) -> None:
    """Write `picture` with an sRGB profile, its resolution and the tags that `keep_metadata` keeps.

    Args:
        picture: Any image.
        path: A file name, which is replaced if it exists, or a binary file object.
        format: An extension such as "jpg". By default that of `path`, or PNG for a file object without one.
        quality: From 1 to 100. Lossless formats ignore it.
        max_bytes: A count, or text such as "8MB". Quality is reduced first and then, with a warning, size.
    """
    from stylekit.io.image.uint16 import DeepImage

    options, suffix = parse_controls({}, quality=quality, max_bytes=max_bytes), resolve_suffix(path, format)
    image = picture if isinstance(picture, DeepImage) else load_image(picture, keep_metadata=True)
    if (
        isinstance(picture, Image.Image) and PRINT_KEY in picture.info
    ):  # Loading keeps only a file's metadata.
        image.info[PRINT_KEY] = True
    encoded = encode_image(image, suffix, quality=options.quality, max_bytes=options.max_bytes)
    write_destination(path, encoded.data)
    if encoded.size != image.size:
        warnings.warn("; ".join(encoded.notes), stacklevel=2)


def encode_image(
    image: Image.Image | DeepImage,
    suffix: str,
    fingerprint: str = FINGERPRINT_PREFIX,
    *,
    quality: int | None = None,
    max_bytes: int | None = None,
) -> EncodedImage:
    """`suffix` is a key of `FORMATS`. Raises ImageError if `max_bytes` cannot be met."""
    image_format = FORMATS[suffix]
    image_format.check_size(image.size)

    def encode_with(settings: Settings) -> EncodedImage:
        size = scale_size(image.size, settings.get("short_side", min(image.size)) / min(image.size))
        with wrap_errors(WriteError, f"encode the image as {image_format.name}"):
            if not isinstance(image, Image.Image):
                return EncodedImage(image.resize(size).encode(suffix, fingerprint), size)
            resized = resize_with_metadata(image, size)
            return EncodedImage(
                image_format.encode(resized, fingerprint, settings.get("quality", quality)), size
            )

    best = encode_with({})
    if max_bytes is None or len(best.data) <= max_bytes:
        return best

    def run_trial(settings: Settings) -> int:
        nonlocal best
        if len((trial := encode_with(settings)).data) <= max_bytes:
            best = trial
        return len(trial.data)

    is_print, defaults, reductions = PRINT_KEY in image.info, image_format.options, []
    if "quality" in defaults:
        min_quality = _MIN_PRINT_QUALITY if is_print else _MIN_QUALITY
        reductions.append(Reduction("quality", min_quality, quality or defaults["quality"]))
    if not is_print:
        reductions.append(Reduction("short_side", MIN_SHORT_SIDE, min(image.size)))
    settings = fit_settings(run_trial, reductions, len(best.data), max_bytes, _PRINT_HINT if is_print else "")
    changes = [f"quality {settings['quality']}"] if "quality" in settings else []
    changes += [f"{best.size[0]}x{best.size[1]}"] if best.size != image.size else []
    note = f"reduced to {' and '.join(changes)} to meet max_bytes={format_byte_count(max_bytes)}"
    return best._replace(notes=(note,))
