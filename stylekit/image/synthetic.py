"""Random synthetic images with flat colors and isolated lines, which natural images seldom contain."""

import math
from random import Random
from typing import cast

from PIL import Image, ImageDraw

Color = tuple[int, int, int]
_OVERSAMPLE = 2  # Pillow draws without antialiasing.


def sample_color(rng: Random) -> Color:
    return rng.randrange(256), rng.randrange(256), rng.randrange(256)


def sample_background(rng: Random) -> Color:
    return rng.choice([(255, 255, 255), (255, 255, 255), (238, 230, 212), (8, 8, 8), sample_color(rng)])


def draw_shapes(rng: Random, side: int, count: int) -> Image.Image:
    """Draw `count` overlapping flat shapes: a few resemble a logo, and many a natural scene (dead leaves)."""
    oversampled_side = side * _OVERSAMPLE
    image = Image.new("RGB", (oversampled_side, oversampled_side), sample_background(rng))
    draw = ImageDraw.Draw(image)
    palette = [sample_color(rng) for _ in range(rng.randint(2, 12))] + [(245, 245, 240), (15, 15, 15)]
    shapes = rng.choice([["rectangle"], ["ellipse"], ["rectangle", "ellipse"]])
    outline = rng.choice([0, 0, 2, 4, 8])
    for index in range(count):
        radius = oversampled_side * 0.4 / (1 + index) ** 0.35
        x, y = rng.uniform(0, oversampled_side), rng.uniform(0, oversampled_side)
        dx, dy = rng.uniform(1, radius), rng.uniform(1, radius)
        getattr(draw, rng.choice(shapes))(
            (x - dx, y - dy, x + dx, y + dy), rng.choice(palette), "black", outline
        )
    return image.reduce(_OVERSAMPLE)


def draw_strokes(rng: Random, side: int, palette: list[Color]) -> Image.Image:
    """Draw curved strokes with a common direction: hatching when thin, brushwork when thick."""
    oversampled_side = side * _OVERSAMPLE
    image = Image.new("RGB", (oversampled_side, oversampled_side), sample_background(rng))
    draw = ImageDraw.Draw(image, "RGBA")
    direction, angle_std = rng.uniform(0, math.pi), rng.choice([0.05, 0.15, 0.4, 2])
    width, length = rng.choice([2, 3, 5, 8, 14]), rng.uniform(30, 240)
    coverage = rng.choice([0.1, 0.4, 1.5, 3])
    for _ in range(min(1500, math.ceil(coverage * oversampled_side**2 / (width * length)))):
        points = [(rng.uniform(-20, oversampled_side + 20), rng.uniform(-20, oversampled_side + 20))]
        angle, curvature = rng.gauss(direction, angle_std) + rng.choice([0, math.pi]), rng.gauss(0, 0.06)
        for segment in range(6):
            x, y = points[-1]
            heading = angle + segment * curvature
            points.append((x + math.cos(heading) * length / 6, y + math.sin(heading) * length / 6))
        draw.line(points, (*rng.choice(palette), rng.randint(120, 255)), rng.randint(width // 2, width + 1))
    return image.reduce(_OVERSAMPLE)


def draw_brushwork(rng: Random, content: Image.Image) -> Image.Image:
    """Redraw `content` in thick strokes that follow a smooth direction field, with color jitter."""
    oversampled_side = content.width * _OVERSAMPLE
    image = content.resize((oversampled_side, oversampled_side))
    source, draw = image.copy(), ImageDraw.Draw(image, "RGBA")
    width, jitter = rng.uniform(4, 18), rng.uniform(10, 45)
    length, start = width * rng.uniform(2.5, 9), rng.uniform(0, math.pi)
    waves = [(rng.gauss(0, 0.012), rng.gauss(0, 0.012), rng.uniform(0, 7), rng.random() * 1.5) for _ in "123"]
    for _ in range(min(1200, math.ceil(1.5 * oversampled_side**2 / (width * length)))):
        points = [(x := rng.uniform(0, oversampled_side - 1), y := rng.uniform(0, oversampled_side - 1))]
        luma_offset, color = rng.gauss(0, jitter), cast(Color, source.getpixel((int(x), int(y))))
        for _ in range(4):
            heading = start + sum(
                amplitude * math.sin(a * x + b * y + phase) for a, b, phase, amplitude in waves
            )
            points.append((x := x + math.cos(heading) * length / 4, y := y + math.sin(heading) * length / 4))
        rgb = (min(255, max(0, round(value + luma_offset + rng.gauss(0, jitter / 3)))) for value in color)
        draw.line(points, (*rgb, rng.randint(150, 255)), round(width * rng.uniform(0.5, 1)))
    return image.reduce(_OVERSAMPLE)


def draw_facets(rng: Random, content: Image.Image) -> Image.Image:
    """Overlay `content` with flat-shaded polygons, some with dark edges."""
    oversampled_side = content.width * _OVERSAMPLE
    source = content.resize((oversampled_side, oversampled_side))
    image, opacity, edge_width = source.copy(), rng.uniform(0.5, 1), rng.choice([0, 2, 4, 8])
    for _ in range(rng.randint(12, 70)):
        x, y, radius = rng.randrange(oversampled_side), rng.randrange(oversampled_side), rng.uniform(20, 130)
        angles = sorted(rng.uniform(0, 2 * math.pi) for _ in range(rng.randint(3, 5)))
        corners = [(x + radius * math.cos(angle), y + radius * math.sin(angle)) for angle in angles]
        draw, color = ImageDraw.Draw(image, "RGBA"), cast(Color, source.getpixel((x, y)))
        gain = rng.uniform(0.4, 1.6)
        draw.polygon(corners, (*(min(255, round(value * gain)) for value in color), round(255 * opacity)))
        if edge_width:
            draw.line(corners[: rng.randint(2, 5)], (15, 12, 10, rng.randint(120, 255)), edge_width)
    return image.reduce(_OVERSAMPLE)
