"""A lookup table of sRGB colors, and its `.cube` serialization."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from stylekit.image.alpha import erase_hidden_colors
from stylekit.image.arrays import Planes, split_rows
from stylekit.image.color import build_rgb_lattice
from stylekit.io.cube import Shaper, read_cube
from stylekit.io.image.encoding import FINGERPRINT_PREFIX, Destination, write_destination
from stylekit.io.image.loading import load_image
from stylekit.io.image.metadata import build_output_metadata
from stylekit.io.image.sources import File, Source

_SIDE = 33  # Supported by grading software, cameras and monitors alike.


@dataclass(frozen=True, eq=False)
class Lut:
    table: Planes  # RGB from 0 to 1, at [blue, green, red].
    shapers: tuple[Shaper, ...] = ()  # Applied in order, before `table`.

    @classmethod
    def from_function(cls, function: Callable[[Planes], Planes]) -> Lut:
        """Sample `function`, which maps (3, H, W) planes to planes of the same shape."""
        colors = np.moveaxis(build_rgb_lattice(_SIDE).astype(np.float32).reshape(_SIDE, -1, 3), -1, 0)
        return cls(np.moveaxis(function(colors).clip(0, 1), 0, -1).reshape(_SIDE, _SIDE, _SIDE, 3).copy())

    @classmethod
    def from_file(cls, source: File) -> Lut:
        """Read a `.cube` file."""
        return cls(*read_cube(source))

    def apply(self, picture: Source) -> Image.Image:
        image = erase_hidden_colors(load_image(picture))
        pixels = np.array(image)
        for rows in split_rows(pixels):
            colors = pixels[rows, :, :3]
            mapped = self.map_colors(np.moveaxis(colors, -1, 0) / np.float32(255))
            colors[...] = (255 * np.moveaxis(mapped, 0, -1)).round()
        result = Image.fromarray(pixels)
        result.info = build_output_metadata(image.info, None, keep_metadata=False)
        return result

    def map_colors(self, rgb: Planes) -> Planes:
        """Map (3, H, W) planes. Interpolation is tetrahedral, as in ffmpeg; Pillow's is trilinear."""
        for shaper in self.shapers:
            rgb = shaper.map_colors(rgb)
        side, nodes = len(self.table), self.table.reshape(-1, 3)
        coordinates = np.ascontiguousarray(rgb).clip(0, 1) * (side - 1)
        corner = np.minimum(np.floor(coordinates), side - 2)
        red, green, _ = fractions = coordinates - corner
        high, low = fractions.max(0), fractions.min(0)
        middle = fractions.sum(0) - high - low
        first = (corner[0] + side * corner[1] + side**2 * corner[2]).astype(np.intp)
        last = first + (1 + side + side**2)

        def get_stride(fraction: Planes) -> np.ndarray:
            return np.where(red == fraction, 1, np.where(green == fraction, side, side**2))

        indices = first, first + get_stride(high), last - get_stride(low), last
        weights = 1 - high, high - middle, middle - low, low
        result = np.zeros((3, *first.shape), np.float32)
        for index, weight in zip(indices, weights, strict=True):
            result += np.moveaxis(nodes.take(index, 0), -1, 0) * weight
        return result.clip(0, 1)

    def encode(self, fingerprint: str = FINGERPRINT_PREFIX) -> bytes:
        if self.shapers:
            return Lut.from_function(self.map_colors).encode(fingerprint)
        rows = (
            f"{red:.6f} {green:.6f} {blue:.6f}" for red, green, blue in self.table.reshape(-1, 3).tolist()
        )
        return "\n".join([f"# {fingerprint}", f"LUT_3D_SIZE {len(self.table)}", *rows, ""]).encode()

    def save(self, path: Destination) -> None:
        """Write a `.cube` file to a path, which is replaced if it exists, or to a binary file object."""
        write_destination(path, self.encode())
