"""Metadata that is copied from input to output: the resolution and, on request, an allowlist of tags.

It is held in the image's `info`, under the keys that Pillow's writers accept: `dpi`, `exif`, `icc_profile`.
"""

from contextlib import suppress
from functools import cache
from typing import Any

from PIL import Image
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from stylekit.io.image.private_pillow import import_pillow_module

Info = dict[Any, Any]
Dpi = tuple[float, float]

# The allowlist. These are copied only as text, and none reveals a location.
_MAIN_TAGS = Tag.Artist, Tag.Copyright, Tag.Make, Tag.Model
_CAPTURE_TAGS = (
    Tag.DateTimeOriginal, Tag.SubsecTimeOriginal, Tag.OffsetTimeOriginal, Tag.DateTimeDigitized,
    Tag.OffsetTimeDigitized, Tag.LensMake, Tag.LensModel,
)  # fmt: skip
_DATE_TAGS = Tag.DateTimeOriginal, Tag.SubsecTimeOriginal, Tag.OffsetTimeOriginal
_REQUIRED_TAGS = {Tag.ExifVersion: b"0232", Tag.FlashPixVersion: b"0100", Tag.ColorSpace: 1}  # 1 is sRGB.
_PNG_KEYWORDS = {"Author": Tag.Artist, "Copyright": Tag.Copyright}
_MAX_TEXT_BYTES = 4000  # Per tag, so that all of them fit one JPEG segment.
PRINT_KEY = "is_print"  # In `Info`: the resolution was requested, so `max_bytes` must not resize the image.
_MAX_DPI = 10**7  # Enough for microscopy. Much more would overflow a PNG's pHYs field.
_INCH, _CENTIMETER = 2, 3
_METERS_PER_INCH = 0.0254  # PNG and BMP store integer pixels per meter, so 300 dpi reads as 299.9994.
_TRANSPOSES = {  # By EXIF orientation.
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_AXIS_SWAPS = [_TRANSPOSES[orientation] for orientation in (5, 6, 7, 8)]


def read_info(stored: Image.Image, keep_metadata: bool) -> Info:
    """Return the upright image's `info`. Call after decoding, since a PNG's tags may follow its pixels."""
    info: Info = {}
    with suppress(Exception):  # As in a viewer, a malformed tag is treated as absent.
        if (dpi := _read_dpi(stored)) and all(0 < x <= _MAX_DPI for x in dpi):
            info["dpi"] = dpi[::-1] if _is_transposed(stored) else dpi
    if keep_metadata and (texts := _read_text_tags(stored)):
        info["exif"] = _build_exif(texts).tobytes()
    return info


def read_orientation(stored: Image.Image) -> Image.Transpose | None:
    """Return the transpose that makes `stored` upright.

    Call after decoding: some decoders apply the orientation, and a PNG's EXIF may follow its pixels.
    """
    with suppress(Exception):
        return _TRANSPOSES.get(stored.getexif().get(Tag.Orientation, 1))
    return None


def scale_info_dpi(info: Info, size: tuple[int, int], new_size: tuple[int, int]) -> Info:
    """Return a copy of `info` with `dpi` scaled so that the print size is unchanged."""
    if "dpi" not in info:
        return dict(info)
    scale = min(new_size) / min(size)  # One factor keeps pixels square despite rounding of the sides.
    return info | {"dpi": tuple(min(x * scale, _MAX_DPI) for x in info["dpi"])}


def build_output_metadata(input_info: Info, dpi: float | None, keep_metadata: bool) -> Info:
    info = {name: x for name, x in input_info.items() if name == "dpi" or (name == "exif" and keep_metadata)}
    print_info = {"dpi": (dpi, dpi), PRINT_KEY: True} if dpi else {}
    return info | {"icc_profile": get_srgb_profile()} | print_info


def build_output_tags(info: Info) -> dict[int, Any]:
    """Return the TIFF and EXIF tags to write for `info`."""
    tags: dict[int, Any] = {}
    if "exif" in info:
        (exif := import_pillow_module("Image").Exif()).load(info["exif"])
        tags.update(_build_exif(_read_exif_text_tags(exif)))
    if dpi := info.get("dpi"):
        tags |= {Tag.XResolution: dpi[0], Tag.YResolution: dpi[1], Tag.ResolutionUnit: _INCH}
    return tags


def add_jpeg_tags(tags: dict[int, Any], size: tuple[int, int]) -> dict[int, Any]:
    """Add the tags that EXIF requires of a JPEG and forbids in an RGB TIFF."""
    width, height = size
    required = {
        Tag.ComponentsConfiguration: b"\1\2\3\0",
        Tag.ExifImageWidth: width,
        Tag.ExifImageHeight: height,
    }
    return tags | {Tag.YCbCrPositioning: 1, IFD.Exif: tags[IFD.Exif] | required}


def encode_exif(tags: dict[int, Any]) -> bytes:
    (exif := import_pillow_module("Image").Exif()).update(tags)
    return exif.tobytes()


@cache
def get_srgb_profile() -> bytes:
    from PIL import ImageCms

    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # The header has a creation time. Set it to 2000-01-01, so that outputs are reproducible.
    return profile[:24] + bytes.fromhex("07d0 0001 0001 0000 0000 0000") + profile[36:]


def _read_dpi(stored: Image.Image) -> Dpi | None:
    """Return only a resolution that the file states. Pillow substitutes a default for JPEG and TIFF."""
    header_dpi, exif_dpi = stored.info.get("dpi"), None
    with suppress(Exception):
        exif = stored.getexif()
        unit = {_INCH: 1, _CENTIMETER: 2.54}[exif.get(Tag.ResolutionUnit, _INCH)]
        x_resolution = float(exif[Tag.XResolution])
        exif_dpi = x_resolution * unit, float(exif.get(Tag.YResolution, x_resolution)) * unit
    if not header_dpi or stored.format == "TIFF":
        return exif_dpi
    if stored.format in ("JPEG", "MPO") and stored.info.get("jfif_unit") not in (1, 2):
        return exif_dpi
    if exif_dpi and abs(exif_dpi[0] - header_dpi[0]) <= 0.5 and abs(exif_dpi[1] - header_dpi[1]) <= 0.5:
        return exif_dpi  # Unlike the header's, it is not rounded.
    x, y = (round(n) if abs(n - round(n)) < _METERS_PER_INCH / 2 else n for n in map(float, header_dpi))
    return float(x), float(y)


def _is_transposed(stored: Any) -> bool:
    """Whether orientation swaps the axes. Pillow transposes a TIFF on decoding and removes the tag."""
    if stored.format == "TIFF":
        return stored.tag_v2[Tag.ImageWidth] != stored.width
    return read_orientation(stored) in _AXIS_SWAPS


def _read_text_tags(stored: Image.Image) -> dict[int, bytes]:
    """EXIF takes precedence over XMP, XMP over IPTC, and IPTC over a PNG's text."""
    from stylekit.io.image.iptc import read_iptc
    from stylekit.io.image.xmp import read_xmp

    texts = _filter_text_tags(
        {tag: stored.info.get(keyword) for keyword, tag in _PNG_KEYWORDS.items()}, "utf-8"
    )
    with suppress(Exception):
        texts = _merge_text_tags(texts, _filter_text_tags(read_iptc(stored), "utf-8"))
    with suppress(Exception):
        texts = _merge_text_tags(texts, _filter_text_tags(read_xmp(stored.info["xmp"]), "utf-8"))
    with suppress(Exception):
        texts = _merge_text_tags(texts, _read_exif_text_tags(stored.getexif()))
    return texts


def _merge_text_tags(texts: dict[int, bytes], overrides: dict[int, bytes]) -> dict[int, bytes]:
    """A UTC offset or a subsecond value applies only to the date that it was stored with."""
    if overrides.get(Tag.DateTimeOriginal) not in (None, texts.get(Tag.DateTimeOriginal)):
        texts = {tag: text for tag, text in texts.items() if tag not in _DATE_TAGS}
    return texts | overrides


def _read_exif_text_tags(exif: Image.Exif) -> dict[int, bytes]:
    """Pillow decodes text as Latin-1, so encoding as Latin-1 restores the original bytes."""
    tags: dict[int, Any] = {tag: exif.get(tag) for tag in _MAIN_TAGS + _CAPTURE_TAGS}
    with suppress(Exception):
        tags |= exif.get_ifd(IFD.Exif)
    return _filter_text_tags(tags, "latin-1")


def _filter_text_tags(tags: dict[Any, Any], encoding: str) -> dict[int, bytes]:
    texts: dict[int, bytes] = {}
    for tag in _MAIN_TAGS + _CAPTURE_TAGS:
        if isinstance(text := tags.get(tag), str):
            # Bytes after the NUL terminator may be uninitialized camera memory.
            text = text.lstrip("\0 ").partition("\0")[0].rstrip(" ")
            if data := text.encode(encoding, "replace")[:_MAX_TEXT_BYTES]:
                texts[tag] = data
    return texts


def _build_exif(texts: dict[int, bytes]) -> Image.Exif:
    (exif := import_pillow_module("Image").Exif()).update(
        {tag: texts[tag] for tag in _MAIN_TAGS if tag in texts}
    )
    exif[IFD.Exif] = {tag: texts[tag] for tag in _CAPTURE_TAGS if tag in texts} | _REQUIRED_TAGS
    return exif


def _register_tag_types() -> None:
    """Pillow infers an unknown tag's type from its value: bytes become BYTE, and str loses its non-ASCII."""
    registry = import_pillow_module("TiffTags")
    types = dict.fromkeys(_CAPTURE_TAGS, registry.ASCII) | {Tag.ComponentsConfiguration: registry.UNDEFINED}
    for tag, tag_type in types.items():
        registry.TAGS_V2_GROUPS[IFD.Exif][tag] = registry.TagInfo(tag, tag.name, tag_type, 1)


_register_tag_types()
