"""Masks, which select the part of an image that a style applies to."""

from copy import replace

from msgspec import Struct
from PIL import Image, ImageChops, ImageFilter

from stylekit.errors import ImageError
from stylekit.image.matting import EdgeDecontamination

_FEATHER_FRACTION = 0.004  # Of the short side.
_ASPECT_RATIO_TOLERANCE = 0.03


class Mask(Struct, frozen=True):
    """A selection in mode L, where white is selected. With `is_cut_out`, it came from an alpha channel."""

    image: Image.Image
    name: str
    is_cut_out: bool = False

    def invert(self) -> Mask:
        return replace(self, image=ImageChops.invert(self.image))

    def get_edge_decontamination(self, content: Image.Image) -> EdgeDecontamination | None:
        """Return the correction that removes unselected colors from a cut-out's edge in `content`."""
        return (
            EdgeDecontamination.from_image(content, self.resize_feathered(content.size))
            if self.is_cut_out
            else None
        )

    def isolate_foreground(self, content: Image.Image) -> Image.Image:
        """Remove the colors beyond a cut-out's edge, along which the model would otherwise draw a line."""
        return edge.apply(content) if (edge := self.get_edge_decontamination(content)) else content

    def check_aspect_ratio(self, size: tuple[int, int], content_name: str) -> None:
        """Raise `ImageError` if resizing to `size` would distort the mask. Its resolution may differ."""
        (width, height), (mask_width, mask_height) = size, self.image.size
        rounding_error = 1 / min(size) + 1 / min(self.image.size)
        if abs(mask_width * height / (mask_height * width) - 1) > _ASPECT_RATIO_TOLERANCE + rounding_error:
            raise ImageError(
                f"the mask {self.name} ({mask_width}x{mask_height}) "
                f"is not the shape of {content_name} ({width}x{height}): their aspect ratios must match"
            )

    def resize_feathered(self, size: tuple[int, int]) -> Image.Image:
        """Resize to `size` and feather hard edges inward, so that no pixel outside the mask is selected."""
        resized = self.image.resize(size, Image.Resampling.BILINEAR)
        if self.is_cut_out:  # Its alpha is already a matte. Feathering would leave a halo.
            return resized
        radius = _FEATHER_FRACTION * min(size)
        blurred = resized.filter(ImageFilter.GaussianBlur(radius))
        # The blur is 50% at an edge, so subtracting twice the difference brings the mask to 0 there.
        feathered = ImageChops.subtract(resized, ImageChops.subtract(resized, blurred, scale=0.5))
        # A line thinner than the radius would vanish, so the squared blur is a lower bound.
        return ImageChops.lighter(
            feathered, ImageChops.darker(resized, ImageChops.multiply(blurred, blurred))
        )
