"""Data augmentation that moves the training distribution toward typical user inputs."""

from random import Random
from typing import cast

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from stylekit.image.synthetic import (
    Color,
    draw_brushwork,
    draw_facets,
    draw_shapes,
    draw_strokes,
    sample_background,
    sample_color,
)


def augment_content(image: Image.Image, rng: Random) -> Image.Image:
    """Sometimes returns a logo or a product shot, whose flat background must not get texture."""
    side, choice = image.width, rng.random()
    if choice < 0.02:
        return draw_shapes(rng, side, count=rng.randint(2, 12))
    if choice < 0.08:
        mask = Image.new("L", image.size)
        box = [side * rng.uniform(*bounds) for bounds in ((-0.2, 0.35), (0, 0.35), (0.65, 1.2), (0.65, 1.4))]
        ImageDraw.Draw(mask).rounded_rectangle(box, rng.uniform(0, side / 2), 255)
        background = Image.new("RGB", image.size, sample_background(rng))
        return Image.composite(image, background, mask.filter(ImageFilter.GaussianBlur(0.6)))
    if choice < 0.12:
        image = image.convert("L").convert("RGB")
    elif choice < 0.24:
        image = _tile_reduced(image, rng.uniform(1.4, 2.8))
    return ImageOps.mirror(image) if rng.random() < 0.5 else image


def augment_style(image: Image.Image, rng: Random) -> Image.Image:
    """Art datasets are soft and muted, whereas users choose saturated, drawn or hard-edged styles."""
    side, choice = image.width, rng.random()
    if choice < 0.04:
        return draw_shapes(rng, side, count=rng.choice([6, 30, 150]))
    if choice < 0.12:
        points = [(rng.randrange(side), rng.randrange(side)) for _ in range(rng.choice([1, 4, 16]))]
        image = draw_strokes(rng, side, [cast(Color, image.getpixel(point)) for point in points])
    elif choice < 0.19:
        return _convert_to_line_drawing(image, rng)
    elif choice < 0.24:
        image = image.filter(ImageFilter.MedianFilter(5)).quantize(rng.randint(3, 8)).convert("RGB")
    elif choice < 0.39:
        image = draw_brushwork(rng, image)
    elif choice < 0.52:
        image = draw_facets(rng, image)
    if rng.random() < 0.5:
        image = ImageOps.autocontrast(image, 1, preserve_tone=rng.random() < 0.5)
    if rng.random() < 0.5:
        image = image.transpose(rng.choice(list(Image.Transpose)))
    if rng.random() < 0.25:
        image = Image.merge("RGB", rng.sample(image.split(), 3))
    if rng.random() < 0.6:
        image = ImageEnhance.Contrast(image).enhance(rng.uniform(1, 1.4))
        image = ImageEnhance.Color(image).enhance(rng.uniform(0.8, 2))
    if rng.random() < 0.3:
        image = image.filter(ImageFilter.UnsharpMask(rng.uniform(1, 4), rng.randint(40, 150), 0))
    elif rng.random() < 0.35:  # Many style images have low resolution, or are blurry scans.
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 1.1)))
    return image.convert("L").convert("RGB") if rng.random() < 0.06 else image


def _tile_reduced(image: Image.Image, factor: float) -> Image.Image:
    """Reflected copies at 1 / `factor` of the size, so that a portrait gives the small faces of a group."""
    side = round(image.width / factor)
    pixels = np.asarray(image.resize((side, side), Image.Resampling.LANCZOS))
    return Image.fromarray(np.pad(pixels, [(0, image.width - side)] * 2 + [(0, 0)], "symmetric"))


def _convert_to_line_drawing(image: Image.Image, rng: Random) -> Image.Image:
    """Draw lines where a difference of Gaussians finds the image darker than its neighborhood."""
    luma = ImageOps.autocontrast(image.convert("L"))
    radius, gain, threshold = rng.uniform(0.4, 1.2), rng.uniform(4, 14), rng.uniform(0, 6)
    surround, center = (luma.filter(ImageFilter.GaussianBlur(r)) for r in (3 * radius, radius))
    lines = ImageChops.subtract(surround, center)
    lines = lines.point(lambda value: round(max(0, value - threshold) * gain))
    background_color = sample_background(rng)
    line_color = (
        (240, 240, 240)
        if sum(background_color) < 250
        else rng.choice([(20, 20, 20), (20, 20, 20), sample_color(rng)])
    )
    return ImageOps.colorize(lines, background_color, line_color)
