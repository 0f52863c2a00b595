"""A fixed color transform, which takes the place of a style so that the model does not run."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from PIL import Image

from stylekit.io.cube import is_cube_source
from stylekit.io.lut import Lut

if TYPE_CHECKING:
    from stylekit.inference.color_transfer.transform import RegionTransforms

MAX_REFERENCE_COUNT = 12  # A look is fitted on at most this many images, so its cost is constant.


@dataclass(frozen=True, eq=False)
class Look:
    """The result of `Stylizer.fit_look`, or of `Stylizer.encode` for a LUT. Immutable."""

    transforms: RegionTransforms
    lut: Lut | None = None

    @property
    def image(self) -> Image.Image:
        """A chart of hue by lightness, through the LUT if there is one: a contact sheet's thumbnail."""
        lightness = Image.linear_gradient("L")
        saturation, value = lightness.point(lambda x: min(160, 2 * x)), lightness.point(lambda x: 510 - 2 * x)
        chart = Image.merge("HSV", [lightness.rotate(90), saturation, value]).convert("RGB")
        return self.lut.apply(chart) if self.lut else chart


def load_look(style: object) -> Look | None:
    """Convert a `Look`, a `Lut` or a `.cube` file. Return None for any other style."""
    if isinstance(style, Look):
        return style
    if isinstance(style, Lut):
        return Look({}, style)
    return Look({}, Lut.from_file(style)) if is_cube_source(style) else None
