"""From the model's output to the requested size, by repeated doubling with patches of the style.

Each doubling works in tiles, so that memory does not grow with the size. A patch depends only on the pixels
around it and on its position in the noise table, so tiles need a margin but no blending.
"""

import math
from collections.abc import Callable
from itertools import product

import numpy as np
from msgspec import Struct
from PIL import Image

from stylekit.image.arrays import Box, FloatBox, Planes, Size, pad_to_stride, scale_box, to_planes
from stylekit.image.tiling import split_spans
from stylekit.models.spec import PATCH_STRIDE
from stylekit.runtimes import Arrays, Runtime
from stylekit.utils.threads import ThreadBudget

# In pixels of the input, and multiples of the alignment.
_ALIGNMENT = 2 * PATCH_STRIDE
_MARGIN = 2 * _ALIGNMENT
_TILE_SHAPE = 138, 300  # A parallel device takes four times this height and width.
_MAX_PLAIN_ENLARGEMENT = 1.15  # Resampling by less than this shows no blur.
_MIN_EDIT_SCALE = 2.6  # Of the working resolution.
_COVERAGE, _GAIN = 0.55, 1.1
_CONTENT_DETAIL_THRESHOLD = 0.6  # Of `detail`. Below it, none of the content's fine detail is added.
_LANCZOS = Image.Resampling.LANCZOS


class Upscaler(Struct, frozen=True):
    runtime: Runtime
    threads: ThreadBudget
    noise_table: Planes
    on_tile: Callable[[int], object] | None = None  # Receives each finished tile's pixel count.

    def upscale_image(
        self,
        image: Image.Image,
        size: Size,
        get_patches: Callable[[float], Arrays],
        content: Image.Image | None = None,
        detail: float = 0,
        background_mask: Image.Image | None = None,
        edit: Callable[[Image.Image], None] | None = None,
        is_visible: Callable[[Box], bool] | None = None,
    ) -> Image.Image:
        """`image` at `size`. `get_patches` takes a multiple of the size of `image`.

        `edit` modifies the image once, as soon as it is large enough to hold a face's finer strokes. That is
        cheaper than at a print's full size, and the remaining doublings give both the same texture.
        `is_visible` takes a box of `image`. A tile far from every visible pixel is only resampled.
        """
        working_size = image.size
        fidelity = max(0, (detail - _CONTENT_DETAIL_THRESHOLD) / (1 - _CONTENT_DETAIL_THRESHOLD))
        gate_values = _COVERAGE * (1 - 0.8 * fidelity), _GAIN * (1 - fidelity / 2), fidelity

        def double_image(source: Image.Image, target_size: Size) -> Image.Image:
            def get_inputs(box: Box) -> Arrays | Image.Image:
                if is_visible and not is_visible(_expand_box(scale_box(box, source.size, working_size))):
                    return source.crop(box)
                tile = pad_to_stride(to_planes(source.crop(box)), 2, 4)
                gates = np.ones_like(tile) * np.array(gate_values, np.float32)[:, None, None]
                luma = np.zeros((1, 1, 2 * tile.shape[2], 2 * tile.shape[3]), np.float32)
                if background_mask:
                    mask = _crop_scaled(background_mask, box, source.size, 1)
                    gates *= 1 - 0.85 * pad_to_stride(to_planes(mask), 2, 4)
                if content and fidelity:
                    luma = pad_to_stride(
                        to_planes(_crop_scaled(content, box, source.size, 2).convert("L")), 4, 8
                    )
                return {"source": tile, "gates": gates, "luma": luma}

            return self.double_tiles(
                get_inputs, source.size, target_size, get_patches(target_size[0] / working_size[0])
            )

        if _count_doublings(image.size, size):
            # The first doubling keeps every pixel. After it, the image can shrink to fit the others.
            image = double_image(image, (2 * image.width, 2 * image.height))
        if remaining := _count_doublings(image.size, size):
            image = image.resize(_halve_size(size, remaining), _LANCZOS)
            for level in reversed(range(remaining)):
                image = double_image(image, _halve_size(size, level))
                if edit and image.width >= _MIN_EDIT_SCALE * working_size[0]:
                    edit(image)
                    edit = None
        image = image if image.size == size else image.resize(size, _LANCZOS)
        if edit:
            edit(image)
        return image

    def double_tiles(
        self, get_inputs: Callable[[Box], Arrays | Image.Image], input_size: Size, size: Size, patches: Arrays
    ) -> Image.Image:
        """An image of `size`. `get_inputs` gives `source`, `gates` and `luma` for a box of the input.

        Or it gives that part of the input as an image, to be enlarged without the model.
        """
        result, factor = Image.new("RGB", size, None), 4 if self.runtime.is_parallel else 1

        def process_tile(spans: tuple[tuple[int, int], ...]) -> None:
            (top, bottom), (left, right) = spans
            x, y = max(0, left - _MARGIN), max(0, top - _MARGIN)
            inputs = get_inputs(
                (x, y, min(input_size[0], right + _MARGIN), min(input_size[1], bottom + _MARGIN))
            )
            inner = 2 * (left - x), 2 * (top - y), 2 * (right - x), 2 * (bottom - y)
            if isinstance(inputs, Image.Image):
                tile = inputs.resize((2 * inputs.width, 2 * inputs.height), Image.Resampling.NEAREST)
                tile = tile.crop(inner)
            else:
                noise_table = np.roll(self.noise_table, (-y // PATCH_STRIDE, -x // PATCH_STRIDE), (1, 2))
                outputs = self.runtime.run("upscale", {**inputs, **patches, "noise_table": noise_table})
                tile = self.runtime.to_image(outputs["image"][..., inner[1] : inner[3], inner[0] : inner[2]])
            result.paste(tile, (2 * left, 2 * top))
            if self.on_tile:
                self.on_tile(tile.width * tile.height)

        spans = (
            split_spans(-(-side // 2), factor * tile, _ALIGNMENT)
            for side, tile in zip(size[::-1], _TILE_SHAPE, strict=True)
        )
        self.threads.parallel_map(process_tile, product(*spans))
        return result


def _expand_box(box: FloatBox) -> Box:
    """By the margins of all later doublings, which halve each time."""
    left, top = (max(0, math.floor(edge) - 2 * _MARGIN) for edge in box[:2])
    return left, top, math.ceil(box[2]) + 2 * _MARGIN, math.ceil(box[3]) + 2 * _MARGIN


def _count_doublings(size: Size, target: Size) -> int:
    return max(0, math.ceil(math.log2(max(target) / max(size) / _MAX_PLAIN_ENLARGEMENT)))


def _halve_size(size: Size, times: int) -> Size:
    return -(-size[0] >> times), -(-size[1] >> times)


def _crop_scaled(image: Image.Image, box: Box, reference_size: Size, scale_factor: int) -> Image.Image:
    """The part of `image` that `box` is of `reference_size`, at `scale_factor` times the box's size."""
    size = scale_factor * (box[2] - box[0]), scale_factor * (box[3] - box[1])
    return image.resize(size, Image.Resampling.BILINEAR, scale_box(box, reference_size, image.size))
