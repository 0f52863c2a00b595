"""The interface between an architecture and its callers. `docs/export.md` describes each tensor."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

# An architecture implements the first two, and the next two are the shared patch upscaler's. The last is the
# part of `encode_style` that needs no network, if there is one.
type Stage = Literal["encode_style", "stylize", "extract_patches", "upscale", "extract_textures"]
STAGES: tuple[Stage, ...] = "encode_style", "stylize", "extract_patches", "upscale", "extract_textures"
type Control = Literal["style", "matcher", "strength", "detail", "background"]

RUN_MODEL = "model.safetensors"  # In a run directory.
BUNDLED = "default"
BUNDLED_DIRECTORY = Path(__file__).parents[1] / "assets" / "weights"

WORKING_SIDE = 512
STRIDE, MIN_SIDE = 8, 32  # Of an encoder with three downsampling layers, such as VGG up to relu4_1.
PATCH_STRIDE = 3  # In pixels of the image that guides the patch search.
WEIGHT_SIDE = 64  # The side of a sampling weight map, whatever the image's aspect ratio.
NOISE_TABLE_SHAPE = 4, 97, 89  # The sides are primes, so that the tiled table seldom aligns with itself.


class ModelSpec(Struct, frozen=True, kw_only=True):
    """What a caller must know to prepare an architecture's inputs. Sizes are at the working resolution."""

    controls: tuple[Control, ...]
    """The inputs that affect the result. Without "strength", the caller blends with the content image."""
    stride: int = STRIDE
    """Images are padded to sides that are multiples of this."""
    min_side: int = MIN_SIDE
    """Images are padded to sides of at least this."""
    min_style_side: int = MIN_SIDE
    """The same for a style image."""
    working_side: int = 720
    """The short side of the working resolution."""
    fixed_working_side: bool = False
    """If false, `working_side` is a maximum, and a smaller output is stylized at its own size."""
    downscale: Literal[1, 2] = 1
    """At 2, `stylize` takes and returns half the working resolution, with the `gates` for `upscale`."""
    cleans_style: bool = False
    """Whether a style's frame is trimmed, and its sampling weights favor marks over blank paper."""
    matches_fine_contrast: bool = False
    """Whether the finest octaves' contrast is moved towards the style's, at the working resolution."""

    @property
    def takes_style(self) -> bool:
        return "style" in self.controls
