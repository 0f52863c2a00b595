"""The keyword parameters of `Stylizer`'s methods. `StylizeConfig` has their ranges and defaults."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, cast

from stylekit.config.schema import FaceMode, LookMode, MatcherName, Mode, StylizeConfig
from stylekit.image.masks import Mask
from stylekit.inference.style import EncodedStyle
from stylekit.io.image.mask_loading import load_mask
from stylekit.io.image.sources import Source
from stylekit.styles import resolve_style
from stylekit.utils.paths import expand_path

if TYPE_CHECKING:
    from stylekit.inference.color_transfer.look import Look
    from stylekit.io.lut import Lut

type StyleSource = Source | EncodedStyle | Look | Lut


class Controls(TypedDict, total=False):
    """Only `Stylizer.sheet` accepts a sequence for `strength`, `detail`, `stroke` or `seed`."""

    mode: Mode
    """"paint", or "photo" to transfer only the style's tone and color."""
    strength: float | Sequence[float]
    """From 0, the unchanged content, to 1, the full effect."""
    detail: float | Sequence[float]
    """From 0, abstract, to 1, faithful to the content's fine detail."""
    stroke: float | Sequence[float]
    """The size of the strokes, from 0.25 to 4."""
    seed: int | Sequence[int]
    """Each seed gives another arrangement of the strokes."""
    keep_color: bool
    """Take only luma from the stylized image."""
    matcher: MatcherName | None
    """The statistics to match. By default, those that the model was trained with."""
    blend: Sequence[tuple[StyleSource, float]]
    """Further styles, with weights that sum to at most 1. The main style gets the remainder."""
    mask: Source | Mask | None
    """Stylize only where this is white or, if it has transparency, opaque."""
    invert_mask: bool
    """Stylize only outside `mask`."""
    region: Sequence[tuple[Source | Mask, StyleSource]]
    """Masks with styles of their own. Later regions cover earlier ones."""
    faces: FaceMode
    """With "auto", faces get finer strokes and a believable skin color; with "off" they do not."""
    detail_mask: Source | Mask | None
    """Finer strokes wherever this is white or, if it has transparency, opaque."""
    look: LookMode
    """In photo mode, several contents get one "shared" color transform, or "each" is fitted separately."""
    refine: int
    """Steps of gradient descent on the VGG style loss. Needs torch."""
    size: int | str | None
    """The output's short side in pixels, or a shape to crop to, such as "1920x1080" or "40x60cm"."""
    dpi: float | None
    """The resolution to record in the output. With a physical `size`, 300 by default."""
    keep_metadata: bool
    """Copy the author, copyright, camera and date. A location is never copied."""
    start: float | str
    """The time in a video at which to start: seconds, or a time such as "1:02.5"."""
    duration: float | str | None
    """The length of video to stylize, in the same notation."""
    fps: float | None
    """The maximum frame rate of a video."""


def load_controls(
    options: StylizeConfig,
    encode_style: Callable[[Source], EncodedStyle | Look],
    get_source: Callable[[Path], Source] = Path,
) -> Controls:
    """Convert `options` to keyword arguments, with each mask loaded and each style encoded.

    Args:
        options: The config section. The keys that are not controls, such as `model`, are omitted.
        encode_style: The `encode` method of the `Stylizer` that will receive the result.
        get_source: Maps a path to the source to read in its place, such as a pipe's buffered bytes.
    """

    def read_mask(name: str) -> Mask:
        return load_mask(get_source(expand_path(name)))

    def read_style(name: str) -> EncodedStyle | Look:
        return encode_style(get_source(_get_style_path(name)))

    controls = cast(
        Controls, {name: getattr(options, name) for name in Controls.__optional_keys__} | dict(options.sweep)
    )
    controls["mask"] = read_mask(options.mask) if options.mask else None
    controls["detail_mask"] = read_mask(options.detail_mask) if options.detail_mask else None
    controls["blend"] = [(read_style(style), weight) for style, weight in options.blend]
    controls["region"] = [(read_mask(mask), read_style(style)) for mask, style in options.region]
    return controls


def list_control_paths(options: StylizeConfig) -> list[Path]:
    """The files that `load_controls` reads. Output fingerprints depend on this order."""
    paths = [expand_path(options.mask)] if options.mask else []
    paths += [_get_style_path(style) for style, _ in options.blend]
    for mask, style in options.region:
        paths += expand_path(mask), _get_style_path(style)
    return [*paths, expand_path(options.detail_mask)] if options.detail_mask else paths


def _get_style_path(name: str) -> Path:
    return expand_path(resolve_style(name))
