"""The form fields of the API, and their conversion to the library's arguments."""

from collections.abc import Callable
from typing import Any

from stylekit.config.controls import MASKS
from stylekit.config.loading import validate_section
from stylekit.config.schema import StylizeConfig
from stylekit.controls import StyleSource
from stylekit.errors import ConfigError
from stylekit.image.masks import Mask
from stylekit.server.errors import RequestError, convert_errors
from stylekit.server.forms import Form, Upload, require_text, require_upload
from stylekit.server.settings import MAX_EXTRA_STYLES, MAX_REFINE_STEPS

# An allowlist: other keys of `StylizeConfig`, such as `model`, are paths.
SCALAR_CONTROLS = (
    "mode", "strength", "detail", "stroke", "seed", "keep_color", "faces", "matcher", "invert_mask",
    "refine", "size", "dpi", "keep_metadata",
)  # fmt: skip
OUTPUT_FIELDS = "format", "quality", "max_bytes"
PAIRED_FIELDS = {"blend": "blend_weight", "region_mask": "region_style"}
STYLIZE_FIELDS = (
    "content", "style", *SCALAR_CONTROLS, *MASKS, *PAIRED_FIELDS, *PAIRED_FIELDS.values(),
    *OUTPUT_FIELDS, "stream",
)  # fmt: skip
DECODE_FIELDS = "content", "size", *OUTPUT_FIELDS
MEDIA_TYPES = {
    "jpg": "image/jpeg", "jpeg": "image/jpeg", "png": "image/png", "webp": "image/webp",
    "avif": "image/avif", "tif": "image/tiff", "tiff": "image/tiff", "bmp": "image/bmp",
}  # fmt: skip


def parse_options(form: Form) -> StylizeConfig:
    """Validate the text fields, before any image is decoded. In the result, images are placeholders."""
    texts = {name: form.get_text(name) for name in (*SCALAR_CONTROLS, *OUTPUT_FIELDS)}
    values: dict[str, Any] = {name: text for name, text in texts.items() if text is not None}
    if (name := values.get("format")) and name.lower() not in MEDIA_TYPES:
        raise RequestError(422, f"format: expected one of {', '.join(MEDIA_TYPES)}", "format")
    values |= {name: "an image" for name in MASKS if form.get_upload(name)}
    values["blend"] = [("", require_text("blend_weight", weight)) for _, weight in _get_pairs(form, "blend")]
    with convert_errors(None, STYLIZE_FIELDS):
        options = validate_section(values, StylizeConfig)
        for name, _ in options.sweep:
            raise ConfigError(f"{name}: expected one value, not a list")
        if options.refine > MAX_REFINE_STEPS:
            raise ConfigError(f"refine: expected at most {MAX_REFINE_STEPS} steps, not {options.refine}")
    return options


def build_controls(
    form: Form,
    options: StylizeConfig,
    encode_style: Callable[[str, str | Upload], StyleSource],
    read_mask: Callable[[Upload], Mask],
) -> dict[str, Any]:
    """The keyword arguments of `Stylizer.stylize`, with each mask loaded and each style encoded."""
    controls = {name: getattr(options, name) for name in SCALAR_CONTROLS}
    controls |= {name: read_mask(upload) for name in MASKS if (upload := form.get_upload(name))}
    controls["blend"] = [
        (encode_style("blend", style), weight)
        for (style, _), (_, weight) in zip(_get_pairs(form, "blend"), options.blend, strict=True)
    ]
    controls["region"] = [
        (read_mask(require_upload("region_mask", mask)), encode_style("region_style", style))
        for mask, style in _get_pairs(form, "region_mask")
    ]
    return controls


def _get_pairs(form: Form, name: str) -> list[tuple[str | Upload, str | Upload]]:
    other_name = PAIRED_FIELDS[name]
    first, second = (form.get_values(field, MAX_EXTRA_STYLES) for field in (name, other_name))
    if len(first) != len(second):
        message = f"{other_name}: expected one for each {name}, which is {len(first)}, not {len(second)}"
        raise RequestError(422, message, other_name)
    return list(zip(first, second, strict=True))
