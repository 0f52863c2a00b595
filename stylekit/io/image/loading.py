"""Loading any supported image as upright 8-bit sRGB, with alpha only if it has transparency."""

from weakref import WeakValueDictionary

import numpy as np
from PIL import Image

from stylekit.image.arrays import Size, reduce_to_uint8, scale_size
from stylekit.image.color import ColorSpace, is_srgb, to_srgb
from stylekit.io.image import color_tags
from stylekit.io.image.decoders import MAX_PIXELS
from stylekit.io.image.grayscale import is_high_bit_depth_grayscale, scale_grayscale
from stylekit.io.image.metadata import read_info, read_orientation, scale_info_dpi
from stylekit.io.image.opening import check_size, is_high_bit_depth, open_source, read_array
from stylekit.io.image.private_pillow import to_host_image
from stylekit.io.image.sources import (
    Source,
    Uint16Source,
    describe_source,
    is_array,
)

# Results of `load_image` by id, so that loading one again is a no-op. Any other PIL image is copied,
# because the caller may modify it later.
_loaded_images: WeakValueDictionary[int, Image.Image] = WeakValueDictionary()


def load_image(
    source: Source,
    short_side: int | None = None,
    max_pixels: int = MAX_PIXELS,
    keep_metadata: bool = False,
    name: str | None = None,
) -> Image.Image:
    """Return an RGB or RGBA image, resized to `short_side` if given. `read_info` determines its `info`."""
    min_side = short_side and 2 * short_side  # Oversample, so that Lanczos can antialias.
    image, size = _load_normalized(source, min_side, max_pixels, keep_metadata, name)
    if short_side is not None:
        new_size = get_size_for_short_side(size, short_side, describe_source(source), max_pixels)
        image = resize_with_metadata(image, new_size, size)
    _loaded_images[id(image)] = image
    return image


def load_draft(source: Source, short_side: int, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Like `load_image`, but a JPEG is decoded at the smallest scale that reaches `short_side`."""
    return _load_normalized(source, short_side, max_pixels, keep_metadata=False)[0]


def resize_with_metadata(image: Image.Image, size: Size, full_size: Size | None = None) -> Image.Image:
    """Resize, keeping the print size. `full_size` is the size to which a draft's `dpi` applies."""
    if size == (full_size := full_size or image.size):
        return image
    resized = image.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)
    resized.info = scale_info_dpi(image.info, full_size, size)
    return resized


def skip_default_image(image: Image.Image) -> None:
    """Skip an APNG's default image, which is only for decoders without animation support."""
    if image.info.get("default_image") and image.tell() == 0:
        transparent_color = image.info.get("transparency", 0)
        image.paste(
            max(0, transparent_color.find(0)) if isinstance(transparent_color, bytes) else transparent_color,
            (0, 0, *image.size),
        )
        image.seek(1)


def normalize_image(
    stored: Image.Image, space: ColorSpace, keep: bool, keep_metadata: bool = False, is_still: bool = False
) -> Image.Image:
    """Return the current frame as upright sRGB. Without `keep`, the pixels of `stored` are consumed.

    With `is_still`, HDR tone mapping adapts to the image, which would make an animation flicker.
    """
    image, info = to_host_image(stored), read_info(stored, keep_metadata)
    transpose = read_orientation(stored)
    if keep:
        image = image.copy()
    else:  # Drop the reference, so each step frees its input. `close` would close the caller's file.
        stored._im = None
    if is_high_bit_depth_grayscale(image):
        image = _reduce_grayscale(image, stored)
    is_gray = image.mode in ("1", "L", "LA", "La")
    if image.has_transparency_data:
        mode = "LA" if is_gray else "RGBA"
    else:
        mode = "L" if is_gray else "CMYK" if image.mode == "CMYK" else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    if transpose is not None:
        image = image.transpose(transpose)
    if is_still and space.is_hdr:
        space = space.fit_peak(np.asarray(image.convert("RGB")))
    image = _drop_opaque_alpha(to_srgb(image, space))
    image.info = info
    return image


def _normalize_high_bit_depth(stored: Image.Image, space: ColorSpace, keep_metadata: bool) -> Image.Image:
    """Convert color before reducing to 8 bits, or the conversion would amplify the quantization steps."""
    from stylekit.io.image.uint16_color import decode_srgb_samples

    image = _drop_opaque_alpha(Image.fromarray(reduce_to_uint8(decode_srgb_samples(stored, space))))
    image.info = read_info(stored, keep_metadata)
    return image


def _drop_opaque_alpha(image: Image.Image) -> Image.Image:
    is_opaque = image.mode == "RGBA" and image.getchannel("A").getextrema() == (255, 255)
    return image.convert("RGB") if is_opaque else image


def get_size_for_short_side(size: Size, short_side: int, name: str, max_pixels: int) -> Size:
    size = scale_size(size, short_side / min(size))
    check_size(size, f"{name} at size {short_side}", max_pixels)
    return size


def _load_normalized(
    source: Source, min_side: int | None, max_pixels: int, keep_metadata: bool, name: str | None = None
) -> tuple[Image.Image, Size]:
    """Return the image, and its upright size at full resolution."""
    if isinstance(source, Image.Image) and _loaded_images.get(id(source)) is source:
        check_size(source.size, describe_source(source), max_pixels)
        return source, source.size
    if isinstance(source, Uint16Source):
        source = source.to_8_bits()
    if is_array(source):
        image = normalize_image(
            Image.fromarray(read_array(source, np.uint8, max_pixels)), ColorSpace(), keep=False
        )
        return image, image.size
    with open_source(source, name, max_pixels) as stored:
        is_owned, space, full_size = stored is not source, color_tags.read_color_space(stored), stored.size
        if is_owned:
            skip_default_image(stored)
            if is_high_bit_depth(stored) and not is_srgb(
                space, "L" if is_high_bit_depth_grayscale(stored) else "RGB"
            ):
                image = _normalize_high_bit_depth(stored, space, keep_metadata)
                return image, image.size
            if min_side:
                stored.draft(None, (min_side, min_side))
        draft_size = stored.size
        image = normalize_image(stored, space, not is_owned, keep_metadata, is_still=True)
        return (
            image,
            image.size
            if draft_size == full_size
            else full_size
            if image.size == draft_size
            else full_size[::-1],
        )


def _reduce_grayscale(image: Image.Image, stored: Image.Image) -> Image.Image:
    values = np.asarray(image)
    scaled = scale_grayscale(values, stored, 255)
    gray = Image.fromarray(scaled.round(out=scaled).astype(np.uint8))
    if "transparency" in image.info:
        gray.putalpha(Image.fromarray(values != image.info["transparency"]))
    return gray
